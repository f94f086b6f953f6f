"""Measure how two observations differ, beyond a tolerance."""

import math
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from clspec.core.diagnostics import Stage
from clspec.core.observation import Observation
from clspec.numeric.arrays import (
    LARGE_BYTES,
    Array,
    count_float_steps,
    find_largest_magnitude,
    format_element,
    map_chunks,
    split_fields,
    ulps,
    view_bits,
)

# Beyond this distance from a more precise value, whole steps are counted, as between two drivers.
_MAX_FRACTIONAL_ULPS = 1 << 16


_MEDIAN_SAMPLE_SIZE = 1 << 14


class Tolerance(NamedTuple):
    """`rtol` and `atol` are as in numpy. With `is_rounding`, both are derived from the output."""

    rtol: float = 0
    atol: float = 0
    max_ulps: float | None = None
    is_rounding: bool = False

    def compute_bounds(
        self, reference: Array, dtype: np.dtype, is_quantised: bool
    ) -> tuple[float, float]:
        """Return (rtol, atol) for an output of type `dtype`. docs/api.md explains the formula."""
        if not self.is_rounding:
            return self.rtol, self.atol
        if is_quantised:  # A driver may round to either neighbouring normalised integer.
            return 0, 1
        if dtype.kind != "f":
            return 0, 0
        epsilon = max(
            float(np.finfo(side.name).eps) for side in (dtype, reference.dtype) if side.kind == "f"
        )
        values = np.ma.compressed(reference)
        # An odd stride does not align with the columns of a table or the lanes of a vector.
        sample = np.abs(values[:: values.size // _MEDIAN_SAMPLE_SIZE | 1], dtype=float)
        sample = np.sort(sample[(sample > 0) & np.isfinite(sample)])
        median = float(sample[(sample.size - 1) // 2]) if sample.size else 0
        # A sentinel such as FLT_MAX must not widen the tolerance of ordinary values.
        limit = min(max(median, 1) / epsilon**0.5, sys.float_info.max)
        rtol = epsilon ** (2 / 3)
        return rtol, rtol * median + 4 * epsilon * find_largest_magnitude(values, limit)


ROUNDING = Tolerance(is_rounding=True)


@dataclass(frozen=True)
class Difference:
    """`count` of the `total` elements of the output `name` differ.

    `index`, `before`, `after` and `ulps` describe the element that is most ULPs away. `ulps` is
    None for integers, and infinite between a NaN and a number. `error` is the largest absolute
    difference, and `scale` is the largest finite magnitude in the baseline output.
    """

    name: str
    index: tuple[int, ...]
    before: Any
    after: Any
    ulps: float | None
    count: int
    total: int
    error: float
    scale: float

    def describe(self, baseline_label: str = "baseline") -> str:
        """Return a text such as "b[0] is 2.0, expected 1.0", given the label "expected"."""
        details = []
        if self.ulps == 0:
            details.append("sign of zero")
        elif self.ulps == math.inf:
            details.append("NaN against a number")
        elif self.ulps:
            number_format = ",.1f" if self.ulps < 1e6 else ".1e"
            details.append(f"{self.ulps:{number_format}} ULP".replace(".0 ", " "))
        if self.total > 1:
            details.append(f"{self.count:,} of {self.total:,} differ")
            if 0 < self.error < math.inf:
                details[-1] += f", by at most {self.error:.3g}"
                if self.scale:
                    details[-1] += f" in values up to {self.scale:.3g}"
        text = f"{self.name}{[*self.index]} is {format_element(self.after)}"
        text += f", {baseline_label} {format_element(self.before)}"
        return f"{text} ({'; '.join(details)})" if details else text

    __str__ = describe


@dataclass(frozen=True)
class Change:
    """True if anything differs: the outputs' values, or what `mismatch` names."""

    differences: tuple[Difference, ...] = ()
    mismatch: Literal["outcome", "layout", "printout"] | None = None
    #: The two sides of the `mismatch`, as text.
    sides: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.differences or self.mismatch)

    def describe(self, baseline_label: str = "baseline") -> list[str]:
        """Return a line for each difference. `baseline_label` introduces each earlier value."""
        lines = [difference.describe(baseline_label) for difference in self.differences]
        if self.mismatch:
            before, after = self.sides
            lines.append(f"the {self.mismatch} is {after}, {baseline_label} {before}")
        return lines


def diff(
    before: Observation | Mapping[str, Array],
    after: Observation,
    tolerance: Tolerance | None = None,
) -> Change:
    """Return what differs by more than `tolerance`; with None, in any bit but a NaN's payload.

    `before` may be expected arrays, which need not cover every output nor have its type.
    """
    printed_lines: tuple[str, ...] = ()
    if isinstance(before, Observation):
        if (before.status, before.code) != (after.status, after.code):
            return Change((), "outcome", (before.error or "ok", after.error or "ok"))
        if not after.ok:
            return Change()
        if layouts := _format_unequal(_list_layouts(before), _list_layouts(after)):
            return Change((), "layout", layouts)
        # Host code also prints times and device names, so its printed text is not compared.
        if after.stage != Stage.HOST_CODE:
            printed_lines = _format_unequal(before.printed.splitlines(), after.printed.splitlines())
        before = before.arrays
    outputs = split_fields(after.arrays)
    differences = [
        _compare_arrays(name, reference, outputs[name], tolerance, name in after.quantised_outputs)
        for name, reference in split_fields(before).items()
    ]
    return Change(
        tuple(filter(None, differences)), "printout" if printed_lines else None, printed_lines
    )


def _list_layouts(observation: Observation) -> list[Any]:
    return [(name, array.dtype, array.shape) for name, array in observation.arrays.items()]


def _format_unequal(before: list[Any], after: list[Any]) -> tuple[str, ...]:
    """Compare two lists in any order. If they differ, quote an item that only each one has."""
    if sorted(before) == sorted(after):
        return ()
    surpluses = Counter(before) - Counter(after), Counter(after) - Counter(before)
    return tuple(repr(next(iter(surplus), "")[:80]) for surplus in surpluses)


def _compare_arrays(
    name: str, before: Array, after: Array, tolerance: Tolerance | None, is_quantised: bool
) -> Difference | None:
    flat_before = np.asarray(before).reshape(-1)
    flat_after = np.asarray(after).reshape(-1)
    is_float = after.dtype.kind == "f"
    is_same_type = before.dtype == after.dtype
    masks = []
    if np.ma.isMaskedArray(before) or np.ma.isMaskedArray(after):
        masks = [np.ma.getmaskarray(array).ravel() for array in (before, after)]
    elif is_same_type and before.nbytes < LARGE_BYTES and before.tobytes() == after.tobytes():
        return None

    @cache  # Equal arrays never need the bounds, which take a pass over the data.
    def get_bounds() -> tuple[float, float]:
        return tolerance.compute_bounds(before, after.dtype, is_quantised) if tolerance else (0, 0)

    @np.errstate(all="ignore")
    def compare_chunk(chunk: slice) -> tuple[float, int, int, float] | None:
        """Return the worst element's distance and index, the count, and the largest error."""
        x = flat_before[chunk]
        y = flat_after[chunk]
        differs = view_bits(x) != view_bits(y) if is_same_type and not tolerance else x != y
        if not (masks or differs.any()):
            return None
        errors = _compute_absolute_errors(x, y)
        max_error = errors.max()
        if not masks and float(max_error) < get_bounds()[1]:
            return None
        is_plain = is_same_type and np.isfinite(max_error)
        # In the common case there is no tolerance, mask or NaN, which saves most of the work.
        needs_filtering = tolerance or masks or not is_plain
        if needs_filtering:
            differs &= (x == x) | (y == y)
            if tolerance:
                rtol, atol = get_bounds()
                differs &= ~(np.isfinite(errors) & (errors <= np.abs(x, dtype=float) * rtol + atol))
                if is_float and tolerance.max_ulps is not None:
                    differs &= ulps(y, x) > tolerance.max_ulps
            if masks:
                is_written_once = masks[0][chunk] ^ masks[1][chunk]
                differs = differs & ~masks[0][chunk] | is_written_once
                errors = np.where(is_written_once, np.inf, errors)
            if not differs.any():
                return None
            max_error = np.nan_to_num(np.where(differs, errors, 0).max(), nan=np.inf, posinf=np.inf)
        distances = errors
        if is_float:
            distances = count_float_steps(x, y) if is_plain else ulps(y, x)
        worst = (np.where(differs, distances, 0) if needs_filtering else distances).argmax()
        if not differs[worst]:  # Zeros of opposite sign differ, at a distance of 0.
            worst = differs.argmax()
        count = int(np.count_nonzero(differs))
        return float(distances[worst]), chunk.start + worst, count, float(max_error)

    chunk_results = [*filter(None, map_chunks(compare_chunk, before.size))]
    if not chunk_results:
        return None
    distances, flat_indices, counts, errors = zip(*chunk_results, strict=True)
    distance = max(distances)
    index = tuple(map(int, np.unravel_index(flat_indices[distances.index(distance)], after.shape)))
    old = before[index]
    new = after[index]
    if not is_float or old is np.ma.masked or new is np.ma.masked:
        distance = None
    elif distance > _MAX_FRACTIONAL_ULPS and not is_same_type:
        with np.errstate(all="ignore"):
            distance = float(ulps(new, new.dtype.type(old)))
    scale = find_largest_magnitude(flat_before)
    return Difference(name, index, old, new, distance, sum(counts), before.size, max(errors), scale)


def _compute_absolute_errors(x: Array, y: Array) -> Array:
    """Return |x - y|. Between integers of one type it is exact, however large."""
    if x.dtype == y.dtype and x.dtype.kind in "iu":
        return view_bits(np.maximum(x, y) - np.minimum(x, y))
    errors: Array = np.subtract(x, y, dtype=None if y.dtype.kind == "f" else float)
    np.abs(errors, out=errors)
    return errors if y.dtype.kind == "f" else np.where((x != y) & (errors == 0), 1, errors)
