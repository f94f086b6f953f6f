"""Comparing a report with a baseline: `Report.changes` and `Report.expect`."""

from dataclasses import replace

import pytest

import clspec
from clspec import Report
from clspec.conformance.findings import compare_with_baseline
from reports import RULE_IDS, SYNTHETIC_RULE, make_report, replace_first_finding


@pytest.fixture
def report(fast_device):
    return clspec.check(RULE_IDS, fast_device)


def test_findings_are_matched_regardless_of_their_order(report):
    baseline = replace_first_finding(report, verdict="crash")
    reordered = replace(baseline, findings=baseline.findings[::-1])
    assert reordered.changes(baseline) == []
    reordered.expect(baseline)


def test_expect_raises_for_a_changed_verdict_in_either_direction(report):
    crashed = replace_first_finding(report, verdict="crash")
    with pytest.raises(AssertionError, match=r"capture\.scalar"):
        crashed.expect(report)
    with pytest.raises(AssertionError, match=r"capture\.scalar"):
        report.expect(crashed)


def test_expect_raises_for_a_missing_device(report):
    with pytest.raises(AssertionError, match="absent-1"):
        report.expect(Report.merge([report, make_report("absent-1")]))


@pytest.mark.parametrize(
    ("baseline", "current", "expected_line"),
    [
        (
            make_report("x-1"),
            make_report("x-1", "crash", "SIGSEGV"),
            "regression: a.b on x-1: conforms → crash (SIGSEGV)",
        ),
        (
            make_report("x-1", "crash"),
            make_report("x-1", "conforms", "gives 1"),
            "fix: a.b on x-1: crash → conforms (gives 1)",
        ),
        (
            make_report("x-1", "allowed", "fuses"),
            make_report("x-1", "allowed", "does not"),
            "change: a.b on x-1: allowed: fuses → allowed: does not",
        ),
        (make_report("x-1"), make_report("y-1"), "missing device: x-1"),
    ],
    ids=["regression", "fix", "other allowed choice", "missing device"],
)
def test_each_kind_of_change_has_its_line_format(baseline, current, expected_line):
    assert current.changes(baseline) == [expected_line]


@pytest.mark.parametrize(
    ("old_name", "old_hardware", "new_name", "new_hardware"),
    [
        ("pocl-3.0", "pthread-AMD EPYC", "pocl-7.1", "cpu-skylake-avx512-AMD EPYC"),
        (
            "rusticl-22.3",
            "llvmpipe (LLVM 15.0.6, 256 bits)",
            "rusticl-25.0",
            "llvmpipe (LLVM 19.1.7, 256 bits)",
        ),
        ("nvidia-570", "NVIDIA H100", "nvidia-580", "NVIDIA H100"),
        ("pocl-7.1", "cpu-haswell-AMD EPYC", "pocl-7.1", "cpu-haswell-Intel Xeon"),
    ],
)
def test_a_device_is_matched_after_an_upgrade(old_name, old_hardware, new_name, new_hardware):
    baseline = make_report(old_name, hardware=old_hardware)
    current = make_report(new_name, "crash", hardware=new_hardware)
    diff = compare_with_baseline(current, baseline)
    assert diff.device_names == {old_name: new_name}
    assert diff.changes == [diff.compared[SYNTHETIC_RULE.id, new_name]]


@pytest.mark.parametrize(
    ("old_name", "old_hardware", "new_name", "new_hardware"),
    [
        ("intel-24.1", "Intel(R) Arc(TM) A770", "intel-2026.22", "Intel(R) Core(TM) i7"),
        ("intel-2026.22", "AMD EPYC", "pocl-7.1", "cpu-haswell-AMD EPYC"),
    ],
)
def test_a_different_device_is_not_matched(old_name, old_hardware, new_name, new_hardware):
    baseline = make_report(old_name, hardware=old_hardware)
    current = make_report(new_name, "crash", hardware=new_hardware)
    diff = compare_with_baseline(current, baseline)
    assert diff.missing_devices == [old_name]
    assert diff.compared == {}


def test_an_exact_name_is_matched_before_another_version_of_the_driver():
    unchanged = make_report("pocl-3.1", "crash")
    baseline = Report.merge([make_report("pocl-7.0"), unchanged])
    upgraded = Report.merge([unchanged, make_report("pocl-7.1")])
    assert upgraded.changes(baseline) == []
    diff = compare_with_baseline(unchanged, baseline)
    assert diff.missing_devices == ["pocl-7.0"]
    assert len(diff.changes) == 1


@pytest.mark.parametrize(
    ("baseline", "current"),
    [
        (replace_first_finding(make_report("x-1"), erratic=True), make_report("x-1")),
        (make_report("x-1", "error"), make_report("x-1", "error")),
        (Report((), ()), make_report("x-1")),
    ],
    ids=["erratic baseline", "error on both sides", "empty baseline"],
)
def test_changes_raises_if_no_finding_is_comparable(baseline, current):
    with pytest.raises(ValueError):
        current.changes(baseline)


def test_expect_raises_if_the_reports_share_no_rule(report):
    capture_report = report.only(["capture"])
    options_report = report.only(["options"])
    with pytest.raises(ValueError):
        capture_report.expect(options_report)
