"""7. Whose bug is it?"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

import clspec
from clspec import Blame, Cell, Comparison, Local, Table
from clspec.course import drawing
from clspec.course.checking import (
    describe_race_check,
    expect_equal,
    expect_outputs,
    expect_type,
    generate_integers,
)
from clspec.jupyter.exercise import Wrong, exercise
from clspec.numeric.arrays import Array

draw_turns = drawing.draw_turns

#: Written by scripts/record_cases.py, from a real run of the notebook.
RECORDING_PATH = Path(__file__).with_name("lesson7.json")

MYSTERIES = {
    "A": """
kernel void k(global float *x) {
    size_t i = get_global_id(0);
    float mirror = x[63 - i];
    x[i] = 0.5f * (x[i] + mirror);
}""",
    "B": """
kernel void k(global float *x) {
    int lid = get_local_id(0), rounds = get_num_groups(0) + 1;
    bool inside;
    for (int round = 0; round < rounds; round++) {
        inside = false;
        if (lid > round) inside = true;
        barrier(CLK_GLOBAL_MEM_FENCE);
        if (round == rounds - 1) break;
        barrier(CLK_GLOBAL_MEM_FENCE);
    }
    if (inside) x[lid] = 1;
}""",
    "C": """
kernel void k(global float *x) {
    size_t i = get_global_id(0);
    x[i] = tan(x[i]) * exp(x[i]) / 3.f;
}""",
    "D": """
kernel void k(global float *x) {
    size_t i = get_global_id(0);
    float v = x[i];
    while (v < 0.5f) {
        v *= 2.f;
        barrier(CLK_GLOBAL_MEM_FENCE);
    }
    x[i] = v;
}""",
    "E": """
#define LENGTH(x) (1 / native_rsqrt(x))
kernel void k(global float *x) {
    size_t i = get_global_id(0);
    x[i] = LENGTH(1 + x[i] * x[i]);
}""",
}
# The cause of each kernel in MYSTERIES, and a hint.
_CAUSES = {
    "A": ("race", "Who writes the element that a work-item reads?"),
    "B": ("driver", "Is anything in it rounded, shared, or reached by only some work-items?"),
    "C": ("rounding", "How large are the differences?"),
    "D": ("divergent barrier", "Does every work-item go round the loop equally often?"),
    "E": ("native", "How accurate does that function have to be?"),
}


def investigate(name: str) -> Comparison:
    """Compare the kernel `MYSTERIES[name]` on all devices, as one work-group of 64."""
    x = np.linspace(0.01, 1, 64, dtype="f4")
    return clspec.compare(MYSTERIES[name], x, local_size=64, variants=[""], timeout=5)


def verdict(comparison: Comparison, case: str) -> Blame | Table:
    """Return `comparison.blame()` if it finds the cause of `case`, or else a recorded result."""
    recording = json.loads(RECORDING_PATH.read_text(encoding="utf-8"))
    recorded_case = recording["cases"][case]
    if comparison.problems():
        blame = comparison.blame()
        if blame.cause == recorded_case["cause"]:
            return blame
    caption = (
        f"Your drivers cannot show this. Recorded on {recording['date']}, "
        f"with {', '.join(recording['drivers'])}:"
    )
    return Table((), [[Cell(text) for text in row] for row in recorded_case["rows"]], caption)


@exercise
def check_causes(causes: Mapping[str, str]) -> str:
    expect_type(causes, dict, 'a dictionary such as {"A": "rounding", "B": ...}')
    valid_causes = sorted(cause for cause, _ in _CAUSES.values())
    for name, (cause, hint) in _CAUSES.items():
        answer = str(causes.get(name, "no answer")).strip().lower()
        if answer not in valid_causes:
            raise Wrong(f"Kernel {name}.", f"one of: {', '.join(valid_causes)}", answer)
        if answer != cause:
            raise Wrong(f"Kernel {name}. {hint}", "a cause that fits that answer", answer)
    return "All five."


@exercise
def check_tolerance(is_acceptable: Callable[[Array, Array], object]) -> str:
    for scale, end in ((1, 2 * np.pi), (1e-12, 2 * np.pi), (1e12, -np.pi)):
        exact = scale * np.sin(np.linspace(0, end, 5001))
        value_range = f"from {exact.min():g} to {exact.max():g}"
        noise = scale * generate_integers(5001, -500, 500) * 1e-9
        error_mask = np.arange(5001) == 3210
        error = error_mask * scale / 500
        cases = {
            "the exact values, rounded to float": (exact, True),
            "errors of under a millionth of the largest, also where exact is near 0": (
                exact + noise,
                True,
            ),
            "one element too large by 0.2% of the largest": (exact + error, False),
            "one element too small by 0.2% of the largest": (exact - error, False),
            "one NaN": (np.where(error_mask, np.nan, exact), False),
        }
        for description, (actual, expected) in cases.items():
            message = f"The values go {value_range}, and the output has {description}."
            expect_equal(message, expected, bool(is_acceptable(actual.astype("f4"), exact)))
    return "It distinguished rounding from error at three scales."


@exercise
def check_totals(source: str) -> str:
    for group_size, group_count in ((8, 1), (5, 2), (64, 3)):
        x = generate_integers(group_size * group_count, 1, 10)
        description = f"in work-groups of {group_size}"
        if len(x) < 11:
            description += f", with x = {x.tolist()}"
        expected = {"x": x.reshape(group_count, group_size).cumsum(axis=1).ravel()}
        expect_outputs(description, expected, source, x, Local(group_size), local_size=group_size)
    return f"The totals are right. {describe_race_check()}"
