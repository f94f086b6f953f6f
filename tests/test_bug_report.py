"""A saved bug report reproduces the bug, without clspec."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import clspec
from clspec import Local, Out, Same, Sampler, Sweep
from kernels import CANCEL, DOUBLE, OVERRUN, RACE

CONSTANT = "kernel void k(global int *out) { *out = N; }"
# Written by the last release before the package's redesign. Never regenerate or edit it.
RELEASED_REPORT = Path(__file__).parent / "saved" / "bug-report-1"


@pytest.fixture
def run_script(run_python, tmp_path):
    """Run a report's reproduce.py where clspec cannot be imported."""
    (tmp_path / "clspec.py").write_text("raise ImportError")

    def run_without_clspec(report_directory, **variables):
        process = run_python(
            report_directory / "reproduce.py",
            PYTHONPATH=f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}",
            CLSPEC_ADD_DRIVERS=None,
            **variables,
        )
        output = process.stdout + process.stderr
        assert "Traceback" not in output  # An exception would exit with 1 too.
        return process.returncode, output

    return run_without_clspec


@pytest.fixture
def reproduce_grid(run_script, tmp_path):
    """Save a comparison, apply `edit_script` to its script, and return the exit code and output."""

    def save_and_run(grid, edit_script=str):
        report_directory = grid.save(tmp_path / "bug report")
        script = report_directory / "reproduce.py"
        script.write_text(edit_script(script.read_text()))
        return run_script(report_directory)

    return save_and_run


def list_files(directory):
    paths = directory.rglob("*")
    return sorted(str(path.relative_to(directory)) for path in paths if path.is_file())


def test_the_script_finds_the_driver_and_prints_the_element(cpu, reproduce_grid):
    x = np.ones(4096, "f4")
    x[2000] = 1e-7
    grid = clspec.compare(CANCEL, x, Out(x.size), devices=cpu)
    x[0] = 1e-7  # The report must hold the input as it was at the launch.
    exit_code, output = reproduce_grid(grid)
    assert exit_code == 1, output
    assert "out[2000] is 1e-07, expected 0.0\nout: 1 of 4096" in output
    assert cpu.info.driver_version in output


def test_the_script_exits_with_0_once_the_results_agree(cpu, reproduce_grid):
    grid = clspec.compare(CANCEL, [1e-7], Out(1), devices=cpu)
    exit_code, _ = reproduce_grid(grid, lambda text: text.replace("-cl-fast-relaxed-math", "-w"))
    assert exit_code == 0


def test_the_script_exits_with_2_and_names_a_missing_driver(fast_device, reproduce_grid):
    grid = clspec.compare(CONSTANT, Out(1), variants=["-D N=1", "-D N=2"], devices=fast_device)
    platform_name = fast_device.info.platform_name
    exit_code, output = reproduce_grid(grid, lambda text: text.replace(platform_name, "Absent"))
    assert exit_code == 2
    assert "Absent" in output


@pytest.mark.parametrize(
    ("args", "keywords", "expected_exit_code", "pattern"),
    [
        ((CONSTANT, Out(1)), {}, 1, "error: use of undeclared identifier 'N'"),
        ((DOUBLE, [1, 2], Out(2)), {"expected": {"out": [2, 5]}}, 1, r"^out\[1\] .*4\.0.* 5$"),
        ((DOUBLE, [1], Out(1)), {"expected": {"out": [2.0000001]}}, 0, "^out: 0 "),
        ((RACE, Out(4)), {"local_size": 4}, 1, "data race at local memory"),
        ((OVERRUN, [0], 3), {}, 1, "^Invalid write"),
        ((DOUBLE, [1, 2], Out(2)), {"global_size": 1}, 2, "^out: 0 "),
        (
            ("int f(void);\n" + CONSTANT,),
            {"options": "-D N=f()"},
            1,
            "^Undefined external function: f",
        ),
    ],
    ids=["build", "wrong", "right", "race", "overrun", "unwritten", "no kernel"],
)
def test_each_kind_of_problem_has_its_exit_code(
    simulator, reproduce_grid, args, keywords, expected_exit_code, pattern
):
    grid = clspec.compare(*args, variants=[""], devices=simulator, **keywords)
    exit_code, output = reproduce_grid(grid)
    assert exit_code == expected_exit_code, output
    assert re.search(pattern, output, re.MULTILINE), output


