"""Run an experiment on a device and return its `Observation`."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from clspec.arguments.conversion import iterate_members
from clspec.arguments.launch import Launch, bind_arguments
from clspec.core import driver_logs, signature
from clspec.core.concurrency import get_lock
from clspec.core.diagnostics import Diagnostic, Stage
from clspec.core.experiment import Experiment
from clspec.core.observation import Observation
from clspec.core.options import remove_math_options
from clspec.drivers.device import Device
from clspec.drivers.pool import retry_in_fresh_worker
from clspec.drivers.process import DriverFailure, Worker
from clspec.runtime.unwritten import launch_and_check_outs
from clspec.worker import execute, host_code, reflection

_MAX_CACHED_SIGNATURES = 256
_signature_cache: dict[object, signature.Signature] = {}


def observe(
    device: Device,
    experiment: Experiment,
    exclusive: bool = False,
    worker: Worker | None = None,
    launch_timeout: float = math.inf,
    is_sample: bool = False,
) -> Observation:
    """Return what the driver does, including a crash. Raises only for the caller's mistakes.

    With `exclusive`, no other job runs meanwhile. In a dedicated `worker`, the program keeps its
    state, and is launched only once. `launch_timeout` limits the first launch. With `is_sample`, a
    simulator runs only the first and the last work-group, so the outputs are incomplete.
    """

    def run_job(
        function: Callable[..., Observation], *args: object, **job_options: Any
    ) -> Observation:
        try:
            observation, printed, stderr_text, ran_alone = device.run_job(
                function,
                *args,
                timeout=experiment.timeout,
                launch_timeout=launch_timeout,
                **job_options,
            )
            observation = replace(observation, printed=printed, ran_alone=ran_alone)
        except DriverFailure as error:
            observation = Observation(
                error.status, Stage(error.stage), error.args[0], printed=error.printed
            )
            stderr_text = error.log
        source_name = experiment.sources[0].name if experiment.sources else "kernel.cl"
        return _add_driver_messages(device, observation, stderr_text, source_name)

    if experiment.host_code:
        return run_job(host_code.run_host_code, experiment, is_user_code=True, fresh=True)
    build = experiment.build
    launch = get_launch(device, experiment)
    needs_isolation = bool(launch and build.is_stateful and device.info.quirks.keeps_globals)

    def launch_with_fill(fill_byte: int) -> Observation:
        nonlocal launch_timeout
        observations = retry_in_fresh_worker(
            lambda fresh: run_job(
                execute.execute_launch,
                *(build, launch, fill_byte, bool(worker), is_sample),
                worker=worker,
                exclusive=exclusive or bool(worker),
                program_key=build.cache_key,
                fresh=fresh or needs_isolation,
            ),
            get_fault=lambda observation: observation.status == "crash" and not worker,
        )
        launch_timeout = math.inf  # The launches that check the first one may take their time.
        return observations[0]

    if launch and not is_sample:
        return launch_and_check_outs(launch, launch_with_fill, may_repeat=not worker)
    observation = launch_with_fill(0)
    if observation.ok and not launch and experiment.args is not None:
        message = "The driver builds the program, but cannot describe the kernel's parameters"
        failure = Diagnostic(message, "Launch it from a pyopencl function.")
        return replace(observation, status="run-error", failure=failure)
    return observation


def get_launch(device: Device, experiment: Experiment) -> Launch | None:
    """Return the bound arguments, or None if there is no launch or the program does not build."""
    if experiment.args is None or experiment.host_code:
        return None
    build = experiment.build
    kernel_signature = build.is_complete and signature.read(build.text, experiment.kernel)
    kernel_signature = kernel_signature or _query_signature(device, experiment)
    return kernel_signature and bind_arguments(experiment, kernel_signature)


def fetch_binary(device: Device, experiment: Experiment, rebuild: bool = False) -> bytes:
    """Return CL_PROGRAM_BINARIES for the experiment's program.

    PoCL never updates a program's binary. With `rebuild`, it holds the latest launches' code.
    """
    build = experiment.build
    build.check_headers_unchanged()
    requested = replace(build, is_complete=False) if rebuild else build  # That has no cache key.
    reply = device.run_job(execute.get_binary, requested, timeout=300, program_key=build.cache_key)
    return bytes(reply.value)


def _add_driver_messages(
    device: Device, observation: Observation, stderr_text: str, source_name: str
) -> Observation:
    messages = driver_logs.rename_source(stderr_text, source_name)
    if not messages:
        return observation
    observation = replace(observation, log=f"{observation.log}\n{messages}".lstrip())
    if not device.info.quirks.is_simulator:
        return observation
    observation = replace(observation, diagnostics=driver_logs.parse_simulator_races(messages))
    failure = driver_logs.parse_simulator_failure(messages)
    if not failure:
        return observation
    return replace(
        observation,
        status="build-error" if observation.status == "build-error" else "run-error",
        failure=failure,
        arrays={},
        launch_seconds=None,
        race_checked=False,
    )


def _query_signature(device: Device, experiment: Experiment) -> signature.Signature | None:
    build = experiment.build
    dtypes = [np.dtype(getattr(value, "dtype", None)) for value in experiment.args or ()]
    members = tuple(tuple(path for path, *_ in iterate_members(dtype)) for dtype in dtypes)
    # Options that affect only code generation cannot change a type, unless the source tests them.
    options = build.options
    if not build.may_test_option_macros:
        options = remove_math_options(options).replace("-cl-opt-disable", "").strip()
    key = device, hash(build.text), options, build.link_options, experiment.kernel, members
    # With unknown headers, the answer is valid only for this experiment.
    cache = _signature_cache if build.is_complete else experiment.cache
    # If the driver fails here, the experiment's own build will report it.
    with get_lock(key), contextlib.suppress(DriverFailure):
        answer: signature.Signature | None = (
            cache.get(key)
            or device.run_job(
                reflection.query_signature,
                build,
                experiment.kernel,
                members,
                timeout=experiment.timeout,
            ).value
        )
        if len(_signature_cache) > _MAX_CACHED_SIGNATURES:
            _signature_cache.clear()
        if answer:
            cache[key] = answer
        return answer
    return None
