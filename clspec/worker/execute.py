"""Build a program, cache it where that is safe, and launch it."""

import contextlib
import math
import operator
import os
import time
from dataclasses import replace
from typing import NamedTuple

import pyopencl as cl

from clspec.arguments.base import LaunchContext, LaunchError
from clspec.arguments.launch import Launch
from clspec.core.build import Build
from clspec.core.diagnostics import Diagnostic, Stage
from clspec.core.driver_logs import rename_source
from clspec.core.observation import Observation, Status
from clspec.worker import opencl, serve

MAX_CACHED_PROGRAMS = 32
# Oclgrind's race detection takes 66 bytes for each byte of a buffer, so larger launches omit it.
_MAX_RACE_CHECKED_BYTES = 16 << 20


class CompiledProgram(NamedTuple):
    program: opencl.BuiltProgram
    observation: Observation
    kernels: dict[str, cl.Kernel]


_program_cache: dict[tuple[int, str], CompiledProgram] = {}


def execute_launch(
    device_index: int,
    build: Build,
    launch: Launch | None,
    fill_byte: int,
    keeps_state: bool,
    is_sample: bool,
) -> Observation:
    """Build, and launch unless `launch` is None. The flags are described under `observe`."""
    is_simulator = serve.get_driver_quirks().is_simulator
    is_too_large = launch and launch.nbytes > _MAX_RACE_CHECKED_BYTES and not keeps_state
    detects_races = is_simulator and not is_too_large
    queue = serve.get_queue(device_index, detects_races)
    program, observation, kernels = _get_program(queue, build, keeps_state)
    if keeps_state:
        serve.retire_worker(False)  # It builds nothing else, so a persistent option is harmless.
    if not observation.ok:
        return observation
    try:
        for name in [launch.kernel] if launch else list_kernel_names(program):
            if name not in kernels:
                serve.report_stage(Stage.KERNEL_CREATION)
                kernels[name] = program.kernel(name)
    except cl.Error as error:
        serve.retire_worker()
        observation = replace(observation, stage=Stage.KERNEL_CREATION)
        return _add_error_code(observation, "run-error" if launch else "build-error", error.code)
    if not launch:
        return observation

    serve.report_stage(Stage.LAUNCH)
    observation = replace(observation, stage=Stage.LAUNCH)
    if is_simulator:
        os.environ["OCLGRIND_QUICK"] = str(int(is_sample))
    # A simulator checks every access itself, and guards would hide its more precise report.
    context = LaunchContext(queue, fill_byte, uses_guards=not is_simulator)
    kernel = kernels[launch.kernel]
    try:
        seconds = _launch_kernel(kernel, launch, context)
        arrays = {name: read_output() for name, read_output in context.readers.items()}
    except LaunchError as error:
        serve.retire_worker()
        return replace(observation, status="run-error", failure=error.args[0])
    except cl.Error as error:
        # A rejected launch leaves the driver unchanged. A fault on a GPU invalidates the context.
        is_enqueue = error.routine == "clEnqueueNDRangeKernel"
        if not (is_enqueue and isinstance(error, cl.LogicError)):
            serve.retire_worker()
        reason = is_enqueue and _find_exceeded_limit(queue.device, kernel, launch)
        return _add_error_code(
            observation, "run-error", error.code, reason or f"in {error.routine}"
        )
    return replace(
        observation,
        arrays=arrays,
        quantised_outputs=context.quantised_outputs,
        race_checked=detects_races,
        launch_seconds=seconds,
    )


def get_binary(device_index: int, build: Build) -> bytes:
    program = _get_program(serve.get_queue(device_index), build, False).program
    serve.report_stage("reading the binary")
    return program.binary()


def list_kernel_names(program: opencl.BuiltProgram) -> list[str]:
    try:
        return sorted(
            filter(None, program.program.get_info(cl.program_info.KERNEL_NAMES).split(";"))
        )
    except cl.LogicError:  # Intel's driver fails if there are none.
        return []


