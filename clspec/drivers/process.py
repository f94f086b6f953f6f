"""Supervise one worker process: start it, call it, and report how it ended."""

import contextlib
import math
import os
import pickle
import select
import signal
import socket
import sys
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from clspec.core import quirks
from clspec.core.concurrency import POLL_SECONDS, raise_if_cancelled, timing_lock
from clspec.core.diagnostics import ArgumentError, Diagnostic, Stage
from clspec.core.experiment import DEFAULT_TIMEOUT
from clspec.drivers.fork_client import create_socket_pair, fork_worker
from clspec.worker import channel

MAX_OUTPUT_BYTES = 1 << 20
_STARTUP_TIMEOUT = 120.0

#: The libraries whose devices `quirks.DEFAULT_ENVIRONMENT` would hide.
libraries_without_defaults: set[str] = set()


class DriverFailure(Exception):
    """The driver's process did not reply. Its argument is a `Diagnostic`.

    `printed` and `log` are its stdout and stderr, and `stage` is the last step that it reported.
    """

    status: Literal["crash", "timeout"]
    stage = log = printed = ""


class DriverCrash(DriverFailure):
    """The driver's process died. `signal` is a name such as "SIGSEGV", or "" if it exited."""

    status = "crash"
    signal = ""


class DriverTimeout(DriverFailure):
    """The driver's process did not reply in time, and was killed."""

    status = "timeout"


class Job(NamedTuple):
    """A call to make in a worker."""

    function: Callable[[], object]
    #: In seconds, for each stage that the call reports.
    timeout: float | None = DEFAULT_TIMEOUT
    #: A shorter timeout for launches and host code.
    launch_timeout: float = math.inf
    #: It may hold the user's functions, and runs with the user's working directory and sys.path.
    is_user_code: bool = False
    #: No other job may run at the same time.
    exclusive: bool = False
    #: The pool prefers a worker that has built the program with this `Build.cache_key`.
    program_key: str = ""
    #: The pool must use a worker that has run nothing else.
    fresh: bool = False


class Reply(NamedTuple):
    value: Any
    printed: str
    log: str
    #: No other job ran at the same time.
    ran_alone: bool


