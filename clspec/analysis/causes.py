"""The result of `blame`, and the explanation of each cause."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from clspec.core.options import MATH_OPTIONS
from clspec.display.table import Cell, Table, TableRenderable
from clspec.numeric.differences import Difference, diff
from clspec.runtime.result import Result

if TYPE_CHECKING:
    from clspec.analysis.line_search import FirstChange

type Cause = Literal[
    "options",
    "nothing",
    "contraction",
    "varies",
    "race",
    "native",
    "driver",
    "unwritten",
    "failed",
    "unknown",
]

#: Every standard option that can change a result, strongest first, and what it permits.
SUSPECT_OPTIONS = MATH_OPTIONS | {
    "-cl-single-precision-constant": "treating a literal such as 0.1 as a float",
    "-cl-fp32-correctly-rounded-divide-sqrt": "nothing: it demands exact division and sqrt",
    "-cl-opt-disable": "nothing: look for contraction, or for undefined behaviour in the kernel",
}
_EXPLANATIONS = {
    "options": "These options are enough to change the output, and no weaker ones are.",
    "nothing": "The options do not change the output on these inputs.",
    "contraction": "The compiler fuses a*b+c, which needs no option. "
    "`#pragma OPENCL FP_CONTRACT OFF` prevents that, and gives the unfused value below.",
    "varies": "The output varies from run to run, so no option can be blamed. "
    "Look for a race, or for memory that is read before it is written.",
    "race": "The kernel has a race or a divergent barrier, so a driver may give any result.",
    "native": "The kernel calls native_ or half_ functions, whose accuracy is up to the driver. "
    "The ordinary functions give another value.",
    "driver": "Probably a bug in the driver's optimiser. The evidence is strong, but no proof: "
    "undefined behaviour that Oclgrind cannot see would look the same. Report it with `save`.",
    "unwritten": "The kernel does not write all of its output, or reads it first.",
    "failed": "It does not run. Fix that first.",
    "unknown": "No cause was found. Look for undefined behaviour in the kernel, or for a "
    "computation that magnifies rounding; then suspect the driver.",
}
# What to call the value in `Blame.before`. For "driver" and "unknown" it is "unoptimised".
_BASELINE_LABELS = {
    "options": "without the option",
    "native": "with the ordinary functions",
    "contraction": "unfused",
    "varies": "the first run gave",
    "nothing": "without the options",
}


@dataclass(frozen=True, repr=False)
class Blame(TableRenderable):
    """`before` and `after` are the two results that show the change, if there is one.

    `evidence` has a sentence for each further observation. `complete` is false if the given
    options change more than `flags` alone do.
    """

    cause: Cause
    before: Result
    after: Result
    evidence: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    complete: bool = True

    @property
    def differences(self) -> list[Difference]:
        return [*diff(self.before, self.after).differences]

    @property
    def line(self) -> int | None:
        """The number of the first line whose value changes, or None if none was found.

        It may be in a header, which the table then names. Finding it takes further runs.
        """
        return None if isinstance(self.first_change, str) else self.first_change.site.place.line

    @cached_property
    def first_change(self) -> "FirstChange | str":
        """The result of the line search, the reason why it failed, or "" if it does not apply."""
        if self.cause not in ("options", "native", "contraction"):
            return ""
        from clspec.analysis import line_search  # Its parsers are slow to import.

        return line_search.find_first_change(self.before, self.after)

    def table(self) -> Table:
        label = _BASELINE_LABELS.get(self.cause, "unoptimised")
        rows: list[tuple[str, object]] = [("finding", _EXPLANATIONS[self.cause])]
        for flag in self.flags:
            effect = (
                f"permits {SUSPECT_OPTIONS[flag]}"
                if flag in SUSPECT_OPTIONS
                else "makes another program"
            )
            rows.append((flag, "makes it fail" if self.cause == "failed" else effect))
        if not self.after.ok:
            rows.append((self.after.device.name, self.after.make_cell()))
        elif change := diff(self.before, self.after):
            rows.append(("change", Cell("\n".join(change.describe(label)), "changed")))
        if not isinstance(self.first_change, str):
            file, line, text = self.first_change.site.place
            rows.append(
                (f"line {line} of {file}" if file else f"line {line}", Cell(text[:200], code=True))
            )
            rows.append(("first change", Cell(self.first_change.describe(label), "changed")))
        elif self.first_change:
            rows.append(("line", f"No line was found: {self.first_change}."))
        rows += [("evidence", sentence) for sentence in self.evidence]
        if not self.complete:
            rows.append(("also", "The other options change more. Fix this, then call blame again."))
        return Table((), rows, f"Blame on {self.before.device}", self.before.notes)