def compile_program(
    queue: cl.CommandQueue, build: Build, link_options: str | None
) -> CompiledProgram:
    """If `build` has a link step, it gets `link_options`. None passes NULL."""
    parts = []
    logs = []
    stage = Stage.BUILD
    start_time = time.perf_counter()
    compile_source = opencl.build if build.link_options is None else opencl.compile
    for source in build.sources:
        serve.report_stage(stage)
        os.chdir(source.directory)
        program = compile_source(queue, source.text, build.options)
        parts.append(program)
        logs.append(rename_source(program.log, source.name))
        if not program.ok:
            break
    if program.ok and build.link_options is not None:
        stage = Stage.LINK
        serve.report_stage(stage)
        program = opencl.link(queue, parts, link_options)
        logs.append(program.log)
    log = "\n".join(filter(None, logs))
    observation = Observation(stage=stage, log=log, build_seconds=time.perf_counter() - start_time)
    if not program.ok:
        observation = _add_error_code(observation, "build-error", program.code)
    return CompiledProgram(program, observation, {})


def _get_program(queue: cl.CommandQueue, build: Build, keeps_state: bool) -> CompiledProgram:
    """An earlier program is reused only if that is undetectable, or `keeps_state` asks for it."""
    key = queue.context.int_ptr, "stateful" if keeps_state else build.cache_key
    if key in _program_cache:
        return _program_cache[key]
    compiled = compile_program(queue, build, build.link_options)
    if compiled.program.ok and (keeps_state or (build.cache_key and not _has_globals(compiled))):
        _program_cache[key] = compiled
        if len(_program_cache) > MAX_CACHED_PROGRAMS:
            del _program_cache[next(iter(_program_cache))]
    return compiled


def _has_globals(compiled: CompiledProgram) -> bool:
    with contextlib.suppress(cl.Error):
        return bool(compiled.program.info("GLOBAL_VARIABLE_TOTAL_SIZE"))
    return False


def _launch_kernel(kernel: cl.Kernel, launch: Launch, context: LaunchContext) -> float:
    """Upload the arguments, run the kernel, and return its time in seconds."""
    for name, argument in launch.sort_by_dependency():
        context.handles[name] = argument.upload(name, context)
    for index, name in enumerate(launch.arguments):
        kernel.set_arg(index, context.handles[name])
    start_time = time.perf_counter()
    event = cl.enqueue_nd_range_kernel(
        context.queue, kernel, launch.global_size, launch.local_size, launch.global_offset
    )
    event.wait()
    nanoseconds: int = event.profile.end - event.profile.start
    # rusticl 22 always reports 1 ns.
    return nanoseconds / 1e9 if nanoseconds > 1 else time.perf_counter() - start_time


def _find_exceeded_limit(device: cl.Device, kernel: cl.Kernel, launch: Launch) -> str:
    """Describe the limit that a rejected launch exceeds, or return ""."""
    max_items, required_size, local_bytes = (
        kernel.get_work_group_info(getattr(cl.kernel_work_group_info, name), device)
        for name in ("WORK_GROUP_SIZE", "COMPILE_WORK_GROUP_SIZE", "LOCAL_MEM_SIZE")
    )
    local_size = launch.local_size or ()
    item_count = math.prod(local_size or required_size)
    max_sizes = tuple(device.max_work_item_sizes)
    if item_count > max_items:
        return f"the work-group has {item_count:,} work-items, and the limit is {max_items:,}"
    if any(required_size) and [*local_size, 1, 1][:3] != required_size:
        return f"the local size is {launch.local_size}, and the kernel requires {(*required_size,)}"
    if any(map(operator.gt, local_size, max_sizes)):
        return f"the local size is {local_size}, and the limit is {max_sizes}"
    if any(map(operator.mod, launch.global_size, local_size)):
        return f"the local size {local_size} does not divide the global size {launch.global_size}"
    if local_bytes > device.local_mem_size:
        return (
            f"it needs {local_bytes:,} bytes of local memory, "
            f"and the limit is {device.local_mem_size:,}"
        )
    return ""


def _add_error_code(
    observation: Observation, status: Status, code: int, reason: str = ""
) -> Observation:
    message = ": ".join(filter(None, (opencl.error_name(code), reason)))
    return replace(observation, status=status, code=code, failure=Diagnostic(message))
