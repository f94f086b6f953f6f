"""Convert a caller's value to an array of the parameter's type, or say what to pass instead."""

import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from clspec.arguments.base import check_buffer_size
from clspec.arguments.sweep import Sweep
from clspec.core.diagnostics import ArgumentError
from clspec.core.signature import Parameter
from clspec.numeric.arrays import Array, get_scalar_types, is_numeric, split_fields


def convert_to_array(parameter: Parameter, value: object, scalar: str) -> Array:
    """Return a copy in native byte order. Only Python values are converted to `scalar`."""
    if isinstance(value, Sweep):
        value = value.generate_for(parameter, scalar)
    if isinstance(value, np.ndarray | np.generic):
        check_buffer_size(parameter, value.nbytes)
        if any(map(np.ma.is_masked, split_fields({"": np.asanyarray(value)}).values())):
            raise ArgumentError(parameter, "the array has masked values. Pass its filled().")
        array = np.array(value, validate_numeric_type(parameter, value.dtype), order="C")
    else:
        array = _convert_python_value(parameter, value, scalar)
    if not array.size:
        raise ArgumentError(parameter, "OpenCL has no empty buffers. Pass values, or None.")
    return array


def convert_to_elements(parameter: Parameter, value: object) -> tuple[Array, bool]:
    """Return `value` as whole elements of the parameter's type, and whether it was padded."""
    array = convert_to_array(parameter, value, parameter.type.scalar)
    check_element_type(parameter, array.dtype)
    last_axis = array.shape[-1] if array.ndim else 1
    is_vector3 = parameter.type.lanes == 3 and not array.dtype.names
    if is_vector3 and last_axis == 3:
        return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, 1)]), True
    if (is_vector3 and last_axis != 4) or last_axis * array.itemsize % parameter.type.size:
        raise ArgumentError(parameter, f"pass an array with a last axis of {parameter.type.lanes}.")
    return array, False


def validate_numeric_type(parameter: Parameter, dtype: np.dtype) -> np.dtype:
    """Return `dtype` in native byte order."""
    if not is_numeric(dtype):
        raise ArgumentError(parameter, f"pass numbers of up to 64 bits, not {dtype}.")
    return dtype.newbyteorder("=")


def is_byte_pointer(parameter: Parameter) -> bool:
    return parameter.space != "private" and parameter.type.size == 1 and not parameter.type.members


def check_element_type(parameter: Parameter, dtype: np.dtype) -> None:
    if is_byte_pointer(parameter):
        return
    if not parameter.type.scalar:
        return _check_struct_layout(parameter, dtype)
    expected = np.dtype(parameter.type.scalar)
    # A vector may also be one of pyopencl's structured types, or a complex number.
    is_whole = dtype.kind in "biuf" or dtype.itemsize == parameter.type.size
    if get_scalar_types(dtype) != {expected} or not is_whole:
        hint = (
            "Pass real numbers" if dtype.kind == "c" else f"Convert it with .astype(np.{expected})"
        )
        raise ArgumentError(parameter, f"expected {expected}, got {dtype}. {hint}.")


def iterate_members(
    dtype: np.dtype, prefix: str = "", base_offset: int = 0
) -> Iterator[tuple[str, int, np.dtype]]:
    """Yield the path in C, the offset and the type of each innermost field of `dtype`."""
    for name, (field, offset, *_) in (dtype.fields or {}).items():
        offset += base_offset
        if field.base.names and field.base.names[0] != "s0":  # pyopencl's vectors start with s0.
            # An array's last element also shows whether its stride and its length are right.
            last_index = "".join(f"[{length - 1}]" for length in field.shape)
            offset += field.itemsize - field.base.itemsize
            yield from iterate_members(field.base, f"{prefix}{name}{last_index}.", offset)
        elif name in (dtype.names or ()):  # pyopencl lists x, y, z and w as aliases.
            yield prefix + name, offset, field


def _check_struct_layout(parameter: Parameter, dtype: np.dtype) -> None:
    struct = parameter.type
    if not dtype.names:
        raise ArgumentError(
            parameter, f"pass a structured type of {struct.size} bytes, not {dtype}."
        )
    if struct.complaint:
        raise ArgumentError(
            parameter, f"give the fields the struct's names and shapes ({struct.complaint})."
        )
    fields = {path: (offset, field) for path, offset, field in iterate_members(dtype)}
    matches = dtype.itemsize == struct.size
    for path, offset, size, element in struct.members:
        field_offset, field = fields[path]
        # A 3-vector may lack its fourth lane. For a bool, an enum or a union, only the size counts.
        valid_sizes = size, size * 3 // 4 if element.lanes == 3 else size
        matches &= field_offset == offset and field.itemsize in valid_sizes
        matches &= not element.scalar or get_scalar_types(field) == {np.dtype(element.scalar)}
    if not matches:
        expected = ", ".join(
            f"{path} at {offset} ({size} bytes of {element.name})"
            for path, offset, size, element in struct.members
        )
        actual = ", ".join(
            f"{path} at {offset} ({field.itemsize} bytes of {field.base})"
            for path, (offset, field) in fields.items()
        )
        raise ArgumentError(
            parameter,
            f"the kernel's struct has {struct.size} bytes, with {expected}; the array's has "
            f"{dtype.itemsize}, with {actual}. Match the kernel's, with np.dtype([...], "
            "align=True), or with its 'offsets' and 'itemsize' if there are vectors.",
        )


def _convert_python_value(parameter: Parameter, value: Any, scalar: str) -> Array:
    if not scalar:
        raise ArgumentError(
            parameter, "pass a numpy array or scalar, with a structured type for a struct."
        )
    if isinstance(value, range):
        check_buffer_size(parameter, len(value) * 8)
    dtype = np.dtype(scalar)
    is_float = dtype.kind == "f"
    try:
        exact = np.asarray(value)
        if exact.dtype.kind not in ("biuf" if is_float else "biu"):
            exact = np.asarray(value, object)  # numpy has no single type for very large integers.
            valid_types = int, float if is_float else np.integer
            if not all(isinstance(element, valid_types) for element in exact.flat):
                raise OverflowError
        with np.errstate(over="raise", under="ignore"):
            array = np.array(value, dtype, order="C")
        if is_float or (array == exact).all():
            return array
    except (OverflowError, FloatingPointError):
        pass
    except ValueError:
        raise ArgumentError(parameter, "give every row of the list the same length.") from None
    expected = f"{'numbers' if is_float else 'integers'} that fit {dtype}"
    if is_byte_pointer(parameter):
        expected += ", or any numpy array as its bytes"
    raise ArgumentError(parameter, f"pass {expected}, not {reprlib.repr(value)}.")
