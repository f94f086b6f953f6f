"""Helpers for the tests of conformance reports."""

from dataclasses import replace

from clspec import Report, Rule
from clspec.conformance.findings import Column, Finding

#: Two fast rules to which every driver conforms.
RULE_IDS = ["capture.scalar", "options.define"]
SYNTHETIC_RULE = Rule("a.b", "A rule.")


def make_report(device, verdict="conforms", summary="", hardware="cpu"):
    """Return a report with one finding, for `SYNTHETIC_RULE` on the device named `device`."""
    column = Column(device, hardware, "", "", "2027-01-02")
    finding = Finding(SYNTHETIC_RULE, device, verdict, summary, "")
    return Report((column,), (finding,))


def replace_first_finding(report, **changes):
    first, *rest = report.findings
    return replace(report, findings=(replace(first, **changes), *rest))