def test_every_kind_of_argument_is_reproduced(cpu, reproduce_grid):
    source = """typedef struct { int n; float x; } S;
    kernel void k(image2d_t in, sampler_t lambda, write_only image2d_t out, global float3 *v,
                  global const float3 *same, global int *none, local int *l, S s, global S *t) {
        *v = *same + N; *t = s;
        int2 at = 0;
        write_imagef(out, at, read_imagef(in, lambda, at) + get_global_id(0) * N);
    }"""
    struct = np.dtype([("n", "i4"), ("x", "f4")])
    image_args = Sweep((1, 1, 4), 1, 1), Sampler(), Out((1, 1, 4))
    pointer_args = [[1, 2, 3]], Same("v"), None, Local(1)
    struct_args = np.ones(1, struct), Out(1, struct)
    grid = clspec.compare(
        source,
        *image_args,
        *pointer_args,
        *struct_args,
        variants=["-D N=0", "-D N=1"],
        global_size=1,
        global_offset=4,
        devices=cpu,
    )
    exit_code, output = reproduce_grid(grid)
    assert exit_code == 1
    # Each output's name, its count of differing elements, and its size.
    assert re.findall(r"(?m)^([a-z.]+): (\d) \D*(\d)", output) == [
        ("out", "4", "4"),
        ("v", "3", "3"),
        ("t.n", "0", "1"),
        ("t.x", "0", "1"),
    ]


def test_a_report_holds_exactly_the_included_headers(tmp_path, fast_device, reproduce_grid):
    files = {
        "my src/kernels/k.cl": f'#define UP "../up.h"\n#include UP\n#include "n.h"\n{CONSTANT}',
        "my src/up.h": '#include "deep.h"',
        "my src/deep.h": "#define BASE 40",
        "my src/kernels/secret.h": "",
        "one/n.h": "#define N BASE + 1",
        "two/n.h": "#define N BASE + 2",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    variants = {name: f"-I {tmp_path / name}" for name in ("one", "two")}
    kernel_path = tmp_path / "my src/kernels/k.cl"
    grid = clspec.compare(kernel_path, Out(1), variants=variants, devices=fast_device)
    for name in ("my src", "one", "two"):
        (tmp_path / name).rename(tmp_path / f"moved {name}")
    _, output = reproduce_grid(grid)
    assert re.search(r"(?m)^out\[0\] .*42.*41$", output)
    report_directory = tmp_path / "bug report"
    assert not [*report_directory.rglob("secret.h")]
    assert f"{Path.home()}/" not in (report_directory / "reproduce.py").read_text()
    assert grid.table().markdown() in (report_directory / "README.md").read_text()
    with pytest.raises(FileExistsError, match="bug report"):
        grid.save(report_directory)


def test_variant_labels_are_quoted_in_the_script(fast_device, reproduce_grid):
    variants = {"'''\n" + '"""\\': "-D N=1", "\\g<0> {x}": "-D N=2"}
    grid = clspec.compare(CONSTANT, Out(1), variants=variants, devices=fast_device)
    exit_code, output = reproduce_grid(grid)
    assert exit_code == 1
    assert "\\g<0> {x}" in output


def test_the_script_of_a_released_report_still_runs(simulator, run_script, tmp_path):
    report_directory = shutil.copytree(RELEASED_REPORT, tmp_path / "report")
    # The library's saved path is relative to Python's prefix, and exists only in some versions.
    exit_code, output = run_script(
        report_directory, OCL_ICD_VENDORS=simulator.library, OCL_ICD_FILENAMES=simulator.library
    )
    assert exit_code == 1, output
    assert output.count("out[2] is 9.5, and should be 6.5") == 2


def test_a_new_report_has_the_files_and_the_record_of_a_released_one(simulator, tmp_path):
    grid = clspec.compare(
        (RELEASED_REPORT / "source/kernel.cl").read_text(),
        [1, 2, 3],
        0.5,
        Out(3),
        variants=["-D FACTOR=2", "-D FACTOR=3"],
        expected={"out": [2.5, 4.5, 6.5]},
        devices=simulator,
    )
    report_directory = grid.save(tmp_path)
    assert list_files(report_directory) == list_files(RELEASED_REPORT)
    record = json.loads((report_directory / "experiment.json").read_text())
    assert record == json.loads((RELEASED_REPORT / "experiment.json").read_text())
    for released_path in RELEASED_REPORT.glob("inputs/*"):
        array = np.load(report_directory / "inputs" / released_path.name)
        np.testing.assert_array_equal(array, np.load(released_path), strict=True)
    with (
        np.load(report_directory / "expected/1.npz") as expected,
        np.load(RELEASED_REPORT / "expected/1.npz") as released_expected,
    ):
        np.testing.assert_equal(dict(expected), dict(released_expected))
