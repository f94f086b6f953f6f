"""Generate test values for a user who has no failing input."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from clspec.arguments.base import check_buffer_size, parse_sizes
from clspec.core.diagnostics import ArgumentError
from clspec.core.experiment import Size
from clspec.core.signature import Parameter
from clspec.numeric.arrays import Array


@dataclass(frozen=True)
class Sweep:
    """An array of the parameter's type that covers `low` to `high`, determined by `seed`.

    It holds both bounds, zero and its neighbours, the powers of two and theirs, and values of every
    magnitude and sign, as far as `shape` has room. `numpy.asarray` gives the values.
    """

    shape: Size
    low: float
    high: float
    dtype: DTypeLike | None = None
    seed: int = 0

    def generate_for(self, parameter: Parameter, scalar: str) -> Array:
        """Return the values for `parameter`. The default type is `scalar`."""
        if self.dtype is None and not scalar:
            raise ArgumentError(parameter, "its numpy type is unknown. Pass Sweep a dtype.")
        dtype = np.dtype(scalar if self.dtype is None else self.dtype)
        shape = parse_sizes("Sweep(shape)", self.shape)
        if parameter.type.lanes > 1:
            shape += (parameter.type.lanes,)
        check_buffer_size(parameter, math.prod(shape) * dtype.itemsize)
        return self._generate_values(parameter, shape, dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        dtype = next(choice for choice in (dtype, self.dtype, "f4") if choice is not None)
        return self._generate_values(
            "Sweep", parse_sizes("Sweep(shape)", self.shape), np.dtype(dtype)
        )

    def _generate_values(self, subject: object, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """`subject` is what an `ArgumentError` names."""
        is_float = dtype.kind == "f"
        count = math.prod(shape)
        limits: Any = np.finfo(dtype) if is_float else np.iinfo(dtype)
        for bound in self.low, self.high:
            in_range = float(limits.min) <= bound <= float(limits.max)
            fits = (in_range or math.isinf(bound)) if is_float else in_range and bound % 1 == 0
            if not fits or self.low > self.high:
                raise ArgumentError(subject, f"pass Sweep a low <= high that both fit {dtype}.")
        bounds = np.array([self.low, self.high], dtype)
        low, high = np.clip(bounds, limits.min, limits.max).astype(np.longdouble)
        generator = np.random.default_rng(self.seed)

        def select_in_range(magnitudes: Array, max_count: int) -> Array:
            """Return up to `max_count` of ±`magnitudes` that are in range, evenly spaced."""
            candidates = np.concatenate([magnitudes, -magnitudes])
            values = candidates[(low <= candidates) & (candidates <= high)].astype(dtype)
            indices = np.linspace(0, values.size - 1, min(max_count, values.size))
            return np.asarray(values[indices.round().astype(int)])

        smallest = np.longdouble(limits.smallest_subnormal if is_float else 1)
        exponents = np.arange(int(np.log2(smallest)), limits.maxexp if is_float else limits.bits)
        powers = np.ldexp(np.longdouble(1), exponents)
        # The gap above a power of two is twice the gap below it, except among the denormals.
        gaps = powers * (limits.eps if is_float else 0)
        neighbours = (
            powers - np.maximum(gaps / 2, smallest),
            powers,
            powers + np.maximum(gaps, smallest),
        )
        max_magnitude = max(abs(low), abs(high), smallest)
        min_magnitude = smallest if low <= 0 <= high else min(abs(low), abs(high))
        step_count = min(count, 1 << 16)
        fractions = (np.arange(step_count) + generator.random(step_count)) / step_count
        logarithms = np.log2(min_magnitude) * (1 - fractions) + np.log2(max_magnitude) * fractions
        special_values = np.concatenate(
            [
                bounds,
                select_in_range(
                    np.array([0, smallest, limits.smallest_normal if is_float else 1]), 6
                ),
                select_in_range(np.stack(neighbours, axis=1).ravel(), count // 3),
                select_in_range(np.exp2(logarithms), count // 3),
            ]
        )
        values = np.resize(special_values, count)
        # The rest are uniform, because the values so far are sparse at large magnitudes.
        rest = values[special_values.size :]
        if is_float:
            fractions = generator.random(rest.size)
            uniform = float(low) * (1 - fractions) + float(high) * fractions
            rest[:] = uniform.clip(float(low), float(high))
        else:
            rest[:] = generator.integers(int(low), int(high), rest.size, dtype, endpoint=True)
        generator.shuffle(values)
        return values.clip(*bounds, out=values).reshape(shape)
