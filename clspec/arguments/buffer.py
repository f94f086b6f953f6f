"""Buffers, allocated between guard regions that reveal an overrun."""

import math
from dataclasses import dataclass

import numpy as np
import pyopencl as cl
from numpy.typing import DTypeLike

from clspec.arguments import conversion
from clspec.arguments.base import (
    Argument,
    LaunchContext,
    LaunchError,
    check_buffer_size,
    parse_sizes,
)
from clspec.core.diagnostics import ArgumentError, Diagnostic
from clspec.core.experiment import Size
from clspec.core.signature import Parameter
from clspec.numeric.arrays import LARGE_BYTES, Array
from clspec.numeric.memory import allocate_bytes

_GUARD_BYTES = 4096


@dataclass(frozen=True)
class Out:
    """A buffer or an image for the kernel to write, of the parameter's type or of `dtype`."""

    shape: Size
    dtype: DTypeLike | None = None

    def resolve_layout(self, parameter: Parameter, scalar: str) -> tuple[tuple[int, ...], np.dtype]:
        """Return the validated shape and type. The default type is `scalar`."""
        if not parameter.writable:
            raise ArgumentError(parameter, "the kernel cannot write it. Pass values, not Out.")
        if self.dtype is None and not scalar:
            raise ArgumentError(parameter, "its numpy type is unknown. Pass Out(shape, dtype).")
        dtype = np.dtype(scalar if self.dtype is None else self.dtype)
        shape = parse_sizes("Out(shape)", self.shape)
        return shape, conversion.validate_numeric_type(parameter, dtype)


@dataclass(frozen=True, eq=False)
class MemoryObject(Argument):
    """A buffer or an image. `initial` is None for an `Out`."""

    parameter: Parameter
    shape: tuple[int, ...]
    dtype: np.dtype
    initial: Array | None
    #: The global size that gives each element a work-item, or () if that is ambiguous.
    extent: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Buffer(MemoryObject):
    #: The elements are 3-vectors, whose fourth lane is not data.
    is_padded: bool

    def upload(self, name: str, context: LaunchContext) -> cl.Buffer:
        queue = context.queue
        guard_size = _GUARD_BYTES if context.uses_guards else 0
        data = None if self.initial is None else self.initial.ravel().view(np.uint8)
        if data is not None and not self.parameter.writable:
            # A read past the end then always gives NaN or -1, and not the heap's contents.
            # Constant memory may have no room for that, and a large array is not worth copying.
            if self.parameter.space != "constant" and data.size < LARGE_BYTES:
                data = np.concatenate([data, np.full(guard_size, 0xFF, np.uint8)])
            return _create_buffer(queue, data)
        memory = allocate_bytes(self.nbytes + 2 * guard_size)
        end = guard_size + self.nbytes
        content = memory[guard_size:end]
        content[:] = context.fill_byte if data is None else data
        guards = {"past the end": memory[end:], "before the start": memory[:guard_size]}
        # Each buffer has its own guard byte, so that copying one guard over another shows too.
        guard_byte = 0x81 + len(context.handles) % 0x30
        for guard in guards.values():
            guard[:] = guard_byte
        buffer = _create_buffer(queue, memory)

        def read_output() -> Array:  # A reference to `context` would be a cycle, and leak memory.
            if buffer.flags & cl.mem_flags.USE_HOST_PTR:
                mapped, _ = cl.enqueue_map_buffer(
                    queue, buffer, cl.map_flags.READ, 0, memory.shape, "u1"
                )
                mapped.base.release(queue).wait()
            else:
                cl.enqueue_copy(queue, memory, buffer)
            for side, guard in guards.items():
                if (guard != guard_byte).any():
                    message = f"The kernel wrote {side} of {name!r}, whose shape is {self.shape}"
                    hint = "Fix the index, or pass a larger array or a smaller global size."
                    raise LaunchError(Diagnostic(message, hint, "overrun"))
            array = content.view(self.dtype).reshape(self.shape)
            return array[..., :3] if self.is_padded else array

        context.readers[name] = read_output
        # The sub-buffer includes the upper guard, in case a driver transfers only the sub-buffer.
        return buffer.get_sub_region(guard_size, end) if guard_size else buffer


def bind_buffer(parameter: Parameter, value: object) -> Buffer:
    element_size = parameter.type.size
    array = None
    is_padded = False
    if isinstance(value, Out):
        shape, dtype = value.resolve_layout(parameter, parameter.type.scalar)
        conversion.check_element_type(parameter, dtype)
        if parameter.type.lanes > 1 and dtype.itemsize < element_size:
            shape += (element_size // dtype.itemsize,)
            is_padded = parameter.type.lanes == 3
    else:
        array, is_padded = conversion.convert_to_elements(parameter, value)
        shape = array.shape
        dtype = array.dtype
    if not shape:
        raise ArgumentError(parameter, "it is a pointer. Pass an array, a list or Out(shape).")
    if conversion.is_byte_pointer(parameter):
        element_size = dtype.itemsize
    count = check_buffer_size(parameter, math.prod(shape) * dtype.itemsize) // element_size
    extent = (count,) if len(shape) == 1 or count == shape[0] else ()
    return Buffer(parameter, shape, dtype, array, extent, is_padded)


def _create_buffer(queue: cl.CommandQueue, array: Array) -> cl.Buffer:
    """A CPU device uses a large `array` in place. Any other device gets its own copy."""
    if queue.device.type & cl.device_type.CPU:
        in_place = array.nbytes >= LARGE_BYTES and queue.device.type & ~1 == cl.device_type.CPU
        flags = cl.mem_flags.USE_HOST_PTR if in_place else cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(queue.context, flags, hostbuf=array)
    # An explicit write transfers the guards too, and does so before the launch is timed.
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, array.nbytes)
    cl.enqueue_copy(queue, buffer, array)
    return buffer
