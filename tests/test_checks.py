"""Which problems a grid of results has. The results are constructed, so no kernel runs."""

import pytest

from clspec.analysis import checks
from clspec.core.diagnostics import Diagnostic, SourceLocation
from clspec.numeric.differences import Tolerance
from fake_results import (
    RACE_DIAGNOSTIC,
    UNWRITTEN_DIAGNOSTIC,
    list_problems,
    make_failure,
    make_grid,
    make_result,
    make_sample,
)

INTEL = "intel-2026"
POCL = "pocl-7.2"
OLD_POCL = "pocl-3.1"
RUSTICL = "rusticl-22.3"
OCLGRIND = "oclgrind-21.10"
FAST_MATH = "-cl-fast-relaxed-math"
NEXT_AFTER_ONE = 1 + 2**-23


def list_keys(check, grid):
    return [problem.key for problem in check(grid)]


def list_disagreements(grid):
    """Return each disagreeing device, with the device that it was compared with."""
    return [(problem.device, problem.reference[0]) for problem in checks.find_disagreements(grid)]


def test_equal_results_have_no_problem():
    results = [
        make_result(device, 1, options) for device in (INTEL, POCL) for options in ("", "-w")
    ]
    assert make_grid(*results, reruns=results, expected=1).problems() == []


@pytest.mark.parametrize(
    ("check", "kind"),
    [(checks.find_races, "race"), (checks.find_unwritten_outputs, "unwritten")],
)
def test_each_distinct_diagnostic_is_reported_once_for_each_device(check, kind):
    first = Diagnostic("first", kind=kind)
    second = Diagnostic("second", kind=kind)
    grid = make_grid(
        make_result(INTEL, diagnostics=(first, Diagnostic("another kind"))),
        make_result(INTEL, options="-w", diagnostics=(first, second)),
        make_result(POCL, options="-w", diagnostics=(first,)),
        make_result(POCL),
    )
    assert list_keys(check, grid) == [(INTEL, ""), (INTEL, "-w"), (POCL, "-w")]
    assert {problem.kind for problem in check(grid)} == {kind}


def test_a_race_is_reported_with_its_locations_and_hint():
    location = SourceLocation("kernel.cl", 3, "slot[me] = me;")
    race = Diagnostic("the message", "the hint", "race", (location,))
    [problem] = make_grid(make_result(OCLGRIND, diagnostics=(race,))).problems()
    for text in "the message", "the hint", str(location):
        assert text in str(problem)


def test_a_race_in_a_sample_is_reported():
    sample = make_sample(OCLGRIND, diagnostics=(RACE_DIAGNOSTIC,))
    assert list_problems(make_grid(make_result(POCL), samples=[sample])) == [("race", OCLGRIND, "")]


def test_a_rerun_that_differs_is_one_race_and_no_change():
    grid = make_grid(
        make_result(POCL, 1),
        make_result(POCL, 2, "-w"),
        reruns=[make_result(POCL, 3), make_result(POCL, 4, "-w")],
    )
    assert list_problems(grid) == [("race", POCL, "")]
    assert grid.changed() == []


@pytest.mark.parametrize("varying_options", ["", "-w"])
def test_a_change_is_not_reported_if_either_side_varies(varying_options):
    grid = make_grid(
        make_result(POCL, 1),
        make_result(POCL, 2, "-w"),
        reruns=[make_result(POCL, 3, varying_options)],
    )
    assert list_problems(grid) == [("race", POCL, varying_options)]
    assert grid.changed() == []


def test_a_rerun_is_compared_within_the_variant_tolerance():
    def find_variation(tolerance):
        rerun = make_result(POCL, NEXT_AFTER_ONE)
        grid = make_grid(make_result(POCL), reruns=[rerun], variant_tolerance=tolerance)
        return list_keys(checks.find_variation, grid)

    assert find_variation(None) == [(POCL, "")]
    assert find_variation(Tolerance(max_ulps=1)) == []


