"""The simulator's reports, and the limits on a simulator that the user did not name."""

import pytest

import clspec
from clspec import Local, Out
from clspec.analysis import compare as compare_module
from clspec.core.diagnostics import Stage
from clspec.core.experiment import create_experiment
from clspec.runtime import simulator as simulator_module
from clspec.runtime.simulator import NO_RACE_CHECK_NOTE
from fake_results import (
    RACE_DIAGNOSTIC,
    list_problems,
    make_device,
    make_failure,
    make_result,
    make_sample,
)
from kernels import DOUBLE, ENDLESS, RACE

FILL = "kernel void k(global float *out) { out[get_global_id(0)] = N; }"


@pytest.fixture
def default_devices(cpu, simulator, monkeypatch):
    """Make `cpu` and `simulator` the default devices, with a timeout that suits a busy machine."""
    select_devices = compare_module.select_devices
    monkeypatch.setattr(
        compare_module, "select_devices", lambda names: select_devices(names or [cpu, simulator])
    )
    monkeypatch.setattr(simulator_module, "LAUNCH_TIMEOUT", 25)


def test_an_invalid_access_is_reported_after_oclgrinds_limit_of_1000_reports(simulator):
    source = "kernel void k(global int *x) { x[get_global_id(0) + 9] = 1; }"
    for work_item_count in 1500, 1:
        result = clspec.run(source, [0], global_size=work_item_count, device=simulator)
        assert (result.status, result.failure.kind) == ("run-error", "invalid-access")


def test_a_fatal_error_in_the_simulator_is_a_failure(simulator):
    source = """#pragma OPENCL EXTENSION cl_khr_fp16 : enable
        kernel void k(global half *x) { *x = sin(*x); }"""
    result = clspec.run(source, [1], device=simulator)
    assert (result.status, result.failure.kind) == ("run-error", "error")
    assert "OCLGRIND FATAL ERROR" in result.log


def test_a_launch_with_large_buffers_is_not_checked_for_races(simulator):
    result = clspec.run(RACE, Out(1 << 23), global_size=4, device=simulator)
    assert result.ok
    assert not result.race_checked


@pytest.mark.usefixtures("default_devices")
@pytest.mark.parametrize(("has_race", "kinds"), [(0, []), (1, ["race"])])
def test_an_unnamed_simulator_samples_a_launch_with_many_work_items(cpu, has_race, kinds):
    # Only the last work-group has the race.
    source = """kernel void k(global int *out, local int *slot) {
        if (HAS_RACE && get_group_id(0) == get_num_groups(0) - 1) *slot = get_local_id(0);
        out[get_global_id(0)] = 1;
    }"""
    options = f"-D HAS_RACE={has_race}"
    grid = clspec.compare(source, Out(1 << 18), Local(1), options=options, local_size=16)
    assert grid.devices == (cpu.name,)
    assert [sample.coverage for sample in grid.samples.values()] == ["sample"]
    assert [problem.kind for problem in grid.problems()] == kinds


@pytest.mark.usefixtures("default_devices")
def test_an_unnamed_simulator_skips_a_launch_with_large_buffers():
    grid = clspec.compare(DOUBLE, [1], Out(1 << 23), global_size=1, variants=[""])
    assert [sample.coverage for sample in grid.samples.values()] == ["none"]
    assert NO_RACE_CHECK_NOTE in grid.table().notes


@pytest.mark.usefixtures("default_devices")
def test_an_unnamed_simulator_runs_once_for_variants_that_differ_in_ignored_options(
    simulator, monkeypatch
):
    variants = ["-D N=1", "-D N=1 -cl-fast-relaxed-math", "-D N=2 -cl-mad-enable"]
    simulated_options = []

    def run_and_record(device, experiment, may_sample):
        if device == simulator:
            simulated_options.append(experiment.options)
        return simulator_module.run_cell(device, experiment, may_sample)

    def compare_variants(source, **keywords):
        simulated_options.clear()
        return clspec.compare(source, Out(1), variants=variants, **keywords)

    monkeypatch.setattr(compare_module, "run_cell", run_and_record)
    grid = compare_variants(FILL)
    results = [grid[simulator, variant] for variant in variants]
    assert sorted(simulated_options) == [variants[0], variants[2]]
    assert [result.outputs["out"][0] for result in results] == [1, 1, 2]
    assert [result.options for result in results] == variants
    [note] = results[1].notes
    assert note in grid.table().notes
    compare_variants(FILL, devices=simulator)
    assert sorted(simulated_options) == variants
    compare_variants(f"{FILL} // __FAST_RELAXED_MATH__")
    assert sorted(simulated_options) == variants


def test_an_endless_kernel_times_out_early_on_an_unnamed_simulator(simulator, monkeypatch):
    monkeypatch.setattr(simulator_module, "LAUNCH_TIMEOUT", 0.3)
    experiment = create_experiment(ENDLESS, ([1],), timeout=1000)
    result = simulator_module.run_cell(simulator, experiment, may_sample=True)
    assert (result.status, result.stage, result.coverage) == ("timeout", Stage.LAUNCH, "none")


@pytest.mark.parametrize(
    ("finished_result", "kind"),
    [
        (make_result("oclgrind-21.10", diagnostics=(RACE_DIAGNOSTIC,)), "race"),
        (make_failure("oclgrind-21.10"), "failed"),
    ],
    ids=["race", "failure"],
)
def test_a_fault_is_kept_if_the_simulator_only_samples_a_later_variant(
    monkeypatch, finished_result, kind
):
    def run_fake_cell(device, experiment, may_sample):
        if device.name == "pocl-7.2":
            return make_result(device.name)
        return finished_result if experiment.options == "-D N=0" else make_sample(device.name)

    devices = [make_device("pocl-7.2"), finished_result.device]
    monkeypatch.setenv("CLSPEC_WORKERS", "1")  # The variants then run in order.
    monkeypatch.setattr(compare_module, "select_devices", lambda _: devices)
    monkeypatch.setattr(compare_module, "run_cell", run_fake_cell)
    grid = clspec.compare(FILL, Out(1), variants=["-D N=0", "-D N=1"])
    assert grid.devices == ("pocl-7.2",)
    assert list_problems(grid) == [(kind, "oclgrind-21.10", "-D N=0")]
