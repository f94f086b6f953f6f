"""Assertions and helpers that the exercise checkers share."""

from collections.abc import Mapping
from types import UnionType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import clspec
from clspec.jupyter.exercise import Wrong
from clspec.numeric.arrays import Array

#: The most characters of a build log that a checker shows.
MAX_LOG_LENGTH = 800
_PREVIEW_LENGTH = 8


def generate_integers(count: int, low: int, high: int, dtype: str = "i4") -> Array:
    """Return `count` integers in [low, high). They are seeded, so that grading is repeatable."""
    return np.random.default_rng(count).integers(low, high, count).astype(dtype)


def expect_equal(message: str, expected: object, actual: object) -> None:
    if actual != expected:
        raise Wrong(message, expected, actual)


def expect_type(answer: object, expected_type: type | UnionType, description: str) -> None:
    if not isinstance(answer, expected_type):
        raise Wrong("The answer has the wrong type.", description, repr(answer))


def expect_guess(guess: object, observed: object, hint: str) -> None:
    if guess != observed:
        raise Wrong(f"The experiment gives a different result. {hint}", observed, guess)


def expect_array(message: str, name: str, expected: ArrayLike, actual: ArrayLike) -> None:
    """Raise `Wrong` if the arrays differ. A long array is shown from its first difference."""
    if np.shape(actual) != np.shape(expected):
        raise Wrong(message, f"an array of {np.size(expected)} elements", actual)
    expected_values = np.ma.asarray(expected).tolist()
    actual_values = np.ma.asarray(actual).tolist()
    if expected_values == actual_values:
        return
    start = 0
    label = name
    if len(expected_values) > _PREVIEW_LENGTH:
        start = next(i for i, value in enumerate(expected_values) if value != actual_values[i])
        label = f"{name}, from element {start}"

    def format_preview(values: list[object]) -> str:
        return f"{label}: {values[start : start + _PREVIEW_LENGTH]}".replace("None", "unwritten")

    raise Wrong(message, format_preview(expected_values), format_preview(actual_values))


def expect_outputs(
    description: str,
    expected: Mapping[str, ArrayLike],
    source: str,
    *args: object,
    option: str = "",
    **launch_options: Any,
) -> None:
    """Raise `Wrong` unless `source` gives the `expected` outputs on every device, with no race.

    `description` describes the inputs in the message.
    """
    expect_type(source, str, "a kernel's source, as a string")
    comparison = clspec.compare(
        source, *args, variants=[option], devices=clspec.devices(), **launch_options
    )
    for result in comparison:
        message = f"On {result.device}, {description}."
        if not result.ok:
            log = result.log[:MAX_LOG_LENGTH] if result.status == "build-error" else ""
            raise Wrong(message, "a kernel that runs", f"{result.error}\n{log}".strip())
        for name, values in expected.items():
            if name not in result.outputs:
                raise Wrong(message, f"a writable parameter called {name}", list(result.outputs))
            expect_array(message, name, values, result.outputs[name])
    for problem in comparison.problems():
        if problem.kind == "race":
            raise Wrong(f"The outputs are correct in this run, {description}.", "no race", problem)


def describe_race_check() -> str:
    if any(device.info.kind == "simulator" for device in clspec.devices()):
        return "Oclgrind found no race."
    return "Nothing checked for races: that requires Oclgrind."


def describe_devices() -> str:
    return f"on {', '.join(map(str, clspec.devices()))}"
