"""Typed descriptions of failures. Code branches on these types, never on a message's text."""

from enum import StrEnum
from typing import Literal, NamedTuple

#: "overrun" is a write to a buffer's guard, and "invalid-access" is Oclgrind's report of one.
type DiagnosticKind = Literal["error", "overrun", "invalid-access", "race", "unwritten"]


class Stage(StrEnum):
    """The steps of an experiment. Users compare them with their string values."""

    START = "start"
    ARGUMENTS = "arguments"
    BUILD = "build"
    LINK = "link"
    KERNEL_CREATION = "kernel creation"
    LAUNCH = "launch"
    HOST_CODE = "host code"

    __repr__ = str.__repr__


class SourceLocation(NamedTuple):
    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.file} line {self.line} `{self.text:.80}`"


class Diagnostic(NamedTuple):
    """`message` says what happened, with no full stop. `hint` says what the user can do."""

    message: str
    hint: str = ""
    kind: DiagnosticKind = "error"
    locations: tuple[SourceLocation, ...] = ()

    @property
    def summary(self) -> str:
        if not self.locations:
            return self.message
        return f"{self.message}, at {' and '.join(map(str, self.locations))}"

    def __str__(self) -> str:
        return f"{self.summary}. {self.hint}" if self.hint else self.summary


class ArgumentError(TypeError, ValueError):
    """`ArgumentError(subject, reason)`: the caller passed an invalid argument.

    `subject` is a keyword's name or a kernel's parameter. The command line replaces a keyword with
    its flag, and uses `index`, the position among the kernel's arguments, to quote the input.
    """

    index: int | None = None

    def __str__(self) -> str:
        return "`{}`: {}".format(*self.args)


#: The exceptions that a user's mistake raises, as opposed to a bug in clspec.
USER_ERRORS = OSError, RuntimeError, TypeError, ValueError
