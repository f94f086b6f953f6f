"""Start the fork server, and ask it for workers.

This module imports nothing heavy, so that a command can start the server first, and import numpy
and pyopencl while the server does the same.
"""

import atexit
import contextlib
import os
import pickle
import socket
import subprocess
import sys

from clspec.core.concurrency import get_lock
from clspec.core.quirks import WORKER_ENVIRONMENT

_connection: socket.socket | None = None
_process: subprocess.Popen[bytes] | None = None


def start_fork_server() -> socket.socket:
    """Return the connection to the server, which is started unless it is running."""
    global _connection, _process
    if _connection and _process and _process.poll() is None:
        return _connection
    _disconnect()
    _connection, server_end = create_socket_pair()
    variables = {
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "PYTHONUNBUFFERED": "1",  # Also unbuffers C's stdout, so printf output survives a crash.
        "OPENBLAS_NUM_THREADS": "1",
    }
    with server_end:
        _process = subprocess.Popen(
            [sys.executable, "-P", "-m", "clspec.worker.fork_server"],
            stdin=server_end.fileno(),
            stdout=subprocess.DEVNULL,
            env=os.environ | WORKER_ENVIRONMENT | variables,
            start_new_session=True,  # So that a notebook's interrupt does not reach it.
        )
    return _connection


def fork_worker(environment: dict[str, str], descriptors: list[int]) -> None:
    """If the server dies meanwhile, the worker appears to have crashed."""
    with get_lock(__name__), contextlib.suppress(ConnectionError):
        connection = start_fork_server()
        request = pickle.dumps(environment)
        socket.send_fds(connection, [len(request).to_bytes(8)], descriptors)
        connection.sendall(request)


def create_socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for end in pair:
        end.setblocking(True)  # Overrides socket.setdefaulttimeout.
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
    return pair


@atexit.register
def _disconnect() -> None:
    """The server exits once no process has its socket open, so a forked child closes it too."""
    global _connection
    if _connection:
        _connection.close()
    _connection = None


os.register_at_fork(after_in_child=_disconnect)
