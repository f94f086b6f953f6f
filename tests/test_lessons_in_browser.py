"""The lessons in JupyterLab, used as a student would."""

import json
import re
import sys

import pytest

import clspec
from browser import PANEL, PROGRESS_TEXT, Notebook
from kernels import wait_until
from lessons import LESSONS, ROOT, read_exercises
from server import start_lab_server

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def limit_drivers():
    """Use two drivers: these tests check the front end, and nbval runs the lessons on all."""
    simulators = [device for device in clspec.devices() if device.info.kind == "simulator"]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("CLSPEC_ONLY", ",".join(map(str, [clspec.device(), *simulators])))
        yield


def get_relative_name(path):
    return str(path.relative_to(ROOT / "notebooks"))


def edit_cell(notebook, old, new):
    """Replace `old` by `new` in the first code cell that contains it, and select that cell."""
    notebook.page.evaluate(
        f"""([old, replacement]) => {{
            const content = {PANEL}.content, text = cell => cell.model.sharedModel.getSource();
            content.activeCellIndex = content.widgets.findIndex(
                cell => cell.model.type == 'code' && text(cell).includes(old));
            const cell = content.activeCell;
            cell.model.sharedModel.setSource(text(cell).replace(old, replacement));
        }}""",
        [old, new],
    )


def assert_result_changes(notebook, action):
    """Call `action`, and wait until the result's HTML changes. It may be only a picture."""
    result = notebook.page.locator(".clspec-result")
    before = result.inner_html()
    action()
    assert wait_until(
        lambda: result.inner_html() != before and not PROGRESS_TEXT.search(result.inner_text()), 300
    )
    assert not re.search(r"\w+Error", result.inner_text())


def use_each_control(notebook):
    page = notebook.page
    control_count = 0
    for slider in page.locator(".jupyter-widgets .noUi-handle").all():
        assert_result_changes(notebook, lambda slider=slider: slider.press("ArrowRight"))
        control_count += 1
    for menu in page.locator(".jupyter-widgets select").all()[:1]:
        if menu.locator("option").count() > 1:
            assert_result_changes(notebook, lambda menu=menu: menu.select_option(index=1))
            control_count += 1
    for checkbox in page.locator(".jupyter-widgets input[type=checkbox]").all():
        assert_result_changes(notebook, checkbox.click)
        control_count += 1
    for text_input in page.locator(".jupyter-widgets input[type=text]").all():
        assert_result_changes(
            notebook,
            lambda text_input=text_input: (
                text_input.fill("-cl-nonsense"),
                text_input.press("Enter"),
            ),
        )
        control_count += 1
    return control_count


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, marks=[pytest.mark.sycl] if path.parent.name == "sycl" else [])
        for path in LESSONS
    ],
    ids=lambda path: path.stem,
)
def test_lesson_runs_and_every_widget_updates_its_result(lab, path):
    notebook = Notebook(lab, get_relative_name(path))
    notebook.run_all_cells()
    page = notebook.page
    notebook.expect(page.locator(".clspec-result")).to_be_visible()
    notebook.take_screenshots()
    assert page.locator(".jp-OutputArea", has_text="Not tried yet").count() == len(
        read_exercises(path)
    )
    pictures = page.locator(".jp-OutputArea img").all()
    assert all(len(picture.get_attribute("alt") or "") > 20 for picture in pictures)
    assert use_each_control(notebook)
    notebook.close()


def test_exercise_grades_a_wrong_answer_and_then_a_correct_one(lab):
    notebook = Notebook(lab, get_relative_name(LESSONS[0]))
    outputs = notebook.page.locator(".jp-Notebook")
    edit_cell(notebook, "import numpy", "import numpy")
    notebook.run_command("notebook:run-cell")
    for old, new, expected_text in (("...", "0.3", "0.3000002"), ("0.3", "0.25", "✓ Right")):
        edit_cell(notebook, f"unchanged_value = {old}", f"unchanged_value = {new}")
        notebook.run_command("notebook:run-cell-and-select-next")
        notebook.run_command("notebook:run-cell")
        notebook.expect(outputs).to_contain_text(expected_text)
    notebook.close()


def test_without_the_sycl_compiler_run_all_keeps_the_saved_results(lab, tmp_path, monkeypatch):
    def read_saved_outputs():
        cells = json.loads((tmp_path / "notebooks" / name).read_bytes())["cells"]
        cells = [cell for cell in cells if "nbgrader" not in cell["metadata"]]
        outputs = [output for cell in cells for output in cell.get("outputs", ())]
        assert not [output for output in outputs if output["output_type"] == "error"]
        outputs = [output for output in outputs if "clspec" not in output.get("metadata", ())]
        return [
            "".join(
                output.get("text")
                or output["data"].get("text/html")
                or output["data"]["text/plain"]
            )
            for output in outputs
        ]

    monkeypatch.setenv("CLSPEC_ICPX", str(tmp_path / "no-compiler"))
    monkeypatch.delenv("CLSPEC_REQUIRE_SYCL", raising=False)
    name = "sycl/option_propagation.ipynb"
    command = [sys.executable, "-m", "clspec", "lab", "--folder", tmp_path / "notebooks"]
    with start_lab_server(command, tmp_path) as server:
        before = read_saved_outputs()
        notebook = Notebook((server, lab[1], None), name)
        for _ in range(2):  # The second run replays the outputs that the first one saved.
            notebook.run_command("notebook:run-all-cells")
            notebook.run_command("docmanager:save")
            assert read_saved_outputs() == before and len(before) > 10
            notebook.page.evaluate(f"{PANEL}.sessionContext.restartKernel()")
        notebook.take_screenshots()
        notebook.expect(notebook.page.locator(".jp-Notebook")).to_contain_text(
            "clspec install sycl"
        )
        notebook.close()
