"""Run one experiment with several option strings, on several devices concurrently."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import product
from operator import itemgetter
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from clspec.analysis.comparison import Comparison
from clspec.analysis.grid import CellKey
from clspec.core.concurrency import map_concurrently
from clspec.core.diagnostics import ArgumentError, Stage
from clspec.core.experiment import Experiment, KernelOrHostCode, LaunchOptions, create_experiment
from clspec.core.options import join_options, remove_math_options, validate_options
from clspec.display.progress import show_progress
from clspec.drivers.device import Device
from clspec.drivers.registry import DevicesSelector, select_devices
from clspec.numeric.arrays import Array, is_numeric, split_fields
from clspec.numeric.differences import Tolerance, diff
from clspec.runtime.result import Result, run_experiment
from clspec.runtime.simulator import convert_to_sample, run_cell

MAX_CELLS = 1024


def compare(
    source: KernelOrHostCode,
    *args: object,
    variants: Iterable[str] | Mapping[str, str] = ("", "-cl-fast-relaxed-math"),
    options: str = "",
    devices: DevicesSelector = None,
    expected: Mapping[str, ArrayLike] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    max_ulps: float | None = None,
    timed: bool = False,
    on_update: Callable[[Comparison], object] | None = None,
    **launch_options: Unpack[LaunchOptions],
) -> Comparison:
    """Call `run` with each variant added to `options`, on each device; see `problems()`.

    Variants are compared with the first, bit for bit or within `max_ulps`. Drivers are compared
    with each other and with `expected`, a dict of arrays by output name, up to rounding. numpy's
    `rtol` and `atol` replace both tolerances. With no arguments and no `global_size`, the source
    is only built. `timed` shows each kernel's time. `on_update` is called with the grid after each
    cell. `kernel`, `global_size`, `local_size`, `global_offset` and `timeout` are as for `run`.
    """
    is_launched = args or launch_options.get("global_size") is not None
    base = create_experiment(source, args if is_launched else None, options, **launch_options)
    experiments = {
        label: replace(base, options=join_options(options, variant))
        for label, variant in _label_variants(variants).items()
    }
    selected = {device.name: device for device in select_devices(devices)}
    if len(experiments) * len(selected) > MAX_CELLS:
        raise ValueError(f"The limit is {MAX_CELLS:,} cells. Compare fewer variants or devices.")
    if not isinstance(expected, Mapping | None):
        raise ArgumentError("expected", 'pass a dict such as {"out": array}.')
    if expected and base.args is None:
        raise ArgumentError("expected", "it needs a launch. Pass an input for each parameter.")

    grid = Comparison((*selected,), (*experiments,), options=options)
    for keyword, value in {"rtol": rtol, "atol": atol, "max_ulps": max_ulps}.items():
        if value is not None:
            if not value >= 0:
                raise ArgumentError(keyword, f"pass a number from 0 up, not {value}.")
            grid.variant_tolerance = Tolerance(rtol or 0, atol or 0, max_ulps)
    if rtol is not None or atol is not None:
        grid.driver_tolerance = Tolerance(rtol or 0, atol or 0)
    # A simulator that the user did not name must not delay the real drivers' answer.
    may_sample = devices is None and any(
        device.info.kind != "simulator" for device in selected.values()
    )

    def rerun_cell(key: CellKey) -> Result:
        """An identical second result is replaced by the first, which frees its memory."""
        first = grid.results[key]
        second = run_experiment(first.device, first.experiment)
        return second if diff(first, second) else first

    with show_progress(grid.table):
        _fill_grid(grid, selected, experiments, may_sample, on_update)
        grid.expected = _reshape_expected(expected or {}, grid)
        # Before a difference is attributed to an option or a driver, both sides must repeat.
        keys = set()
        for problem in grid.problems():
            if problem.kind in ("changed", "disagrees", "wrong"):
                keys |= {problem.key, problem.reference or problem.key}
        map_concurrently(rerun_cell, sorted(keys), itemgetter(0), grid.reruns.setdefault)
        if timed:
            grid.kernel_times = {key: result.kernel_seconds for key, result in grid.cells.items()}
    grid.is_finished = True
    return grid


def _fill_grid(
    grid: Comparison,
    devices: dict[str, Device],
    experiments: dict[str, Experiment],
    may_sample: bool,
    on_update: Callable[[Comparison], object] | None,
) -> None:
    """Run every cell. A simulator that had to sample moves from the grid to its `samples`."""
    # A driver that ignores the math options runs once for the variants that differ only in those.
    shared_runs: dict[object, list[CellKey]] = {}
    for (label, experiment), (name, device) in product(experiments.items(), devices.items()):
        run_key: object = name, label
        if may_sample and device.info.quirks.ignores_math_options:
            is_kernel_launch = experiment.args is not None and not experiment.host_code
            if is_kernel_launch and not experiment.build.may_test_option_macros:
                run_key = name, remove_math_options(experiment.options), "shared"
        shared_runs.setdefault(run_key, []).append((name, label))
    samples: dict[CellKey, Result] = {}

    def run_first_cell(keys: list[CellKey]) -> Result:
        name, label = keys[0]
        sample_key = grid.get_first_key(keys[0])
        result = samples.get(sample_key) or run_cell(devices[name], experiments[label], may_sample)
        return result if result.coverage == "full" else samples.setdefault(sample_key, result)

    def store_result(keys: list[CellKey], result: Result) -> None:
        if result.coverage != "full":
            return
        for key in keys:
            if key != keys[0]:
                note = f"{key[0]} ran once for the variants that differ only in math options."
                result = replace(result, experiment=experiments[key[1]], notes=(note,))
            grid.results[key] = result
            grid.diff_from_first(key, grid.variant_tolerance)  # Cache it while the drivers work.
            if on_update:
                on_update(grid)

    results = map_concurrently(
        run_first_cell, [*shared_runs.values()], lambda keys: keys[0][0], store_result
    )
    errors = [result.argument_error for result in results if result.argument_error]
    if errors and not any(result.stage in (Stage.LAUNCH, Stage.HOST_CODE) for result in grid):
        raise errors[0]
    for key, result in grid.cells.items():
        # A fault in a variant that the simulator did finish must still be reported.
        if grid.get_first_key(key) in samples and (result.get_diagnostics("race") or not result.ok):
            samples[grid.get_first_key(key)] = convert_to_sample(result)
    grid.samples = samples
    grid.devices = tuple(name for name in devices if (name, grid.variants[0]) not in samples)


def _reshape_expected(
    expected: Mapping[str, ArrayLike], results: Iterable[Result]
) -> dict[str, Array]:
    """Return copies of the `expected` values, each in the shape of its output."""
    arrays = {name: np.array(values) for name, values in expected.items()}
    for result, name in product([result for result in results if result.ok], arrays):
        if name not in result.arrays:
            raise ArgumentError(
                "expected", f"{name!r} is not an output. Use one of {[*result.arrays]}."
            )
        values = arrays[name]
        output = result.arrays[name]
        if output.dtype.kind == "c" and values.dtype.kind in "biuf":
            values = values.astype(complex)
        has_same_fields = split_fields({name: values}).keys() == split_fields({name: output}).keys()
        if not (has_same_fields and is_numeric(values.dtype, max_size=16)):
            raise ArgumentError(
                "expected", f"{name!r} is {values.dtype}. Pass {output.dtype} values."
            )
        if not values.ndim:
            values = np.broadcast_to(values, output.shape)
        is_flattened = values.size == output.size and 1 in (values.ndim, output.ndim)
        if values.shape != output.shape and not is_flattened:
            raise ArgumentError(
                "expected", f"{name!r} has shape {values.shape}. Pass the shape {output.shape}."
            )
        arrays[name] = values.reshape(output.shape)
    return arrays


def _label_variants(variants: Iterable[str] | Mapping[str, str]) -> dict[str, str]:
    if isinstance(variants, str):
        raise ArgumentError(
            "variants", f'pass a list of option strings, such as ["", {variants!r}].'
        )
    pairs = (
        [*variants.items()]
        if isinstance(variants, Mapping)
        else [(variant, variant) for variant in variants]
    )
    for pair in pairs:
        for text in pair:
            validate_options(text, "variants")
    if not pairs or len(dict(pairs)) < len(pairs):
        raise ArgumentError("variants", "pass at least one, with no duplicates.")
    return dict(pairs)