class Worker:
    """A process that has loaded one driver. It ends when this object is closed or collected."""

    def __init__(self, library: str) -> None:
        self.library = library
        #: The pool's bookkeeping: each program's key, a unique object for each job that has
        #: none, and the time at which the last job ended.
        self.program_keys: set[object] = set()
        self.idle_since: float | None = None
        resources = contextlib.ExitStack()
        self._finalizer = weakref.finalize(self, resources.close)
        _live_workers.add(self)
        socket_pairs = [create_socket_pair() for _ in range(2)]
        pipes = [os.pipe() for _ in range(3)]
        self._control, self._messages = (resources.enter_context(end) for end, _ in socket_pairs)
        *self._output_pipes, self._stage_pipe = (
            resources.enter_context(os.fdopen(read_end, "rb", 0)) for read_end, _ in pipes
        )
        for read_end, _ in pipes:
            os.set_blocking(read_end, False)
        self._poller = select.poll()
        self._poller.register(self._messages, select.POLLIN)
        for pipe in self._output_pipes:  # A new stage is not worth waking for.
            self._poller.register(pipe, select.POLLIN)
        # With these variables, both ocl-icd and Khronos's loader see only this library.
        environment = {"OCL_ICD_VENDORS": library, "OCL_ICD_FILENAMES": library}
        defaults = {} if library in libraries_without_defaults else quirks.DEFAULT_ENVIRONMENT
        worker_ends = [end.detach() for _, end in socket_pairs] + [end for _, end in pipes]
        try:
            fork_worker(
                defaults | os.environ | quirks.WORKER_ENVIRONMENT | environment, worker_ends
            )
        finally:
            for descriptor in worker_ends:
                os.close(descriptor)

    @property
    def is_closed(self) -> bool:
        return not self._finalizer.alive

    def close(self) -> int:
        """Kill the process, wait for it, and return its exit code, negative for a signal."""
        exit_code = -signal.SIGKILL  # If the monitor was killed too, it reports none.
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)
        with contextlib.suppress(OSError, ValueError):
            self._control.settimeout(5)
            exit_code = int(self._control.recv(16))
        self._finalizer()
        return exit_code

    def call(self, job: Job) -> Reply:
        """Raises the job's own exception, `DriverCrash` or `DriverTimeout`."""
        if job.timeout is not None and not job.timeout > 0:
            raise ArgumentError("timeout", f"pass a positive number of seconds, not {job.timeout}.")
        request, *buffers = channel.serialise_message(job.function, job.is_user_code)
        caller_paths = job.is_user_code and (Path.cwd(), sys.path)
        self._stage: str = Stage.START
        self._outputs = bytearray(), bytearray()
        with timing_lock.acquire(job.exclusive) as is_only_holder:
            try:
                channel.send_packet(
                    self._messages, [pickle.dumps((caller_paths, request)), *buffers]
                )
                kind, value, should_retire = self._wait_for_reply(job)
            except ConnectionError:
                self._read_pipes()
                exit_code = self.close()
                name = next((member.name for member in signal.Signals if member == -exit_code), "")
                cause = name or f"Exit with status {exit_code}"
                crash = DriverCrash(Diagnostic(f"{cause} during {self._stage}"))
                crash.signal = name
                raise self._attach_outputs(crash) from None
            except BaseException:  # A timeout or an interrupt must stop the kernel.
                self.close()
                raise
            printed, log = self._decode_outputs()
            reply = Reply(value, printed, log, is_only_holder())
        # Oclgrind stops after 1,000 reports, counted over the life of its process.
        if should_retire or "\n\tKernel:" in log:
            self.close()
        if kind == "error":
            raise value
        return reply

    def _wait_for_reply(self, job: Job) -> Any:
        timeout = job.timeout or math.inf
        deadline = time.monotonic() + max(timeout, _STARTUP_TIMEOUT)
        while True:
            raise_if_cancelled()
            ready = dict(self._poller.poll(POLL_SECONDS * 1000))
            if self._read_pipes():
                timeout = job.timeout or math.inf
                if self._stage in (Stage.LAUNCH, Stage.HOST_CODE):
                    timeout = min(timeout, job.launch_timeout)
                deadline = time.monotonic() + timeout
            if self._messages.fileno() in ready:
                message = channel.deserialise_message(channel.receive_packet(self._messages))
                if message[0] != "print":
                    return message
                sys.stdout.write(message[1])
            if time.monotonic() > deadline:
                summary = f"No answer in {timeout:g} s during {self._stage}"
                diagnostic = Diagnostic(summary, "If it is only slow, raise the timeout.")
                raise self._attach_outputs(DriverTimeout(diagnostic))

    def _read_pipes(self) -> bool:
        """Empty the pipes, each with one read. Return whether a new stage has begun."""
        for pipe, output in zip(self._output_pipes, self._outputs, strict=True):
            output += (pipe.read(1 << 16) or b"")[: MAX_OUTPUT_BYTES + 1 - len(output)]
        stages = self._stage_pipe.read(1 << 16)
        if stages:
            self._stage = stages.splitlines()[-1].decode()
        return bool(stages)

    def _decode_outputs(self) -> list[str]:
        for output in self._outputs:
            if len(output) > MAX_OUTPUT_BYTES:
                output[MAX_OUTPUT_BYTES:] = b"\n[truncated at %d MiB]" % (MAX_OUTPUT_BYTES >> 20)
        return [output.decode(errors="replace") for output in self._outputs]

    def _attach_outputs(self, failure: DriverFailure) -> DriverFailure:
        failure.stage = self._stage
        failure.printed, failure.log = self._decode_outputs()
        return failure


def _close_inherited_workers() -> None:
    """A forked child must not use its parent's workers, nor keep them alive."""
    for worker in [*_live_workers]:
        worker._finalizer()


_live_workers = weakref.WeakSet[Worker]()
os.register_at_fork(after_in_child=_close_inherited_workers)
