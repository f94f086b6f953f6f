"""An observation together with its device and experiment, for listings, timing and display."""

import re
import textwrap
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from clspec.arguments.launch import Launch
from clspec.core.diagnostics import ArgumentError, Stage
from clspec.core.driver_logs import find_first_error
from clspec.core.experiment import Experiment
from clspec.core.observation import Observation
from clspec.display.disassembly import disassemble
from clspec.display.listing import Listing
from clspec.display.table import Cell, Table, TableRenderable, Tone
from clspec.drivers.device import Device
from clspec.numeric.arrays import Array, format_array, split_fields
from clspec.runtime.observe import fetch_binary, get_launch, observe

# The prefixes, directories and final full stop in a compiler's error message.
_ERROR_NOISE = (
    r"^\(file=.*?\): |(?:fatal |JIT session )?error: | <Spelling=.*?:\d+:\d+>|\S*/(?=\S+:\d)|\.$"
)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Result(Observation, TableRenderable):
    """What one `device` did with one `experiment`."""

    device: Device
    experiment: Experiment
    #: How much of the launch a simulator had time for. Unless "full", there are no outputs.
    coverage: Literal["full", "sample", "none"] = "full"
    #: Set if the arguments do not fit the parameters, as this driver compiles them.
    argument_error: ArgumentError | None = None

    @property
    def options(self) -> str:
        """Exactly what the driver was given; for host code, what was added to its own options."""
        return self.experiment.build.options

    @property
    def outputs(self) -> dict[str, Array]:
        """Each buffer and image that the kernel may write. Unwritten elements are masked."""
        self.raise_unless_ok()
        return dict(self.arrays)

    @cached_property
    def launch(self) -> Launch | None:
        if self.stage in (Stage.ARGUMENTS, Stage.BUILD, Stage.LINK):
            return None
        return get_launch(self.device, self.experiment)

    @cached_property
    def kernel_seconds(self) -> float | None:
        """The launch's time. One that ran beside another job is repeated alone to measure it."""
        if self.ran_alone or self.launch_seconds is None:
            return self.launch_seconds
        self.experiment.build.check_headers_unchanged()
        return observe(self.device, self.experiment, exclusive=True).launch_seconds

    @property
    def failure_summary(self) -> str:
        """Why it failed, in one line that includes the relevant part of the log."""
        parts = [self.failure.summary if self.failure else ""]
        if self.status in ("build-error", "crash") and (log_line := find_first_error(self.log)):
            parts.append(re.sub(_ERROR_NOISE, "", log_line))
            if self.status == "build-error":  # The compiler's message replaces the error code.
                del parts[0]
        return textwrap.shorten(": ".join(parts), 200, placeholder="…")

    def listing(self) -> Listing:
        """Return the generated code of the kernel, or of all kernels if none was launched."""
        if self.experiment.host_code:
            raise ValueError("Host code has no single program. Pass a source to clspec.build.")
        if self.stage in (Stage.START, Stage.ARGUMENTS, Stage.BUILD, Stage.LINK):
            self.raise_unless_ok()
        binary = fetch_binary(self.device, self.experiment)
        code = disassemble(binary, self.launch.kernel if self.launch else None)
        return Listing(f"{self.device}, {self.options or 'no options'}", len(binary), *code)

    def raise_unless_ok(self) -> None:
        if not self.ok:
            raise RuntimeError(
                f"{self.status} on {self.device}: {self.error}\n{self.log}\n"
                "Fix that first, or check the status of a run that may fail."
            )

    def make_cell(self, text: str = "", is_changed: bool = False) -> Cell:
        """Return a cell that shows a summary, or else `text`, and expands to the details."""
        has_more = is_changed if text else any(array.size > 6 for array in self.arrays.values())
        details = [
            ("Outputs", self._format_outputs(32) if has_more else ""),
            ("Printed", self.printed),
            ("Error", self._format_error()),
            ("Warnings", "\n".join(self.warnings)),
            ("Log", self.log),
        ]
        if not self.ok:
            return Cell(f"{self.status}: {self.failure_summary}", "bad", details)
        text = text or self._format_outputs(6) or self.printed.partition("\n")[0][:80]
        text = text or ("builds" if self.experiment.args is None else "ran")
        tone: Tone = "changed" if is_changed else "plain"
        for diagnostic in self.diagnostics:
            text += f"\n{diagnostic.summary}"
            tone = "bad"
        return Cell(text, tone, details)

    def table(self) -> Table:
        status = Cell(self.status, "good" if self.ok else "bad")
        if self.ok and self.diagnostics:
            status = Cell("ran, with warnings", "bad")
        has_traceback = self.stage == Stage.HOST_CODE and not self.ok
        rows = [
            ("device", self.device),
            ("options", self.options or "none"),
            ("status", status),
            ("error", self.error and Cell(self._format_error(), code=True)),
            *((name, format_array(array, 12)) for name, array in split_fields(self.arrays).items()),
            *(("warning", Cell(warning, "bad")) for warning in self.warnings),
            ("printed", _make_text_cell(self.printed, 12)),
            ("kernel time", self.ran_alone and format_duration(self.launch_seconds)),
            ("log", _make_text_cell(self.log, 30 if has_traceback else 0)),
        ]
        return Table((), [row for row in rows if row[1]], notes=self.notes)

    def _format_outputs(self, max_count: int) -> str:
        fields = split_fields(self.arrays).items()
        return "\n".join(f"{name} = {format_array(array, max_count)}" for name, array in fields)

    def _format_error(self) -> str:
        """Return the error, with the compiler's message and the source line that it refers to."""
        message = find_first_error(self.log) if self.status == "build-error" else ""
        lines = [self.error, message]
        for source in self.experiment.sources:
            if match := re.search(rf"{re.escape(source.name)}:(\d+):", message):
                number = int(match[1])
                for line in source.text.split("\n")[number - 1 : number]:
                    lines.append(f"{number} | {line.rstrip():.200}")
        return "\n".join(filter(None, lines))


def run_experiment(device: Device, experiment: Experiment, **observe_options: Any) -> Result:
    observation = observe(device, experiment, **observe_options)
    return Result(**vars(observation), device=device, experiment=experiment)


def format_duration(seconds: float | None) -> str:
    if not seconds:
        return ""
    for unit in "s", "ms", "µs":
        if seconds >= 1 or unit == "µs":
            break
        seconds *= 1000
    return f"{float(f'{seconds:.3g}'):g} {unit}"


def _make_text_cell(text: str, max_lines: int) -> Cell | None:
    """Return a cell with `text` if it is short, and else with its line count, which expands."""
    count = len(text.splitlines())
    if count > max_lines or len(text) > 2000:
        return Cell(f"{count:,} line{'' if count == 1 else 's'}", details=[("Text", text)])
    return Cell(text.rstrip(), code=True) if text else None
