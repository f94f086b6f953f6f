"""Record lesson 7's verdicts, for readers whose drivers cannot reproduce them.

It needs Oclgrind, Intel's CPU driver 2026.22, and a third driver as a reference.
"""

import datetime
import json
import sys

import nbformat

import clspec
from clspec.course import lesson7
from clspec.jupyter.lab import SHIPPED_NOTEBOOKS

EXPECTED_CAUSES = {"native": "native", "race": "race", "divergent": "race", "driver": "driver"}
cases = {}


def record_case(comparison, case):
    blame = comparison.blame()
    if blame.cause != EXPECTED_CAUSES[case]:
        sys.exit(f"These drivers do not reproduce the case {case!r}:\n{blame}")
    rows = [[getattr(cell, "text", str(cell)) for cell in row] for row in blame.table().rows]
    cases[case] = {
        "cause": blame.cause,
        "rows": [["problem", str(comparison.problems()[0])], *rows],
    }


if __name__ == "__main__":
    lesson7.verdict = record_case
    namespace = {"__name__": "notebook"}
    for cell in nbformat.read(SHIPPED_NOTEBOOKS / "07_whose_bug.ipynb", 4).cells:
        if cell.cell_type == "code" and len(cases) < len(EXPECTED_CAUSES):
            exec(cell.source, namespace)
    drivers = [device.name for device in clspec.devices()]
    recording = {"date": str(datetime.date.today()), "drivers": drivers, "cases": cases}
    lesson7.RECORDING_PATH.write_text(json.dumps(recording, indent=1) + "\n", encoding="utf-8")
