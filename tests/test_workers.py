"""A driver may crash, hang or write to its streams without affecting the user's process."""

import contextlib
import ctypes
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pyopencl as cl
import pytest

import clspec
from clspec import Out
from clspec.core.concurrency import get_lock, timing_lock
from clspec.drivers import registry
from clspec.drivers.pool import WorkerPool, pool
from clspec.drivers.process import MAX_OUTPUT_BYTES, Worker
from kernels import DOUBLE, ENDLESS, is_running, list_descendants, wait_until

STORE_AT_INDEX = "kernel void store(global int *out, ulong index) { out[index] = 1; }"


def assert_device_works(device):
    assert clspec.run(DOUBLE, [1, 2], Out(2), device=device).outputs["out"].tolist() == [2, 4]


def get_worker_process(device):
    return psutil.Process(device.call(lambda _: os.getpid()))


@contextlib.contextmanager
def start_python(device, code):
    """Run `code` in a new session, with `device` defined. Kills the process on exit."""
    prelude = f"""
import clspec, ctypes, os, threading, time
ENDLESS = {ENDLESS!r}
device = clspec.device({device.name!r})
"""
    with subprocess.Popen(
        [sys.executable, "-c", prelude + code],
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        env=os.environ | {"CLSPEC_ONLY": device.name},
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("crash", "signal_name"),
    [(lambda _: ctypes.string_at(8), "SIGSEGV"), (lambda _: os.abort(), "SIGABRT")],
    ids=["SIGSEGV", "SIGABRT"],
)
def test_a_crash_has_its_signal_and_stage(device, crash, signal_name):
    with pytest.raises(clspec.DriverCrash, match=signal_name) as caught:
        device.call(crash)
    assert caught.value.signal == signal_name
    assert caught.value.stage == "the call"
    assert_device_works(device)


def test_a_crashing_kernel_is_a_result(cpu):
    result = clspec.run(STORE_AT_INDEX, [0], 1 << 44, device=cpu)
    assert result.status == "crash"
    assert result.stage == "launch"
    assert "SIGSEGV" in result.error
    with pytest.raises(RuntimeError, match="SIGSEGV"):
        _ = result.outputs
    assert_device_works(cpu)


def test_an_endless_kernel_is_a_result(device):
    if device.info.family == "rusticl":
        pytest.skip("rusticl ends every loop after 65,535 iterations")
    # This caches the program, so that the short timeout applies only to the launch.
    assert clspec.run(ENDLESS, [0], device=device).ok
    result = clspec.run(ENDLESS, [1], device=device, timeout=1)
    assert result.status == "timeout"
    assert result.stage == "launch"
    assert_device_works(device)


@pytest.mark.parametrize(
    "call",
    [
        "clspec.run(ENDLESS, [1], device=device, timeout=200)",
        "clspec.compare(ENDLESS, [1], devices=device, timeout=200)",
    ],
    ids=["run", "compare"],
)
def test_an_interrupt_stops_the_kernel(fast_device, call):
    code = f"""
print(device.call(lambda _: os.getpid()), flush=True)
try:
    {call}
except KeyboardInterrupt:
    print(device.call(lambda _: "next"), flush=True)
    time.sleep(200)"""
    with start_python(fast_device, code) as process:
        worker = psutil.Process(int(process.stdout.readline()))
        initial_cpu_seconds = worker.cpu_times().user
        assert wait_until(lambda: worker.cpu_times().user > initial_cpu_seconds + 0.5)
        os.killpg(process.pid, signal.SIGINT)  # As Jupyter does.
        assert process.stdout.readline() == "next\n"
        assert not is_running(worker)


def test_a_worker_is_outside_the_process_group_that_receives_an_interrupt(fast_device):
    worker = get_worker_process(fast_device)
    monitor, fork_server = worker.parents()[:2]
    for process in (worker, monitor, fork_server):
        assert os.getpgid(process.pid) != os.getpgrp()


