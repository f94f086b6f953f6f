"""`Blame.line` is the first line whose value changes. Each kernel marks it with `// here`."""

import numpy as np
import pytest

import clspec
from clspec import Out
from clspec.analysis.causes import Blame
from clspec.analysis.line_search import MAX_WATCHED_ITEMS
from conftest import find_device

TINY_VALUES = np.linspace(1e-7, 2e-7, 64, dtype="f4")
ELEMENTWISE_START = (
    "kernel void k(global const float *x, global float *out) {\nsize_t i = get_global_id(0);\n"
)
REDUCTION_START = "kernel void k(global const float *x, global float *out, int n) {\n"


@pytest.fixture
def optimising_device():
    return find_device(
        lambda info: info.family in ("intel", "pocl"), "a driver that applies the math options"
    )


@pytest.fixture
def reordering_device(optimising_device):
    info = optimising_device.info
    if info.family == "pocl" and float(info.release) < 7:
        pytest.skip("needs a driver that reorders a sum")
    return optimising_device


def blame_fast_math(source, *args, **keywords):
    """Return the result of `blame`, without the runs that search for the cause."""
    before = clspec.run(source, *args, **keywords)
    after = clspec.run(source, *args, options="-cl-fast-relaxed-math", **keywords)
    return Blame("options", before, after, flags=("-cl-fast-relaxed-math",))


def find_marked_line(text):
    return next(number for number, line in enumerate(text.split("\n"), 1) if "// here" in line)


def get_table_text(blame):
    return " ".join(getattr(cell, "text", cell) for row in blame.table().rows for cell in row)


def test_the_line_of_a_compensated_summation_is_found_on_first_access(optimising_device):
    source = f"""{REDUCTION_START} float sum = 0, lost = 0;
        for (int j = 0; j < n; j++) {{
            float term = x[j] - lost;
            float next = sum + term;
            lost = (next - sum) - term; // here
            sum = next;
        }}
        *out = sum; }}"""
    x = [1] + [1e-8] * 999
    blame = clspec.blame(source, x, Out(1), 1000, global_size=1, device=optimising_device)
    assert "first_change" not in vars(blame)
    assert blame.line == find_marked_line(source)
    change = blame.first_change
    assert (change.before, change.after) == (np.float32(-1e-8), 0)
    assert "In work-item 0, lost is 0.0, without the option -1e-08." in get_table_text(blame)


def test_the_recorder_works_on_every_driver(device):
    """-D replaces a math option, because not every driver applies those."""
    source = """#pragma OPENCL EXTENSION cl_khr_fp16 : enable
        typedef struct { float a; int b; } pair;
        constant int table[] = {1, 2};
        pair make(float v, int w) { pair p = {v * 2, w}; return p; }
        int none(void) { return 0; }
        kernel void k(global const float4 *x, global float4 *out) {
            constant float two = 2;
            local float4 shared[4];
            size_t i = get_global_id(0) - 8;
            pair p = make(x[i].x + 1, table[1] + none());
            float4 v, *to = &v;
            float whole, part = fract(p.a, &whole);
            #pragma unroll
            for (int j = 0; j < 2; j++) *to = x[i] + (whole + part) * 0;
            if (i == 6)
                v.yz += (float2)(0, STEP); // here
            shared[get_local_id(0)] = v;
            barrier(CLK_LOCAL_MEM_FENCE);
            out[i] = shared[3 - get_local_id(0)] * two;
        }"""
    args = np.ones((8, 4), "f4"), Out(8)
    sizes = {"global_size": 8, "local_size": 4, "global_offset": 8}
    before = clspec.run(source, *args, options="-DSTEP=1", device=device, **sizes)
    after = clspec.run(source, *args, options="-DSTEP=2", device=device, **sizes)
    blame = Blame("options", before, after)
    assert blame.line == find_marked_line(source)
    change = blame.first_change
    assert (change.work_item, change.lane) == ((14,), "s1")
    assert (change.before, change.after) == (2, 3)
    assert "v.yz" in change.describe("before")


@pytest.mark.parametrize(
    "body",
    [
        "float v = x[i] + 10.f;\nUNDO(v); // here\nfloat w = v * 4;\nout[i] = w;",
        "float v = 10.f - x[i];\nfloat w = twice(10.f - v); // here\nout[i] = w;",
        "float v = x[i] + 10.f, r = 1;\nif (v - 10.f == x[i]) // here\nr = 2;\nout[i] = r;",
        "float v = x[i] + 10.f, t[] = {1, 2};\n"
        "float *p = t + (uint)((v - 10.f) * 6e6f); // here\nout[i] = *p;",
        "float v = x[i] + 10.f, a = 1, b = 2, *p;\n"
        "p = v - 10.f == x[i] ? &a : &b; // here\nout[i] = *p;",
        "float v = x[i] + 10.f;\n#if __OPENCL_VERSION__ >= 100\nout[i] = v - 10.f; // here\n"
        "#else\nout[i] = v - 10.f;\n#endif",
    ],
    ids=["macro", "argument", "condition", "offset", "pointer", "driver's macro"],
)
def test_the_line_is_the_origin_of_the_change_and_not_its_use(optimising_device, body):
    helpers = "#define UNDO(v) do { v -= 10.f; } while (0)\nfloat twice(float v) { return 2 * v; }"
    source = f"{helpers}\n{ELEMENTWISE_START}{body}\n}}"
    assert blame_fast_math(
        source, TINY_VALUES, Out(64), device=optimising_device
    ).line == find_marked_line(source)


