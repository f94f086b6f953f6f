"""Run a user's pyopencl function or script, with options added to every program that it builds.

The worker is fresh and is retired afterwards, so no patch here needs to be undone.
"""

import itertools
import os
import random
import sys
import tempfile
import time
import traceback
import warnings
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pyopencl as cl

from clspec.core.diagnostics import Diagnostic, Stage
from clspec.core.driver_logs import rename_source
from clspec.core.experiment import Experiment
from clspec.core.observation import Observation
from clspec.numeric.arrays import Array, is_numeric
from clspec.worker import opencl, serve

_UNSEEDED_NOTE = (
    "The host code draws random numbers without a seed. So that runs can be compared, each was "
    "given the same numbers; set a seed to choose them yourself."
)


class _Trace:
    """What the host code has done so far. A worker runs host code only once."""

    build_logs: tuple[str, ...] = ()
    build_seconds = 0.0
    used_entropy = False
    input_checksum = 0
    has_read_results = False


def run_host_code(device_index: int, experiment: Experiment) -> Observation:
    serve.retire_worker()
    queue = serve.get_queue(device_index)
    _patch_builds(experiment)
    _patch_transfers()
    generator_checks = _patch_random_generators()
    warnings.simplefilter("ignore", cl.CompilerWarning)  # The build log is returned instead.
    sys.stdout = sys.__stdout__
    os.environ |= {"PYOPENCL_CTX": f"0:{device_index}", "MPLBACKEND": "agg"}
    serve.report_stage(Stage.HOST_CODE)
    try:
        if callable(experiment.host_code):
            returned = experiment.host_code(queue, *experiment.args or ())
            arrays = _collect_arrays(_name_outputs(returned), is_strict=True)
        else:
            arrays = _collect_arrays(_run_script(str(experiment.host_code)), is_strict=False)
    except (Exception, SystemExit) as error:
        return _describe_exception(error)
    log = "\n".join(filter(None, _Trace.build_logs))
    if not (arrays and _Trace.build_logs):
        lack = "built no program" if arrays else "left no array, as a global or as its return value"
        failure = Diagnostic(f"The host code ran but {lack}, so there is nothing to compare")
        return Observation("run-error", Stage.HOST_CODE, failure, log=log)
    is_unseeded = _Trace.used_entropy or any(drew_unseeded() for drew_unseeded in generator_checks)
    return Observation(
        stage=Stage.HOST_CODE,
        log=log,
        arrays=arrays,
        race_checked=serve.get_driver_quirks().is_simulator,
        notes=(_UNSEEDED_NOTE,) if is_unseeded else (),
        build_seconds=_Trace.build_seconds,
        input_checksum=_Trace.input_checksum,
    )