def test_a_worker_that_holds_the_gil_ends_when_its_parent_is_killed(fast_device):
    code = """
def hold_gil(_):
    print("holding", flush=True)
    ctypes.PyDLL(None).sleep(1000)
device.call(hold_gil, timeout=1000)"""
    with start_python(fast_device, code) as process:
        assert process.stdout.readline().startswith("holding")
        descendants = list_descendants(process.pid)
        assert len(descendants) >= 3  # The fork server, the monitor and the worker.
        process.kill()
        assert wait_until(lambda: not any(map(is_running, descendants)))


def test_python_exits_while_a_daemon_thread_runs_an_endless_kernel(fast_device):
    code = """
from clspec.core.concurrency import timing_lock
compare = lambda: clspec.compare(ENDLESS, [1], devices=device, timeout=1000)
threading.Thread(target=compare, daemon=True).start()
while not timing_lock.holders:
    time.sleep(0.01)
print("exiting", flush=True)"""
    with start_python(fast_device, code) as process:
        assert process.stdout.readline() == "exiting\n"
        assert process.wait(60) == 0


def test_a_worker_outlives_the_thread_that_started_it(fast_device):
    pool.stop_idle_workers()
    with ThreadPoolExecutor(1) as executor:
        worker = executor.submit(get_worker_process, fast_device).result()
    assert get_worker_process(fast_device) == worker


def test_a_worker_is_not_restarted_for_its_memory_use(fast_device):
    pool.stop_idle_workers(fast_device.library)
    worker = get_worker_process(fast_device)
    fast_device.call(lambda _: setattr(sys, "large_array", np.ones(50_000_000)))
    assert get_worker_process(fast_device) == worker
    pool.stop_idle_workers(fast_device.library)


def test_an_idle_worker_is_stopped(fast_device, monkeypatch):
    worker = get_worker_process(fast_device)
    monkeypatch.setattr("clspec.drivers.pool.IDLE_TIMEOUT", 0.1)
    assert wait_until(lambda: not is_running(worker))
    assert_device_works(fast_device)


@pytest.mark.parametrize("ancestor_index", [0, 1, 2], ids=["worker", "monitor", "fork server"])
def test_a_process_that_is_killed_externally_affects_no_result(fast_device, ancestor_index):
    worker = get_worker_process(fast_device)
    target = [worker, *worker.parents()][ancestor_index]
    assert target in list_descendants()
    target.kill()
    assert_device_works(fast_device)
    pool.stop_idle_workers()
    assert_device_works(fast_device)
    assert wait_until(lambda: not is_running(worker))


def test_a_crash_in_a_corrupted_worker_is_retried_in_a_fresh_one(fast_device):
    pool.stop_idle_workers()
    fast_device.call(lambda _: setattr(cl, "enqueue_nd_range_kernel", lambda *_: os.abort()))
    assert_device_works(fast_device)


def test_exceptions_keep_their_type_and_code(device):
    with pytest.raises(cl.LogicError, match="INVALID_BUFFER_SIZE") as caught:
        device.call(lambda queue: cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 0))
    assert caught.value.code == cl.status_code.INVALID_BUFFER_SIZE
    with pytest.raises(ZeroDivisionError):
        device.call(lambda _: 1 / 0)


def test_an_unpicklable_value_is_an_exception_and_not_a_crash(fast_device):
    with pytest.raises(TypeError, match="pickle"):
        fast_device.call(lambda queue: queue)
    with pytest.raises(TypeError, match="pickle"):
        fast_device.call(lambda *_: None, threading.Lock())
    assert_device_works(fast_device)


def test_a_call_uses_the_callers_working_directory(fast_device, tmp_path, monkeypatch):
    assert_device_works(fast_device)
    monkeypatch.chdir(tmp_path)
    assert fast_device.call(lambda _: Path.cwd()) == tmp_path


