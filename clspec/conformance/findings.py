"""A finding for each rule and device, and how a set of them differs from a baseline."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

from clspec.rules.rule import Rule, Verdict

#: The verdicts that are the driver's fault.
FAULTS = "violates", "crash", "timeout"
_SEVERITIES = {"contested": 1, "error": 1} | dict.fromkeys(FAULTS, 2)
# The parts of a hardware name that change between driver versions: PoCL's "cpu-haswell-" prefix,
# and Mesa's "(LLVM 19.1.7, 256 bits)" suffix.
_VERSION_SPECIFIC_TEXT = r"^[a-z0-9_-]+-| \([^()]*LLVM[^()]*\)"


@dataclass(frozen=True)
class Column:
    """A device as it was checked. `recorded` marks the reports that ship with clspec."""

    name: str
    hardware: str
    platform: str
    driver_version: str
    date: str
    recorded: bool = False

    @property
    def title(self) -> str:
        return f"{self.name}\nrecorded {self.date}" if self.recorded else self.name

    @property
    def origin(self) -> str:
        action = "recorded" if self.recorded else "checked"
        return f"{self.hardware}, driver {self.driver_version}, {action} {self.date}"


@dataclass(frozen=True)
class Finding:
    """`erratic` means that fresh processes disagreed. The worse verdict is then the one kept."""

    rule: Rule
    device: str
    verdict: Verdict
    summary: str
    evidence: str
    erratic: bool = False

    @property
    def answer(self) -> str:
        """The verdict, with the driver's choice if it had one."""
        return f"allowed: {self.summary}" if self.verdict == "allowed" else self.verdict

    @property
    def label(self) -> str:
        return f"{self.answer} (erratic)" if self.erratic else self.answer

    @property
    def severity(self) -> int:
        return _SEVERITIES.get(self.verdict, 0)


@dataclass(frozen=True, repr=False)
class FindingSet:
    columns: tuple[Column, ...]
    findings: tuple[Finding, ...]

    @property
    def devices(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def by_rule(self) -> dict[str, dict[str, Finding]]:
        """The findings by rule id, and then by device."""
        groups: dict[str, dict[str, Finding]] = {}
        for finding in self.findings:
            groups.setdefault(finding.rule.id, {})[finding.device] = finding
        return groups


class BaselineDiff(NamedTuple):
    #: The current name of each of the baseline's devices that is still present.
    device_names: dict[str, str]
    missing_devices: list[str]
    #: For each (rule id, device) that was compared: a description of its change, or "".
    compared: dict[tuple[str, str], str]

    @property
    def changes(self) -> list[str]:
        missing = map("missing device: {}".format, self.missing_devices)
        return [*missing, *filter(None, self.compared.values())]


def match_devices(report: FindingSet, baseline: FindingSet) -> dict[str, str]:
    """Map the name of each of the baseline's devices to its name in `report`, if it is there."""
    names: dict[str, str] = {}
    for level, old, new in product(range(3), baseline.columns, report.columns):
        is_match = _list_identities(old)[level] == _list_identities(new)[level]
        if is_match and new.name not in names.values():
            names.setdefault(old.name, new.name)
    return names


def compare_with_baseline(report: FindingSet, baseline: FindingSet) -> BaselineDiff:
    names = match_devices(report, baseline)
    compared = {}
    for old in baseline.findings:
        new = report.by_rule.get(old.rule.id, {}).get(names.get(old.device, ""))
        if new and not old.erratic and not old.verdict == new.verdict == "error":
            compared[new.rule.id, new.device] = _describe_change(old, new)
    missing = [name for name in baseline.devices if name not in names]
    if not (compared or missing):
        raise ValueError(
            "Nothing was compared: the baseline has a stable verdict for none of these rules. "
            "Check the same topics as it did."
        )
    return BaselineDiff(names, missing, compared)


def _list_identities(column: Column) -> list[object]:
    """Return three ways to recognise a device, most specific first."""
    family = column.name.partition("-")[0]
    hardware = re.sub(_VERSION_SPECIFIC_TEXT, "", column.hardware)
    return [(column.name, column.hardware), column.name, (family, hardware)]


def _describe_change(old: Finding, new: Finding) -> str:
    if old.answer == new.answer:
        return ""
    kind = "change"
    if new.verdict == "error":
        kind = "probe failed"
    elif new.severity != old.severity:
        kind = "regression" if new.severity > old.severity else "fix"
    text = f"{kind}: {new.rule.id} on {new.device}: {old.answer} → {new.answer}"
    return text if new.verdict == "allowed" else f"{text} ({new.summary})"
