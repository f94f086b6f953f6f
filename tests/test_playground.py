"""The playground's controls and examples, without a browser."""

import pytest
from bs4 import BeautifulSoup

import clspec
from cell_magic import ADD, get_notebook_variables, run_cell_magic
from clspec.jupyter.magic import EXAMPLES
from kernels import DOUBLE

#: Its only problem is a race, which only a simulator detects reliably.
RACE_EXAMPLE = "A sum that is right by luck"


def create_playground(device, line, body):
    run_cell_magic(device, f"{line} --as playground", body)
    return get_notebook_variables()["playground"]


@pytest.fixture
def playground(fast_device):
    return create_playground(fast_device, "[1] 0 Out(1) --variant '-D N=0' --variant '-D N=1'", ADD)


def get_result_text(playground):
    page = BeautifulSoup(playground.wait_for_result(), "html.parser")
    return page.select_one(".clspec-result").get_text(" ")


def get_values_row(playground):
    """Return the words after `out[0]` in the Values view, which is the last table."""
    return get_result_text(playground).rpartition("out[0]")[2].split()


def test_checked_options_are_added_to_the_first_variant(playground):
    *_, combine_checkbox = playground.option_boxes.values()
    playground.option_boxes["-cl-mad-enable"].value = True
    playground.option_boxes["-cl-opt-disable"].value = True
    combine_checkbox.value = True
    assert playground.grid.variants == (
        "-D N=0",
        "-D N=1",
        "-D N=0 -cl-mad-enable",
        "-D N=0 -cl-opt-disable",
        "-D N=0 -cl-mad-enable -cl-opt-disable",
    )


def test_the_values_view_compares_with_the_selected_cell(playground, fast_device):
    playground.option_boxes["-cl-mad-enable"].value = True
    playground.view.value = "Values"
    playground.right.value = (fast_device.name, "-D N=1")
    assert get_values_row(playground) == ["1.0", "≠", "2.0"]
    playground.right.value = (fast_device.name, "-D N=0 -cl-mad-enable")
    assert get_values_row(playground) == ["1.0", "1.0"]


def test_with_no_device_checked_there_is_no_grid(playground, fast_device):
    playground.device_boxes[fast_device.name].value = False
    assert "No driver" in get_result_text(playground)
    with pytest.raises(RuntimeError):
        _ = playground.grid


def test_the_blame_flag_selects_the_why_view_even_without_a_problem(fast_device):
    playground = create_playground(fast_device, "[1] Out(1) --blame", DOUBLE)
    assert playground.view.value == "Why?"
    assert "none has a cause" in get_result_text(playground)


def test_the_menu_lists_every_example():
    assert list(clspec.playground().menu.options) == list(EXAMPLES)


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_builds_and_shows_a_problem(fast_device, cpu, name):
    line, _, body = EXAMPLES[name].removeprefix("%%clspec").partition("\n")
    grid = run_cell_magic(fast_device, f"{line} --device {cpu}", body)
    assert "build-error" not in {result.status for result in grid}
    if name != RACE_EXAMPLE or fast_device.info.quirks.is_simulator:
        assert grid.problems()
