"""Tables for the lessons, so that their cells hold only the experiment."""

from collections.abc import Mapping
from typing import Any

import clspec
from clspec import Cell, Device, Result, Table


def table(results: Mapping[Any, Any], *header: str, caption: str = "") -> Table:
    """Return a table with a row for each key. A value is one cell, or a {column: cell} mapping.

    `header` names the key column ("device" by default), and then the column of plain values.
    """
    default_header = "device", ""
    key_header, value_header = header + default_header[len(header) :]
    rows = {
        key: value if isinstance(value, Mapping) else {value_header: value}
        for key, value in results.items()
    }
    columns = list(dict.fromkeys(name for row in rows.values() for name in row))
    cells = [
        [key, *(_format_cell(row.get(name, "")) for name in columns)] for key, row in rows.items()
    ]
    return Table([key_header, *map(str, columns)], cells, caption)


def recorded(rule: str) -> Table:
    """Return a table of each recorded driver's result for `rule`, with collapsed evidence."""
    report = clspec.recorded()
    findings = {column: report[rule, column.name] for column in report.columns}
    rows = [
        [column.name, column.date, Cell(finding.summary, details=[("Steps", finding.evidence)])]
        for column, finding in findings.items()
    ]
    return Table(["driver", "recorded", "what it did"], rows, "Recorded earlier, and not run now")


def gates_table(
    runs: Mapping[Device, Mapping[str, object]], caption: str = "", right: float | None = None
) -> Table:
    """Return a table of each result's failed stage, or its output. `right` is the expected one."""

    def format_result(result: object) -> object:
        if not isinstance(result, Result):
            return result
        if result.ok:
            output = result.outputs["out"][0]
            return Cell(f"runs, gives {output:g}", "good" if right in (None, output) else "bad")
        details = [("Error", result.error), ("Log", result.log)]
        return Cell(f"stopped at {result.stage}", "bad", details)

    cells = {
        key: {name: format_result(result) for name, result in row.items()}
        for key, row in runs.items()
    }
    return table(cells, caption=caption)


def _format_cell(value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    if isinstance(value, Result):
        return value.make_cell()
    return "–" if value is None else value
