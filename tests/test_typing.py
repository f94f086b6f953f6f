"""The public API as editors and type checkers resolve it."""

import inspect
from pathlib import Path

import jedi
import pytest

import clspec

ROOT = Path(__file__).parents[1]
VALID_LINES = [
    "import clspec",
    'result = clspec.run("", [1], clspec.Out(1))',
    'grid = clspec.compare("", devices=[result.device])',
    'clspec.run("", device=result.device).outputs["out"].sum()',
    'print(grid[result.device, ""].ok, grid.problems()[0].kind, grid.blame().flags)',
    'clspec.plots.bars({}, "", ""), clspec.opencl.build, clspec.sycl.run("").printed',
]
INVALID_LINES = [
    'clspec.comprae("")',
    'clspec.run("", optoins="")',
    "result.outptus",
    'grid.blame("x")',
]


def test_every_public_name_is_offered_for_completion():
    completions = jedi.Script("import clspec\nclspec.", project=jedi.Project(ROOT)).complete()
    assert set(clspec.__all__) <= {completion.name for completion in completions}


def test_every_public_function_has_a_docstring():
    for name in clspec.__all__:
        value = getattr(clspec, name)
        if inspect.isfunction(value):
            assert value.__doc__, name


@pytest.mark.slow
def test_mypy_reports_exactly_the_invalid_lines(run_python, tmp_path):
    lines = VALID_LINES + INVALID_LINES
    script = tmp_path / "script.py"
    script.write_text("\n".join(lines))
    report = run_python("-m", "mypy", "--follow-imports=silent", script, cwd=ROOT).stdout
    line_numbers = [int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line]
    assert [lines[number - 1] for number in line_numbers] == INVALID_LINES, report
