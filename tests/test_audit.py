"""`clspec.audit`. Load may make one audit inconclusive, so the tests retry. None asserts a time."""

import subprocess
import sys

import numpy as np
import pytest

import clspec
import maxflops
from audit_cases import (
    BENCHMARKS,
    EARLY_EXIT,
    EXPECTED_FINDINGS,
    FAST_MATH,
    INTEGERS_CLAIMED_AS_FLOPS,
    SQUARE,
    UNCOUNTABLE,
    Benchmark,
    generate_loop,
)
from clspec.analysis.audit import Audit, Witness, _get_float_peak
from clspec.core.diagnostics import ArgumentError
from conftest import find_device
from kernels import make_uncached

INPUT = np.linspace(1e-7, 1, 1024, dtype="f4")
READABLE_FAMILIES = "pocl", "intel", "nvidia"
MAX_ATTEMPTS = 5


@pytest.fixture
def intel():
    return find_device(lambda info: (info.family, info.kind) == ("intel", "CPU"), "Intel's driver")


@pytest.fixture
def readable_cpu(cpu):
    if cpu.info.family not in READABLE_FAMILIES:
        pytest.skip("needs a driver whose code can be disassembled")
    return cpu


@pytest.fixture
def cpu_load():
    code = "import time\ndeadline = time.time() + 300\nwhile time.time() < deadline: pass"
    processes = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(4)]
    yield
    for process in processes:
        process.kill()
        process.wait()


def run_audit(device, benchmark):
    # Oclgrind runs work-groups on all free cores, but reports one compute unit, so its peak is
    # measured on one. With several work-items, the ratio of the two rates would depend on the load.
    item_count = {"GPU": 1 << 18, "simulator": 1}.get(device.info.kind, INPUT.size)
    return clspec.audit(
        benchmark.source,
        np.resize(INPUT, item_count),
        20,
        repeat_arg="repeats",
        flops_per_repeat=benchmark.flops_per_repeat,
        options=benchmark.options,
        device=device,
    )


def retry_audit(device, benchmark, is_final=lambda audit: False):
    """Return the first audit with a definite finding, or with `is_final(audit)`, or the last."""
    for _ in range(MAX_ATTEMPTS):
        audit = run_audit(device, benchmark)
        if audit.finding != "unsure" or is_final(audit):
            break
        _get_float_peak.cache_clear()  # It may have been measured under load too.
    return audit


def get_outcome(audit, witness_name):
    [outcome] = [witness.outcome for witness in audit.witnesses if witness.name == witness_name]
    return outcome


def has_running_loop(audit):
    return get_outcome(audit, "time") == "runs"


def assert_finding(device, benchmark, expected):
    audit = retry_audit(device, benchmark)
    assert audit.finding == expected, str(audit)
    return audit


def assert_expected_finding(device, name):
    if name in UNCOUNTABLE:
        audit = retry_audit(device, BENCHMARKS[name], has_running_loop)
        assert audit.finding == "unsure", str(audit)
        assert has_running_loop(audit), str(audit)
    else:
        assert_finding(device, BENCHMARKS[name], EXPECTED_FINDINGS[name])


def get_maxflops_benchmark(name, options=""):
    kernel = maxflops.KERNELS[name]
    return Benchmark(kernel.source, kernel.flops_per_repeat, options)


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ({"time": "runs", "code": "complete"}, "kept"),
        ({"time": "runs", "code": "complete", "output": "neutral", "rate": "neutral"}, "kept"),
        ({"time": "runs", "code": "complete", "speed": "suspicious"}, "unsure"),
        ({"time": "runs", "code": "complete", "rate": "reduced"}, "unsure"),
        ({"time": "runs", "code": "reduced"}, "reduced"),
        ({"time": "runs", "code": "reduced", "speed": "suspicious"}, "reduced"),
        ({"time": "runs", "code": "neutral", "rate": "reduced"}, "reduced"),
        ({"time": "runs", "code": "neutral"}, "unsure"),
        ({"time": "runs", "code": "suspicious", "rate": "suspicious"}, "unsure"),
        ({"time": "eliminated", "code": "neutral"}, "eliminated"),
        ({"time": "eliminated", "code": "reduced", "output": "suspicious"}, "eliminated"),
        ({"time": "eliminated", "code": "complete"}, "unsure"),
        ({"time": "suspicious", "code": "complete"}, "unsure"),
        ({"time": "suspicious", "code": "reduced", "rate": "reduced"}, "unsure"),
        ({"time": "suspicious", "code": "neutral"}, "unsure"),
    ],
    ids=lambda value: "-".join(value.values()) if isinstance(value, dict) else value,
)
def test_the_finding_follows_from_the_witnesses(outcomes, expected):
    witnesses = tuple(Witness(name, outcome, "") for name, outcome in outcomes.items())
    assert Audit("device", "", witnesses, {}, None, None).finding == expected


