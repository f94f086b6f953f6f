"""Checks that nbval does not make: the committed format, and that the assertions can fail."""

import ast
import os
import re
import shutil

import nbformat
import pytest
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from clspec.rules.catalogue import TOPICS
from lessons import LESSONS, NOTEBOOKS, ROOT, filter_code_cells, has_tag, read_cells, read_committed


def parametrize_paths(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def parse_code_cells(text):
    return filter_code_cells(nbformat.reads(text, 4).cells)


@parametrize_paths(NOTEBOOKS)
def test_every_cell_has_an_execution_count(path):
    """nbval compares no output of a cell that has none."""
    counts = [cell.execution_count for cell in parse_code_cells(path.read_text(encoding="utf-8"))]
    assert all(counts), "Run all of its cells and save it, or restore it with git."


@parametrize_paths(NOTEBOOKS)
def test_notebook_is_committed_executed_and_small(path):
    text = read_committed(path)
    cells = parse_code_cells(text)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not [
        output for cell in cells for output in cell.outputs if output.output_type == "error"
    ]
    assert len(text) < 400_000
    assert "vnd.jupyter.widget" not in text  # It would hide the saved result until the cell is run.
    assert not re.findall(r"(?<![\w.:/+])/(?:home|root|tmp|opt|work|Users)/\w", text)


@pytest.mark.parametrize(
    "path", [*NOTEBOOKS, *ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda path: path.name
)
def test_relative_links_resolve(path):
    for target in re.findall(r"\]\((?!https?:|#)([\w./-]+\.\w+)", path.read_text(encoding="utf-8")):
        linked = (path.parent / target).resolve()
        assert linked.exists(), target
        # JupyterLab serves only the notebooks directory.
        assert path.suffix == ".md" or ROOT.resolve() / "notebooks" in linked.parents, target


def test_every_rule_topic_is_checked_in_its_lesson():
    for topic, path in zip(TOPICS, NOTEBOOKS[1:], strict=False):
        assert f'clspec.check(\\"{topic}\\")' in path.read_text(encoding="utf-8")


@parametrize_paths(LESSONS)
def test_assertions_are_folded_in_cells_of_their_own_and_have_messages(path):
    assertion_count = 0
    for cell in filter_code_cells(read_cells(path)):
        for node in ast.walk(ast.parse(cell.source)):
            if isinstance(node, ast.Assert):
                assert node.msg and has_tag(cell, "assertions"), ast.unparse(node)
                assert cell.metadata.jupyter.source_hidden
                assertion_count += 1
    assert assertion_count


@parametrize_paths(LESSONS)
def test_every_picture_has_alt_text(path):
    outputs = [
        output.get("data", {})
        for cell in filter_code_cells(read_cells(path))
        for output in cell.outputs
    ]
    # JupyterLab gives image/png no alt text.
    assert not any("image/png" in data for data in outputs)
    for tag in re.findall(r"<img [^>]*>", "".join(data.get("text/html", "") for data in outputs)):
        assert re.search(r'alt="[^"]{20}', tag)


# Each fault: a file of the package, the original code in it, and its replacement.
FAULTS = {
    "drops fast math": (
        "worker/opencl.py",
        "options.encode(",
        "options.replace('-cl-fast-relaxed-math', '').encode(",
    ),
    "always conforms": ("rules/lab.py", '"conforms" if holds else "violates"', '"conforms"'),
    "no guards": ("arguments/buffer.py", "if (guard != guard_byte).any():", "if False:"),
    "no unwritten check": (
        "runtime/unwritten.py",
        "if not (first.ok and launch.out_names):",
        "if True:",
    ),
    "ignores the sign of zero": (
        "numeric/differences.py",
        "view_bits(x) != view_bits(y) if",
        "x != y if",
    ),
    "returns zeros": (
        "arguments/buffer.py",
        "array = content.view(",
        "array = (0 * content).view(",
    ),
    "no problems": ("analysis/checks.py", "return sorted(problems, key=get_priority)", "return []"),
}
# Each fault, the notebook that must detect it, the driver's fixture, and the failing condition.
DETECTIONS = [
    ("no guards", "00", "cpu", 'status == "run-error"'),
    ("no unwritten check", "00", "fast_device", "[7, 7, None]"),
    ("drops fast math", "01", "cpu", "in reported_options[device]"),
    ("ignores the sign of zero", "02", "cpu", "reported == changed"),
    ("always conforms", "03", "fast_device", '(verdict == "conforms")'),
    ("returns zeros", "04", "fast_device", "== 6"),
    ("always conforms", "05", "fast_device", '(verdict == "conforms")'),
    ("no guards", "06", "cpu", 'status == "run-error"'),
    ("no unwritten check", "06", "fast_device", '"unwritten") in kinds'),
    ("no problems", "07", "fast_device", '"race" in'),
]


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "number", "driver", "condition"), DETECTIONS)
def test_notebook_assertion_detects_an_injected_fault(
    fault, number, driver, condition, tmp_path, request
):
    """The fault is injected into a copy of the package, so that worker processes have it too."""
    device = request.getfixturevalue(driver)
    if driver == "fast_device" and device.info.family != "oclgrind":
        pytest.skip("needs Oclgrind")
    name, original, replacement = FAULTS[fault]
    file = shutil.copytree(ROOT / "clspec", tmp_path / "clspec") / name
    text = file.read_text(encoding="utf-8")
    assert text.count(original) == 1, "The code has changed. Update its entry in FAULTS."
    file.write_text(text.replace(original, replacement), encoding="utf-8")

    [path] = ROOT.glob(f"notebooks/{number}_*.ipynb")
    cells = filter_code_cells(read_cells(path))
    if not name.startswith("rules/"):  # The rules are slow, and the assertion precedes their use.
        cells = [cell for cell in cells if "clspec.check(" not in cell.source]
    notebook = nbformat.v4.new_notebook(cells=cells)
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "CLSPEC_ONLY": device.name}
    client = NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}})
    with pytest.raises(CellExecutionError) as caught:
        client.execute(env=environment)
    assert caught.value.ename == "AssertionError", caught.value
    traceback = re.sub(r"\x1b\[[\d;]*m", "", caught.value.traceback)
    failed_line = re.findall(r"(?m)^-+> *\d+ (.*)", traceback)[-1]
    assert condition in failed_line
    last_frame = re.findall(r"(?m)^(Cell In|File )", traceback)[-1]
    assert last_frame == "Cell In", "The package's own assertion failed, and not the notebook's."