@pytest.mark.parametrize("is_sample", [False, True], ids=["whole", "sampled"])
@pytest.mark.parametrize(
    ("simulation_fields", "kind"),
    [
        ({"race_checked": True}, "disagrees"),
        ({"race_checked": False}, "race"),
        ({"race_checked": True, "diagnostics": (RACE_DIAGNOSTIC,)}, "race"),
        ({"race_checked": True, "source": "kernel void k() { atomic_inc(0); }"}, "race"),
    ],
    ids=["race-free", "unchecked", "race", "atomics"],
)
def test_variation_is_a_disagreement_only_in_a_race_free_kernel(simulation_fields, kind, is_sample):
    results = [make_result(INTEL), make_result(RUSTICL), make_result(POCL, 2)]
    samples = []
    if is_sample:
        samples.append(make_sample(OCLGRIND, **simulation_fields))
    else:
        results.append(make_result(OCLGRIND, **simulation_fields))
    grid = make_grid(*results, reruns=[make_result(POCL, 3)], samples=samples)
    assert [problem.kind for problem in grid.problems() if problem.device == POCL] == [kind]


def test_variation_is_reported_in_a_race_free_kernel_if_the_first_run_agreed():
    grid = make_grid(
        make_result(POCL), make_result(OCLGRIND, race_checked=True), reruns=[make_result(POCL, 2)]
    )
    assert list_problems(grid) == [("race", POCL, "")]


def test_host_code_with_new_inputs_in_a_rerun_has_only_that_problem():
    def compare_with_rerun(rerun):
        first = make_result(POCL, 1, input_checksum=7)
        return list_problems(make_grid(first, make_failure(INTEL), reruns=[rerun]))

    other_failure = ("failed", INTEL, "")
    assert compare_with_rerun(make_result(POCL, 2, input_checksum=8)) == [("failed", POCL, "")]
    assert compare_with_rerun(make_result(POCL, 1, input_checksum=8)) == [other_failure]
    for rerun in make_result(POCL, 2, input_checksum=7), make_failure(POCL, "crash"):
        assert compare_with_rerun(rerun) == [("race", POCL, ""), other_failure]


@pytest.mark.parametrize("status", ["build-error", "run-error", "crash", "timeout"])
def test_a_failed_cell_is_a_failure_and_nothing_else(status):
    grid = make_grid(
        make_result(INTEL),
        make_result(INTEL, options="-w"),
        make_result(POCL),
        make_failure(POCL, status, "-w"),
        expected=1,
    )
    assert list_problems(grid) == [("failed", POCL, "-w")]
    assert status in str(grid.problems()[0])


def test_a_failed_sample_is_a_failure_but_a_skipped_simulator_is_not():
    failed = make_failure(OCLGRIND, coverage="sample")
    skipped = make_failure(OCLGRIND, "timeout", coverage="none")
    assert list_problems(make_grid(make_result(POCL), samples=[failed])) == [
        ("failed", OCLGRIND, "")
    ]
    assert make_grid(make_result(POCL), samples=[skipped]).problems() == []


def test_among_alternative_variants_each_device_needs_only_one_that_works():
    grid = make_grid(
        make_failure(INTEL, "build-error"),
        make_result(INTEL, options="-cl-std=CL2.0"),
        make_failure(POCL, "build-error"),
        make_failure(POCL, "build-error", "-cl-std=CL2.0"),
        are_variants_alternatives=True,
    )
    assert list_problems(grid) == [("failed", POCL, ""), ("failed", POCL, "-cl-std=CL2.0")]


def test_outputs_are_compared_with_the_expected_values_within_the_driver_tolerance():
    results = [make_result(POCL, 1.5), make_result(POCL, NEXT_AFTER_ONE, "-w")]

    def find_wrong(**fields):
        return list_keys(checks.find_wrong_outputs, make_grid(*results, expected=1, **fields))

    assert find_wrong() == [(POCL, "")]
    assert find_wrong(driver_tolerance=Tolerance()) == [(POCL, ""), (POCL, "-w")]
    assert find_wrong(driver_tolerance=Tolerance(atol=1)) == []


def test_only_the_minority_driver_disagrees():
    grid = make_grid(make_result(OCLGRIND, 2), make_result(INTEL), make_result(POCL))
    assert list_disagreements(grid) == [(OCLGRIND, INTEL)]


def test_in_a_tie_every_driver_disagrees():
    grid = make_grid(make_result(INTEL, 1), make_result(POCL, 2))
    assert list_disagreements(grid) == [(INTEL, POCL), (POCL, INTEL)]


def test_versions_of_one_driver_share_a_vote():
    grid = make_grid(make_result(INTEL, 1), make_result(POCL, 2), make_result(OLD_POCL, 2))
    assert list_disagreements(grid) == [(INTEL, POCL), (POCL, INTEL), (OLD_POCL, INTEL)]


