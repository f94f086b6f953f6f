"""Measure clspec and its baselines in one run. Arguments select benchmarks by name."""

import contextlib
import functools
import itertools
import multiprocessing
import os
import pickle
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import baseline
import numpy as np
import psutil

import clspec
from clspec import Out
from clspec.core.options import MATH_OPTIONS
from clspec.display.plots import format_number
from clspec.drivers.pool import pool
from clspec.rules.catalogue import load_rules

ROOT = Path(__file__).resolve().parents[1]
VARIANTS = ["", *MATH_OPTIONS]


def generate_kernel(statement_count=3):
    """Return a kernel with random constants, so that every cache misses."""
    steps = "".join(
        f"s = s * s * {random.random():.9f}f + 0.25f;\n" for _ in range(statement_count)
    )
    return f"""kernel void k(global const float *x, global float *out) {{
        float s = x[get_global_id(0)];\n{steps} out[get_global_id(0)] = s;\n}}"""


def generate_floats(size):
    return np.random.default_rng().random(size, np.float32)


def time_call(function, *args, **kwargs):
    start_time = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start_time


def measure_median(measure, sample_count=5):
    return statistics.median(measure() for _ in range(sample_count))


def run_python(*arguments, **environment):
    arguments = [sys.executable, *map(str, arguments)]
    bytecode_setting = {"PYTHONDONTWRITEBYTECODE": ""}  # As in an installed package.
    return subprocess.run(
        arguments, env=os.environ | bytecode_setting | environment, capture_output=True, cwd=ROOT
    )


@contextlib.contextmanager
def start_baseline_processes(devices):
    """Yield a function that times the baseline on `devices`, each in a persistent process."""
    with contextlib.ExitStack() as stack:
        spawn_context = multiprocessing.get_context("spawn")
        executors = {
            device: stack.enter_context(ProcessPoolExecutor(1, spawn_context)) for device in devices
        }
        yield lambda *args: sum(
            executors[device]
            .submit(baseline.time_variants, device.library, device.index, *args)
            .result()
            for device in devices
        )


def measure_interleaved(*measurements, round_count=5, warmup_count=1):
    """Run `measurements` interleaved, and return the median of each."""
    total_count = warmup_count + round_count
    samples = [[measure() for measure in measurements] for _ in range(total_count)]
    return np.median(samples[warmup_count:], axis=0)


def time_compare(*args, **kwargs):
    """Return the seconds from calling `compare` to having its table as HTML."""
    return time_call(lambda: clspec.compare(*args, **kwargs).table().html())


def get_real_devices():
    return [device for device in clspec.devices() if device.info.kind != "simulator"]


@contextlib.contextmanager
def use_empty_caches():
    pool.stop_idle_workers()
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_CACHE_HOME"] = os.environ["POCL_CACHE_DIR"] = directory
        yield
        pool.stop_idle_workers()
        del os.environ["XDG_CACHE_HOME"], os.environ["POCL_CACHE_DIR"]


def measure_peak_megabytes(workload, include_self=False):
    """Return the peak total PSS of the descendant processes during `workload`, in MB."""
    peak_bytes = 0
    stop_event = threading.Event()

    def sample_memory():
        nonlocal peak_bytes
        while not stop_event.wait(0.005):
            with contextlib.suppress(psutil.Error):
                processes = psutil.Process().children(recursive=True)
                if include_self:
                    processes.append(psutil.Process())
                peak_bytes = max(
                    peak_bytes, sum(process.memory_full_info().pss for process in processes)
                )

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    workload()
    stop_event.set()
    sampler.join()
    return peak_bytes / 1e6


def format_row(name, clspec_value, baseline_value, unit="s"):
    return (
        name,
        f"{format_number(clspec_value)} {unit}",
        f"{format_number(baseline_value)} {unit}",
        f"{baseline_value / clspec_value:.2f}×",
    )


