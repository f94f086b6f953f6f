"""The process that workers are forked from.

It has imported numpy and pyopencl but loads no driver, so a new worker costs only its driver's
initialisation. Each worker is the child of a monitor, which reports its exit status, and kills it
once the user's process closes their socket or dies. The worker could not do that itself: a driver
may block it for ever while holding the GIL.
"""

import contextlib
import ctypes
import os
import pickle
import resource
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Iterator

# Most of these are imported so that the workers inherit them.
from clspec.worker import execute, host_code, queries, reflection, serve  # noqa: F401

_PR_SET_PDEATHSIG = 1


def main() -> None:
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Reaps the monitors.
    with contextlib.suppress(ConnectionError):
        while True:
            size, descriptors, *_ = socket.recv_fds(requests, 8, 5)
            if not size:
                return
            environment = pickle.loads(requests.recv(int.from_bytes(size), socket.MSG_WAITALL))
            if os.fork() == 0:
                with _exit_afterwards():
                    requests.close()
                    _run_monitor(environment, *descriptors)
            for descriptor in descriptors:
                os.close(descriptor)


def _run_monitor(environment: dict[str, str], control: int, *worker_descriptors: int) -> None:
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    worker_pid = os.fork()
    if worker_pid == 0:
        with _exit_afterwards():
            messages, stdout, stderr, stages = worker_descriptors
            os.close(control)
            os.dup2(stdout, 1)
            os.dup2(stderr, 2)
            os.environ.clear()
            os.environ.update(environment)
            if sys.platform == "linux":  # In case the monitor is killed.
                ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            serve.serve_requests(socket.socket(fileno=messages), stages)
    for descriptor in worker_descriptors:
        os.close(descriptor)

    def kill_worker_on_disconnect() -> None:
        with contextlib.suppress(OSError):
            os.read(control, 1)
        with contextlib.suppress(ProcessLookupError):
            os.kill(worker_pid, signal.SIGKILL)

    threading.Thread(target=kill_worker_on_disconnect, daemon=True).start()
    exit_code = os.waitstatus_to_exitcode(os.waitpid(worker_pid, 0)[1])
    with contextlib.suppress(OSError):
        os.write(control, b"%d" % exit_code)
    os.killpg(0, signal.SIGKILL)  # Ends this process, and any linker that the driver started.


@contextlib.contextmanager
def _exit_afterwards() -> Iterator[None]:
    """A forked child must never return to the server's loop, nor run a driver's exit handlers."""
    try:
        yield
    except BaseException:
        traceback.print_exc()
    os._exit(1)


if __name__ == "__main__":
    main()
