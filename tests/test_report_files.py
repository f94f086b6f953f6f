"""Saving and loading a report's JSON file."""

import os
import stat
from pathlib import Path
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

import clspec
from clspec import Report, Rule
from clspec.conformance.findings import Column, Finding
from clspec.rules.rule import Verdict
from reports import RULE_IDS

VERDICTS = get_args(Verdict.__value__)


@pytest.fixture
def report(fast_device):
    return clspec.check(RULE_IDS, fast_device)


@pytest.fixture
def report_path(tmp_path):
    return tmp_path / "report.json"


@given(st.dictionaries(st.text(), st.tuples(st.sampled_from(VERDICTS), st.text())), st.text())
def test_a_loaded_report_equals_the_saved_one(tmp_path_factory, outcomes, device_name):
    findings = tuple(
        Finding(Rule(rule_id, text), device_name, verdict, text, text)
        for rule_id, (verdict, text) in outcomes.items()
    )
    column = Column(device_name, device_name, device_name, device_name, "2027-01-02")
    original = Report((column,), findings)
    path = tmp_path_factory.getbasetemp() / "round trip.json"
    original.save(path)
    assert clspec.load_report(path) == original


def test_a_repeated_check_gives_identical_json(report, fast_device):
    assert clspec.check(RULE_IDS, fast_device).json() == report.json()


def test_a_failed_save_leaves_only_the_previous_file(report, report_path, monkeypatch):
    def fail_to_sync(descriptor):
        raise OSError("simulated fsync failure")

    report_path.write_text("previous")
    monkeypatch.setattr(os, "fsync", fail_to_sync)
    with pytest.raises(OSError, match="simulated fsync failure"):
        report.save(report_path)
    assert list(report_path.parent.iterdir()) == [report_path]
    assert report_path.read_text() == "previous"


def test_saving_preserves_file_permissions(report, report_path):
    report_path.touch(0o600)
    report.save(report_path)
    assert stat.S_IMODE(report_path.stat().st_mode) == 0o600
    assert clspec.load_report(report_path) == report


def test_saving_to_a_fifo_writes_to_it_without_replacing_it(report, report_path):
    os.mkfifo(report_path)
    with os.fdopen(os.open(report_path, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        report.save(report_path)
        assert report_path.is_fifo()
        assert reader.read() == report.json()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_loads_with_a_byte_order_mark_and_crlf(report, report_path, encoding):
    report_path.write_text(report.json(), encoding, newline="\r\n")
    assert clspec.load_report(report_path) == report


@pytest.mark.parametrize(
    ("corrupt_text", "cause_pattern"),
    [
        pytest.param(lambda text: text[:-40], "truncated", id="truncated"),
        pytest.param(lambda text: "", "truncated", id="empty"),
        pytest.param(lambda text: "[" * 100_000, "not JSON", id="deeply nested"),
        pytest.param(lambda text: '{"cells": []}', "not a clspec report", id="other JSON"),
        pytest.param(
            lambda text: text.replace('"version": 1', '"version": 987'), "987", id="newer version"
        ),
        pytest.param(
            lambda text: text.replace('"conforms"', '"fine"'),
            "'fine'.*verdict",
            id="unknown verdict",
        ),
        pytest.param(lambda text: text.replace('"conforms"', "7"), "`int`.*verdict", id="bad type"),
        pytest.param(
            lambda text: text.replace('"findings"', '"other"'), "`findings`", id="missing field"
        ),
        pytest.param(lambda text: text + " " * (64 << 20), "64 MiB", id="too large"),
    ],
)
def test_an_invalid_file_raises_an_error_with_its_path_and_the_cause(
    report, report_path, corrupt_text, cause_pattern
):
    report_path.write_text(corrupt_text(report.json()))
    with pytest.raises(ValueError, match=rf"report\.json.*{cause_pattern}"):
        clspec.load_report(report_path)


def test_a_file_of_format_version_1_loads_completely():
    """The file is from a real run. Do not regenerate it when the format changes."""
    report = clspec.load_report(Path(__file__).parent / "saved" / "report-1.json")
    assert len(report) == 2
    assert report.columns[0].date == "2027-01-03"
    finding = report["capture.scalar", "oclgrind"]
    assert finding.verdict == "conforms"
    assert finding.rule.cts == "api/set_kernel_arg_by_index"
    assert "the buffer holds 1" in finding.evidence
