"""Determine whether a benchmark's work was really done. docs/audit.md explains the method."""

import math
import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, Unpack

import numpy as np

from clspec.analysis.peak import measure_float_peak
from clspec.arguments.base import Value
from clspec.core import scan
from clspec.core.diagnostics import ArgumentError
from clspec.core.experiment import Experiment, LaunchOptions, load_source
from clspec.core.options import join_options, remove_math_options
from clspec.display import disassembly, plots
from clspec.display.plots import format_number
from clspec.display.progress import show_progress
from clspec.display.table import Cell, Table, TableRenderable
from clspec.drivers import registry
from clspec.drivers.device import Device
from clspec.numeric.differences import diff
from clspec.runtime.observe import fetch_binary, get_launch
from clspec.runtime.result import Result, format_duration, run_experiment

type AuditFinding = Literal["kept", "reduced", "eliminated", "unsure"]
type AuditOutcome = Literal["runs", "complete", "reduced", "eliminated", "suspicious", "neutral"]
#: An outcome and its evidence.
type Assessment = tuple[AuditOutcome, str]

_MIN_SECONDS = 0.02  # Well above a launch's overhead and a scheduler's time slice.
_MAX_REPEATS = 1 << 30
_MAX_MATH_SPEEDUP = 1.6  # A greater speedup over the strict build is suspicious.
_MAX_OPTIMISER_SPEEDUP = 300  # No optimiser that keeps the work gains more.
_OUTCOME_CELLS = {
    "runs": Cell("a loop runs", "good"),
    "complete": Cell("all the work is there", "good"),
    "reduced": Cell("work is missing", "bad"),
    "eliminated": Cell("no loop runs", "bad"),
    "suspicious": Cell("suspicious", "changed"),
    "neutral": Cell("proves nothing", "faint"),
}

_get_float_peak = cache(measure_float_peak)


class Witness(NamedTuple):
    """One of an audit's measurements."""

    name: str
    outcome: AuditOutcome
    evidence: str


@dataclass(frozen=True, repr=False)
class Audit(TableRenderable):
    """`times` is {build: {repeats: seconds}}. `gflops` is the rate that the benchmark claims."""

    device: str
    options: str
    witnesses: tuple[Witness, ...]
    times: dict[str, dict[int, float]]
    gflops: float | None
    peak_gflops: float | None

    @property
    def finding(self) -> AuditFinding:
        outcomes = {witness.outcome for witness in self.witnesses}
        if "complete" in outcomes:
            return "kept" if outcomes - {"neutral"} == {"runs", "complete"} else "unsure"
        if "eliminated" in outcomes:
            return "eliminated"
        return "reduced" if {"runs", "reduced"} <= outcomes else "unsure"

    def table(self) -> Table:
        rows = [(name, _OUTCOME_CELLS[outcome], text) for name, outcome, text in self.witnesses]
        caption = f"Finding: {self.finding} ({self.device}, {self.options or 'no options'})"
        return Table(("witness", "outcome", "evidence"), rows, caption)

    def plot(self) -> plots.Picture:
        """Plot the time against the repeat count."""
        series = {
            name: {repeats: 1e3 * times[repeats] for repeats in sorted(times)}
            for name, times in self.times.items()
        }
        return plots.lines(series, f"Kernel time on {self.device}", "repeats", "ms", log="xy")

    def plot_rate(self) -> plots.Picture:
        """Plot the claimed rate beside the device's measured peak."""
        if not (self.gflops and self.peak_gflops):
            raise ValueError("There is no rate to plot. Pass flops_per_repeat to audit.")
        rates = {"claimed": self.gflops, "measured peak": self.peak_gflops}
        return plots.bars({"": rates}, f"Arithmetic rate on {self.device}", "GFLOPS")

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display(self.table(), self.plot())
        if self.gflops:
            display(self.plot_rate())


