"""Arguments are validated against the kernel, because drivers accept anything of the right size."""

import numpy as np
import pyopencl.cltypes
import pytest

import clspec
from clspec import Local, Out, Same
from clspec.core import signature
from clspec.core.diagnostics import ArgumentError
from clspec.core.experiment import create_experiment
from clspec.worker import reflection
from kernels import DOUBLE

SCALE = """kernel void k(global float *x, float factor, uchar n) {
    x[get_global_id(0)] *= factor * n;
}"""
ADD_STRUCTS = """typedef struct { char tag; float size; int2 position; } record;
kernel void k(global const record *a, record b, global record *out) {
    out->tag = a->tag + b.tag; out->size = a->size + b.size;
    out->position = a->position + b.position;
}"""
RECORD_FIELDS = [("tag", "i1"), ("size", "f4"), ("position", "i4", 2)]
RECORD = np.dtype(RECORD_FIELDS, align=True)
ADD_BIAS = """kernel void k(global const int *x, global int *out, global const int *bias) {
    size_t i = get_global_id(0); out[i] = x[i] + (bias ? *bias : 10) + (x == out);
}"""


def catch_argument_error(source, *args, **keywords):
    with pytest.raises(ArgumentError) as caught:
        clspec.run(source, *args, **keywords)
    return caught.value


def test_an_argument_error_is_both_a_type_error_and_a_value_error(fast_device):
    error = catch_argument_error(SCALE, [1], 2, 256, device=fast_device)
    assert isinstance(error, TypeError)
    assert isinstance(error, ValueError)
    assert "uchar n" in str(error)


@pytest.mark.parametrize(
    ("name", "value", "datum"),
    [
        pytest.param("x", np.ones(2), "astype(np.float32)", id="float64 array"),
        pytest.param("x", np.ones(2, "c8"), "complex64", id="complex array"),
        pytest.param("x", np.ma.masked_all(2, "f4"), "filled()", id="masked array"),
        pytest.param("x", 1, "Out(shape)", id="scalar for a pointer"),
        pytest.param("x", Local(1), "Local(count)", id="Local for a global pointer"),
        pytest.param("x", [], "None", id="empty list"),
        pytest.param("x", [[1], [2, 3]], "row", id="ragged list"),
        pytest.param("x", ["a"], "['a']", id="list of strings"),
        pytest.param("factor", np.int32(2), "int32", id="int32 for a float"),
        pytest.param("factor", 1e300, "float32", id="float out of range"),
        pytest.param("factor", [2, 3], "(2,)", id="list for a scalar"),
        pytest.param("factor", Out(1), "Out", id="Out for a scalar"),
        pytest.param("factor", None, "Same", id="None for a scalar"),
        pytest.param("n", 1.5, "1.5", id="fraction for an integer"),
        pytest.param("n", 256, "uint8", id="integer above the range"),
        pytest.param("n", -1, "uint8", id="integer below the range"),
    ],
)
def test_an_invalid_argument_is_rejected_with_its_parameter(fast_device, name, value, datum):
    arguments = {"x": [1], "factor": 2, "n": 1} | {name: value}
    error = catch_argument_error(SCALE, *arguments.values(), device=fast_device)
    parameter, reason = error.args
    assert parameter.name == name
    assert error.index == list(arguments).index(name)
    assert datum in reason


def test_a_wrong_argument_count_is_rejected_with_the_signature(fast_device):
    subject, reason = catch_argument_error(SCALE, [1], 2, device=fast_device).args
    assert subject == "k(global float *x, float factor, uchar n)"
    assert "2" in reason
    assert "3" in reason


def test_an_unsupported_type_is_rejected_in_favour_of_host_code(fast_device):
    source = "kernel void k(read_only image2d_depth_t image) {}"
    parameter, reason = catch_argument_error(source, [1], device=fast_device).args
    assert parameter.type.name == "image2d_depth_t"
    assert "pyopencl" in reason


@pytest.mark.parametrize(
    "convert_layout",
    [
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        np.asfortranarray,
        lambda x: x.astype(">f4"),
        lambda x: np.broadcast_to(x, x.shape),
        np.ndarray.tolist,
    ],
    ids=["strided", "fortran", "big-endian", "read-only", "list"],
)
def test_any_layout_gives_the_same_result_and_is_not_modified(fast_device, convert_layout):
    original = np.arange(6, dtype="f4").reshape(2, 3)
    argument = convert_layout(original.copy())
    result = clspec.run(SCALE, argument, 2, 1, global_size=4, device=fast_device)
    assert result.outputs["x"].tolist() == [[0, 2, 4], [6, 4, 5]]
    assert np.array_equal(argument, original)


