"""The result of `compare`: a grid with variants as rows and devices as columns."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from operator import itemgetter
from pathlib import Path

import numpy as np

from clspec.analysis import bug_report
from clspec.analysis.blame import BlameContext, find_cause
from clspec.analysis.causes import Blame
from clspec.analysis.checks import find_problems
from clspec.analysis.grid import CellKey, Problem, ResultGrid
from clspec.core.device_info import join_names, resolve_name
from clspec.core.options import remove_math_options
from clspec.display.difference_plot import plot_differences
from clspec.display.plots import Picture
from clspec.display.table import Cell, Table, TableRenderable
from clspec.drivers.device import Device
from clspec.numeric.arrays import Array, split_fields
from clspec.numeric.differences import Difference
from clspec.runtime.result import Result, format_duration
from clspec.runtime.simulator import NO_RACE_CHECK_NOTE

_MAX_LISTED_PROBLEMS = 5
_CELL_MARKS = {"wrong": "not as expected", "disagrees": "differs from other drivers"}


@dataclass(repr=False, eq=False)
class Comparison(ResultGrid, TableRenderable):
    """`grid[device, variant]` is a `Result`. Iterating gives all of them, device by device."""

    #: The options that every variant is added to.
    options: str = ""
    kernel_times: dict[CellKey, float | None] = field(default_factory=dict)
    is_finished: bool = False

    def __getitem__(self, key: tuple[str | Device, str]) -> Result:
        if not (isinstance(key, tuple) and len(key) == 2):
            raise TypeError("Index a comparison as grid[device, variant].")
        device, variant = key
        if variant not in self.variants:
            raise KeyError(f"No variant {variant!r}. Use one of {[*self.variants]}.")
        name = resolve_name(str(device), [*self.devices, *dict(self.samples.keys())])
        if name not in self.devices:
            raise ValueError(f"{name} was too slow for this. Name it in devices= to wait for it.")
        return self.results[name, variant]

    def __iter__(self) -> Iterator[Result]:
        return iter(self.cells.values())

    def __len__(self) -> int:
        return len(self.cells)

    def problems(self) -> list[Problem]:
        """Return what is wrong, most informative first. The list is empty if nothing is."""
        return find_problems(self)

    def differences(self, device: str | Device, variant: str) -> list[Difference]:
        """Return how this variant's outputs differ from the first variant's on the same device."""
        sides = self[device, self.variants[0]], self[device, variant]
        for result in sides:
            result.raise_unless_ok()
        change = self.diff_cached(*sides, None)
        if change.mismatch == "layout":
            raise ValueError(f"These outputs cannot be compared: {change.describe()[0]}.")
        return [*change.differences]

    def blame(self, problem: Problem | None = None) -> Blame:
        """Find the cause of `problem`, which is the first one by default."""
        problems = self.problems()
        if not (problem or problems):
            raise ValueError("There is no problem. Call blame only if problems() lists one.")
        problem = problem or problems[0]
        result = (self.results | self.samples)[problem.key]
        context = BlameContext(
            result.device, result.experiment, self.variant_tolerance, self.driver_tolerance
        )
        first_key = self.get_first_key(problem.key)
        first = self.cells.get(first_key)
        # A variant can be the cause only if the first variant does not have the same problem.
        first_kinds = [other.kind for other in problems if other.key == first_key]
        if first and first.ok and problem.kind not in ("race", "disagrees", *first_kinds):
            context.experiment = first.experiment
            context.variant_options = result.experiment.options
        elif problem.reference:
            context.reference = self.results[problem.reference]
        elif problem.kind == "wrong":
            context.reference = self.expected
        return find_cause(context)

    def plot(self, problem: Problem | None = None) -> Picture:
        """Plot where the outputs differ: for `problem`, or the first, or the largest rounding."""
        problems = [problem] if problem else self.problems()
        pairs = [
            (problem.reference, problem.key)
            for problem in problems
            if problem.reference or problem.kind == "wrong"
        ]
        if not (pairs or problem):
            pairs = [(None if self.expected else next(iter(self.cells)), key) for key in self.cells]
        candidates = [
            (difference.error / (difference.scale or 1), difference.name, reference, key)
            for reference, key in pairs[: 1 if problems else None]
            if self.results[key].ok
            for difference in self.diff_cached(
                self.results[reference] if reference else self.expected, self.results[key], None
            ).differences
        ]
        if not candidates:
            raise ValueError("No output differs, so there is nothing to plot. Read the table.")
        _, name, reference, key = max(candidates, key=itemgetter(0))
        result = self.results[key]
        sides = self.results[reference].arrays if reference else self.expected, result.arrays
        before, after = (split_fields(arrays)[name] for arrays in sides)
        baseline = self.describe_cell(reference) if reference else "the expected values"
        title = f"{name}: {self.describe_cell(key)}\nagainst {baseline}"
        return plot_differences(
            title, before, after, result.launch.global_size if result.launch else ()
        )

    def listings(self, device: str | Device, left: str = "", right: str = "") -> Table:
        """Return two variants' code side by side; by default the first and the last."""
        if not left and "" not in self.variants:
            left = self.variants[0]
        right_listing = self[device, right or self.variants[-1]].listing()
        return self[device, left].listing().compare_with(right_listing)

    def save(self, folder: str | Path) -> Path:
        """Write a bug report that needs only pyopencl into `folder`, a new or empty directory."""
        return bug_report.write_bug_report(Path(folder), self, self.table())

    def as_json(self) -> object:
        """Non-finite numbers become the strings "nan", "inf" and "-inf". Unwritten is null."""
        fields = "options", "error", "code", "log", "printed", "warnings", "build_seconds"
        problems = self.problems()
        return [
            {
                "device": key[0],
                "variant": key[1],
                "status": result.status if result.coverage == "full" else "stepped aside",
                **{name: getattr(result, name) for name in fields},
                "kernel_seconds": self.kernel_times.get(key),
                "change": ""
                if key in self.samples
                else "\n".join(self.diff_from_first(key, None).describe()),
                "problems": [
                    {"kind": problem.kind, "sentence": problem.message}
                    for problem in problems
                    if problem.key == key
                ],
                "outputs": {
                    name: _convert_to_json(array)
                    for name, array in split_fields(result.arrays).items()
                },
            }
            for key, result in (self.cells | self.samples).items()
        ]

    def table(self) -> Table:
        problems = self.problems() if self.is_finished else []
        marks = {
            problem.key: _CELL_MARKS[problem.kind]
            for problem in reversed(problems)
            if problem.kind in _CELL_MARKS
        }
        rows = [
            [
                self._label_variant(variant),
                *(self._make_cell((device, variant), marks) for device in self.devices),
            ]
            for variant in self.variants
        ]
        caption, *notes = _summarise_problems(problems) or [self._describe_success()]
        if self.options and any(self.variants):
            notes.append(f"Every row has {self.options}.")
        if self.is_finished:
            notes += self._list_notes()
        return Table(("variant", *self.devices), rows, caption, notes)

    def _label_variant(self, variant: str) -> str:
        return variant or self.options or "(no options)"

    def _describe_success(self) -> str:
        """Claim only what was checked."""
        if not self.is_finished:
            return f"Running… {len(self)} of {len(self.devices) * len(self.variants)} done"
        if all(result.experiment.args is None for result in self):
            qualifier = " in some variant" if self.are_variants_alternatives else ""
            return f"It builds on each driver{qualifier}. Nothing was run."
        if not any(result.arrays or result.printed for result in self):
            return "It ran, but has no output to compare."
        margin = "rounding" if self.driver_tolerance.is_rounding else "the tolerance"
        claims = []
        if self.expected:
            claims.append(f"the outputs are as expected, up to {margin}")
        if len(self.devices) > 1:
            claims.append(f"the {len(self.devices)} drivers agree, up to {margin}")
        if _are_options_ignored([*self]):
            if not claims:
                return "It ran, but only on a driver that ignores the math options. Try another."
        elif len(self.variants) > 1:
            qualifier = " beyond the tolerance" if self.variant_tolerance else ""
            claims.append(f"no variant changes the result{qualifier}")
        if not claims:
            return "It ran, but one driver with one variant leaves nothing to compare."
        return f"No problem found on these inputs: {'; '.join(claims)}."

    def _list_notes(self) -> list[str]:
        launched = [result for result in self if result.ok and result.experiment.args is not None]
        notes = [*dict.fromkeys(note for result in launched for note in result.notes)]
        if self.expected and launched:
            for device in self.devices:
                errors = {
                    variant: self._get_largest_error(result)
                    for variant in self.variants
                    if (result := self.results[device, variant]).ok
                }
                if len(set(errors.values())) > 1:
                    best = self._label_variant(min(errors, key=errors.__getitem__))
                    notes.append(f"On {device}, {best} is closest to the expected values.")
            if unchecked := [name for name in launched[0].arrays if name not in self.expected]:
                notes.append(f"No expected values for: {', '.join(unchecked)}.")
        for sample in self.samples.values():
            extent = "was skipped" if sample.coverage == "none" else "checked two work-groups only"
            notes.append(
                f"{sample.device} is too slow for this, and {extent}. Name it to wait for it."
            )
        results = (self.cells | self.samples).values()
        if launched and not any(
            result.race_checked or result.get_diagnostics("race") for result in results
        ):
            notes.append(NO_RACE_CHECK_NOTE)
        return notes

    def _get_largest_error(self, result: Result) -> float:
        differences = self.diff_cached(self.expected, result, None).differences
        return max((difference.error for difference in differences), default=0)

    def _make_cell(self, key: CellKey, marks: dict[CellKey, str]) -> Cell:
        result = self.results.get(key)
        if not result:
            return Cell("running…", "faint")
        first = self.results.get(self.get_first_key(key), result)
        change = self.diff_from_first(key, self.variant_tolerance)
        text = ""
        if first is not result and first.ok and result.experiment.args is not None:
            text = "\n".join((change or self.diff_from_first(key, None)).describe("first row"))
            if not text:
                text = "same"
                if _are_options_ignored([first, result]):
                    text += " (it ignores the math options)"
            elif not change:
                text = f"within tolerance: {text}"
        cell = result.make_cell(text, bool(change))
        lines = [cell.text]
        if self.expected and result.ok and not result.get_diagnostics("unwritten"):
            error = self._get_largest_error(result)
            lines.append(f"largest error {error:.3g}" if error else "exactly as expected")
        mark = "varies from run to run" if self.diff_from_rerun(key) else marks.get(key, "")
        lines += [mark, format_duration(self.kernel_times.get(key))]
        return replace(cell, text="\n".join(filter(None, lines)), tone="bad" if mark else cell.tone)


