"""The interface of an argument, and the kinds that have no memory object of their own."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyopencl as cl

from clspec.core.diagnostics import ArgumentError
from clspec.core.signature import Parameter
from clspec.numeric.arrays import Array

MAX_BUFFER_BYTES = 4 << 30


class LaunchError(Exception):
    """`LaunchError(diagnostic)`: a failure for which OpenCL has no suitable error code."""


@dataclass
class LaunchContext:
    """One launch's state in a worker. Every `Out` starts full of `fill_byte`."""

    queue: cl.CommandQueue
    fill_byte: int
    uses_guards: bool
    #: By parameter: the value for clSetKernelArg, and a function that reads the output back.
    handles: dict[str, object] = field(default_factory=dict)
    readers: dict[str, Callable[[], Array]] = field(default_factory=dict)
    quantised_outputs: frozenset[str] = frozenset()


class Argument:
    """An argument that has been validated against its parameter. This class is a null pointer."""

    def upload(self, name: str, context: LaunchContext) -> object:
        """In a worker: return the value for clSetKernelArg."""
        return None


@dataclass(eq=False)
class Value(Argument):
    """A scalar, a vector or a struct, passed by value."""

    array: Array

    def upload(self, name: str, context: LaunchContext) -> bytes:
        return self.array.tobytes()


@dataclass(frozen=True)
class Local(Argument):
    """Local memory for `count` elements of the parameter's type. Once bound, it counts bytes."""

    count: int

    def upload(self, name: str, context: LaunchContext) -> cl.LocalMemory:
        return cl.LocalMemory(self.count)


@dataclass(frozen=True)
class Same(Argument):
    """The buffer that is passed for the parameter `name`, as in an in-place call."""

    name: str

    def upload(self, name: str, context: LaunchContext) -> object:
        return context.handles[self.name]


def parse_sizes(subject: str, size: Any, minimum: int = 1) -> tuple[int, ...]:
    """Return `size`, an integer or several, as a tuple. `subject` names it in an error."""
    try:
        sizes = tuple(map(operator.index, size if np.iterable(size) else [size]))
    except TypeError:
        sizes = ()
    if not sizes or min(sizes) < minimum or max(sizes) >= 1 << 63:
        raise ArgumentError(
            subject,
            f"pass an integer from {minimum} to 2**63 - 1, or a tuple of them, not {size!r}.",
        )
    return sizes


def check_buffer_size(parameter: Parameter, size: int) -> int:
    if size > MAX_BUFFER_BYTES:
        raise ArgumentError(
            parameter,
            f"{size:,} bytes exceed the limit of {MAX_BUFFER_BYTES >> 30} GiB. Use less data.",
        )
    return size
