"""The playground and `explore` in JupyterLab, driven through a browser."""

import json
import re

import nbformat
import pytest

from browser import PANEL, Notebook
from kernels import CANCEL, ENDLESS, is_running, list_descendants, wait_until

pytestmark = pytest.mark.slow

CANCEL_CELL = f"%%clspec [1e-7, 3] Out(2) --as cancel\n{CANCEL}"
ENDLESS_WITH_FAST_MATH_CELL = """%%clspec [1] --variant '' --timeout 600 --as endless
kernel void spin(volatile global int *loop_flag) {
#ifdef __FAST_RELAXED_MATH__
    while (*loop_flag) {}
#endif
}"""

# The start of each status message. A user can tell these states apart only by their text.
STALE_NOTICE = "Out of date"
STOPPED_NOTICE = "Stopped"
BUSY_NOTICE = "Another cell is running"
DISCONNECTED_NOTICE = "Run this cell"
NOT_SAVED_NOTICE = "Nothing was saved"

#: A JavaScript function that returns an element's visible text, including CSS ::before content.
GET_VISIBLE_TEXT = """element => element.innerText + [...element.querySelectorAll("div")]
    .filter(child => child.checkVisibility())
    .map(child => getComputedStyle(child, "::before").content)
    .filter(content => content != "none")"""
OUTPUT_TIMEOUT = 60


class GeneratedNotebook(Notebook):
    """A new notebook. Cell 0 loads clspec on `device`, and has been run. `sources` follow it."""

    def __init__(self, lab, name, device, *sources):
        setup_source = (
            f"import os\nos.environ['CLSPEC_ONLY'] = {device.name!r}\n"
            "import clspec\n%load_ext clspec"
        )
        cells = [nbformat.v4.new_code_cell(source) for source in (setup_source, *sources)]
        metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        _, _, self.directory = lab
        content = nbformat.v4.new_notebook(cells=cells, metadata=metadata)
        nbformat.write(content, self.directory / name)
        super().__init__(lab, name)
        self.page.set_default_timeout(120_000)
        self.run_cell(0)

    def get_cell(self, index):
        return self.page.locator(".jp-Notebook .jp-CodeCell").nth(index)

    def start_cell(self, index):
        """Start running a cell, and return without waiting for it."""
        self.page.evaluate(f"{PANEL}.content.activeCellIndex = {index}")
        self.page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")

    def run_cell(self, index):
        self.page.evaluate(f"{PANEL}.content.activeCellIndex = {index}")
        self.run_command("notebook:run-cell")

    def get_visible_output(self, index):
        return self.get_cell(index).locator(".jp-OutputArea").evaluate(GET_VISIBLE_TEXT)

    def wait_for_output(self, index, expected):
        """Wait until a cell's visible output contains `expected`, a string or a compiled regex."""
        pattern = re.escape(expected) if isinstance(expected, str) else expected
        match = wait_until(
            lambda: re.search(pattern, self.get_visible_output(index)), OUTPUT_TIMEOUT
        )
        assert match, self.get_visible_output(index)

    def wait_for_output_without(self, index, text):
        is_absent = wait_until(lambda: text not in self.get_visible_output(index), OUTPUT_TIMEOUT)
        assert is_absent, self.get_visible_output(index)

    def save_file(self):
        """Save the notebook, and return the cells in its file."""
        self.run_command("docmanager:save")
        return nbformat.read(self.directory / self.name, 4).cells

    def restart_kernel(self):
        self.page.evaluate(f"{PANEL}.sessionContext.restartKernel()")

    def reload_page(self):
        self.page.goto(self.server.make_url(f"lab/tree/{self.name}"))
        self.wait_until_ready()


def append_to_second_line(cell, text):
    cell.locator(".cm-line").nth(1).click()
    cell.page.keyboard.press("End")
    cell.page.keyboard.type(text)


@pytest.fixture
def open_notebook(lab, cpu, request):
    notebooks = []

    def create_notebook(*sources):
        notebook = GeneratedNotebook(lab, f"{request.node.name}.ipynb", cpu, *sources)
        notebooks.append(notebook)
        return notebook

    yield create_notebook
    for notebook in notebooks:
        notebook.take_screenshots()
        notebook.close()


