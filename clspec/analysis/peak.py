"""Measure arithmetic throughput with a kernel that no option can fold."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clspec.arguments.buffer import Out
from clspec.core.experiment import create_experiment
from clspec.display.plots import format_number
from clspec.display.progress import show_progress
from clspec.display.table import Table, TableRenderable
from clspec.drivers import registry
from clspec.drivers.device import Device
from clspec.runtime.result import run_experiment

_CHAIN_COUNT = 12  # Enough independent operations to fill every pipeline of current processors.
_MAX_STEPS = 1 << 15  # Rounding stays negligible, and rusticl ends a loop after 65,535 iterations.
_MIN_SECONDS = 0.02


class KernelShape(NamedTuple):
    """`lanes` is the vector width, and `unroll` the number of steps in each iteration."""

    lanes: int
    unroll: int
    local_size: int

    def generate_source(self, scalar: str) -> str:
        """Each step is y - y*y: one fused operation, nonlinear, and about 1/n after n steps."""
        vector = f"{scalar}{self.lanes}".removesuffix("1")
        chains = range(_CHAIN_COUNT)
        offsets = ", ".join(f"{lane}.f / 1024" for lane in range(self.lanes))
        step = "".join(f"y{chain} = y{chain} - y{chain} * y{chain};\n" for chain in chains)
        total = (
            " + ".join(f"sum.s{lane:x}" for lane in range(self.lanes)) if self.lanes > 1 else "sum"
        )
        # Without the attribute, LLVM splits 512-bit vectors in two.
        return f"""{"#pragma OPENCL EXTENSION cl_khr_fp64 : enable" if scalar == "double" else ""}
            {"__attribute__((min_vector_width(512)))" if self.lanes >= 8 else ""}
            kernel void peak(global float *out, int iterations) {{
            {vector} first = ({vector})({offsets}) + (0.25f + (get_global_id(0) & 63) / 65536.f);
            {vector} {", ".join(f"y{chain} = first + {chain}.f / 64" for chain in chains)};
            for (int i = 0; i < iterations; i++) {{ {step * self.unroll} }}
            {vector} sum = {" + ".join(map("y{}".format, chains))};
            out[get_global_id(0)] = ({total}) / {_CHAIN_COUNT * self.lanes};
            }}"""


@dataclass(frozen=True, repr=False)
class Peak(TableRenderable):
    """A lower bound on the device's throughput. `gflops64` is None without double precision."""

    device: str
    gflops: float
    gflops64: float | None
    shape: KernelShape

    def table(self) -> Table:
        double = format_number(self.gflops64) if self.gflops64 else "not supported"
        shape = f"vector width {self.shape.lanes}, local size {self.shape.local_size}"
        header = "device", "float32 GFLOPS", "float64 GFLOPS", "best shape"
        return Table(header, [(self.device, format_number(self.gflops), double, shape)])


@show_progress("Measuring the peak…")
def peak(device: registry.DeviceSelector = None) -> Peak:
    """Measure the best float32 and float64 GFLOPS of `device`, in about two seconds.

    A fused multiply-add counts as two operations.
    """
    device = registry.device(device)
    gflops, shapes = measure_float_peak(device, 16)
    gflops64 = None
    if device.info.queries.get("double_fp_config"):
        halved = {shape._replace(lanes=max(shape.lanes // 2, 1)) for shape in shapes[:2]}
        gflops64 = max(_measure_gflops(device, shape, "double", 4) for shape in halved)
    return Peak(device.name, gflops, gflops64, shapes[0])


def measure_float_peak(device: Device, trial_count: int) -> tuple[float, list[KernelShape]]:
    """Return the float32 peak in GFLOPS, and the shapes that were tried, best first."""
    group_size = min(256, device.info.max_work_group_size)
    candidates = {
        # With larger groups, PoCL may put its loop over work-items inside the timed loop.
        "CPU": [(16, 1, 1), (8, 1, 1), (4, 1, 1), (1, 1, min(group_size, 64))],
        "simulator": [(4, 1, 1)],
    }.get(device.info.kind, [(1, 32, group_size), (1, 8, group_size), (4, 8, group_size)])
    shapes = [*map(KernelShape._make, candidates)]
    shapes.sort(key=lambda shape: -_measure_gflops(device, shape, "float", 2))
    return _measure_gflops(device, shapes[0], "float", trial_count), shapes


def _measure_gflops(device: Device, shape: KernelShape, scalar: str, trial_count: int) -> float:
    source = shape.generate_source(scalar)

    def time_launch(item_count: int, step_count: int) -> float:
        args = Out(item_count), step_count // shape.unroll
        experiment = create_experiment(source, args, local_size=shape.local_size)
        result = run_experiment(device, experiment, exclusive=True)
        # The initial values and rounding affect the output far less than a skipped tenth would.
        expected = 1 / (step_count + 2.9 + math.log1p(step_count / 2.9))
        if not np.allclose(result.outputs["out"], expected, rtol=0.02, atol=0):
            raise RuntimeError(f"{device} gets the peak kernel wrong. Try another driver.")
        return result.kernel_seconds or math.inf

    groups_per_unit = {"GPU": 32, "CPU": 16}.get(device.info.kind, 1)
    item_count: int = groups_per_unit * device.info.max_compute_units * shape.local_size
    step_count = 64
    time_launch(item_count, step_count)  # Some drivers compile during the first launch.
    # A launch must take far longer than its overhead, which on rusticl 22 is a whole compilation.
    min_seconds = max(_MIN_SECONDS, 8 * time_launch(shape.local_size, step_count))
    while (seconds := time_launch(item_count, step_count)) < min_seconds:
        work = item_count * step_count << min(5, math.ceil(math.log2(min_seconds / seconds)))
        step_count = min(work // item_count, _MAX_STEPS)
        item_count = work // step_count
    for _ in range(int(trial_count * _MIN_SECONDS / min_seconds)):
        seconds = min(seconds, time_launch(item_count, step_count))
    return item_count * step_count * _CHAIN_COUNT * shape.lanes * 2 / seconds / 1e9