def _wrap_attribute(owner: object, name: str, wrapper: Callable[..., object]) -> None:
    """Replace the function `owner.name` with one that calls `wrapper(original, ...)`."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def _patch_builds(experiment: Experiment) -> None:
    """Every program goes through these methods, including those that pyopencl generates."""

    def build_with_options(
        build: Any, program: Any, options: bytes, *args: Any, **kwargs: Any
    ) -> None:
        serve.report_stage(Stage.BUILD)
        start_time = time.perf_counter()
        try:
            build(program, (options + b" " + experiment.options.encode()).strip(), *args, **kwargs)
        finally:
            _Trace.build_seconds += time.perf_counter() - start_time
            device = program.get_info(cl.program_info.DEVICES)[0]
            log = program.get_build_info(device, cl.program_build_info.LOG)
            _Trace.build_logs += (rename_source(log, "kernel.cl"),)
            serve.report_stage(Stage.HOST_CODE)

    def create_with_prelude(
        create: Any, self: Any, arg1: Any, arg2: Any = None, arg3: Any = None
    ) -> None:
        create(self, arg1, experiment.add_prelude(arg2) if isinstance(arg2, str) else arg2, arg3)

    _wrap_attribute(cl.Program, "__init__", create_with_prelude)
    _wrap_attribute(cl._cl._Program, "build", build_with_options)
    _wrap_attribute(cl._cl._Program, "compile", build_with_options)


def _patch_transfers() -> None:
    """Checksum the uploaded data, until a result is read back and could influence it."""

    def record_upload(upload: Any, *args: Any, **kwargs: Any) -> object:
        if not _Trace.has_read_results:
            content = np.asarray(args[2]).ravel("K").view("u1").data
            _Trace.input_checksum = zlib.crc32(content, _Trace.input_checksum)
        return upload(*args, **kwargs)

    def record_download(download: Any, *args: Any, **kwargs: Any) -> object:
        _Trace.has_read_results = True
        return download(*args, **kwargs)

    _wrap_attribute(cl._cl, "_enqueue_write_buffer", record_upload)
    _wrap_attribute(cl._cl, "_enqueue_read_buffer", record_download)


def _patch_random_generators() -> list[Callable[[], bool]]:
    """Replace entropy with fixed seeds. Return a test of unseeded use for each global generator."""
    seeds = itertools.count()

    def get_fixed_entropy(*_: object) -> int:
        _Trace.used_entropy = True
        return next(seeds)

    def patch_global_generator(
        module: ModuleType, get_state: Callable[[], object]
    ) -> Callable[[], bool]:
        module.seed(0)
        initial_state = repr(get_state())

        def drew_unseeded() -> bool:
            return initial_state not in ("", repr(get_state()))

        def set_seed(original: Any, *args: object, **kwargs: object) -> None:
            nonlocal initial_state
            _Trace.used_entropy |= drew_unseeded()
            initial_state = ""
            seed = [*args, *kwargs.values(), None][0]
            original(get_fixed_entropy() if seed is None else seed)

        _wrap_attribute(module, "seed", set_seed)
        return drew_unseeded

    def seed_instance(original: Any, self: object, a: object = None, *args: object) -> None:
        original(self, get_fixed_entropy() if a is None else a, *args)

    checks = [
        patch_global_generator(np.random, np.random.get_state),
        patch_global_generator(random, random.getstate),
    ]
    tempfile.NamedTemporaryFile().close()  # Its name generator must be seeded before the patch.
    _wrap_attribute(random.Random, "seed", seed_instance)
    vars(np.random.bit_generator)["randbits"] = get_fixed_entropy  # numpy's source of entropy.
    return checks


def _run_script(path: str) -> dict[str, object]:
    """Run the script as `__main__`, and return its public globals."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = path
    sys.argv = [path]
    sys.path.insert(0, str(Path(path).parent))
    try:
        exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))
    except SystemExit as exit_request:
        if exit_request.code:
            raise
    return {name: value for name, value in vars(module).items() if not name.startswith("_")}


def _name_outputs(returned: object) -> Mapping[str, object]:
    if isinstance(returned, tuple):
        return {f"out{index}": value for index, value in enumerate(returned)}
    if isinstance(returned, Mapping):
        return returned
    return {} if returned is None else {"out": returned}


def _collect_arrays(values: Mapping[str, Any], is_strict: bool) -> dict[str, Array]:
    """Copy the numeric arrays among `values`. With `is_strict`, any other value is an error."""
    import pyopencl.array

    arrays = {}
    for name, value in values.items():
        if isinstance(value, pyopencl.array.Array):
            value = value.get(value.queue or cl.CommandQueue(value.context))
        if is_strict or isinstance(value, np.ndarray):
            array = np.array(value, order="C", ndmin=1)
            if is_numeric(array.dtype):
                arrays[str(name)] = array
            elif is_strict:
                raise TypeError(f"Return arrays of numbers: {name!r} is a {type(value).__name__}.")
    return arrays


def _describe_exception(error: BaseException) -> Observation:
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [frame for frame in trace.stack if frame.filename != __file__]
    log = "\n".join([*_Trace.build_logs[-1:], "".join(trace.format())]).strip()
    if isinstance(error, cl.Error) and error.routine in ("clBuildProgram", "clCompileProgram"):
        failure = Diagnostic(opencl.error_name(error.code))
        return Observation("build-error", Stage.BUILD, failure, error.code, log)
    failure = Diagnostic(f"{type(error).__name__}: {error}".strip().partition("\n")[0])
    return Observation("run-error", Stage.HOST_CODE, failure, log=log)
