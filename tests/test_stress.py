"""Long sessions with injected faults: every valid experiment is correct, and no resource leaks."""

import contextlib
import gc
import os
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
import psutil
import pytest
from nbclient import NotebookClient

import clspec
from clspec import Out
from clspec.drivers.pool import pool
from clspec.drivers.process import MAX_OUTPUT_BYTES
from kernels import ENDLESS, OVERRUN, list_descendants

ADD = """kernel void k(global const int *x, global int *out) {
    out[get_global_id(0)] = x[get_global_id(0)] + N;
}"""
STORE_AT_INDEX = "kernel void store(global int *out, ulong index) { out[index] = 1; }"
ENDLESS_PRINTF = """kernel void k(volatile global int *condition) {
    while (*condition) printf("0123456789abcdef\\n");
}"""
# A leak of one resource for each fault of any kind still exceeds the limits with this many.
EXPERIMENT_COUNT = 500
MAX_GROWTH = {"megabytes": 10, "descriptors": 1, "processes": 1, "temporary files": 1}


def run_random_experiment(generator, may_kill):
    """Inject a fault with a probability of 10%, and otherwise check a valid experiment."""
    device = generator.choice(clspec.devices())
    sample = generator.random()
    if sample < 0.02:
        with pytest.raises(clspec.DriverCrash):
            device.call(lambda _: os.abort())
    elif sample < 0.04 and device.info.kind != "GPU":
        clspec.run(STORE_AT_INDEX, [0], 1 << generator.randrange(12, 46), device=device)
    elif sample < 0.05:
        result = clspec.run(ENDLESS, [1], device=device, timeout=0.3)
        assert result.status == "timeout" or device.info.family == "rusticl"
    elif sample < 0.08:
        result = clspec.run(OVERRUN, [0], generator.randrange(1, 900), device=device)
        assert result.status == "run-error"
    elif sample < 0.10 and may_kill:
        with contextlib.suppress(psutil.NoSuchProcess):
            generator.choice(list_descendants()).kill()
    else:
        values = [generator.randrange(1000) for _ in range(generator.randrange(1, 4))]
        addend = generator.randrange(4)
        result = clspec.run(
            ADD, values, Out(len(values)), options=f"-D N={addend}", device=device, timeout=200
        )
        assert result.outputs["out"].tolist() == [value + addend for value in values]


def measure_resources():
    pool.stop_idle_workers()
    gc.collect()
    process = psutil.Process()
    return {
        "megabytes": process.memory_info().rss / 1e6,
        "descriptors": process.num_fds(),
        "processes": len(list_descendants()),
        "temporary files": len(list(Path(tempfile.gettempdir()).rglob("*"))),
    }


def run_session(thread_count):
    max_process_count = 2 * (2 * len(clspec.devices()) + os.cpu_count() + thread_count)

    def run_experiments(seed, count=EXPERIMENT_COUNT // thread_count):
        generator = random.Random(seed)
        for _ in range(count):
            run_random_experiment(generator, may_kill=thread_count == 1)
            assert len(list_descendants()) <= max_process_count

    run_experiments(seed=0, count=50)  # Imports and caches are not leaks.
    before = measure_resources()
    with ThreadPoolExecutor(thread_count) as executor:
        list(executor.map(run_experiments, range(thread_count, 2 * thread_count)))
    after = measure_resources()
    for resource, limit in MAX_GROWTH.items():
        assert after[resource] - before[resource] <= limit, (resource, before, after)


def run_session_in_notebook(temporary_directory, thread_count):
    code = f"import test_stress\ntest_stress.run_session({thread_count})"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    temporary_directory.mkdir()
    client = NotebookClient(
        notebook, timeout=1800, resources={"metadata": {"path": Path(__file__).parent}}
    )
    client.execute(env=os.environ | {"TMPDIR": str(temporary_directory)})


@pytest.mark.slow
def test_two_concurrent_notebooks_survive_faults_without_leaks(tmp_path):
    with ThreadPoolExecutor() as executor:
        futures = [
            executor.submit(run_session_in_notebook, tmp_path / str(thread_count), thread_count)
            for thread_count in (1, 4)
        ]
    for future in futures:
        future.result()


@pytest.mark.slow
def test_a_kernel_that_prints_forever_uses_bounded_memory(device):
    # The first run caches the program, so that the short timeout applies only to the launch.
    code = f"""
import clspec
assert clspec.run({ENDLESS_PRINTF!r}, [0]).ok
result = clspec.run({ENDLESS_PRINTF!r}, [1], timeout=3)
print(result.stage, len(result.printed))"""
    environment = os.environ | {"CLSPEC_ONLY": device.name, "CLSPEC_DEVICE": device.name}
    process = psutil.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, env=environment
    )
    max_resident_bytes = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error, subprocess.TimeoutExpired):
            for member in [process, *list_descendants(process.pid)]:
                max_resident_bytes = max(max_resident_bytes, member.memory_info().rss)
            process.wait(0.2)
    stage, printed_length = process.stdout.read().split()
    assert stage == "launch"
    assert int(printed_length) < MAX_OUTPUT_BYTES + 100
    assert max_resident_bytes < 1e9
