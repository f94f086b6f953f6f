"""`diff` measures how two observations differ, beyond a tolerance."""

import math
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clspec import ulps
from clspec.core.observation import Observation
from clspec.numeric import arrays
from clspec.numeric.differences import ROUNDING, Tolerance, diff

FLOATS = st.floats(width=32) | st.sampled_from([0.0, -0.0, 1.0, 1.0 + 2**-23, -1.0, 1.25])


def diff_values(before, after, tolerance=None, dtype="f4"):
    sides = (Observation(arrays={"x": np.array(values, dtype)}) for values in (before, after))
    return diff(*sides, tolerance)


@np.errstate(all="ignore")
def compute_error(x, y):
    return math.inf if math.isnan(x - y) else abs(x - y).item()


def is_different(x, y, tolerance):
    """A reference implementation of `diff`, for one element."""
    if math.isnan(x) or math.isnan(y):
        return math.isnan(x) != math.isnan(y)
    if not tolerance:
        return x.tobytes() != y.tobytes()
    error = compute_error(x, y)
    is_close = math.isfinite(error) and error <= tolerance.atol + tolerance.rtol * abs(x.item())
    return x != y and not is_close and ulps(y, x) > (tolerance.max_ulps or 0)


@given(
    st.lists(st.tuples(FLOATS, FLOATS), min_size=1, max_size=24),
    st.sampled_from([None, Tolerance(), Tolerance(0.5), Tolerance(0, 0.25), Tolerance(max_ulps=1)]),
)
def test_comparing_in_chunks_agrees_with_comparing_each_element(pairs, tolerance):
    before, after = np.array(pairs, "f4").T.copy()
    differing = [
        (x, y) for x, y in zip(before, after, strict=True) if is_different(x, y, tolerance)
    ]
    with mock.patch.object(arrays, "_CHUNK_SIZE", 3):
        differences = diff({"x": before}, Observation(arrays={"x": after}), tolerance).differences
    assert sum(difference.count for difference in differences) == len(differing)
    for difference in differences:
        assert is_different(difference.before, difference.after, tolerance)
        assert difference.ulps == max(ulps(y, x) for x, y in differing)
        assert difference.error == max(compute_error(x, y) for x, y in differing)
        assert difference.scale == max(abs(before[np.isfinite(before)]), default=0)


def test_a_difference_is_found_in_any_part_of_a_large_output():
    before = np.ones(2_000_001, "f4")
    after = before.copy()
    after[[5, 700_000, -1]] = 1.5, 4, 2
    [difference] = diff({"x": before}, Observation(arrays={"x": after})).differences
    assert difference.index == (700_000,)
    assert (difference.count, difference.error, difference.scale) == (3, 3, 1)


@pytest.mark.parametrize("expected_dtype", ["f4", "f8"])
def test_a_large_distance_does_not_depend_on_the_expected_values_type(expected_dtype):
    observation = Observation(arrays={"x": np.float32([260])})
    [difference] = diff({"x": np.array([20], expected_dtype)}, observation).differences
    assert difference.ulps == ulps(np.float32(260), np.float32(20))


def test_a_difference_describes_the_worst_element():
    def describe_differences(before, after, dtype="f4"):
        return diff_values(before, after, dtype=dtype).describe("expected")

    assert describe_differences([1, 1], [1 + 2**-23, 1 + 2**-21]) == [
        "x[1] is 1.0000005, expected 1.0 "
        "(4 ULP; 2 of 2 differ, by at most 4.77e-07 in values up to 1)"
    ]
    assert describe_differences([0.0], [-0.0]) == ["x[0] is -0.0, expected 0.0 (sign of zero)"]
    assert describe_differences([[2**63]], [[2**63 + 1]], "u8") == [
        f"x[0, 0] is {2**63 + 1}, expected {2**63}"
    ]


def test_nans_of_either_sign_are_equal():
    assert not diff_values([np.nan], [-np.nan])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param([5, -3, 4, 1e-9], [5, -3, 4, 3e-7], id="cancellation"),
        pytest.param([512, 1e-5, 2e-5, 0], [512, 3e-5, 0, 1e-5], id="noise beside a peak"),
        pytest.param([20, 1e-30, 1e-20, 0], [20, 1e-30, 1e-20, 6e-7], id="sweep"),
        pytest.param([0.0, np.nan, np.inf], [-0.0, np.nan, np.inf], id="special values"),
    ],
)
def test_an_error_that_is_small_for_the_whole_output_is_rounding(before, after):
    assert not diff_values(before, after, ROUNDING)


@pytest.mark.parametrize(
    ("before", "after", "dtype"),
    [
        ([5, -3, 4, 0], [5, -3, 4, 1e-3], "f4"),
        ([1e-20, 2e-20], [1e-20, 3e-20], "f4"),
        ([1e6, 1, 1], [1e6, 1, 2], "f4"),
        ([3e38, 1, 1], [3e38, 1, 1.01], "f4"),  # A sentinel does not widen the tolerance.
        ([1e30, 1e20, 1e10, 1, 0.5, 1e-9], [1e30, 1e20, 1e10, 1, 0.6, 1e-9], "f4"),
        ([1, np.inf], [1, 3e38], "f4"),
        ([1, 1], [1, np.nan], "f4"),
        ([1, 1], [1, 1 + 1e-7], "f8"),
        ([2**62], [2**62 + 1], "i8"),
    ],
)
def test_a_larger_error_is_not_rounding(before, after, dtype):
    assert diff_values(before, after, ROUNDING, dtype)


@given(
    st.lists(st.tuples(st.floats(width=32), st.floats(width=32)), min_size=1, max_size=4),
    st.sampled_from([0, 0.25]),
    st.sampled_from([0, 1]),
)
def test_rtol_and_atol_mean_what_they_do_in_numpy(pairs, rtol, atol):
    before, after = np.array(pairs, "f8").T
    is_close = np.allclose(after, before, rtol, atol, equal_nan=True)
    assert bool(diff_values(before, after, Tolerance(rtol, atol), "f8")) != is_close
