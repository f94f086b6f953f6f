"""Build SYCL sources into a program, run it, and show the result."""

import shlex
import shutil
import signal
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from clspec.core.build import Source
from clspec.core.concurrency import map_concurrently
from clspec.core.observation import Status
from clspec.display.table import Cell, Table, TableRenderable
from clspec.sycl import toolchain
from clspec.sycl.cache import compile_cached, save_source

_BUILD_TIMEOUT = 300
_SOURCE_SUFFIXES = ".cpp", ".cc", ".cxx"

type Sources = str | Path | Source | Sequence[str | Path | Source]


@dataclass(frozen=True, repr=False)
class Result(TableRenderable):
    """`log` is the compiler's output. `printed` and `stderr` are the program's."""

    status: Status
    error: str = ""
    log: str = ""
    printed: str = ""
    stderr: str = ""

    def table(self) -> Table:
        label = f"{self.status}: {self.error}" if self.error else self.status
        rows = [("status", Cell(label, "good" if self.status == "ok" else "bad"))]
        for title, output in {
            "compiler": self.log,
            "printed": self.printed,
            "stderr": self.stderr,
        }.items():
            text = output.rstrip()
            excerpt = "\n".join(text[:1500].split("\n")[:20])
            if excerpt != text:
                rows.append((title, Cell(f"{excerpt}…", code=True)))
                rows.append(("", Cell(f"all {len(text):,} characters", details=[(title, text)])))
            elif text:
                rows.append((title, Cell(text, code=True)))
        return Table(("", ""), rows)


@dataclass(frozen=True, repr=False, kw_only=True)
class Program(Result):
    """`folder` is the directory of the build's files, and is deleted with this object.

    `objects` are the object files, in link order; `build` accepts them, to link them another way.
    `compiled` names the files that did not come from the cache.
    """

    folder: Path
    objects: tuple[Path, ...]
    compiled: tuple[str, ...]
    compiler: Path

    def run(
        self, *args: object, env: Mapping[str, str] | None = None, timeout: float = 60
    ) -> Result:
        """Start the program with the command-line `args`, and the extra variables in `env`."""
        if self.status != "ok":
            return self
        command = [*map(str, (self.folder / "program", *args))]
        exit_code, stdout, stderr = toolchain.run_command(
            self.compiler, command, env or {}, timeout
        )
        return Result(
            *_classify_exit(exit_code, "the program", "run-error"), self.log, stdout, stderr
        )


def build(
    sources: Sources, options: str = "", link_options: str = "", timeout: float = _BUILD_TIMEOUT
) -> Program:
    """Compile the files in parallel, link them in order, and return the `Program`.

    `sources` is text, a Path, a `Source`, or a list of those. `options` is one string, quoted as
    for a shell, and applies to each step. `timeout` is in seconds, for each compiler command.
    """
    inputs = _load_inputs(sources)
    icpx = toolchain.compiler()
    base_command = toolchain.get_base_command(icpx) + _split_options(options)
    directory = Path(tempfile.mkdtemp(prefix="clspec-")).resolve()
    objects = [
        file if isinstance(file, Path) else directory / f"{index}.o"
        for index, file in enumerate(inputs)
    ]
    compiled_sources = {
        path: file for path, file in zip(objects, inputs, strict=True) if isinstance(file, Source)
    }

    def call_compiler(*arguments: object) -> toolchain.CommandResult:
        variables = {"TMPDIR": str(directory)}  # A killed compiler leaves its temporary files.
        return toolchain.run_command(
            icpx, [*base_command, *map(str, arguments)], variables, timeout
        )

    def compile_object(output: Path) -> tuple[toolchain.CommandResult, bool]:
        source = compiled_sources[output]
        path = save_source(source.name, source.text, directory)
        arguments = *_split_options(source.options), "-iquote", source.directory, path
        prefix_map = f"-fmacro-prefix-map={path.parent}/="  # For __FILE__.
        return compile_cached(partial(call_compiler, *arguments, prefix_map), path, output)

    try:
        outcomes = map_concurrently(compile_object, [*compiled_sources])
        steps = [step for step, _ in outcomes]
        if all(step.exit_code == 0 for step in steps):
            # Linking is quick, and is never cached, so that no library can be stale.
            steps.append(
                call_compiler(*objects, *_split_options(link_options), "-o", directory / "program")
            )
        else:
            objects = []
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        raise
    log = "".join(step.stdout + step.stderr for step in steps).replace(f"{directory}/", "")
    log = log.replace(f"{icpx.parents[1]}/", "<dpcpp>/").replace(
        "<dpcpp>/bin/compiler/../..", "<dpcpp>"
    )
    exit_code = next((step.exit_code for step in steps if step.exit_code != 0), 0)
    misses = zip(compiled_sources.values(), outcomes, strict=True)
    program = Program(
        *_classify_exit(exit_code, "the compiler", "build-error"),
        log,
        folder=directory,
        objects=tuple(objects),
        compiled=tuple(source.name for source, (_, is_cached) in misses if not is_cached),
        compiler=icpx,
    )
    weakref.finalize(program, shutil.rmtree, directory, ignore_errors=True)
    return program


def run(sources: Sources, options: str = "", link_options: str = "", timeout: float = 60) -> Result:
    """Call `build`, and run the program once. A short `timeout` limits only the run."""
    return build(sources, options, link_options, max(timeout, _BUILD_TIMEOUT)).run(timeout=timeout)


def _load_inputs(sources: Sources) -> list[Source | Path]:
    """Return each source as a named `Source`, and each object file as an absolute path."""
    items = [sources] if isinstance(sources, str | bytes | Path | Source) else [*sources]
    if not items:
        raise ValueError("There is nothing to compile. Pass at least one source.")
    inputs: list[Source | Path] = []
    for number, item in enumerate(items, 1):
        if isinstance(item, Path) and item.suffix == ".o":
            inputs.append(item.absolute())
            continue
        source = item if isinstance(item, Source) else Source(item)
        default_name = "main.cpp" if len(items) == 1 else f"file{number}.cpp"
        name = source.name or getattr(source.code, "name", default_name)
        if Path(name).name != name or not name.lower().endswith(_SOURCE_SUFFIXES):
            raise ValueError(
                f"{name!r} is not the name of a C++ file. Use Source(..., name='kernel.cpp'). "
                "Headers are found by #include, and libraries go in link_options."
            )
        inputs.append(source.take_snapshot(name))
    return inputs


def _split_options(options: str) -> list[str]:
    if not isinstance(options, str):
        raise TypeError(f"Options are one string, such as '-O2 -Wall', not {options!r}.")
    try:
        return shlex.split(options)
    except ValueError as error:
        raise ValueError(f"{error} in {options!r}. Quote options as for a shell.") from None


def _classify_exit(exit_code: int | None, subject: str, error_status: Status) -> tuple[Status, str]:
    if exit_code is None:
        return "timeout", f"{subject} was stopped; if it needs longer, raise timeout="
    if exit_code < 0:
        return "crash", f"{subject} died: {signal.strsignal(-exit_code)}"
    return (error_status, f"{subject} exited with code {exit_code}") if exit_code else ("ok", "")
