"""Inspect numpy arrays, including structured ones, and measure distances in ULPs."""

import sys
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from clspec.core.concurrency import map_concurrently

type Array = np.ndarray

#: From this size on, copying an array is worth avoiding.
LARGE_BYTES = 1 << 20
_CHUNK_SIZE = 1 << 19  # In elements. A chunk's temporary arrays fit in the processor's cache.


def map_chunks[Value](function: Callable[[slice], Value], size: int) -> list[Value]:
    """Call `function` on each chunk of `size` elements, on several cores if there are many."""
    chunks = [slice(start, start + _CHUNK_SIZE) for start in range(0, size, _CHUNK_SIZE)]
    if len(chunks) <= 2:
        return [*map(function, chunks)]
    # glibc returns freed memory to the system unless it has seen a larger block freed. Without
    # this block, each chunk's temporary arrays would need new pages, which cost more than the work.
    np.empty(24 << 20, np.uint8)
    return map_concurrently(function, chunks)


def find_largest_magnitude(values: Array, limit: float = sys.float_info.max) -> float:
    """Return the largest magnitude in the flat array `values` that is at most `limit`, or 0."""

    def search_chunk(chunk: slice) -> float:
        extremes = abs(float(values[chunk].min())), abs(float(values[chunk].max()))
        if all(extreme <= limit for extreme in extremes):
            return max(extremes)
        magnitudes = np.abs(values[chunk], dtype=float)
        return float(magnitudes.max(where=magnitudes <= limit, initial=0))

    return max(map_chunks(search_chunk, values.size), default=0)


def split_fields(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return views of `arrays` by path, with structs and complex numbers split into fields."""
    views: dict[str, Array] = {}
    for name, array in arrays.items():
        field_names = array.dtype.names
        if field_names == ("s0", "s1", "s2", "padding0"):  # pyopencl's 3-vector.
            field_names = field_names[:3]
        if field_names:
            views |= split_fields({f"{name}.{field}": array[field] for field in field_names})
        elif array.dtype.kind == "c":
            views |= {f"{name}.real": array.real, f"{name}.imag": array.imag}
        else:
            views[name] = array
    return views


def get_scalar_types(dtype: np.dtype) -> set[np.dtype]:
    """Return the types of `dtype`'s innermost fields."""
    return {view.dtype for view in split_fields({"": np.empty(0, dtype)}).values()}


def is_numeric(dtype: np.dtype, max_size: int = 8) -> bool:
    """Return whether each field of `dtype` is a number of at most `max_size` bytes."""
    scalars = get_scalar_types(dtype)
    return all(scalar.kind in "biuf" and scalar.itemsize <= max_size for scalar in scalars)


def view_bits(array: Array) -> Array:
    return np.asarray(array).view(f"u{array.itemsize}")


def format_array(array: Array, max_count: int = 6) -> str:
    """Format the first `max_count` values, each with the fewest digits that identify it."""
    text = ", ".join(map(format_element, array.flat[:max_count]))
    return f"{text}, … ({array.size:,} values)" if array.size > max_count else text


def format_element(value: object) -> str:
    return "unwritten" if value is np.ma.masked else str(value)


@np.errstate(all="ignore")
def ulps(a: ArrayLike, b: ArrayLike) -> Array:
    """Return the distance from `a` to `b` in units in the last place of `a`'s floating-point type.

    Between values of one type, that is the number of steps from neighbour to neighbour. If `b` is
    more precise, it is taken as exact, and the result is `a`'s error as OpenCL defines it, with
    its fraction. The two zeros are 0 apart, and so are two NaNs; a NaN is infinitely far from any
    number.
    """
    actual = np.asarray(a)
    exact = np.asarray(b)
    if actual.dtype.kind != "f" or actual.itemsize > 8:
        raise TypeError(f"ULPs need float16, float32 or float64, not {actual.dtype}. Use astype().")
    actual = np.asarray(actual, actual.dtype.name)  # In native byte order.
    rounded = np.asarray(exact, actual.dtype)
    distances = count_float_steps(actual, rounded).astype(float)
    if exact.dtype.kind == "f" and exact.itemsize > actual.itemsize:
        limits = np.finfo(actual.dtype)
        exponent = np.frexp(np.maximum(abs(exact), limits.smallest_normal))[1]
        errors = abs(actual - exact) / np.ldexp(1.0, exponent - 1 - limits.nmant)
        distances = np.where(np.isfinite(actual) & np.isfinite(rounded), errors, distances)
    either_nan = np.isnan(actual) | np.isnan(rounded)
    if not either_nan.any():
        return distances
    both_nan = np.isnan(actual) & np.isnan(rounded)
    return np.where(either_nan, np.where(both_nan, 0, np.inf), distances)


def count_float_steps(x: Array, y: Array) -> Array:
    """Return how many floats apart two arrays of one type are. NaNs count as numbers."""
    x = x.view(f"i{x.itemsize}")
    y = y.view(x.dtype)
    steps = np.asarray(x ^ y)
    if steps.min(initial=0) >= 0:  # With equal signs, the bit patterns are already ordered.
        np.abs(np.subtract(x, y, out=steps), out=steps)
    else:
        x = _convert_to_ordinals(x)
        y = _convert_to_ordinals(y)
        steps = np.maximum(x, y) - np.minimum(x, y)
    return view_bits(steps)  # Unsigned, because the distance can exceed the signed range.


def _convert_to_ordinals(float_bits: Array) -> Array:
    """Map signed bit patterns to integers in the floats' order, with neighbours 1 apart."""
    sign = float_bits >> (8 * float_bits.itemsize - 1)
    ordinals: Array = ((float_bits & np.iinfo(float_bits.dtype).max) ^ sign) - sign
    return ordinals