def test_a_cell_is_edited_as_c_and_keeps_its_edits_after_a_rerun_and_a_reload(open_notebook):
    notebook = open_notebook(CANCEL_CELL)
    cell = notebook.get_cell(1)
    notebook.expect(cell.locator(".cm-lineNumbers")).to_contain_text("12345")
    notebook.run_cell(1)
    append_to_second_line(cell, "\n")
    notebook.page.keyboard.press("Tab")
    notebook.page.keyboard.type("typo; // edited")
    comment_token = cell.locator(".cm-line span", has_text="// edited")
    notebook.expect(comment_token).to_have_text("// edited")
    notebook.wait_for_output(1, STALE_NOTICE)

    notebook.run_cell(1)
    notebook.wait_for_output(
        1, re.compile(r"kernel\.cl:3:\d+: use of undeclared identifier 'typo'")
    )
    notebook.wait_for_output_without(1, STALE_NOTICE)
    saved_lines = notebook.save_file()[1].source.split("\n")
    assert saved_lines[0] == CANCEL_CELL.partition("\n")[0]
    assert re.fullmatch(r" {5,}typo; // edited", saved_lines[2])

    append_to_second_line(cell, " // edited again")
    notebook.save_file()
    notebook.reload_page()
    notebook.expect(cell.locator(".cm-content")).to_contain_text("typo; // edited")
    notebook.wait_for_output(1, STALE_NOTICE)


def test_an_example_is_copied_to_a_cell_that_the_menu_does_not_change(open_notebook):
    notebook = open_notebook("clspec.playground()")
    notebook.run_cell(1)
    menu_cell = notebook.get_cell(1)
    menu_cell.get_by_role("button", name="Edit a copy").click()
    notebook.wait_for_output(2, "≠")
    append_to_second_line(notebook.get_cell(2), " // edited")
    menu_cell.get_by_label("-cl-opt-disable").check()
    notebook.wait_for_output(1, "--variant -cl-opt-disable")
    menu_cell.get_by_label("Start from").select_option("One element too far")
    notebook.wait_for_output(1, "run-error")
    notebook.wait_for_output_without(1, "--variant -cl-opt-disable")
    assert re.search(r"(?s)// edited.*10\.f - rest", notebook.save_file()[2].source)


def test_the_why_view_names_the_option_that_changes_the_result(open_notebook):
    notebook = open_notebook(CANCEL_CELL)
    notebook.run_cell(1)
    notebook.get_cell(1).get_by_role("button", name="Why?").click()
    # The tab distinguishes the table's row from the checkbox of the same name.
    notebook.wait_for_output(1, "-cl-unsafe-math-optimizations\t")


def test_the_code_and_values_views_and_the_bug_report_use_the_cells_kernel(open_notebook):
    notebook = open_notebook(CANCEL_CELL.replace("--as", "--options '-D N=4' --as"))
    notebook.run_cell(1)
    cell = notebook.get_cell(1)
    notebook.expect(cell.locator(".clspec-result td").first).to_have_text("-D N=4")
    expected_by_view = {
        "Code": "floating-point",
        "Values": re.compile(r"out\[0\]\s+0.0\s+≠ 1e-07\s+out\[1\]\s+3.0\s+3.0"),
    }
    for view, expected in expected_by_view.items():
        cell.get_by_role("button", name=view).click()
        notebook.wait_for_output(1, expected)
    notebook.expect(cell.get_by_label("Compare")).to_have_value("automatic")
    cell.get_by_label("Compare").select_option(index=2)
    notebook.wait_for_output(1, re.compile(r"out\[0\]\s+1e-07"))
    cell.get_by_role("button", name="Save a bug report").click()
    notebook.wait_for_output(1, "bug-report-1")
    assert CANCEL in (notebook.directory / "bug-report-1/source/kernel.cl").read_text()


def test_a_background_run_shows_progress_cannot_be_saved_and_can_be_stopped(open_notebook):
    notebook = open_notebook(ENDLESS_WITH_FAST_MATH_CELL, "endless.grid.save('unsaved')")
    notebook.run_cell(1)
    cell = notebook.get_cell(1)
    initial_result = cell.locator(".clspec-result").inner_text()
    existing_reports = set(notebook.directory.glob("bug-report*"))
    cell.get_by_label("-cl-fast-relaxed-math").check()
    notebook.wait_for_output(1, "1 of 2")
    cell.get_by_role("button", name="Save a bug report").click()
    notebook.wait_for_output(1, NOT_SAVED_NOTICE)

    processes = list_descendants(notebook.server.process.pid)
    notebook.run_command("notebook:interrupt-kernel")
    notebook.wait_for_output(1, STOPPED_NOTICE)
    assert wait_until(lambda: not all(map(is_running, processes)))  # The busy worker is killed.
    notebook.run_cell(2)
    notebook.wait_for_output(2, "RuntimeError")
    assert not (notebook.directory / "unsaved").exists()
    assert set(notebook.directory.glob("bug-report*")) == existing_reports

    cell.get_by_label("-cl-fast-relaxed-math").uncheck()
    notebook.wait_for_output(1, initial_result)