def test_printf_and_compiler_warnings_do_not_reach_the_callers_streams(run_python):
    code = r"""
import clspec
source = 'kernel void k(int n) { n == 1; printf("n=%d\\n", n); }'
for result in clspec.compare(source, 7, global_size=1, variants=[""]):
    assert result.printed == "n=7\n", (result.device, result.printed)
"""
    process = run_python("-c", code, PYTHONUNBUFFERED=None)
    assert process.stderr == ""
    assert process.stdout == ""
    assert process.returncode == 0


def test_pythons_print_reaches_the_caller(fast_device, capsys):
    fast_device.call(lambda _: print("hello"))
    assert capsys.readouterr().out == "hello\n"


def test_endless_output_is_truncated(fast_device):
    def write_forever(_):
        while True:
            os.write(1, b"x" * 65536)

    with pytest.raises(clspec.DriverTimeout) as caught:
        fast_device.call(write_forever, timeout=1)
    output, _, marker = caught.value.printed.partition("\n")
    assert len(output) == output.count("x") == MAX_OUTPUT_BYTES
    assert "1 MiB" in marker


def test_entry_points_are_typed_and_available_only_in_workers(device):
    assert device.call(lambda queue: clspec.entry_point("clFinish")(queue.int_ptr)) == 0
    with pytest.raises(RuntimeError, match=r"Device\.call"):
        clspec.entry_point("clFinish")
    with pytest.raises(ValueError, match="clUnknown"):
        device.call(lambda _: clspec.entry_point("clUnknown"))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_its_own_workers(fast_device):
    worker = get_worker_process(fast_device)
    with multiprocessing.get_context("fork").Pool(1) as children:
        children.apply(assert_device_works, [fast_device])
    assert get_worker_process(fast_device) == worker


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_during_discovery_does_not_deadlock_the_child(fast_device):
    with get_lock(registry.__name__):
        child = multiprocessing.get_context("fork").Process(target=clspec.device)
        child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_launch_that_overlapped_another_job_is_timed_again_exclusively(fast_device):
    with ThreadPoolExecutor(1) as executor:
        with timing_lock.acquire(exclusive=False):  # As any running job does.
            result = clspec.run(DOUBLE, [1], Out(1), device=fast_device)
            assert not result.ran_alone
            kernel_seconds = executor.submit(lambda: result.kernel_seconds)
            with pytest.raises(TimeoutError):
                kernel_seconds.result(0.5)
        assert kernel_seconds.result(60) > 0


def test_only_an_idle_driver_loses_its_extra_worker(cpu, monkeypatch):
    monkeypatch.setenv("CLSPEC_WORKERS", "2")
    with contextlib.ExitStack() as stack:
        libraries = [cpu.library, cpu.library, "another driver"]
        workers = [stack.enter_context(contextlib.closing(Worker(name))) for name in libraries]
        private_pool = WorkerPool()
        private_pool._workers = workers.copy()
        for worker in workers[1:]:
            worker.idle_since = time.monotonic()
        assert not private_pool._free_extra_slot()
        workers[0].idle_since = time.monotonic()
        assert private_pool._free_extra_slot()
        assert [worker.library for worker in private_pool._workers] == libraries[1:]


def test_a_launch_frees_its_memory_without_the_garbage_collector(cpu, monkeypatch):
    monkeypatch.setenv("CLSPEC_WORKERS", "1")
    pool.stop_idle_workers()
    worker = get_worker_process(cpu)
    x = np.ones(1 << 24, "f4")
    cpu.call(lambda _: gc.disable())
    resident_sizes = []
    for _ in range(4):
        assert clspec.run(DOUBLE, x, Out(x.size), device=cpu).ok
        assert get_worker_process(cpu) == worker
        resident_sizes.append(worker.memory_info().rss)
    pool.stop_idle_workers()
    assert resident_sizes[-1] - resident_sizes[0] < x.nbytes