def test_a_line_is_found_in_a_header_with_a_bom_and_crlf(optimising_device, tmp_path):
    header = "#pragma once\n/* é\f\n*/ double back(double v) {\n double r = 1e10 - \\\n v;\n"
    header += " return 1e10 - r; // here\n}"
    (tmp_path / "my lib.h").write_bytes(header.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "k.cl").write_text(
        f'#include "my lib.h"\n{ELEMENTWISE_START} out[i] = back(x[i]); }}'
    )
    blame = blame_fast_math(tmp_path / "k.cl", TINY_VALUES, Out(64), device=optimising_device)
    assert blame.line == find_marked_line(header)
    assert "my lib.h" in get_table_text(blame)
    assert "return 1e10 - r;" in get_table_text(blame)


def test_a_line_is_found_in_a_kernel_with_images(optimising_device):
    source = """kernel void k(read_only image2d_t in, write_only image2d_t out) {
        int2 at = (int2)(get_global_id(0), get_global_id(1));
        float4 rest = 10.f - read_imagef(in, at);
        write_imagef(out, at, 10.f - rest); // here
    }"""
    pixels = np.zeros((4, 8, 4), "f4")
    pixels[3, 5, 2] = 1e-7
    blame = blame_fast_math(source, pixels, Out((4, 8, 4)), device=optimising_device)
    assert blame.line == find_marked_line(source)
    change = blame.first_change
    assert (change.work_item, change.lane, change.before) == ((5, 3), "s2", 0)
    assert "10.f - rest" in change.describe("before")


def test_the_work_item_is_one_whose_output_changes(optimising_device):
    source = f"""{ELEMENTWISE_START} float unused = (x[i] + 10.f) - 10.f;
        float v = x[i] + 20.f;
        if (i == 60) out[0] = v - 20.f; // here
        }}"""
    x = np.where(np.arange(64) == 60, 2**-20, TINY_VALUES).astype("f4")
    blame = blame_fast_math(source, x, np.zeros(64, "f4"), device=optimising_device)
    assert blame.line == find_marked_line(source)


def test_a_change_is_found_late_in_a_long_loop(optimising_device):
    source = f"""{REDUCTION_START} uint odd = 0;
        for (int j = 0; j < n; j++)
            odd = odd * 3 + (x[j] != x[j]); // here
        *out = odd; }}"""
    x = np.r_[np.ones(50_000), np.nan, 1].astype("f4")
    blame = blame_fast_math(source, x, Out(1), x.size, global_size=1, device=optimising_device)
    assert blame.line == find_marked_line(source)
    change = blame.first_change
    assert (change.before, change.after) == (1, 0)
    assert "x[j] != x[j]" in change.describe("before")


def test_a_change_is_found_late_in_a_large_launch(optimising_device):
    x = np.zeros(3 * MAX_WATCHED_ITEMS, "f4")
    x[700_000] = 1e-7
    source = f"{ELEMENTWISE_START} float v = x[i] + 10.f;\nout[i] = v - 10.f; // here\n}}"
    blame = blame_fast_math(source, x, Out(x.size), device=optimising_device)
    assert blame.line == find_marked_line(source)
    assert blame.first_change.work_item == (700_000,)


def test_a_reordered_sum_is_reported_with_its_values_after_the_loop(reordering_device):
    source = f"""{REDUCTION_START} float sum = 0;
        for (int j = 0; j < n; j++)
            sum += x[j]; // here
        *out = sum * 2; }}"""
    blame = blame_fast_math(
        source, [1] + [1e-8] * 999, Out(1), 1000, global_size=1, device=reordering_device
    )
    assert blame.line == find_marked_line(source)
    assert blame.first_change.before == blame.before.outputs["out"][0] / 2
    assert blame.first_change.after == blame.after.outputs["out"][0] / 2


def test_no_line_is_found_if_recording_prevents_the_change(reordering_device):
    """The sum is reordered only if it is not recorded. The division must not be blamed."""
    source = f"""float add(float a, float b) {{ return a + b; }}\n{REDUCTION_START} float sum = 0;
        for (int j = 0; j < n; j++) sum = add(sum, x[j]);
        *out = sum / 3.f; }}"""
    blame = blame_fast_math(
        source, [5] + [1e-7] * 999, Out(1), 1000, global_size=1, device=reordering_device
    )
    assert blame.differences
    assert blame.line is None
    assert "recording" in blame.first_change
    assert blame.first_change in get_table_text(blame)


def test_no_line_is_found_if_an_option_selects_other_statements(optimising_device):
    body = "#ifdef __FAST_RELAXED_MATH__\nout[i] = 1;\n#else\nout[i] = 2;\n#endif\n"
    source = f"{ELEMENTWISE_START}{body}}}"
    blame = blame_fast_math(source, [1], Out(1), device=optimising_device)
    assert blame.line is None
    assert "preprocessor" in blame.first_change


def test_a_line_is_found_for_contraction(pocl):
    source = (
        "kernel void k(float a, float c, global float *out) {\nfloat v = a * a + c;\n*out = v; }"
    )
    blame = clspec.blame(source, 1 + 2**-12, -(1 + 2**-11), Out(1), device=pocl)
    assert (blame.cause, blame.line) == ("contraction", 2)
    assert (blame.first_change.before, blame.first_change.after) == (0, 2**-24)


def test_other_causes_have_no_line(fast_device):
    blame = clspec.blame(f"{ELEMENTWISE_START} out[i] = x[i]; }}", [1], Out(1), device=fast_device)
    assert (blame.cause, blame.line) == ("nothing", None)
    assert blame.first_change == ""
    assert "line" not in get_table_text(blame)