def _are_options_ignored(results: list[Result]) -> bool:
    """Return whether the results' options differ, but only in flags that their drivers ignore."""
    effective_options = {
        remove_math_options(result.options)
        if result.device.info.quirks.ignores_math_options
        else result.options
        for result in results
    }
    return len(effective_options) == 1 and len({result.options for result in results}) > 1


def _summarise_problems(problems: list[Problem]) -> list[str]:
    """List each device's first problem of each kind. A message that devices share appears once."""
    first_problems: dict[object, Problem] = {}
    for problem in problems:
        first_problems.setdefault((problem.kind, problem.device), problem)
    groups: dict[str, list[Problem]] = {}
    for problem in first_problems.values():
        groups.setdefault(problem.message.replace(problem.device, "", 1), []).append(problem)
    lines: list[str] = []
    for first, *rest in groups.values():
        lines.append(f"Also: {first}" if lines else first.message)
        if rest:
            lines[-1] += f" Likewise on {join_names([problem.device for problem in rest])}."
    if len(lines) > _MAX_LISTED_PROBLEMS:
        lines[_MAX_LISTED_PROBLEMS:] = [f"And more: there are {len(problems):,} problems in all."]
    return lines


def _convert_to_json(array: Array) -> object:
    data = np.asarray(array)
    values = data.astype(object)
    is_non_finite = ~np.isfinite(data)
    values[is_non_finite] = data[is_non_finite].astype(str)
    values[np.ma.getmaskarray(array)] = None
    return values.tolist()
