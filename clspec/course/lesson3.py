"""3. Deprecated, but is it gone?"""

import re
from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

import numpy as np
import pyopencl as cl

import clspec
from clspec import Cell, Report, Table, opencl
from clspec.conformance.findings import Finding
from clspec.course.checking import describe_devices, expect_equal, expect_type
from clspec.course.tables import table
from clspec.display.table import Tone
from clspec.jupyter.exercise import Wrong, exercise
from clspec.rules.deprecated import FUNCTIONS, QUERIES

BEHAVIOURS = "works", "refuses", "pretends", "crashes", "gives another error"
_TONES: dict[str, Tone] = {"pass": "good", "skip": "plain", "conforms": "good"}


def marks_table(marks: Mapping[Any, Mapping[str, str]], key_header: str) -> Table:
    cells = {
        key: {policy: Cell(mark, _TONES.get(mark, "bad")) for policy, mark in row.items()}
        for key, row in marks.items()
    }
    return table(cells, key_header)


def functions_table(report: Report) -> Table:
    rows = []
    for name, replacement in FUNCTIONS.items():
        cells = _make_outcome_cells(report, f"deprecated.function:{name}")
        rows.append([name, *cells.values()])
        if replacement:
            cells = _make_outcome_cells(report, f"deprecated.replacement:{replacement}")
            rows.append([f"→ {replacement}", *cells.values()])
    return Table(["function, → its replacement", *report.devices], rows)


def queries_table(report: Report) -> Table:
    rows = {
        name: {
            "replaced by": replacement or "nothing",
            **_make_outcome_cells(report, f"deprecated.query:{name}"),
        }
        for name, (*_, replacement) in QUERIES.items()
    }
    return table(rows, "query")


def _make_outcome_cells(report: Report, rule_id: str) -> dict[str, Cell]:
    def make_cell(finding: Finding) -> Cell:
        if finding.verdict == "conforms":
            return Cell("works", "good")
        tone: Tone = "bad" if finding.verdict in ("violates", "crash") else "faint"
        return Cell(re.split(" during|, so ", finding.summary)[0], tone)

    return {device: make_cell(report[rule_id, device]) for device in report.devices}


@exercise
def check_error(name: str) -> str:
    expect_type(name, str, "the name of an error, as a string")
    rule_id = "deprecated.queue-without-profiling"
    findings = [*clspec.check(rule_id, clspec.devices(), progress=False).beside(clspec.recorded())]
    conforming = next(finding for finding in findings if finding.verdict == "conforms")
    expected = conforming.summary.split()[0].removeprefix("CL_")
    if name.strip().upper().removeprefix("CL_") != expected:
        message = f"{conforming.device} follows the specification here, and answers otherwise."
        raise Wrong(message, conforming.summary, name)
    nonconforming_devices = ", ".join(
        finding.device for finding in findings if finding.verdict != "conforms"
    )
    return f"Drivers that do not return it, yours or recorded: {nonconforming_devices or 'none'}."


@exercise
def check_policy(policy: Callable[..., str]) -> str:
    versions = (3, 0), (1, 0), (1, 1), (1, 2), (2, 0), (3, 1)
    for version, behaviour in product(versions, BEHAVIOURS):
        mark = {"works": "pass", "crashes": "CRASH"}.get(behaviour, "FAIL")
        if version > (1, 0) and behaviour in ("refuses", "gives another error"):
            mark = "skip"
        message = f"An OpenCL {version[0]}.{version[1]} device that {behaviour}."
        expect_equal(message, mark, policy(version, behaviour))
    return f"It is correct for {len(BEHAVIOURS)} behaviours on {len(versions)} versions."


@exercise
def check_timed(launch_with_profiling: Callable[..., object]) -> str:
    def run_answer(
        queue: cl.CommandQueue, global_size: int, iteration_count: int
    ) -> list[tuple[str, object, object]]:
        """Return (question, expected, actual) for each check."""
        body = f"for (int i = 0; i < {iteration_count}; i++) atomic_inc(n);"
        kernel = opencl.build(queue, f"kernel void k(global int *n) {{ {body} }}").kernel()
        counter = np.zeros(1, "i4")
        buffer = opencl.buffer(queue, counter)
        kernel.set_arg(0, buffer)
        returned = launch_with_profiling(queue.context, kernel, global_size)
        match returned:
            case (cl.CommandQueue() as profiling_queue, cl.Event() as event):
                pass
            case _:
                parts = returned if isinstance(returned, tuple | list) else [returned]
                type_names = ", ".join(type(part).__name__ for part in parts)
                return [("What does it return?", "CommandQueue, Event", type_names)]
        status = cl.command_execution_status.to_string(event.command_execution_status)
        event.wait()
        cl.enqueue_copy(queue, counter, buffer)
        has_profiling = profiling_queue.properties & cl.command_queue_properties.PROFILING_ENABLE
        command = cl.command_type.to_string(event.command_type)
        return [
            ("Which command is the event for?", "NDRANGE_KERNEL", command),
            ("Does the queue have profiling on?", True, bool(has_profiling)),
            ("Has the kernel finished, so that its times can be read?", "COMPLETE", status),
            ("How many work-items ran?", global_size, counter.item() // iteration_count),
        ]

    if "entry_point" in launch_with_profiling.__code__.co_names:
        message = "A driver may refuse the deprecated call, or crash."
        raise Wrong(message, "a queue that is made with profiling on", "a call through entry_point")
    for device, global_size in product(clspec.devices(), (3, 5000)):
        # On a real driver the kernel must be slow, or it may complete without a wait.
        iteration_count = 1 if device.info.kind == "simulator" else 1000
        for question, expected, actual in device.call(run_answer, global_size, iteration_count):
            expect_equal(
                f"On {device}, with {global_size} work-items. {question}", expected, actual
            )
    return f"It gave a finished launch that can be timed, {describe_devices()}."
