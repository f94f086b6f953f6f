"""Plain pyopencl functions and scripts as experiments."""

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import clspec
from clspec import cli
from clspec.core.diagnostics import ArgumentError, Stage
from kernels import RACE

SCRIPT = """
import sys
import numpy as np, pyopencl as cl, pyopencl.array
from sibling import SOURCE

if __name__ == "__main__":
    queue = cl.CommandQueue(cl.create_some_context())
    x = cl.array.to_device(queue, (INPUT).astype("f4"))
    cl.Program(queue.context, SOURCE).build("-D BY=2").k(queue, x.shape, None, x.data)
    y = x.get()
    print("finished at", __import__("time").time())
    sys.exit(0)
"""


@pytest.fixture
def write_script(tmp_path):
    def write_with_input(expression):
        (tmp_path / "sibling.py").write_text(
            'SOURCE = "kernel void k(global float *x) { x[get_global_id(0)] *= BY * N; }"'
        )
        path = tmp_path / "my scrïpt.py"
        path.write_text(SCRIPT.replace("INPUT", expression), "utf-8-sig")
        return path

    return write_with_input


def run_generated_kernels(queue):
    """Run two kernels that pyopencl generates, on one buffer."""
    from pyopencl.elementwise import ElementwiseKernel

    x = cl.array.to_device(queue, np.arange(4, dtype="f4"))
    ElementwiseKernel(queue.context, "float *x", "x[i] += N")(x)
    return {"x": x, "total": cl.array.sum(x)}


def test_the_options_reach_a_generated_program_on_every_driver(device):
    result = clspec.run(run_generated_kernels, options="-D N=2", device=device)
    assert result.outputs["total"].tolist() == [14]


def test_each_variant_reaches_a_generated_program(fast_device):
    grid = clspec.compare(run_generated_kernels, variants=["-D N=1", "-D N=2"], devices=fast_device)
    assert [result.outputs["total"].tolist() for result in grid] == [[10], [14]]
    assert [problem.kind for problem in grid.problems()] == ["changed"]


def test_blame_accepts_a_function(cpu):
    def run_cancellation(queue, value):
        x = cl.array.to_device(queue, np.array([value], "f4"))
        source = "kernel void k(global float *x) { float rest = 10.f - *x; *x = 10.f - rest; }"
        cl.Program(queue.context, source).build().k(queue, (1,), None, x.data)
        return x.get()

    blame = clspec.blame(run_cancellation, 1e-7, device=cpu)
    assert (blame.cause, blame.flags) == ("options", ("-cl-unsafe-math-optimizations",))


def test_the_simulator_detects_a_race_in_host_code(simulator):
    def run_race(queue):
        out = cl.array.zeros(queue, 4, "i4")
        cl.Program(queue.context, RACE).build().k(queue, (4,), (4,), out.data)
        return out

    assert clspec.run(run_race, device=simulator).get_diagnostics("race")


def test_a_script_runs_unchanged(write_script, fast_device, capsys):
    path = write_script("np.arange(3)")
    result = clspec.run(path, options="-D N=5", device=fast_device)
    outputs = [(name, array.tolist()) for name, array in result.outputs.items()]
    assert outputs == [("x", [0, 10, 20]), ("y", [0, 10, 20])]
    assert result.printed.startswith("finished at")
    assert result.notes == ()
    assert capsys.readouterr().out == ""
    command = ["compare", str(path), "--device", fast_device.name, "--variant", "-D N=1"]
    assert cli.main([*command, "--variant", "-D N=1.f"]) == 0
    assert cli.main([*command, "--variant", "-D N=2"]) == 1


@pytest.mark.parametrize(
    ("expression", "is_unseeded"),
    [
        ("np.random.rand(3)", True),
        ("np.random.default_rng().random(3)", True),
        ("np.array([__import__('random').random()])", True),
        ("__import__('pyopencl.clrandom').clrandom.rand(queue, 3, 'f4').get()", True),
        ("np.random.default_rng(1).random(3)", False),
        ("np.random.seed(1) or np.random.rand(3)", False),
    ],
)
def test_unseeded_inputs_get_a_note_and_are_not_a_race(
    write_script, fast_device, expression, is_unseeded
):
    grid = clspec.compare(write_script(expression), options="-D N=1", devices=fast_device)
    assert grid.problems() == []
    notes = grid[fast_device, ""].notes
    assert bool(notes) == is_unseeded
    assert set(notes) <= set(grid.table().notes)


def test_inputs_that_change_in_each_run_are_a_failure_and_not_a_race(write_script, fast_device):
    path = write_script("np.random.default_rng(__import__('time').time_ns()).random(3)")
    grid = clspec.compare(path, options="-D N=1", devices=fast_device)
    assert [result.status for result in grid] == ["ok", "ok"]
    assert [problem.kind for problem in grid.problems()] == ["failed"]


def test_an_exception_is_a_run_error_with_its_traceback(write_script, fast_device):
    [result] = clspec.compare(write_script("1 / 0"), variants=[""], devices=fast_device)
    assert (result.status, result.error) == ("run-error", "ZeroDivisionError: division by zero")
    assert 'my scrïpt.py", line 8' in result.log


def test_a_failed_build_is_a_build_error(write_script, fast_device):
    result = clspec.run(write_script("np.ones(1)"), device=fast_device)
    assert (result.status, result.stage) == ("build-error", Stage.BUILD)
    assert "undeclared identifier 'N'" in result.failure_summary


@pytest.mark.parametrize(
    ("returned", "datum"),
    [(np.ones(1), "program"), (None, "array"), ({"a": "text"}, "'a'")],
    ids=["no program", "no array", "no numbers"],
)
def test_host_code_with_nothing_to_compare_fails(fast_device, returned, datum):
    result = clspec.run(lambda _: returned, device=fast_device)
    assert (result.status, result.stage) == ("run-error", Stage.HOST_CODE)
    assert datum in result.error


def test_launch_options_are_rejected_for_host_code():
    with pytest.raises(ArgumentError) as error:
        clspec.run(run_generated_kernels, kernel="k")
    assert error.value.args[0] == "kernel"


def test_the_patches_for_host_code_do_not_affect_the_next_job(fast_device):
    assert clspec.run(run_generated_kernels, options="-D N=1", device=fast_device).ok
    assert fast_device.call(lambda _: cl.Program.__init__.__module__) == "pyopencl"
