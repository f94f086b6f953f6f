"""Every recorded violation or crash is documented, and reproduced by a standalone C program."""

import os
import subprocess
from pathlib import Path

import pytest

import clspec

DOCS = Path(__file__).parents[1] / "docs"


def filter_violations(report):
    return [finding for finding in report if finding.verdict in ("violates", "crash")]


def test_every_recorded_violation_is_documented():
    sections = (DOCS / "violations.md").read_text().split("\n### ")
    for finding in filter_violations(clspec.recorded()):
        [section] = [
            text for text in sections if f"`{finding.rule.family}`" in text.partition("\n")[0]
        ]
        assert finding.device in section, finding.rule.id


@pytest.fixture(scope="module")
def reproducer(tmp_path_factory):
    path = tmp_path_factory.mktemp("c") / "violations"
    subprocess.run(["cc", DOCS / "violations.c", "-lOpenCL", "-lm", "-o", path], check=True)
    return path


@pytest.mark.slow
def test_c_reproducer_gives_the_same_verdicts(reproducer, device):
    rule_ids = sorted({finding.rule.id for finding in filter_violations(clspec.recorded())})
    report = clspec.check(rule_ids, device)
    environment = {**os.environ, "OCL_ICD_VENDORS": device.library, "RUSTICL_ENABLE": "llvmpipe"}
    environment["OCL_ICD_FILENAMES"] = device.library
    findings = [
        finding for finding in report if finding.verdict in ("violates", "crash", "conforms")
    ]
    assert findings
    for finding in findings:
        process = subprocess.run(
            [reproducer, finding.rule.id], env=environment, capture_output=True, text=True
        )
        verdict = {0: "conforms", 1: "violates", 3: "error"}.get(process.returncode, "crash")
        assert verdict == finding.verdict, f"{finding.rule.id}\n{process.stdout}"