def benchmark_experiments():
    def time_first_cell(source):
        start_time = time.perf_counter()
        update_times = []

        def on_update(comparison):
            if not update_times:
                comparison.table().html()
                update_times.append(time.perf_counter() - start_time)

        clspec.compare(source, generate_floats(64), Out(64), variants=VARIANTS, on_update=on_update)
        return update_times[0]

    def time_clspec(source):
        return time_compare(source, generate_floats(64), Out(64), variants=VARIANTS)

    with start_baseline_processes(clspec.devices()) as time_baseline:
        new_kernel_times = measure_interleaved(
            lambda: time_clspec(generate_kernel()),
            lambda: time_baseline(generate_kernel(), VARIANTS, 64),
            round_count=7,
            warmup_count=3,
        )
        first_cell_time = measure_median(lambda: time_first_cell(generate_kernel()))
        source = generate_kernel()
        same_kernel_times = measure_interleaved(
            lambda: time_clspec(source),
            lambda: time_baseline(source, VARIANTS, 64),
            round_count=20,
            warmup_count=2,
        )
    yield format_row("a new kernel, 7 options", *new_kernel_times)
    yield format_row("the same kernel, new inputs", *same_kernel_times)
    yield format_row(
        "first cell of a new kernel, against the whole loop", first_cell_time, new_kernel_times[1]
    )


def benchmark_large_arrays():
    size = 64 << 20
    source = generate_kernel()
    device = next(device for device in clspec.devices() if device.info.kind == "CPU")
    pool.stop_idle_workers()
    with start_baseline_processes([device]) as time_baseline:
        baseline_memory = measure_peak_megabytes(lambda: time_baseline(source, [""], size))
        x = generate_floats(size)

        def run_kernel():
            return clspec.run(source, x, Out(size), device=device).outputs["out"][-1]

        times = measure_interleaved(
            lambda: time_call(run_kernel),
            lambda: time_baseline(source, [""], size),
            round_count=11,
            warmup_count=2,
        )
    yield format_row(f"256 MB in and out, {device}", *times)
    yield format_row(
        "  its memory", measure_peak_megabytes(run_kernel, include_self=True), baseline_memory, "MB"
    )


def benchmark_differing_outputs():
    device = get_real_devices()[0]
    variants = [f"-D N={n}" for n in range(5)]
    size = (64 if device.info.kind == "GPU" else 16) << 20
    x = generate_floats(size)

    def generate_source():
        return generate_kernel().replace("= s;", "= s + N;")

    with start_baseline_processes([device]) as time_baseline:
        times = measure_interleaved(
            lambda: time_compare(
                generate_source(), x, Out(size), variants=variants, devices=device
            ),
            lambda: time_baseline(generate_source(), variants, size, True),
            round_count=15,  # The cost of page faults varies threefold between rounds.
        )
    yield format_row(f"{size >> 20} million outputs that differ, 5 variants, {device}", *times)


def benchmark_simulator():
    a = generate_floats((512, 512))

    def time_matrix_product(devices):
        source = f"""kernel void k(global const float *a, global float *c, int n) {{
            int i = get_global_id(1), j = get_global_id(0);
            float s = {random.random()}f;
            for (int k = 0; k < n; k++) s += a[i * n + k] * a[k * n + j];
            c[i * n + j] = s; }}"""
        sizes = {"global_size": a.shape, "local_size": (16, 16)}
        return time_compare(source, a, Out(a.shape), 512, devices=devices, **sizes)

    times = measure_interleaved(
        lambda: time_matrix_product(None),
        lambda: time_matrix_product(get_real_devices()),
        round_count=3,
    )
    yield format_row("a 512 × 512 matrix product, against leaving the simulator out", *times)


def benchmark_images_and_scripts():
    """The baseline is the same runs, executed sequentially."""
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    image = generate_floats((512, 512, 4))

    def generate_blur_kernel():
        return f"""kernel void k(image2d_t x, sampler_t edge, write_only image2d_t out) {{
            int2 at = (int2)(get_global_id(0), get_global_id(1));
            float4 sum = read_imagef(x, edge, at) + read_imagef(x, edge, at + 1);
            write_imagef(out, at, sum * {random.random()}f + 0.5f); }}"""

    def write_script():
        (directory / "script.py").write_text(f"""import numpy as np, pyopencl as cl, pyopencl.array
context = cl.create_some_context(False)
queue = cl.CommandQueue(context)
x = cl.array.to_device(queue, np.linspace(0, 1, 4096, dtype="f4"))
out = cl.array.empty_like(x)
cl.Program(queue.context, {generate_kernel()!r}).build().k(queue, x.shape, None, x.data, out.data)
result = out.get()""")
        return directory / "script.py"

    def run_image_variants(source):
        for device, options in itertools.product(get_real_devices(), VARIANTS):
            clspec.run(source, *args, options=options, device=device)

    def run_script_variants(path):
        for device, options in itertools.product(get_real_devices(), VARIANTS):
            driver_environment = dict.fromkeys(
                ["OCL_ICD_VENDORS", "OCL_ICD_FILENAMES"], device.library
            )
            run_python(
                path, PYOPENCL_BUILD_OPTIONS=options, **driver_environment
            ).check_returncode()

    args = image, clspec.Sampler(), Out(image.shape)
    compare_options = {"variants": VARIANTS, "devices": get_real_devices()}
    times = measure_interleaved(
        lambda: time_compare(generate_blur_kernel(), *args, **compare_options),
        lambda: time_call(run_image_variants, generate_blur_kernel()),
    )
    yield format_row("an image kernel, 7 variants", *times)
    times = measure_interleaved(
        lambda: time_compare(write_script(), **compare_options),
        lambda: time_call(run_script_variants, write_script()),
        round_count=3,
    )
    yield format_row("a pyopencl script, 7 variants", *times)


