"""Limit the time of a simulator that the user did not name, by sampling a large launch."""

import math
from dataclasses import replace

from clspec.core.diagnostics import ArgumentError, Diagnostic, Stage
from clspec.core.experiment import Experiment
from clspec.drivers.device import Device
from clspec.runtime.observe import get_launch
from clspec.runtime.result import Result, run_experiment

NO_RACE_CHECK_NOTE = "Nothing checked for races: that needs Oclgrind, and under 16 MiB of data."

#: In seconds, for the full launch and the sample together.
LAUNCH_TIMEOUT = 1.6
_HOST_CODE_TIMEOUT = 4.0
# Within the timeout, it cannot run more work-items than this, nor upload more bytes for a sample.
_MAX_WORK_ITEMS = 1 << 17
_MAX_BYTES = 6 << 20


def run_cell(device: Device, experiment: Experiment, may_sample: bool) -> Result:
    """Run one of several related experiments. With `may_sample`, a simulator has a time limit.

    An `ArgumentError` is returned in the result, because another driver's types may differ.
    """
    try:
        if may_sample and device.info.quirks.is_simulator:
            return _run_or_sample(device, experiment)
        return run_experiment(device, experiment)
    except ArgumentError as error:
        return Result(
            "run-error",
            Stage.ARGUMENTS,
            Diagnostic(str(error).removesuffix(".")),
            device=device,
            experiment=experiment,
            argument_error=error,
        )


def convert_to_sample(result: Result) -> Result:
    """Drop the outputs of `result`, and keep its diagnostics."""
    return replace(result, arrays={}, coverage="none" if result.status == "timeout" else "sample")


def _run_or_sample(device: Device, experiment: Experiment) -> Result:
    launch = get_launch(device, experiment)
    result = Result("timeout", Stage.LAUNCH, device=device, experiment=experiment)
    sample_timeout = LAUNCH_TIMEOUT
    if launch and launch.nbytes > _MAX_BYTES:
        return convert_to_sample(result)
    if not launch or math.prod(launch.global_size) <= _MAX_WORK_ITEMS:
        timeout = _HOST_CODE_TIMEOUT if experiment.host_code else 0.7 * LAUNCH_TIMEOUT
        result = run_experiment(device, experiment, launch_timeout=timeout)
        if result.status != "timeout" or result.stage not in (Stage.LAUNCH, Stage.HOST_CODE):
            return result
        sample_timeout *= 0.3
    if launch and not result.get_diagnostics("race"):
        result = run_experiment(device, experiment, launch_timeout=sample_timeout, is_sample=True)
    return convert_to_sample(result)
