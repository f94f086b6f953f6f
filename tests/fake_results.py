"""Construct devices, results and grids without loading a driver."""

import numpy as np

from clspec import Comparison, Device, DeviceInfo, Result
from clspec.core.diagnostics import Diagnostic, Stage
from clspec.core.experiment import create_experiment

SOURCE = "kernel void k(global float *out) { *out = 1; }"
RACE_DIAGNOSTIC = Diagnostic("a race", kind="race")
UNWRITTEN_DIAGNOSTIC = Diagnostic("an unwritten element", kind="unwritten")


def make_device(name):
    """`name` is a family and a release, such as "pocl-7.1"."""
    family, _, release = name.partition("-")
    kind = "simulator" if family == "oclgrind" else "CPU"
    queries = {"platform_name": family, "driver_version": release}
    return Device(name, DeviceInfo(family, release, kind, queries), "no library", 0)


def make_result(device, value=1, options="", source=SOURCE, dtype="f4", **fields):
    """Return a launch on the device named `device`, whose only output `out` holds `value`."""
    fields.setdefault("stage", Stage.LAUNCH)
    fields.setdefault("arrays", {"out": np.array(value, dtype, ndmin=1)})
    experiment = create_experiment(source, (), options)
    return Result(device=make_device(device), experiment=experiment, **fields)


def make_failure(device, status="run-error", options="", **fields):
    fields.setdefault("stage", Stage.BUILD if status == "build-error" else Stage.LAUNCH)
    failure = Diagnostic("a failure")
    return make_result(device, options=options, status=status, failure=failure, arrays={}, **fields)


def make_sample(device, **fields):
    return make_result(device, arrays={}, coverage="sample", **fields)


def make_grid(*results, reruns=(), samples=(), expected=None, **fields):
    """Return a finished comparison. Each result's options are its variant's label."""

    def index_by_cell(results):
        return {(result.device.name, result.experiment.options): result for result in results}

    cells = index_by_cell(results)
    return Comparison(
        devices=tuple(dict.fromkeys(device for device, _ in cells)),
        variants=tuple(dict.fromkeys(variant for _, variant in cells)),
        results=cells,
        expected={} if expected is None else {"out": np.array(expected, "f4", ndmin=1)},
        reruns=index_by_cell(reruns),
        samples=index_by_cell(samples),
        is_finished=True,
        **fields,
    )


def list_problems(grid):
    return [(problem.kind, problem.device, problem.variant) for problem in grid.problems()]