def benchmark_commands():
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))

    def time_compare_command(*flags):
        (directory / "k.cl").write_text(generate_kernel())
        inputs = directory / "k.cl", "range(64)", "Out(64)"
        return time_call(run_python, "-m", "clspec", "compare", *inputs, *flags)

    def time_baseline(device):
        arguments = (
            device.library,
            device.index,
            generate_kernel(),
            ["", "-cl-fast-relaxed-math"],
            64,
        )
        code = f"import baseline; baseline.time_variants{arguments}"
        return time_call(run_python, "-c", code, PYTHONPATH="benchmarks")

    def time_blame():
        source = generate_kernel(97).replace(" out[", " s = 10.f - s; s = 10.f - s; out[")
        return time_call(
            lambda: clspec.blame(source, generate_floats(1024), Out(1024)).table().html()
        )

    devices = clspec.devices()
    non_pocl_flags = [f"--device={device}" for device in devices if device.info.family != "pocl"]
    baselines = [functools.partial(time_baseline, device) for device in devices]
    clspec_time, time_without_pocl, blame_time, *baseline_times = measure_interleaved(
        time_compare_command, lambda: time_compare_command(*non_pocl_flags), time_blame, *baselines
    )
    yield format_row(
        "clspec compare on a small file, the whole process", clspec_time, sum(baseline_times)
    )
    yield "  the same without PoCL", f"{time_without_pocl:.2f} s"
    for device, elapsed in zip(devices, baseline_times, strict=True):
        yield f"  the baseline's process for {device} alone", "", f"{elapsed:.2f} s"
    yield "blame with its line, on a 100-line kernel", f"{blame_time:.2f} s"


def benchmark_check():
    with use_empty_caches():
        clspec_time = time_call(run_python, "-m", "clspec", "check")
    code = (
        "import sys, pickle, baseline; baseline.run_rule(*pickle.loads(bytes.fromhex(sys.argv[1])))"
    )
    with use_empty_caches():
        baseline_time = sum(
            time_call(
                run_python,
                "-c",
                code,
                pickle.dumps((device.library, device.index, device.info, rule.id)).hex(),
                PYTHONPATH="benchmarks",
            )
            for device in clspec.devices()
            for rule in load_rules().values()
            if device.info.opencl >= tuple(map(int, rule.since.split(".")))
        )
    yield format_row("clspec check, empty caches", clspec_time, baseline_time)


def benchmark_imports():
    def time_import(module):
        code = (
            f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
        )
        return measure_median(lambda: float(run_python("-c", code).stdout), 9)

    yield format_row(
        "import clspec, against import pyopencl", time_import("clspec"), time_import("pyopencl")
    )


def benchmark_lessons():
    def run_nbval(*paths):
        process = run_python(
            "-m", "pytest", "--nbval", "--nbval-current-env", "--durations=3", *paths
        )
        assert process.returncode == 0, process.stdout.decode()
        return [line.split() for line in process.stdout.decode().splitlines() if "s call" in line]

    paths = sorted(ROOT.glob("notebooks/*.ipynb"))
    slowest = []
    with use_empty_caches():
        total_time = time_call(lambda: slowest.extend(run_nbval(*paths)))
    yield "all lessons under nbval, empty caches", f"{total_time:.0f} s"
    for elapsed, _, name, cell in slowest:
        yield f"  {Path(name).name} {cell}", elapsed
    peak_memory = max(measure_peak_megabytes(lambda path=path: run_nbval(path)) for path in paths)
    yield "the lesson with the highest peak memory, all its processes", f"{peak_memory:.0f} MB"


