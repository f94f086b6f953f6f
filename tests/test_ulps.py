"""`ulps` measures distances in units in the last place."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clspec import ulps


@given(st.sampled_from([16, 32, 64]), st.data(), st.integers(0, 20))
def test_ulps_counts_the_steps_between_neighbours(width, data, step_count):
    float_type = np.dtype(f"f{width // 8}").type
    start = float_type(data.draw(st.floats(-6e4, 6e4, width=width)))
    end = start
    for _ in range(step_count):
        end = np.nextafter(end, float_type(np.inf))
    assert ulps(start, end) == step_count
    assert ulps(end, start) == step_count


def test_ulps_handles_zeros_nans_and_the_largest_values():
    largest = np.finfo("f8").max
    distances = ulps([0.0, np.nan, np.nan, largest], [-0.0, np.nan, 1, np.inf])
    assert distances.tolist() == [0, 0, np.inf, 1]
    assert ulps(-largest, largest) == float(2 * (0x7FF << 52) - 2)


def test_ulps_rejects_integers():
    with pytest.raises(TypeError, match="int64"):
        ulps([1], [2])


def test_ulps_against_a_wider_type_is_the_fractional_error():
    assert ulps(np.float32(1), 1 + 4.49 * 2**-23) == pytest.approx(4.49)
    assert ulps(np.float32(1 - 2**-23), 1.0) == 1  # In the exact value's units, not in two steps.
    assert ulps(np.float32([0, np.inf]), [2**-150, 1e300]).tolist() == [0.5, 0]