@show_progress("Auditing…")
def audit(
    source: str | Path,
    *args: object,
    repeat_arg: str | int,
    flops_per_repeat: float | None = None,
    options: str = "",
    device: registry.DeviceSelector = None,
    **launch_options: Unpack[LaunchOptions],
) -> Audit:
    """Determine whether the work in a benchmark's loop was kept, reduced or eliminated.

    `repeat_arg` is the name or position of the integer parameter that sets the iteration count.
    `flops_per_repeat` is for one work-item, over all lanes, with a fused multiply-add as two.
    The other arguments are those of `run`. The `finding` is "kept" only if the arithmetic could be
    counted in the generated code; otherwise it is "unsure".
    """
    if flops_per_repeat is not None and not flops_per_repeat > 0:
        raise ArgumentError("flops_per_repeat", "pass a positive number, or none for integer work.")
    experiment = Experiment((load_source(source),), args, options, **launch_options)
    device = registry.device(device)
    launch = get_launch(device, experiment)
    if not launch:
        run_experiment(device, experiment).raise_unless_ok()
    assert launch
    for index, (name, argument) in enumerate(launch.arguments.items()):
        counter = argument.array if isinstance(argument, Value) else np.empty(0, int)
        if repeat_arg in (name, index) and counter.size == 1 and counter.dtype.kind in "iu":
            break
    else:
        raise ArgumentError(
            "repeat_arg",
            f"pass the name or position of an integer parameter among {[*launch.arguments]}.",
        )
    max_repeats = min(np.iinfo(counter.dtype).max, _MAX_REPEATS)
    strict_options = remove_math_options(options)
    subject, strict, unoptimised = (
        _Benchmark(device, replace(experiment, options=variant), index, max_repeats)
        for variant in (options, strict_options, join_options(strict_options, "-cl-opt-disable"))
    )
    subject.get_result(1).raise_unless_ok()
    subject.calibrate(_MIN_SECONDS)
    checks = {"time": _check_time(subject, unoptimised)}
    checks["code"] = _check_code(subject, unoptimised, flops_per_repeat)
    if strict_options.split() != options.split() and strict.get_result(1).ok:
        checks["output"] = _check_output(subject, strict)
        if subject.grows:
            strict.calibrate(_MIN_SECONDS)
        if strict.grows:
            checks["speed"] = _check_speedup(subject, strict)
    gflops = peak_gflops = None
    if flops_per_repeat:
        repeats = max(subject.times) if subject.grows else max(counter.item(), 1)
        seconds = subject.times[repeats] if subject.grows else subject.measure_time(repeats)
        gflops = flops_per_repeat * repeats * math.prod(launch.global_size) / seconds / 1e9
        peak_gflops = _get_float_peak(device, 4)[0]
        checks["rate"] = _check_rate(gflops, peak_gflops, checks["code"][0] == "complete")
    options = experiment.build.options
    builds = {options or "no options": subject, "strict math": strict, "unoptimised": unoptimised}
    times = {name: build.times for name, build in builds.items() if len(build.times) > 1}
    witnesses = tuple(Witness(name, *assessment) for name, assessment in checks.items())
    return Audit(device.name, options, witnesses, times, gflops, peak_gflops)


