"""An access outside a buffer must not give a plausible result."""

import numpy as np
import pytest

import clspec
from clspec import Out
from kernels import DOUBLE, OVERRUN


def assert_overrun_is_reported(result):
    assert result.status == "run-error"
    if result.device.info.kind == "simulator":  # Guards would hide its more precise report.
        assert result.failure.kind == "invalid-access"
        assert [location.line for location in result.failure.locations] == [1]
        assert "Invalid write" in result.error  # Oclgrind's own text.
    else:
        assert result.failure.kind == "overrun"
        assert "'out'" in result.error


@pytest.mark.parametrize("index", [1, 2, 1000, -1])
def test_an_overrun_is_reported_and_does_not_affect_the_next_run(device, index):
    result = clspec.run(OVERRUN, [0], index, device=device)
    # rusticl may discard a write before the start.
    if not (result.ok and index < 0 and device.info.family == "rusticl"):
        assert_overrun_is_reported(result)
    assert clspec.run(OVERRUN, [0], 0, device=device).ok


def test_an_overrun_of_a_large_array_is_reported(device):
    array = np.zeros(5_000_000, np.int32)
    result = clspec.run(OVERRUN, array, array.size, global_size=1, device=device)
    assert_overrun_is_reported(result)


def test_copying_one_buffers_guard_over_anothers_is_reported(cpu):
    source = "kernel void k(global int *x, global int *out) { out[1] = x[1]; }"
    assert_overrun_is_reported(clspec.run(source, [0], [0], device=cpu))


@pytest.mark.parametrize(("index", "side"), [(1, "past the end"), (-1, "before the start")])
def test_an_overrun_is_reported_with_its_side(cpu, index, side):
    assert side in clspec.run(OVERRUN, [0], index, device=cpu).error


def test_reading_past_an_input_gives_nan_or_an_error(device):
    result = clspec.run(DOUBLE, [1, 2], Out(4), global_size=4, device=device)
    if device.info.kind == "simulator":
        assert result.status == "run-error"
        assert result.failure.kind == "invalid-access"
    else:
        assert np.array_equal(result.outputs["out"], [2, 4, np.nan, np.nan], equal_nan=True)


def test_the_simulator_still_reports_after_its_message_limit(simulator):
    """Oclgrind stops after 1,000 reports, counted over the life of its process."""
    assert_overrun_is_reported(clspec.run(OVERRUN, [0], 1, global_size=1100, device=simulator))
    assert_overrun_is_reported(clspec.run(OVERRUN, [0], 1, device=simulator))