def test_the_expected_values_outweigh_a_majority():
    grid = make_grid(make_result(INTEL), make_result(POCL), make_result(OCLGRIND, 2), expected=2)
    assert list_disagreements(grid) == [(INTEL, OCLGRIND), (POCL, OCLGRIND)]


def test_a_written_output_outweighs_a_majority_that_leaves_it_unwritten():
    unwritten = [make_result(name, diagnostics=(UNWRITTEN_DIAGNOSTIC,)) for name in (INTEL, POCL)]
    grid = make_grid(*unwritten, make_result(OCLGRIND, 2))
    assert list_disagreements(grid) == [(INTEL, OCLGRIND), (POCL, OCLGRIND)]


def test_drivers_are_compared_within_the_driver_tolerance():
    results = make_result(INTEL), make_result(POCL, NEXT_AFTER_ONE)
    assert list_disagreements(make_grid(*results)) == []
    assert len(list_disagreements(make_grid(*results, driver_tolerance=Tolerance()))) == 2


@pytest.mark.parametrize(("options", "disagreement_count"), [(FAST_MATH, 0), ("-D N=1", 2)])
def test_drivers_may_disagree_in_a_variant_that_only_adds_math_options(options, disagreement_count):
    grid = make_grid(
        make_result(INTEL),
        make_result(INTEL, 2, options),
        make_result(POCL),
        make_result(POCL, 3, options),
    )
    assert len(list_disagreements(grid)) == disagreement_count


def test_a_driver_that_disagrees_in_several_variants_is_reported_once():
    values = {INTEL: 1, RUSTICL: 1, POCL: 2}
    variants = "-D N=1", "-D N=2"
    results = [make_result(name, values[name], options) for name in values for options in variants]
    assert list_problems(make_grid(*results)) == [("disagrees", POCL, "-D N=1")]


def test_each_variant_is_compared_with_the_first_on_its_device():
    grid = make_grid(
        make_result(POCL, 1, "-D N=1"),
        make_result(POCL, NEXT_AFTER_ONE, "-D N=2"),
        make_result(POCL, NEXT_AFTER_ONE, "-D N=3"),
        make_result(POCL, 1, "-D N=4"),
    )
    assert list_problems(grid) == [("changed", POCL, "-D N=2"), ("changed", POCL, "-D N=3")]
    assert {problem.reference for problem in grid.problems()} == {(POCL, "-D N=1")}


def test_no_change_is_reported_against_a_first_variant_that_failed():
    grid = make_grid(make_failure(POCL), make_result(POCL, options="-w"))
    assert list_problems(grid) == [("failed", POCL, "")]


@pytest.mark.parametrize(
    ("fields", "is_changed"),
    [({"value": NEXT_AFTER_ONE}, False), ({"printed": "text"}, True), ({"dtype": "i4"}, True)],
    ids=["value", "printout", "type"],
)
def test_the_variant_tolerance_applies_to_values_only(fields, is_changed):
    grid = make_grid(
        make_result(POCL),
        make_result(POCL, options="-w", **fields),
        variant_tolerance=Tolerance(max_ulps=9),
    )
    assert list_problems(grid) == ([("changed", POCL, "-w")] if is_changed else [])


def test_problems_that_explain_others_come_first():
    variant = "-D N=1"
    grid = make_grid(
        make_result(INTEL, 1),
        make_result(INTEL, 2, variant),
        make_failure("nvidia-580", "build-error"),
        make_failure("nvidia-580", "crash", variant),
        make_result(POCL, 3),
        make_result(RUSTICL, 1),
        make_result(OCLGRIND, 1, diagnostics=(UNWRITTEN_DIAGNOSTIC, RACE_DIAGNOSTIC)),
        reruns=[make_result(RUSTICL, 4)],
        expected=1,
    )
    assert list_problems(grid) == [
        ("race", OCLGRIND, ""),
        ("race", RUSTICL, ""),
        ("failed", "nvidia-580", variant),
        ("unwritten", OCLGRIND, ""),
        ("wrong", INTEL, variant),
        ("wrong", POCL, ""),
        ("disagrees", POCL, ""),
        ("failed", "nvidia-580", ""),
        ("changed", INTEL, variant),
    ]


def test_an_output_that_only_a_disagreeing_driver_leaves_unwritten_comes_after_the_disagreement():
    grid = make_grid(make_result(POCL, 0, diagnostics=(UNWRITTEN_DIAGNOSTIC,)), make_result(INTEL))
    assert list_problems(grid) == [("disagrees", POCL, ""), ("unwritten", POCL, "")]