@pytest.mark.parametrize(
    ("source", "args"),
    [(DOUBLE, ([1, 2], Out(3))), (SCALE, (np.ones((2, 2), "f4"), 2, 1))],
    ids=["different lengths", "two dimensions"],
)
def test_an_ambiguous_global_size_is_not_inferred(fast_device, source, args):
    assert catch_argument_error(source, *args, device=fast_device).args[0] == "global_size"


def test_one_of_several_kernels_must_be_named(fast_device):
    keyword, reason = catch_argument_error(DOUBLE + SCALE, [1], Out(1), device=fast_device).args
    assert keyword == "kernel"
    assert "k, twice" in reason
    result = clspec.run(DOUBLE + SCALE, [1], Out(1), kernel="twice", device=fast_device)
    assert result.outputs["out"].tolist() == [2]


def test_an_unknown_kernel_name_is_rejected(fast_device):
    error = catch_argument_error(DOUBLE, [1], Out(1), kernel="other", device=fast_device)
    assert error.args[0] == "kernel"
    assert "'other'" in str(error)


@pytest.mark.parametrize("source", ["", "int helper(void) { return 1; }"])
def test_a_source_without_a_kernel_is_rejected_by_clspec_or_the_driver(device, source):
    try:
        result = clspec.run(source, [1], device=device)
    except ArgumentError as error:
        assert error.args[0] == "source"
    else:
        assert result.status in ("build-error", "crash")


def test_the_parsed_signature_equals_the_drivers(device):
    source = """__kernel void k(global const float *restrict a, const __global uint4* b,
        constant short *c, global char *const d, local unsigned int *e, /* int x, */ const long f,
        float3 g, global half const *h, volatile global int *i,
        image2d_t j, __write_only image2d_t l, sampler_t m) {}"""
    build = create_experiment(source, None).build
    expected = device.run_job(reflection.query_signature, build, None, ()).value
    assert len(expected[1]) == 12
    assert signature.read(source, None) == expected


def test_typedefs_and_macros_are_resolved_for_each_variant(device):
    source = """typedef T real; typedef real item;
    kernel void k(global item *out, real x) { *out = x; }"""
    dtypes = {"-D T=short": np.int16, "-D T=float": np.float32}
    grid = clspec.compare(source, Out(1), 3, variants=list(dtypes), devices=device)
    for options, dtype in dtypes.items():
        result = grid[device, options]
        assert result.outputs["out"].dtype == dtype
        assert result.outputs["out"].tolist() == [3]
        assert result.options == options  # Without the signature query's -cl-kernel-arg-info.
    error = catch_argument_error(source, Out(1), np.int32(3), options="-D T=float", device=device)
    assert error.index == 1
    assert "float32" in str(error)


def test_vectors_are_passed_as_rows_flat_arrays_or_pyopencl_types(device):
    source = """typedef float3 point;
    kernel void k(global const point *a, global const float4 *b, int2 c, global point *out) {
        size_t i = get_global_id(0); out[i] = a[i] + b[i].xyz + (float)c.y;
    }"""
    points = [[1, 2, 3], [4, 5, 6]]
    ones = np.ones(8, "f4")
    for vectors in (ones.reshape(2, 4), ones, ones.view(pyopencl.cltypes.float4)):
        result = clspec.run(source, points, vectors, (0, 10), Out(2), device=device)
        assert result.outputs["out"].tolist() == [[12, 13, 14], [15, 16, 17]]
    # A flat array of 3-vectors is ambiguous: it may or may not include the padding.
    error = catch_argument_error(source, np.ones(12, "f4"), ones, (0, 10), Out(2), device=device)
    assert error.index == 0


def test_structs_are_passed_by_pointer_and_by_value_if_their_layout_matches(device):
    records = np.array([(1, 2.5, (3, 4))], RECORD)
    other_args = records[0], Out(1, RECORD)
    result = clspec.run(ADD_STRUCTS, records, *other_args, device=device)
    [(tag, size, position)] = result.outputs["out"]
    assert (tag, size, position.tolist()) == (2, 5, [6, 8])
    assert not result.diagnostics

    packed = np.zeros(1, RECORD_FIELDS)
    error = catch_argument_error(ADD_STRUCTS, packed, *other_args, device=device)
    assert error.index == 0
    assert "align=True" in str(error)

    reordered_fields = [("size", "f4"), ("tag", "i1"), ("position", "i4", 2)]
    reordered = np.zeros(1, np.dtype(reordered_fields, align=True))
    with pytest.raises(ArgumentError, match=r"size at 4 \(4 bytes of float\).*size at 0"):
        clspec.run(ADD_STRUCTS, reordered, *other_args, device=device)