def test_fast_math_eliminates_a_loop_that_strict_math_keeps(readable_cpu):
    assert_finding(readable_cpu, get_maxflops_benchmark("Add4"), "kept")
    audit = assert_finding(readable_cpu, get_maxflops_benchmark("Add4", FAST_MATH), "eliminated")
    assert audit.plot().png.startswith(b"\x89PNG")
    assert audit.plot_rate().png.startswith(b"\x89PNG")


def test_a_loop_with_dead_chains_is_reduced(readable_cpu):
    assert_finding(readable_cpu, BENCHMARKS["one chain of eight"], "reduced")


def test_an_earlier_listing_does_not_hide_the_code(pocl):
    source = make_uncached(generate_loop(SQUARE))
    assert clspec.run(source, INPUT, 1, device=pocl).listing().arithmetic
    assert get_outcome(run_audit(pocl, Benchmark(source, 2)), "code") == "complete"


def test_repeat_arg_must_be_an_integer_parameter(fast_device):
    with pytest.raises(ArgumentError) as caught:
        clspec.audit(generate_loop(SQUARE), [1], 1, repeat_arg="data", device=fast_device)
    keyword, reason = caught.value.args
    assert keyword == "repeat_arg"
    assert "repeats" in reason


@pytest.mark.slow
def test_no_driver_reports_missing_work_in_an_irreducible_loop(device):
    """rusticl 22 compiles at each launch, and that time must not lower its measured peak."""
    benchmark = Benchmark(generate_loop(SQUARE * 120), 240, FAST_MATH)
    if device.info.family in READABLE_FAMILIES:
        assert_finding(device, benchmark, "kept")
        return

    def is_rate_plausible(audit):
        return audit.gflops < 1.5 * audit.peak_gflops

    audit = retry_audit(device, benchmark, is_rate_plausible)
    assert audit.finding == "unsure", str(audit)
    assert is_rate_plausible(audit), str(audit)


@pytest.mark.slow
@pytest.mark.parametrize("name", maxflops.KERNELS)
def test_each_maxflops_loop_has_its_expected_finding(pocl, name):
    kernel = maxflops.KERNELS[name]

    def has_instruction_per_statement(options):
        """Return a measure of the generated code that is independent of the audit's."""
        listing = clspec.run(kernel.source, INPUT, 1, options=options, device=pocl).listing()
        return listing.arithmetic >= kernel.statement_count

    assert_finding(pocl, get_maxflops_benchmark(name), "kept")
    assert has_instruction_per_statement("")

    is_intact = has_instruction_per_statement(maxflops.UNSAFE_OPTIONS)
    expected_findings = {
        "Add": ["eliminated"],
        "Mul": ["reduced", "eliminated"],  # On PoCL 7.2, and on earlier releases.
        "MAdd": ["kept" if is_intact else "reduced"],  # PoCL 3.1 does not fold it.
        "MulMAdd": ["kept"],
    }[kernel.family]
    audit = retry_audit(pocl, get_maxflops_benchmark(name, maxflops.UNSAFE_OPTIONS))
    assert audit.finding in expected_findings, str(audit)
    assert is_intact or audit.finding != "kept"


@pytest.mark.slow
@pytest.mark.parametrize("name", BENCHMARKS)
def test_each_benchmark_has_its_expected_finding(pocl, name):
    assert_expected_finding(pocl, name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "rotation",
        "continued fraction",
        "eight lanes",
        "dead mad",
        "two chains of six",
        "unused result",
        "integers: xorshift",
    ],
)
def test_vectorising_across_work_items_does_not_change_the_finding(intel, name):
    assert_expected_finding(intel, name)


@pytest.mark.slow
def test_a_loop_that_exits_early_is_not_reported_as_eliminated(pocl):
    audit = run_audit(pocl, EARLY_EXIT)
    assert audit.finding == "unsure", str(audit)
    assert get_outcome(audit, "time") == "suspicious"


@pytest.mark.slow
@pytest.mark.parametrize("driver_fixture", ["pocl", "intel"])
def test_integer_work_that_is_claimed_as_flops_is_not_kept(request, driver_fixture):
    """It is "reduced" on Intel without AVX-512, and "unsure" elsewhere. The docs permit both."""
    device = request.getfixturevalue(driver_fixture)
    audit = retry_audit(device, INTEGERS_CLAIMED_AS_FLOPS, has_running_loop)
    assert has_running_loop(audit), str(audit)
    findings = {"reduced": "reduced", "neutral": "unsure"}
    assert audit.finding == findings[get_outcome(audit, "code")], str(audit)


@pytest.mark.slow
@pytest.mark.usefixtures("cpu_load")
@pytest.mark.parametrize(
    "name", ["logistic map", "integers: xorshift", "integer sum", "unused result"]
)
def test_cpu_load_never_causes_a_wrong_finding(readable_cpu, name):
    audit = run_audit(readable_cpu, BENCHMARKS[name])
    assert audit.finding in (EXPECTED_FINDINGS[name], "unsure"), str(audit)
