"""What a `Comparison` shows of its results. They are constructed, so no kernel runs."""

import pytest

from clspec.runtime.simulator import NO_RACE_CHECK_NOTE
from fake_results import make_failure, make_grid, make_result, make_sample

INTEL = "intel-2026"
POCL = "pocl-7.2"
OCLGRIND = "oclgrind-21.10"
FAST_MATH = "-cl-fast-relaxed-math"


def make_equal_grid(devices, variants, **fields):
    results = [make_result(device, 1, options) for device in devices for options in variants]
    return make_grid(*results, **fields)


@pytest.mark.parametrize(
    ("devices", "variants", "expected", "caption"),
    [
        (
            [POCL, OCLGRIND],
            ["", FAST_MATH],
            1,
            "No problem found on these inputs: the outputs are as expected, up to rounding; "
            "the 2 drivers agree, up to rounding; no variant changes the result.",
        ),
        (
            [POCL],
            ["", FAST_MATH],
            None,
            "No problem found on these inputs: no variant changes the result.",
        ),
        (
            [OCLGRIND],
            ["", FAST_MATH],
            None,
            "It ran, but only on a driver that ignores the math options. Try another.",
        ),
        ([POCL], [""], None, "It ran, but one driver with one variant leaves nothing to compare."),
    ],
    ids=["everything", "variants", "ignored options", "one cell"],
)
def test_the_caption_claims_only_what_was_checked(devices, variants, expected, caption):
    assert make_equal_grid(devices, variants, expected=expected).table().caption == caption


def test_a_cell_shows_that_its_driver_ignores_the_options():
    _, pocl_cell, oclgrind_cell = make_equal_grid([POCL, OCLGRIND], ["", FAST_MATH]).table().rows[1]
    assert oclgrind_cell.text.startswith(pocl_cell.text)
    assert oclgrind_cell.text != pocl_cell.text


def test_a_note_says_when_no_driver_checked_for_races():
    unchecked = make_result(POCL)
    assert NO_RACE_CHECK_NOTE in make_grid(unchecked).table().notes
    assert not make_grid(unchecked, make_result(OCLGRIND, race_checked=True)).table().notes


def test_a_note_names_a_simulator_that_sampled_or_was_skipped():
    sampled = make_sample(OCLGRIND, race_checked=True)
    skipped = make_failure(OCLGRIND, "timeout", coverage="none")
    [sampled_note] = make_grid(make_result(POCL), samples=[sampled]).table().notes
    skipped_note, race_note = make_grid(make_result(POCL), samples=[skipped]).table().notes
    assert OCLGRIND in sampled_note
    assert OCLGRIND in skipped_note
    assert sampled_note != skipped_note
    assert race_note == NO_RACE_CHECK_NOTE


def test_a_sampled_simulator_has_no_cell():
    grid = make_grid(make_result(POCL), samples=[make_sample(OCLGRIND)])
    with pytest.raises(ValueError, match="devices="):
        grid[OCLGRIND, ""]


def test_the_table_shows_each_error_and_names_the_closest_variant():
    values = {"-D FAR": 1.5, "-D NEAR": 1.1, "-D EXACT": 1}
    results = [make_result(POCL, values[options], options, race_checked=True) for options in values]
    grid = make_grid(*results, expected=1)
    table = grid.table()
    assert table.caption == str(grid.problems()[0])
    assert "-D FAR" in table.caption
    assert "0.1" in table.rows[1][1].text.split()
    assert [cell.tone for _, cell in table.rows] == ["bad", "bad", "changed"]
    assert [options for options in values if options in table.notes[-1]] == ["-D EXACT"]


def test_a_problem_that_several_drivers_share_is_shown_once():
    devices = INTEL, POCL, OCLGRIND
    grid = make_grid(*(make_result(name, race_checked=True) for name in devices), expected=3)
    table = grid.table()
    assert table.caption.startswith(str(grid.problems()[0]))
    assert [table.caption.count(name) for name in devices] == [1, 1, 1]
    assert not table.notes


def test_blame_and_plot_raise_if_nothing_differs():
    grid = make_equal_grid([POCL], ["", "-w"])
    with pytest.raises(ValueError, match=r"problems\(\)"):
        grid.blame()
    with pytest.raises(ValueError, match="plot"):
        grid.plot()