@pytest.mark.parametrize(
    ("members", "fields", "layout_pattern"),
    [
        ("float a; int b; int pad;", [("b", "i4"), ("a", "f4"), ("_pad", "i4")], "b at 4"),
        ("float a[2];", [("a", "i4", 2)], r"\bfloat\b.*\bint32\b"),
        ("struct { float x; int n; } a;", [("a", [("n", "i4"), ("x", "f4")])], r"a\.n at 4"),
        ("float a; int b;", [("first", "i4"), ("second", "f4")], "no member named 'first'"),
        ("float3 a; int b;", [("a", "f4", 3), ("b", "i4")], r"\b32\b.*b at 16.*\b16\b.*b at 12"),
    ],
    ids=["order", "element type", "nested order", "names", "vector padding"],
)
def test_a_mismatched_struct_is_rejected_with_its_layout(
    fast_device, members, fields, layout_pattern
):
    source = f"typedef struct {{ {members} }} S; kernel void k(global S *s) {{}}"
    with pytest.raises(ArgumentError, match=layout_pattern):
        clspec.run(source, np.zeros(1, np.dtype(fields, align=True)), device=fast_device)


def test_nested_structs_are_converted_to_native_byte_order(device):
    source = """typedef struct { float v[2]; } I; typedef struct { I a[2]; float4 b; } S;
    kernel void k(global const S *s, global float *out) { *out = s->a[1].v[1] + s->b.y; }"""
    data = np.zeros(1, [("a", [("v", ">f4", 2)], 2), ("b", pyopencl.cltypes.float4)])
    data["a"]["v"] = [[1, 2], [3, 4]]
    data["b"]["y"] = 10
    assert clspec.run(source, data, Out(1), device=device).outputs["out"][0] == 14


def test_half_buffers_are_float16(device):
    source = """kernel void k(global const half *x, global half *out) {
        vstore_half(2 * vload_half(0, x), 0, out);
    }"""
    output = clspec.run(source, [1.5], Out(1), device=device).outputs["out"]
    assert output.dtype == np.float16
    assert output.tolist() == [3]


def test_double_buffers_keep_their_precision(device):
    if "cl_khr_fp64" not in device.info.extensions:
        pytest.skip("needs cl_khr_fp64")
    result = clspec.run(DOUBLE.replace("float", "double"), [0.1], Out(1), device=device)
    assert result.outputs["out"].tolist() == [0.2]


def test_local_memory_works_in_a_three_dimensional_launch(device):
    source = """kernel void k(global int *out, local int *pair) {
        size_t x = get_local_id(0), i = x + 2 * get_global_id(1) + 6 * get_global_id(2);
        pair[x] = i; barrier(CLK_LOCAL_MEM_FENCE); out[i] = pair[1 - x];
    }"""
    sizes = {"global_size": (2, 3, 2), "local_size": (2, 1, 1)}
    result = clspec.run(source, Out((2, 3, 2)), Local(2), device=device, **sizes)
    assert np.array_equal(result.outputs["out"], np.arange(12).reshape(2, 3, 2)[..., ::-1])


def test_large_python_integers_are_accepted_if_they_fit(fast_device):
    source = "kernel void k(global ulong *integers, global float *floats) {}"
    outputs = clspec.run(source, [2**64 - 1, 1], [2**100, 0.5], device=fast_device).outputs
    assert outputs["integers"].tolist() == [2**64 - 1, 1]
    assert outputs["floats"].tolist() == [2.0**100, 0.5]
    error = catch_argument_error(source, [2**64, 1], [0, 0], device=fast_device)
    assert error.index == 0
    assert "uint64" in str(error)


def test_a_byte_pointer_takes_an_array_of_any_type(device):
    source = """kernel void k(global const char *x, global uchar *y, global void *out) {
        size_t i = get_global_id(0);
        ((global float *)out)[i] = ((global float *)y)[i] += ((global const float *)x)[i];
    }"""
    x = np.array([1.5, 2.5], "f4")
    result = clspec.run(source, x, x, Out(2, "f4"), device=device)
    assert list(result.outputs) == ["y", "out"]
    for output in result.outputs.values():
        assert output.dtype == np.float32
        assert output.tolist() == [3, 5]
    assert not result.diagnostics


def test_null_pointers_shared_buffers_and_an_offset_reach_the_kernel(device):
    keywords = {"global_size": 2, "global_offset": 1, "device": device}
    for args in ([1, 2, 3], Same("x"), None), (Same("out"), [1, 2, 3], None):
        outputs = clspec.run(ADD_BIAS, *args, **keywords).outputs
        assert list(outputs) == ["out"]
        assert outputs["out"].tolist() == [1, 13, 14]
    assert clspec.run(ADD_BIAS, [1, 2], Same("x"), None, **keywords).status == "run-error"


def test_same_must_name_a_parameter_with_a_buffer(fast_device):
    error = catch_argument_error(ADD_BIAS, [1], Same("y"), None, device=fast_device)
    parameter, reason = error.args
    assert parameter.name == "out"
    assert "'x'" in reason
