"""Find the problems in a grid of results. A new kind is one function and one entry in `CHECKS`."""

from collections.abc import Iterator
from typing import Literal

from clspec.analysis.grid import CellKey, Problem, ResultGrid
from clspec.core.device_info import join_names
from clspec.core.options import remove_math_options

type Problems = Iterator[Problem]


def find_problems(grid: ResultGrid) -> list[Problem]:
    """Return the problems in the order of `CHECKS`, in which earlier ones often explain later."""
    for key, rerun in grid.reruns.items():
        has_new_inputs = rerun.input_checksum != grid.results[key].input_checksum
        if rerun.ok and has_new_inputs and grid.diff_from_rerun(key):
            message = "The host code creates other inputs in each run, so nothing can be compared."
            return [Problem("failed", *key, f"{message} Give its random numbers a fixed seed.")]
    problems = [problem for check in CHECKS for problem in check(grid)]
    disagreeing = {problem.device for problem in problems if problem.kind == "disagrees"}

    def get_priority(problem: Problem) -> tuple[bool, bool]:
        """A build error, or an output that only a disagreeing driver omits, explains no other."""
        is_build_error = (
            problem.key in grid.results and grid.results[problem.key].status == "build-error"
        )
        is_omission = problem.kind == "unwritten" and problem.device in disagreeing
        return problem.kind == "changed", is_build_error or is_omission

    return sorted(problems, key=get_priority)


def find_races(grid: ResultGrid) -> Problems:
    return _report_diagnostics(grid, "race")


def find_variation(grid: ResultGrid) -> Problems:
    """Miscompiled code may vary too. That is not a race, and is reported as a disagreement."""
    reported = set()
    for key in filter(grid.diff_from_rerun, grid.cells):
        device, variant = key
        is_disagreeing = any(problem.device == device for problem in find_disagreements(grid))
        if device not in reported and not (is_disagreeing and _is_race_free(grid, variant)):
            reported.add(device)
            change = grid.diff_from_rerun(key).describe("the first run gave")[0]
            yield Problem(
                "race",
                *key,
                f"The same build gave different results on {grid.describe_cell(key)}: {change}. "
                "Look for a race, atomics, or memory that is read before it is written.",
            )


def find_failures(grid: ResultGrid) -> Problems:
    working_devices = {key[0] for key in grid.cells if grid.is_stable(key)}
    for key, result in (grid.cells | grid.samples).items():
        has_alternative = grid.are_variants_alternatives and key[0] in working_devices
        if not (result.ok or has_alternative or result.coverage == "none"):
            message = f"{result.status} on {grid.describe_cell(key)}: {result.failure_summary}."
            yield Problem("failed", *key, message)


def find_unwritten_outputs(grid: ResultGrid) -> Problems:
    return _report_diagnostics(grid, "unwritten")


def find_wrong_outputs(grid: ResultGrid) -> Problems:
    for key, result in grid.cells.items():
        if result.ok and (change := grid.diff_cached(grid.expected, result, grid.driver_tolerance)):
            message = (
                f"{grid.describe_cell(key)} gives a wrong output: {change.describe('expected')[0]}."
            )
            yield Problem("wrong", *key, message)


def find_disagreements(grid: ResultGrid) -> Problems:
    """Report each driver once. A variant that only adds math options permits disagreement."""
    refuted = {problem.key for problem in find_wrong_outputs(grid)}
    refuted |= {key for key, result in grid.cells.items() if result.get_diagnostics("unwritten")}

    def get_support(group: list[CellKey]) -> tuple[bool, int]:
        """Versions of one driver share their bugs, so together they have one vote."""
        families = {grid.results[key].device.info.family for key in group}
        return refuted.isdisjoint(group), len(families)

    keys_by_program: dict[str, list[CellKey]] = {}
    for variant in grid.variants:
        keys = [
            key
            for key, result in grid.cells.items()
            if key[1] == variant
            and result.ok
            and (grid.is_stable(key) or _is_race_free(grid, variant))
        ]
        if keys:
            keys_by_program.setdefault(remove_math_options(grid.results[keys[0]].options), keys)
    reported = set()
    for keys in keys_by_program.values():
        groups = _group_equal_results(grid, keys)
        leaders = [group for group in groups if get_support(group) == max(map(get_support, groups))]
        for group in groups:
            rivals = [leader for leader in leaders if leader is not group]
            for key in group:
                if rivals and key[0] not in reported:
                    reported.add(key[0])
                    yield _describe_disagreement(grid, key, rivals[0])


def find_changes(grid: ResultGrid) -> Problems:
    for key in grid.changed():
        device, variant = key
        first_key = grid.get_first_key(key)
        if grid.is_stable(first_key) and grid.is_stable(key):
            change = grid.diff_from_first(key, grid.variant_tolerance)
            message = f"{variant or 'Passing no options'} changes the result on {device}: "
            message += change.describe("the first variant gives")[0]
            yield Problem("changed", *key, f"{message}.", first_key)


CHECKS = [
    find_races,
    find_variation,
    find_failures,
    find_unwritten_outputs,
    find_wrong_outputs,
    find_disagreements,
    find_changes,
]


def _report_diagnostics(grid: ResultGrid, kind: Literal["race", "unwritten"]) -> Problems:
    """Report each distinct diagnostic of this `kind` once for each device."""
    reported = set()
    for key, result in (grid.cells | grid.samples).items():
        for diagnostic in result.get_diagnostics(kind):
            if (key[0], diagnostic) not in reported:
                reported.add((key[0], diagnostic))
                message = f"{diagnostic.summary} ({grid.describe_cell(key)}). {diagnostic.hint}"
                yield Problem(kind, *key, message)


def _is_race_free(grid: ResultGrid, variant: str) -> bool:
    """Return whether the order of the work-items is known not to affect the result."""
    results = [result for key, result in grid.cells.items() if key[1] == variant]
    return any(
        result.race_checked
        and not (result.get_diagnostics("race") or result.experiment.may_use_atomics)
        for result in (*results, *grid.samples.values())
    )


def _group_equal_results(grid: ResultGrid, keys: list[CellKey]) -> list[list[CellKey]]:
    """Group the cells, so that each agrees with the first of its group."""
    groups: list[list[CellKey]] = []
    for key in keys:
        for group in groups:
            if not grid.diff_cached(
                grid.results[group[0]], grid.results[key], grid.driver_tolerance
            ):
                group.append(key)
                break
        else:
            groups.append([key])
    return groups


def _describe_disagreement(grid: ResultGrid, key: CellKey, rivals: list[CellKey]) -> Problem:
    sides = grid.results[rivals[0]], grid.results[key]
    change = grid.diff_cached(*sides, grid.driver_tolerance) or grid.diff_cached(*sides, None)
    names = [device for device, _ in rivals]
    message = f"{grid.describe_cell(key)} disagrees with {join_names(names)}: "
    message += change.describe(f"{names[0]} gives")[0]
    return Problem("disagrees", *key, f"{message}.", rivals[0])