def benchmark_scaling():
    """Time each interface at a typical size, and at ten times that size."""
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "clspec")
    device_names = [device.name for device in get_real_devices()]
    device_flags = [argument for name in device_names for argument in ("--device", name)]
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))

    def time_audit(scale):
        body = f"for (int i = 0; i < n; i++) s = s * s - {1 + random.random()}f; out["
        source = generate_kernel().replace("*out)", "*out, int n)").replace(" out[", body)
        return time_call(
            clspec.audit,
            source,
            generate_floats(1024 * scale),
            Out(1024 * scale),
            9,
            repeat_arg="n",
        )

    def time_magic(scale):
        shell.user_ns["x"] = generate_floats(10_000 * scale)
        line = " ".join([f"x Out({10_000 * scale})", *device_flags])
        return time_call(shell.run_cell_magic, "clspec", line, generate_kernel())

    def time_widget(scale):
        shell.user_ns["x"] = generate_floats(100 * scale)
        shell.run_cell_magic("clspec", f"x Out({100 * scale}) --as page", generate_kernel())
        shell.user_ns["page"].option_boxes["-cl-mad-enable"].value = True
        return time_call(shell.user_ns["page"].wait_for_result)

    def time_compare_command(scale):
        (directory / "k.cl").write_text(generate_kernel())
        np.save(directory / "x.npy", generate_floats(10_000 * scale))
        inputs = directory / "k.cl", directory / "x.npy", f"Out({10_000 * scale})"
        return time_call(run_python, "-m", "clspec", "compare", *inputs, *device_flags)

    def time_report_command(scale):
        clspec.recorded().save(directory / "r.json")
        return time_call(
            run_python,
            "-m",
            "clspec",
            "report",
            *[directory / "r.json"] * scale,
            "--format",
            "html",
        )

    cases = {
        "blame, 10,000 elements": lambda scale: time_call(
            clspec.blame, generate_kernel(), generate_floats(10_000 * scale), Out(10_000 * scale)
        ),
        "audit, 1,024 work-items": time_audit,
        "listing, 200 statements": lambda scale: time_call(
            clspec.run(generate_kernel(200 * scale), [1], Out(1)).listing
        ),
        "%%clspec, 10,000 elements": time_magic,
        "ticking an option in the playground, 100 elements": time_widget,
        "clspec compare, 10,000 elements": time_compare_command,
        "clspec report, the recorded drivers": time_report_command,
    }
    for name, case in cases.items():
        base_time, tenfold_time = (
            measure_median(lambda case=case, scale=scale: case(scale), 3) for scale in (1, 10)
        )
        yield name, f"{base_time:.2g} s", "", f"ten times the size: {tenfold_time:.2g} s"
    command_time = measure_median(lambda: time_call(run_python, "-m", "clspec", "devices"))
    yield "clspec devices", f"{command_time:.2g} s"
    refresh_time = measure_median(lambda: time_call(clspec.devices, refresh=True))
    yield "clspec.devices(refresh=True)", f"{refresh_time:.2g} s"


def benchmark_peak():
    for device in clspec.devices():
        start_time = time.perf_counter()
        result = clspec.peak(device)
        rates = f"{result.gflops:,.1f} and {result.gflops64 or 0:,.1f} GFLOPS"
        yield (
            f"peak, float32 and float64, {device}",
            f"{time.perf_counter() - start_time:.1f} s",
            "",
            rates,
        )


BENCHMARKS = {
    "experiments": benchmark_experiments,
    "large": benchmark_large_arrays,
    "differing": benchmark_differing_outputs,
    "simulator": benchmark_simulator,
    "real_code": benchmark_images_and_scripts,
    "commands": benchmark_commands,
    "check": benchmark_check,
    "imports": benchmark_imports,
    "lessons": benchmark_lessons,
    "scaling": benchmark_scaling,
    "peak": benchmark_peak,
}


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"No benchmark {unknown.pop()!r}. Choose from: {', '.join(BENCHMARKS)}.")
    print(f"{os.cpu_count()} cores; drivers: {', '.join(map(str, clspec.devices()))}")
    with contextlib.ExitStack() as stack:
        rows = []
        for name in sys.argv[1:] or BENCHMARKS:
            print(f"{name}…", file=sys.stderr)
            rows += BENCHMARKS[name]()
    print(clspec.Table(("work", "clspec", "baseline", "gain, or remark"), rows))