@dataclass
class _Benchmark:
    """The benchmark with one option string. Argument `repeat_index` is the repeat count."""

    device: Device
    experiment: Experiment
    repeat_index: int
    max_repeats: int

    def __post_init__(self) -> None:
        self.text = scan.without_comments(self.experiment.build.text)
        self.has_one_loop = len(re.findall(r"\b(?:for|while|goto)\b", self.text)) == 1
        self.times: dict[int, float] = {}
        self.get_result = cache(self._run_kernel)

    def _run_kernel(self, repeats: int) -> Result:
        args = list(self.experiment.args or ())
        args[self.repeat_index] = repeats
        return run_experiment(
            self.device, replace(self.experiment, args=tuple(args)), exclusive=True
        )

    def measure_time(self, repeats: int, trial_count: int = 3) -> float:
        """Return the minimum over several launches, because load only ever adds time."""
        for _ in range(trial_count):
            seconds = self._run_kernel(repeats).kernel_seconds
            if seconds is None:  # The count may also index a buffer, and now exceed its size.
                return math.inf
            self.times[repeats] = min(seconds, self.times.get(repeats, math.inf))
            if seconds > 1:
                break
        return self.times[repeats]

    def calibrate(self, min_seconds: float) -> None:
        """Raise the count until the time reaches `min_seconds` and still grows, if it can."""
        repeats = 1
        seconds = self.measure_time(1)
        while seconds < math.inf:
            if seconds >= min_seconds and repeats > 1:
                # Four times the time for four times the count is no coincidence. Else remeasure.
                quarter = self.measure_time(repeats // 4, 2)
                if not 3.4 * quarter < self.measure_time(repeats, 1) < 4.6 * quarter:
                    self.measure_time(repeats // 4)
                    self.measure_time(repeats, 4)
                seconds = self.times[repeats]
                if seconds >= min_seconds and (self.grows or seconds > 100 * min_seconds):
                    return
            # Aim just above `min_seconds`, at a multiple of four.
            factor = min(math.ceil(1.2 * min_seconds / seconds), 16) if seconds < min_seconds else 4
            repeats = 4 * math.ceil(repeats * factor / 4)
            if repeats > self.max_repeats:
                return
            seconds = self.measure_time(repeats, 1 if seconds * factor > min_seconds / 8 else 3)

    @property
    def grows(self) -> bool:
        """Whether the time grows with the count."""
        repeats = max(self.times, default=0)
        quarter = self.times.get(repeats // 4, math.inf)
        return repeats > 1 and self.times[repeats] >= max(2.5 * quarter, _MIN_SECONDS)

    def is_time_constant(self) -> bool:
        limit = 3 * min(self.times.values()) + 1e-4
        outliers = [repeats for repeats, seconds in self.times.items() if seconds > limit]
        return max(self.times) >= 1 << 12 and all(
            self.measure_time(repeats, 12) <= limit for repeats in outliers
        )

    def count_loop_flops(self) -> float | None:
        """Return the busiest loop's flops for each repeat and work-item, or None if unreadable."""
        result = self.get_result(1)
        group_size = "0-0-0"
        if result.ok and self.device.info.quirks.splits_loops:  # A group of one keeps them whole.
            single = replace(result.experiment, global_size=1, local_size=1, global_offset=None)
            result = run_experiment(self.device, single)
            group_size = "1-1-1"
        if not (result.ok and result.launch):
            return None
        binary = fetch_binary(self.device, result.experiment, rebuild=True)
        _, instructions = disassembly.disassemble(binary, result.launch.kernel, group_size)
        uses_float2 = set(re.findall(r"\bfloat(\d+)", self.text)) == {"2"}
        loops = [*disassembly.find_loops(instructions, uses_float2)]
        # A call may hide arithmetic, unless it is the compiler's own, such as memcpy.
        if not instructions or (
            any(loop.has_calls for loop in loops) and scan.calls_functions(self.text)
        ):
            return None
        if self.has_one_loop:  # The driver's own loops, over work-items, store results.
            loops = [loop for loop in loops if loop.flops and not loop.has_stores] or loops
        flops = max((loop.flops for loop in loops), default=0)
        # Intel's compiler runs several work-items in each vector, and keeps a scalar loop as well.
        vectorised = re.search(r"vectorized \((\d+)\)", result.log)
        width = int(vectorised[1]) if vectorised else 1
        has_scalar_copy = flops and any(0.9 <= loop.flops * width / flops <= 2.1 for loop in loops)
        return flops / width if has_scalar_copy else flops


def _check_time(subject: _Benchmark, unoptimised: _Benchmark) -> Assessment:
    repeats = max(subject.times)
    span = f"{format_duration(subject.times[1])} for 1 repeat, "
    span += f"{format_duration(subject.times[repeats])} for {repeats:,}"
    if subject.grows:
        return "runs", f"grows with the count: {span}"
    if not subject.is_time_constant():
        return "suspicious", f"neither flat nor proportional to the count: {span}"
    # A loop that exits early by itself is flat too, but then so is its unoptimised build.
    min_seconds = min(max(_MIN_SECONDS, _MAX_OPTIMISER_SPEEDUP * subject.times[repeats]), 2)
    unoptimised.calibrate(min_seconds)
    if unoptimised.grows and unoptimised.times[max(unoptimised.times)] >= min_seconds:
        return "eliminated", f"flat: {span}. Unoptimised, it grows"
    return "suspicious", f"flat, but so is the unoptimised build's: {span}"


def _check_code(subject: _Benchmark, unoptimised: _Benchmark, claimed: float | None) -> Assessment:
    flops = subject.count_loop_flops()
    if flops is None:
        return "neutral", "it is unreadable, or calls functions that hide arithmetic"
    # The claim can be compared with only one loop. With several, use the unoptimised build's count.
    expected = claimed if claimed and subject.has_one_loop else unoptimised.count_loop_flops()
    if not expected or not (flops or unoptimised.count_loop_flops()):
        return "neutral", "no floating-point loop; integer work is not counted"
    evidence = f"the loop keeps {format_number(flops)} of {format_number(expected)} flops"
    ratio = flops / expected
    if ratio < 0.8:
        # An inner loop may be unrolled in one build and not in the other, as on PoCL 5.
        return "reduced" if subject.has_one_loop or not flops else "suspicious", evidence
    if not subject.has_one_loop:
        return "neutral", "there are several loops, whose work clspec cannot sum"
    # Far more than was written means that another loop was counted, or an inner one was unrolled.
    return "complete" if 0.9 <= ratio <= 2.5 else "neutral", evidence


def _check_output(subject: _Benchmark, strict: _Benchmark) -> Assessment:
    def depends_on_count(benchmark: _Benchmark) -> bool:
        return any(
            diff(benchmark.get_result(1), benchmark.get_result(repeats)) for repeats in (2, 3)
        )

    if depends_on_count(strict) and not depends_on_count(subject):
        return "suspicious", "independent of the count, unlike the strict build's"
    lines = diff(strict.get_result(1), subject.get_result(1)).describe("the strict build gives")
    return "neutral", lines[0] if lines else "the same as the strict build's"


def _check_speedup(subject: _Benchmark, strict: _Benchmark) -> Assessment:
    repeats = max(strict.times)
    seconds = subject.times[max(subject.times)] / max(subject.times) * repeats
    if strict.times[repeats] / seconds > _MAX_MATH_SPEEDUP:
        strict.measure_time(repeats, 5)
    speedup = strict.times[repeats] / seconds
    evidence = f"{format_number(speedup)} times as fast as the strict build"
    return "suspicious" if speedup > _MAX_MATH_SPEEDUP else "neutral", evidence


def _check_rate(gflops: float, peak_gflops: float, is_counted: bool) -> Assessment:
    """A measured peak is a lower bound, so only a wide margin above it proves anything."""
    outcome: AuditOutcome = "neutral"
    if gflops > 3 * peak_gflops:
        outcome = "reduced"
    elif gflops > 1.5 * peak_gflops and not is_counted:
        outcome = "suspicious"
    evidence = f"claims {format_number(gflops)} GFLOPS; the peak is {format_number(peak_gflops)}"
    return outcome, evidence
