"""`clspec.compare` runs every cell and validates its arguments. test_checks.py has the verdicts."""

import numpy as np
import pytest

import clspec
from clspec import Out
from clspec.core.diagnostics import ArgumentError, Stage
from fake_results import list_problems
from kernels import DOUBLE, RACE

ADD = "kernel void k(global const float *x, float y, global float *out) { *out = *x + y + N; }"
FILL = "kernel void k(global float *out) { out[get_global_id(0)] = N; }"


def test_every_variant_runs_on_every_device():
    cell_counts = []
    grid = clspec.compare(
        ADD,
        [1],
        0,
        Out(1),
        variants={"zero": "-D N=0", "tiny": "-D N=0x1p-22f", "broken": "-D N=undeclared"},
        options="-w",
        devices=clspec.devices(),
        on_update=lambda grid: cell_counts.append(len(grid)),
    )
    assert cell_counts == list(range(1, 3 * len(clspec.devices()) + 1))
    for device in clspec.devices():
        assert grid[device.name, "tiny"].options == "-w -D N=0x1p-22f"
        assert [difference.ulps for difference in grid.differences(device, "tiny")] == [2]
        assert grid[device, "broken"].status == "build-error"
    assert {variant for _, variant in grid.changed()} == {"tiny", "broken"}
    assert grid.table().rows[1][1].tone == "changed"
    assert "1.0000002" in grid._repr_html_()


@pytest.mark.parametrize("variants", ["-w", [], ["", ""], [["-w"]]])
def test_invalid_variants_are_rejected(variants):
    with pytest.raises(ArgumentError) as error:
        clspec.compare(DOUBLE, variants=variants)
    assert error.value.args[0] == "variants"


@pytest.mark.parametrize(
    ("expected", "datum"),
    [
        ({"x": [2]}, "'out'"),
        ({"out": [1, 2, 3]}, "(2,)"),
        ({"out": ["a", "b"]}, "float32"),
        (np.ones(2), "dict"),
    ],
    ids=["name", "shape", "type", "no dict"],
)
def test_invalid_expected_values_are_rejected(fast_device, expected, datum):
    with pytest.raises(ArgumentError) as error:
        clspec.compare(DOUBLE, [1, 2], Out(2), expected=expected, devices=fast_device)
    keyword, reason = error.value.args
    assert keyword == "expected"
    assert datum in reason


@pytest.mark.parametrize(
    ("tolerance", "kinds"),
    [
        ({}, ["changed"]),
        ({"rtol": 1e-7}, ["wrong", "changed"]),
        ({"rtol": 0}, ["wrong", "changed"]),
        ({"max_ulps": 1}, ["changed"]),
        ({"rtol": 1e-6}, []),
        ({"atol": 1e-6}, []),
        ({"max_ulps": 2}, []),
    ],
    ids=str,
)
def test_the_tolerance_keywords_apply_to_a_difference_of_two_ulps(fast_device, tolerance, kinds):
    variants = ["-D N=1", "-D N=0x1.000004p0f"]
    grid = clspec.compare(
        FILL, Out(1), variants=variants, expected={"out": 1}, devices=fast_device, **tolerance
    )
    assert [problem.kind for problem in grid.problems()] == kinds


def test_a_normalised_pixel_may_round_either_way(cpu, simulator):
    source = "kernel void k(write_only image2d_t out) { write_imagef(out, (int2)0, (float4)0.5f); }"

    def find_problems(expected_value):
        return clspec.compare(
            source, Out((1, 1, 4), "u1"), expected={"out": expected_value}, devices=[cpu, simulator]
        ).problems()

    assert find_problems(127) == []
    assert find_problems(128) == []
    assert find_problems(130) != []


def test_cells_that_differ_are_run_again_to_detect_variation(pocl):
    source = "kernel void k(global ulong *out) { *out = __builtin_readcyclecounter(); }"
    grid = clspec.compare(source, Out(1), variants=["", "-w"], devices=pocl)
    assert list_problems(grid) == [("race", pocl.name, "")]
    assert grid.changed() == []


