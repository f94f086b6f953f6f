"""`clspec.run` passes an experiment to the driver unchanged, and reports what the driver did."""

import pickle

import numpy as np
import pyopencl as cl
import pytest

import clspec
from clspec import Out
from clspec.core.diagnostics import ArgumentError
from conftest import find_device
from kernels import CANCEL, DOUBLE

STORE_N = "kernel void k(global int *out) { *out = N; }"
READABLE_FAMILIES = "pocl", "intel", "nvidia"


def test_a_result_has_outputs_and_times_and_can_be_pickled(device):
    result = clspec.run(DOUBLE, np.array([1, 2.5], np.float32), Out(2), device=device)
    assert result.status == "ok"
    assert list(result.outputs) == ["out"]
    assert result.outputs["out"].tolist() == [2, 5]
    assert result.build_seconds > 0
    assert 1e-9 < result.kernel_seconds < 30
    assert pickle.loads(pickle.dumps(result)).outputs["out"].tolist() == [2, 5]


def test_the_source_and_options_reach_the_driver_unchanged(device, monkeypatch):
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-D N=1")
    source = f"// é\r\n{STORE_N}  "
    options = "-D  N=7 -w"

    def query_source_and_options(queue):
        built = clspec.opencl.build(queue, source, options)
        return built.program.get_info(cl.program_info.SOURCE), built.info("OPTIONS").split()

    assert device.call(query_source_and_options) == (source, options.split())
    result = clspec.run(source, Out(1), options=options, device=device)
    assert result.options == options
    assert result.outputs["out"].tolist() == [7]


def test_a_quoted_definition_reaches_the_driver(device):
    result = clspec.run(STORE_N, Out(1), options='-D N="3 + 4"', device=device)
    if device.info.family == "rusticl" and not result.ok:
        assert result.status == "crash"  # A bug in rusticl 22, which is reported as a result.
    else:
        assert result.outputs["out"].tolist() == [7]


def test_a_compiler_error_has_the_users_file_and_line(device, tmp_path):
    path = tmp_path / "user.cl"
    path.write_text("kernel void k(global int *out) {\n\n    *out = undeclared_name;\n}")
    result = clspec.run(path, Out(1), device=device)
    assert result.status == "build-error"
    assert result.stage == "build"
    assert result.code == cl.status_code.BUILD_PROGRAM_FAILURE
    assert "user.cl:3:" in result.log
    assert "tempfile" not in result.log
    assert "3 |     *out = undeclared_name;" in str(result)
    with pytest.raises(RuntimeError, match="undeclared_name"):
        _ = result.outputs


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_a_file_is_decoded_from_any_common_encoding(device, tmp_path, encoding):
    path = tmp_path / "ré sumé.cl"
    text = "// café\r\n#define N \\\r\n 7\r\n" + STORE_N.replace("N", 'N + sizeof("é")')
    path.write_bytes(text.encode(encoding))
    assert clspec.run(path, Out(1), device=device).outputs["out"].tolist() == [10]


@pytest.mark.parametrize(
    ("content", "datum"),
    [(DOUBLE.encode("utf-16-le"), "UTF-8"), (b"\x03\x02\x23\x07" + bytes(16), "SPIR-V")],
    ids=["UTF-16 without a byte-order mark", "SPIR-V"],
)
def test_a_binary_file_is_rejected(tmp_path, content, datum):
    path = tmp_path / "k.cl"
    path.write_bytes(content)
    with pytest.raises(ValueError, match=datum):
        clspec.run(path)


def test_a_file_name_in_a_string_is_rejected():
    with pytest.raises(ValueError, match=r"Path\('k\.cl'\)"):
        clspec.run("k.cl")


def test_a_list_of_options_is_rejected():
    with pytest.raises(ArgumentError) as caught:
        clspec.run(DOUBLE, options=["-w"])
    assert caught.value.args[0] == "options"


def test_the_limits_on_source_size_buffer_size_and_variant_count_are_enforced():
    with pytest.raises(ValueError, match="8 MiB"):
        clspec.run(" " * (9 << 20))
    with pytest.raises(ArgumentError, match="4 GiB") as caught:
        clspec.run(DOUBLE, [1], Out(1 << 31), global_size=1)
    assert caught.value.index == 1
    with pytest.raises(ValueError, match="1,024"):
        clspec.compare(DOUBLE, variants=[f"-D N={n}" for n in range(1025)])


def test_a_large_array_is_transferred_in_full_and_is_not_modified(device):
    source = """kernel void k(global const float *x, global float *y) {
        y[get_global_id(0)] += x[3];
    }"""
    x = np.arange(5_000_000, dtype=np.float32)
    item_count = 64 if device.info.kind == "simulator" else x.size
    output = clspec.run(source, x, x, global_size=item_count, device=device).outputs["y"]
    assert np.array_equal(output[:item_count], x[:item_count] + 3)
    assert np.array_equal(output[item_count:], x[item_count:])
    assert x[0] == 0


def test_a_listing_has_the_instructions_or_the_binarys_format(device):
    strict, fast = clspec.compare(CANCEL, [1], Out(1), devices=device)
    listing = strict.listing()

    def has_changed_block(other):
        rows = listing.compare_with(other).rows[1:]  # The first row holds the summaries.
        return any(cell.tone == "changed" for row in rows for cell in row)

    if device.info.family in READABLE_FAMILIES:
        assert listing.arithmetic >= 2
        assert fast.listing().arithmetic == 0
        assert has_changed_block(fast.listing())
        assert not has_changed_block(strict.listing())
    elif device.info.family in ("oclgrind", "rusticl"):
        assert listing.format in ("LLVM bitcode", "SPIR-V")
        assert listing.arithmetic is None
        assert listing.format in str(listing)
    else:
        pytest.skip("the format of this driver's binaries is unknown")


def test_a_listing_has_only_the_kernel_that_ran():
    device = find_device(lambda info: info.family in READABLE_FAMILIES, "readable code")
    source = f"{CANCEL} kernel void other(global int *out) {{ *out = 1; }}"
    assert clspec.run(source, Out(1), kernel="other", device=device).listing().arithmetic == 0
