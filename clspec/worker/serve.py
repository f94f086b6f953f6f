"""A worker's main loop: answer calls, one at a time, on the one driver that the loader can see."""

import contextlib
import copyreg
import ctypes
import io
import os
import pickle
import select
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyopencl as cl

from clspec.core.quirks import Quirks, get_quirks
from clspec.numeric.memory import free_blocks
from clspec.worker import channel

_LIBC = ctypes.CDLL(None)

#: The descriptor that `report_stage` writes to. It is None outside a worker.
stage_pipe: int | None = None
_should_retire = False


def serve_requests(connection: socket.socket, stage_descriptor: int) -> None:
    global stage_pipe
    stage_pipe = stage_descriptor
    sys.stdout = _PrintForwarder(connection)
    copyreg.pickle(cl._cl._ErrorRecord, _reduce_error_record)
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    with contextlib.suppress(ConnectionError):
        while True:
            _answer_request(connection)
            if not poller.poll(1000):
                free_blocks.clear()


def report_stage(name: str) -> None:
    """Announce the next step, so that a crash or a timeout can be attributed to it."""
    if stage_pipe is not None:
        os.write(stage_pipe, f"{name}\n".encode())


def retire_worker(should_retire: bool = True) -> None:
    """Have this worker replaced after the current call, because its driver may be corrupted."""
    global _should_retire
    _should_retire = should_retire


@cache
def get_devices() -> list[cl.Device]:
    platforms = dict.fromkeys(cl.get_platforms())  # A loader may list one platform twice.
    return [device for platform in platforms for device in platform.get_devices()]


@cache
def get_driver_quirks() -> Quirks:
    device = get_devices()[0]
    return get_quirks(device.platform.name, device.driver_version)


def create_queue(device_index: int, detects_races: bool = True) -> cl.CommandQueue:
    """Only a simulator can detect races."""
    context = _get_context(device_index, detects_races and get_driver_quirks().is_simulator)
    return cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)


#: The queue for clspec's own experiments.
get_queue = cache(create_queue)


def call_user_function(device_index: int, function: Callable[..., object], *args: object) -> object:
    """Call `function(queue, *args)` with a new queue, which it may modify or leave work in."""
    queue = create_queue(device_index, detects_races=False)
    report_stage("the call")
    try:
        value = function(queue, *args)
        queue.finish()
    except cl.Error:
        retire_worker()
        raise
    return value


def run_command(command: list[str], environment: dict[str, str]) -> int:
    """The command shares this worker's output streams and process group, and is killed with it."""
    report_stage("the command")
    return subprocess.run(command, env=environment).returncode


@cache
def _get_context(device_index: int, detects_races: bool) -> cl.Context:
    # Oclgrind reads this when a context is created. Its check for uninitialised values stays off,
    # because it reports correct kernels.
    os.environ["OCLGRIND_DATA_RACES"] = str(int(detects_races))
    return cl.Context([get_devices()[device_index]])


def _answer_request(connection: socket.socket) -> None:
    envelope, *buffers = channel.receive_packet(connection)
    # The caller's import path must be in place before its functions are unpickled.
    caller_paths, request = pickle.loads(envelope)
    try:
        if caller_paths:
            working_directory, sys.path[:] = caller_paths
            os.chdir(working_directory)
        value = channel.deserialise_message([request, *buffers])()
        reply = channel.serialise_message(("value", value, _should_retire), bool(caller_paths))
    except Exception as error:
        reply = channel.serialise_message(("error", _make_picklable(error), _should_retire), True)
    sys.stderr.flush()
    _LIBC.fflush(None)
    channel.send_packet(connection, reply)


def _make_picklable(error: Exception) -> Exception:
    trace = traceback.format_exc().rstrip()
    try:
        error = channel.deserialise_message(channel.serialise_message(error, True))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"In the driver's process:\n{trace}")
    return error


def _reduce_error_record(record: Any) -> tuple[Any, ...]:
    """pyopencl's exceptions hold a record that has no pickle support."""
    return _create_error_record, (record.routine(), record.code(), record.what())


def _create_error_record(routine: str, code: int, text: str) -> object:
    return cl._cl._ErrorRecord(routine=routine, code=code, msg=text.partition(" - ")[2])


@dataclass(eq=False)
class _PrintForwarder(io.TextIOBase):
    """Sends Python's print() to the caller. The driver's own output goes through a pipe."""

    connection: socket.socket

    def write(self, text: str) -> int:
        channel.send_packet(self.connection, channel.serialise_message(("print", text, False)))
        return len(text)