def test_a_race_is_reported_with_its_lines(cpu, simulator):
    grid = clspec.compare(RACE, Out(4), local_size=4, devices=[cpu, simulator])
    assert list_problems(grid)[0] == ("race", simulator.name, "")
    assert grid[simulator, ""].get_diagnostics("race")[0].locations == (
        ("kernel.cl", 3, "slot[me] = me;"),
        ("kernel.cl", 4, "out[me] = slot[3 - me];"),
    )
    fixed = RACE.replace("= me;", "= me; barrier(CLK_LOCAL_MEM_FENCE);")
    assert clspec.compare(fixed, Out(4), local_size=4, devices=[cpu, simulator]).problems() == []


def test_a_divergent_barrier_is_reported_with_its_line(simulator):
    source = """kernel void k(global int *x) {
        if (get_local_id(0)) barrier(CLK_LOCAL_MEM_FENCE);
    }"""
    grid = clspec.compare(source, [0, 0], local_size=2, devices=simulator)
    assert list_problems(grid) == [("race", simulator.name, "")]
    [diagnostic] = grid[simulator, ""].diagnostics
    assert [location.line for location in diagnostic.locations] == [2]


def test_an_argument_error_on_one_driver_does_not_end_the_comparison(cpu, simulator):
    # Of the tested drivers, only the simulator compiles for OpenCL 1.2.
    source = """#if __OPENCL_VERSION__ == 120
        #define T int
        #else
        #define T float
        #endif
        kernel void k(global T *x) { *x += 1; }"""
    grid = clspec.compare(source, np.ones(1, "f4"), variants=[""], devices=[cpu, simulator])
    assert grid[cpu, ""].outputs["x"][0] == 2
    assert list_problems(grid) == [("failed", simulator.name, "")]
    assert grid[simulator, ""].stage == Stage.ARGUMENTS
    assert "int32" in str(grid.problems()[0])
    with pytest.raises(ArgumentError) as error:
        clspec.compare(source, np.ones(1, "f8"), devices=[cpu, simulator])
    assert error.value.index == 0


def test_a_failure_names_its_cause(device):
    def describe_failure(source, *args, **keywords):
        grid = clspec.compare(source, *args, variants=[""], devices=device, **keywords)
        [problem] = grid.problems()
        assert problem.kind == "failed"
        return str(problem)

    undefined_function = "int absent(void);\nkernel void k(global int *x) { *x = absent(); }"
    assert "absent" in describe_failure(undefined_function)
    misspelt_name = "kernel void k(global int *total) { *totl = 1; }"
    assert "did you mean 'total'" in describe_failure(misspelt_name)  # The compiler's own text.
    size = 2 * device.info.max_work_group_size
    assert f"{size:,}" in describe_failure(FILL, Out(size), local_size=size, options="-D N=1")
    message = describe_failure(FILL, Out(3), local_size=2, options="-D N=1 -cl-std=CL1.2")
    assert "(2,)" in message
    assert "(3,)" in message


@pytest.mark.parametrize("shape", [24, (4, 6)], ids=str)
def test_differences_are_plotted(fast_device, shape):
    variants = ["-D N=0", "-D N=(get_global_id(0)==5?NAN:get_global_id(0)%2)"]
    grid = clspec.compare(FILL, Out(shape), variants=variants, global_size=24, devices=fast_device)
    assert grid.plot().png.startswith(b"\x89PNG")


def test_the_command_fails_if_a_requested_driver_is_unusable(run_python, tmp_path, pocl, simulator):
    kernel_path = tmp_path / "k.cl"
    kernel_path.write_text(DOUBLE)
    command = "-m", "clspec", "compare", kernel_path, "[1]", "Out(1)"
    process = run_python(*command, CLSPEC_ONLY=f"{simulator},absent")
    assert process.returncode == 2
    assert "absent" in process.stderr
    invalid_cache = kernel_path / "cache"
    process = run_python(*command, CLSPEC_ONLY=f"{simulator},{pocl}", POCL_CACHE_DIR=invalid_cache)
    assert process.returncode == 2
    assert str(invalid_cache) in process.stderr


def test_compare_works_in_a_thread_that_outlives_the_main_thread(run_python, fast_device):
    code = f"""
import threading, clspec
def compare_after_exit():
    threading.main_thread().join()
    print(len(clspec.compare({DOUBLE!r}, [1], clspec.Out(1), devices=clspec.device())))
threading.Thread(target=compare_after_exit).start()"""
    assert run_python("-c", code, CLSPEC_ONLY=fast_device).stdout == "2\n"
