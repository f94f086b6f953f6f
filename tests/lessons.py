"""Helpers that read the notebooks and their exercises."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import nbformat

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(ROOT.glob("notebooks/0*.ipynb")) + sorted(ROOT.glob("notebooks/sycl/*.ipynb"))
LESSONS = [path for path in NOTEBOOKS if "playground" not in path.name]


def read_committed(path):
    """Return the staged text of `path`, so that a student's unstaged edits do not fail tests."""
    if not (ROOT / ".git").exists():
        return path.read_text(encoding="utf-8")
    staged = subprocess.run(
        ["git", "show", f":./{path.name}"], cwd=path.parent, capture_output=True
    )
    return (staged.stdout or path.read_bytes()).decode()


def read_cells(path):
    return nbformat.reads(read_committed(path), 4).cells


def filter_code_cells(cells):
    return [cell for cell in cells if cell.cell_type == "code" and cell.source.strip()]


def has_tag(cell, tag):
    return tag in cell.metadata.get("tags", ())


@dataclass
class Exercise:
    name: str
    starter: str
    check: str
    answer: str
    points: int


def read_exercises(path):
    """Return the exercises in `path`. Each is three cells: starter, check and answer."""
    cells = read_cells(path)
    return [
        Exercise(
            check.metadata.nbgrader.grade_id,
            starter.source,
            check.source,
            re.search(r"(?s)```python\n(.*?)\n```", answer.source)[1],
            check.metadata.nbgrader.points,
        )
        for starter, check, answer in zip(cells, cells[1:], cells[2:], strict=False)
        if has_tag(starter, "exercise")
    ]
