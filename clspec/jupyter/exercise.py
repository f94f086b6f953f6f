"""Exercises. A check always shows one of three states: not tried yet, right, or wrong and why."""

import functools
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from clspec.display.table import Cell, Table, TableRenderable, Tone

_TONES: dict[str, Tone] = {"not tried yet": "faint", "right": "good", "wrong": "bad"}


class Wrong(Exception):
    """Raised by a checker, with what it tried, the expected value, and the actual one."""

    def __init__(self, why: str, expected: object, got: object) -> None:
        super().__init__(why, str(expected), str(got))


@dataclass(frozen=True, repr=False)
class Grade(TableRenderable):
    state: Literal["not tried yet", "right", "wrong"]
    message: str
    expected: str = ""
    actual: str = ""

    def table(self) -> Table:
        rows: list[tuple[object, object]] = [
            (Cell(self.state.capitalize(), _TONES[self.state]), self.message)
        ]
        if self.state == "wrong":
            rows += [
                ("expected", Cell(self.expected, code=True)),
                ("got", Cell(self.actual, code=True)),
            ]
        return Table((), rows)


def exercise(checker: Callable[..., str]) -> Callable[..., Grade]:
    """Wrap `checker(answer, ...)`, which raises `Wrong` or returns why the answer is right.

    While nbgrader is grading, any other state than "right" raises, so that it gives no marks.
    """

    @functools.wraps(checker)
    def check_answer(answer: object, *args: object) -> Grade:
        grade = Grade("not tried yet", "Fill in the cell above, and run both cells.")
        try:
            if not _is_placeholder(answer):
                grade = Grade("right", checker(answer, *args))
        except Wrong as wrong:
            grade = Grade("wrong", *wrong.args)
        except Exception as error:
            actual = f"{type(error).__name__}: {error}"
            grade = Grade("wrong", "Trying your answer raised an error.", "no error", actual)
        if grade.state != "right" and is_being_graded():
            raise AssertionError(grade)
        return grade

    return check_answer


def is_being_graded() -> bool:
    return "NBGRADER_EXECUTION" in os.environ


def _is_placeholder(answer: object) -> bool:
    """Return whether `answer` is `...`, text with `...` as a line, or an unimplemented function."""
    if isinstance(answer, str):
        return bool(re.search(r"(?m)^\s*\.\.\.\s*$", answer))
    if isinstance(answer, tuple):  # Such as the result of `clspec.rule`.
        return any(map(_is_placeholder, answer))
    code = getattr(getattr(answer, "probe", answer), "__code__", None)
    return answer is ... or "NotImplementedError" in getattr(code, "co_names", ())
