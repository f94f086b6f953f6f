"""Run a kernel once, or build a program and launch it repeatedly."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from clspec.core.concurrency import get_lock
from clspec.core.experiment import (
    DEFAULT_TIMEOUT,
    Experiment,
    KernelOrHostCode,
    LaunchOptions,
    create_experiment,
    load_source,
)
from clspec.display.progress import show_progress
from clspec.drivers import registry
from clspec.drivers.process import Worker
from clspec.runtime.result import Result, run_experiment


@show_progress("Running…")
def run(
    source: KernelOrHostCode,
    *args: object,
    options: str = "",
    device: registry.DeviceSelector = None,
    **launch_options: Unpack[LaunchOptions],
) -> Result:
    """Build `source` with exactly `options`, launch it with `args`, and return the `Result`.

    `source` is text or a Path. Pass one argument for each parameter: a number, a list, an array,
    `Out(shape)`, `Local(count)`, `Sweep(...)`, `Image(...)`, `Sampler()`, `Same(name)` or None.
    `device` is a Device or a prefix of its name. The `launch_options` are:

    - `kernel`: its name, if the source has several;
    - `global_size`: inferred if all buffers have the same size;
    - `local_size` and `global_offset`: as in OpenCL;
    - `timeout`: in seconds, for the build and again for each launch; 30 by default.

    `source` may also be a pyopencl `function(queue, *args)` that returns an array or a dict of
    them, or the Path of a script. `options` are then added to every program that it builds.

    A failed build or a crash is reported in the result. An invalid argument raises TypeError or
    ValueError.
    """
    experiment = create_experiment(source, args, options, **launch_options)
    return run_experiment(registry.device(device), experiment)


class Program(Result):
    """The result of a build. Its program-scope variables persist from launch to launch.

    A program that may have such variables gets a dedicated worker, so that another experiment's
    crash cannot lose them. The worker ends when the program is garbage-collected.
    """

    _worker: Worker | None = None

    def run(self, *args: object, **launch_options: Unpack[LaunchOptions]) -> Result:
        """Launch one kernel. The arguments are those of `clspec.run`."""
        if not self.ok:
            return self
        launch_options.setdefault("timeout", DEFAULT_TIMEOUT)
        experiment = replace(self.experiment, args=args, cache={}, **launch_options)
        with get_lock(id(self)):
            if not self._worker:
                self.experiment.build.check_headers_unchanged()
                if self.experiment.build.is_stateful:
                    self._worker = Worker(self.device.library)
            elif self._worker.is_closed:
                raise RuntimeError(
                    "This program's process has ended, and its variables are lost. Build it again."
                )
            return run_experiment(self.device, experiment, worker=self._worker)


@show_progress("Building…")
def build(
    source: str | Path | Sequence[str | Path],
    options: str = "",
    link_options: str | None = None,
    device: registry.DeviceSelector = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Program:
    """Build a `Program` from text or a Path. Its `status` and `log` report a failure.

    With a list of sources or any `link_options`, compile each with `options` and then link.
    """
    if isinstance(source, list | tuple):
        sources = tuple(
            load_source(code, f"kernel{number}.cl") for number, code in enumerate(source, 1)
        )
    else:
        sources = (load_source(source),)  # type: ignore[arg-type]
    if not sources:
        raise ValueError("The list of sources is empty. Pass at least one.")
    if len(sources) > 1:
        link_options = link_options or ""
    experiment = Experiment(sources, None, options, link_options, timeout=timeout)
    return Program(**vars(run_experiment(registry.device(device), experiment)))