def test_a_result_shows_its_own_inputs_while_busy_after_a_restart_and_a_reload(open_notebook):
    notebook = open_notebook(
        "clspec.explore(lambda word: f'got {word}!', word='first')",
        "import time\nprint('sleeping')\ntime.sleep(600)",
        "clspec.check('options').table().header",
    )
    notebook.run_cell(1)
    notebook.run_cell(3)
    notebook.start_cell(2)
    notebook.wait_for_output(2, "sleeping")
    text_box = notebook.get_cell(1).get_by_label("word")
    text_box.fill("second")
    notebook.wait_for_output(1, re.compile(rf"word = first\s+got first!.*{BUSY_NOTICE}"))
    notebook.run_command("notebook:interrupt-kernel")
    notebook.wait_for_output(1, re.compile(r"word = second\s+got second!$"))
    assert "got second!" in json.dumps(notebook.save_file()[1].outputs)

    saved_result = re.compile(rf"(?s)(?=.*{DISCONNECTED_NOTICE}).*word = second\s+got second!")
    notebook.restart_kernel()
    notebook.expect(text_box).to_be_hidden()
    notebook.wait_for_output(1, saved_result)
    notebook.save_file()
    notebook.reload_page()
    notebook.expect(notebook.get_cell(1)).not_to_contain_text("Loading widget")
    notebook.wait_for_output(1, saved_result)
    assert "Error displaying" not in notebook.page.locator(".jp-Notebook").inner_text()
    notebook.wait_for_output_without(3, "Running")  # The progress indicator was not saved.


def test_a_cell_shows_progress_and_can_be_interrupted(open_notebook):
    notebook = open_notebook(
        f"source = {ENDLESS!r}\nclspec.compare(source, [1], timeout=600)",
        f"%%clspec [1] --timeout 600\n{ENDLESS}",
        "print('status:', clspec.run(source, [0]).status)",
    )
    for index, interrupt_text in (1, "KeyboardInterrupt"), (2, STOPPED_NOTICE):
        notebook.start_cell(index)
        notebook.wait_for_output(index, "0 of 2")
        notebook.run_command("notebook:interrupt-kernel")
        notebook.wait_for_output(index, interrupt_text)
        notebook.wait_for_output_without(index, "0 of 2")
    notebook.run_cell(3)
    notebook.wait_for_output(3, "status: ok")

    processes = list_descendants(notebook.server.process.pid)
    assert len(processes) > 2
    notebook.page.evaluate(f"{PANEL}.sessionContext.shutdown()")
    assert wait_until(lambda: not any(map(is_running, processes)))


def test_notebook_6_saves_a_bug_report_of_the_edited_kernel(lab):
    _, _, directory = lab
    notebook = Notebook(lab, "06_playground.ipynb")
    magic_line = notebook.page.locator(".cm-line", has_text="%%clspec")
    cell = notebook.page.locator(".jp-Notebook .jp-CodeCell", has=magic_line).first
    append_to_second_line(cell, " // edited")
    # The cell has not been run in this session, so it is the saved output that is stale.
    assert wait_until(lambda: STALE_NOTICE in cell.evaluate(GET_VISIBLE_TEXT))
    # Save the report in a persistent directory, and select the cell after the one that saves it.
    notebook.page.evaluate(
        rf"""() => {{
            const notebook = {PANEL}.content;
            const cells = notebook.widgets.map(cell => cell.model.sharedModel);
            const saveCall = /\.grid\.save\(\w+\)/;
            const index = cells.findIndex(c => c.cell_type == "code" && saveCall.test(c.source));
            cells[index].source = cells[index].source.replace(saveCall, ".grid.save('report')");
            notebook.activeCellIndex = index + 1;
        }}"""
    )
    notebook.run_command("notebook:run-all-above")
    assert "// edited" in (directory / "report/source/kernel.cl").read_text()
    notebook.take_screenshots()
    notebook.close()
