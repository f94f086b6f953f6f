"""The `%%clspec` cell magic: its first line, its errors and its `--as` variable."""

import numpy as np
import pytest
from IPython.core.error import UsageError

from cell_magic import get_notebook_variables, run_cell_magic
from kernels import CANCEL, DOUBLE

IMAGE_SOURCE = """
kernel void k(read_only image2d_t image, sampler_t sampler, global const char *bytes,
              global float *null_pointer, global float *out, global const float *alias) {
    int2 position = (int2)(get_global_id(0), get_global_id(1));
    out[position.y - 1] = read_imagef(image, sampler, position).x + *(global const float *)bytes
                        + (null_pointer == 0) + (alias == out);
}"""


@pytest.mark.parametrize(
    ("line", "body", "pattern"),
    [
        ("doubles Out(2)", DOUBLE, "`doubles`.*float32.*float64"),
        ("[1] Out(1)", f"{DOUBLE}\n{CANCEL}", "--kernel.*cancel, twice"),
        ("[1] Out(2)", DOUBLE, "--global-size"),
        ("[1] Out(1) --local-size 1,1", DOUBLE, "--local-size"),
        ("[1] Out(1) --expected x=1", DOUBLE, "--expected.*'x'"),
        ("[1]", DOUBLE, r"twice\(.*\b1\b.*\b2\b"),
        ("undefined_name Out(1)", DOUBLE, "`undefined_name`"),
        ("absent.npy Out(1)", DOUBLE, r"absent\.npy"),
        ("[1 Out(1)", DOUBLE, r"`\[1 Out"),
        ("Out() 1", DOUBLE, r"`Out\(\)`.*shape"),
        ("[1] Out(1) --variant '-w", DOUBLE, "quote.*'-w"),
        ("[1] Out(1) -cl-mad-enable", DOUBLE, "--variant -cl-mad-enable"),
        ("[1] Out(1) --unknown-flag", DOUBLE, "--unknown-flag"),
        ("[1] Out(1) --as doubles", DOUBLE, "--as doubles"),
    ],
    ids=[
        "wrong dtype",
        "two kernels",
        "ambiguous global size",
        "mismatched dimensions",
        "expected values for an input",
        "too few inputs",
        "undefined variable",
        "missing file",
        "unclosed bracket",
        "Out without a shape",
        "unclosed quote",
        "bare compiler option",
        "unknown flag",
        "variable in use",
    ],
)
def test_a_usage_error_is_one_line_that_names_the_flag_or_input(fast_device, line, body, pattern):
    with pytest.raises(UsageError, match=pattern) as error_info:
        run_cell_magic(fast_device, line, body, doubles=np.zeros(2))
    assert "\n" not in str(error_info.value)


@pytest.mark.parametrize(("atol", "problem_kinds"), [(0.25, set()), (0.2, {"wrong"})])
def test_every_kind_of_input_and_flag_reaches_the_kernel(fast_device, atol, problem_kinds):
    line = (
        "image Sampler() quarter None Out(M) Same(out) --global-size 1,M --global-offset 2,1 "
        f"--expected out=[10.5, 16.5] --rtol 0 --atol {atol}"
    )
    image = np.arange(24, dtype="f4").reshape(4, 6)
    quarter = np.array([0.25], "f4")
    grid = run_cell_magic(fast_device, line, IMAGE_SOURCE, image=image, quarter=quarter, M=2)
    assert {problem.kind for problem in grid.problems()} == problem_kinds


def test_compiler_line_numbers_are_those_of_the_cell(fast_device):
    body = "\nkernel void k(global int *out) {\n undeclared; }"
    result, _ = run_cell_magic(fast_device, "Out(1)", body)
    assert "kernel.cl:4:" in result.failure_summary


def test_the_as_variable_is_deleted_if_its_cell_fails(fast_device):
    variables = get_notebook_variables()
    grid = run_cell_magic(fast_device, "[1] Out(1) --as widget", DOUBLE)
    assert variables["widget"].grid is grid
    with pytest.raises(UsageError):
        run_cell_magic(fast_device, "[1 --as widget", CANCEL)
    assert "widget" not in variables
