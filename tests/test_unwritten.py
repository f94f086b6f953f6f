"""Elements of an `Out` that the kernel never wrote, or read before it wrote them."""

import numpy as np
import pytest
from pyopencl import cltypes

import clspec
from clspec import Out
from kernels import DOUBLE


def assert_read_before_write(result, name):
    """An unwritten element has the same kind of diagnostic, but is also masked."""
    [diagnostic] = result.get_diagnostics("unwritten")
    assert diagnostic.message.startswith(f"{name}:")
    assert not np.ma.is_masked(result.outputs[name])


def test_unwritten_elements_are_masked_and_reported(device):
    result = clspec.run(DOUBLE, [1, 2, 3], Out(3), global_size=2, device=device)
    assert result.outputs["out"].tolist() == [2, 4, None]
    assert np.isnan(np.asarray(result.outputs["out"])[2])
    [diagnostic] = result.get_diagnostics("unwritten")
    assert "1 of 3" in diagnostic.message
    assert "unwritten" in str(result)  # The text that replaces a masked element.


def test_writing_the_fill_pattern_is_not_reported(device):
    source = "kernel void k(global uchar *out) { out[get_global_id(0)] = get_global_id(0); }"
    result = clspec.run(source, Out(256), device=device)
    assert result.outputs["out"].tolist() == list(range(256))
    assert not result.diagnostics


@pytest.mark.parametrize(
    ("scalar", "update", "expected"),
    [("float", "+= 1", 1), ("int", "+= 1", 1), ("float", "*= .5f", 0)],
)
def test_updating_an_out_in_place_is_reported(device, scalar, update, expected):
    source = f"kernel void k(global {scalar} *out) {{ out[0] {update}; out[1] = 5; }}"
    result = clspec.run(source, Out(2), global_size=1, device=device)
    assert result.outputs["out"].tolist() == [expected, 5]
    assert_read_before_write(result, "out")


@pytest.mark.parametrize(
    ("body", "expected_y", "expected_out"),
    [
        ("out[i] = fmax(out[i] + y[i], 0.f);", [3, 4], [3, 4]),
        ("out[i] = fmax(out[i], y[i]);", [3, 4], [3, 4]),
        ("out[i] = sqrt(out[i] + y[i] * y[i]);", [3, 4], [3, 4]),
        ("y[i] += out[i] + 1; out[i] = 1;", [4, 5], [1, 1]),
        ("global float *alias = out; out[i] = alias[i] * 2 + 1;", [3, 4], [1, 1]),
        ("y[(int)out[i] + i] = 9; out[i] = 1;", [9, 9], [1, 1]),
    ],
)
def test_an_out_that_is_read_first_starts_as_zeros(cpu, body, expected_y, expected_out):
    source = f"""kernel void k(global float *y, global float *out) {{
        int i = get_global_id(0); {body}
    }}"""
    result = clspec.run(source, [3, 4], Out(2), device=cpu)
    assert result.outputs["y"].tolist() == expected_y
    assert result.outputs["out"].tolist() == expected_out
    assert_read_before_write(result, "out")


def test_the_padding_of_a_vector_is_not_reported(device):
    source = "kernel void k(global float3 *out) { out[0].x = 1; out[0].y = 2; out[0].z = 3; }"
    result = clspec.run(source, Out(1, cltypes.float3), device=device)
    assert result.ok
    assert not result.diagnostics


def test_the_second_launchs_printf_output_is_discarded(fast_device):
    source = 'kernel void k(global int *out) { printf("once\\n"); }'
    assert clspec.run(source, Out(1), device=fast_device).printed == "once\n"
