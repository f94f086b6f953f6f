"""The values that `Sweep` generates."""

import hashlib
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import from_dtype

import clspec
from clspec import Sweep
from clspec.core.diagnostics import ArgumentError

SOURCE = "kernel void k(global short *a, global float2 *b) {}"


def test_a_sweep_has_the_special_values_and_every_magnitude_of_its_range():
    values = np.asarray(Sweep(3000, -100, 7.5))
    value_set = set(values.tolist())
    denormal = float(np.finfo("f4").smallest_subnormal)
    assert (values.min(), values.max()) == (-100, 7.5)
    assert {0, denormal, -denormal} <= value_set
    assert np.signbit(values[values == 0]).any()
    for power in np.float32([2**-149, 2**-100, 1, -64]):
        for direction in np.float32([-np.inf, power, np.inf]):
            assert float(np.nextafter(power, direction)) in value_set
    assert set(np.frexp(values[values > 0])[1]) == set(range(-148, 4))
    assert (values < -88).sum() > 30


def test_the_seed_determines_the_values():
    values = np.asarray(Sweep(3000, -100, 7.5))
    assert np.array_equal(values, Sweep(3000, -100, 7.5))
    assert not np.array_equal(values, Sweep(3000, -100, 7.5, seed=1))


@pytest.mark.parametrize(
    ("sweep", "sha256_prefix"),
    [
        (Sweep(100, -math.inf, math.inf, "f2"), "5ef1e2d22c1eca5b"),
        (Sweep(3000, -100, 7.5), "6715fc7869a7d463"),
        (Sweep(70_000, 0, 1), "b7f87c2bd13cfd49"),
        (Sweep(100, 1e-30, 1e-3, "f8", seed=1), "fa602f452b27c15a"),
        (Sweep(9, -4, 4, "i2"), "44cf6e59c3ac2dc5"),
        (Sweep((7, 5), 1, 100, "i4", seed=1), "c6def2d0b46c7153"),
        (Sweep(3000, 0, 2**64 - 1, "u8"), "1b5fb9f89bb6253c"),
    ],
)
def test_the_values_do_not_change_between_releases(sweep, sha256_prefix):
    """A user who has found a failure with a `Sweep` must be able to reproduce it later."""
    if sweep.dtype in ("f8", "u8") and np.finfo(np.longdouble).nmant != 63:
        pytest.skip("the checksums of 64-bit types depend on x86's long double")
    assert hashlib.sha256(np.asarray(sweep).tobytes()).hexdigest()[:16] == sha256_prefix


@given(st.sampled_from(["f2", "f4", "f8", "i1", "u4", "i8", "u8"]), st.integers(2, 200), st.data())
def test_a_sweep_stays_in_its_range_and_has_both_bounds(dtype, count, data):
    numbers = from_dtype(np.dtype(dtype), allow_nan=False)
    low, high = sorted(data.draw(numbers).item() for _ in range(2))
    values = np.asarray(Sweep(count, low, high, dtype))
    assert values.shape == (count,)
    assert values.dtype == dtype
    assert (values.min(), values.max()) == (low, high)


def test_a_sweep_takes_its_parameters_type(fast_device):
    outputs = clspec.run(SOURCE, Sweep(9, -4, 4), Sweep(9, 0, 1), device=fast_device).outputs
    assert (outputs["a"].dtype, outputs["a"].shape) == (np.int16, (9,))
    assert (outputs["b"].dtype, outputs["b"].shape) == (np.float32, (9, 2))


def test_a_bound_outside_the_parameters_type_is_rejected_with_the_parameter(fast_device):
    with pytest.raises(ArgumentError, match="int16") as caught:
        clspec.run(SOURCE, Sweep(9, 0, 1e6), Sweep(9, 0, 1), device=fast_device)
    assert caught.value.index == 0
    assert "short *a" in str(caught.value)
