"""A report of verdicts by rule and device, and its JSON file. docs/reports.md has the format."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, count
from pathlib import Path
from typing import Any, Literal

import msgspec

from clspec.conformance import rendering
from clspec.conformance.findings import Column, Finding, FindingSet, compare_with_baseline
from clspec.core.device_info import resolve_name
from clspec.core.files import write_atomically
from clspec.display.table import Table
from clspec.rules.rule import Rule

FORMAT_NAME = "clspec-report"
FORMAT_VERSION = 1
MAX_REPORT_BYTES = 64 << 20


class _Schema(msgspec.Struct):
    version: Literal[1]
    devices: tuple[Column, ...]
    rules: list[Rule]
    findings: list[dict[str, Any]]  # Each refers to its rule by id.


def encode_rules(rules: Iterable[Rule]) -> list[dict[str, str]]:
    return [{key: value for key, value in vars(rule).items() if key != "probe"} for rule in rules]


class Report(FindingSet):
    """Iterating gives the findings. `report[rule id, device]` gives one."""

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __len__(self) -> int:
        return len(self.findings)

    def __getitem__(self, key: tuple[str, object]) -> Finding:
        rule, device = map(str, key)
        if rule not in self.by_rule:
            raise KeyError(f"This report has no rule {rule!r}. Use the id of a finding's rule.")
        return self.by_rule[rule][resolve_name(device, self.devices)]

    @classmethod
    def merge(cls, reports: Iterable["Report"], labels: Sequence[str] = ()) -> "Report":
        """Put `reports` side by side. A duplicate device name gets a label or a number."""
        columns: dict[str, Column] = {}
        findings = []
        for index, report in enumerate(reports):
            new_names = {}
            for column in report.columns:
                name = column.name
                suffixes = chain(labels[index : index + 1], count(2))
                while name in columns:
                    name = f"{column.name} ({next(suffixes)})"
                columns[name] = replace(column, name=name)
                new_names[column.name] = name
            findings += [replace(finding, device=new_names[finding.device]) for finding in report]
        return cls(tuple(columns.values()), tuple(findings))

    def only(
        self, rules: Collection[str] | None = None, devices: Collection[str] | None = None
    ) -> "Report":
        """Select some `rules` (ids, families or topics), or some `devices`, or both."""
        columns = {
            column.name: column
            for column in self.columns
            if devices is None or column.name in devices
        }
        findings = [finding for finding in self if finding.device in columns]
        if rules is not None:
            names = {rules} if isinstance(rules, str) else set(rules)
            findings = [
                finding
                for finding in findings
                if names & {finding.rule.id, finding.rule.family, finding.rule.topic}
            ]
        return Report(tuple(columns.values()), tuple(findings))

    def beside(self, other: "Report") -> "Report":
        """Add `other`'s findings for the same rules, on the devices that this report lacks."""
        return Report.merge([self, other.only(self.by_rule, {*other.devices} - {*self.devices})])

    def differing(self) -> "Report":
        """Select the rules for which the devices give different answers."""
        return self.only(
            [
                rule
                for rule, row in self.by_rule.items()
                if len({finding.label for finding in row.values()}) > 1
                or len(row) < len(self.columns)
            ]
        )

    def json(self) -> str:
        rules = {finding.rule.id: finding.rule for finding in self}
        content = {
            "format": FORMAT_NAME,
            "version": FORMAT_VERSION,
            "devices": [*map(vars, self.columns)],
            "rules": encode_rules(rules.values()),
            "findings": [vars(finding) | {"rule": finding.rule.id} for finding in self],
        }
        return json.dumps(content, indent=1) + "\n"

    def save(self, path: str | Path) -> None:
        """Write JSON, replacing the file atomically."""
        path = Path(path)
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            path.write_text(self.json())
        elif path.resolve().parent.is_dir():
            write_atomically(path.resolve(), self.json().encode())
        else:
            raise FileNotFoundError(f"There is no directory for {path}. Create it first.")

    def changes(self, baseline: "Report") -> list[str]:
        """Return a line for each missing device, and for each changed verdict or allowed choice.

        Rules that only one side has are ignored. Raises ValueError if that leaves none.
        """
        return compare_with_baseline(self, baseline).changes

    def expect(self, baseline: "Report | str | Path") -> None:
        """Raise AssertionError if there are `changes` from `baseline`."""
        if lines := self.changes(
            baseline if isinstance(baseline, Report) else load_report(baseline)
        ):
            raise AssertionError("\n".join([*lines, "If that is right, save a new baseline."]))

    def table(self, brief: bool = False) -> Table:
        """The cases of a family share a row if every device treats them alike.

        `brief` shows each rule's id instead of its text, for a terminal.
        """
        return rendering.render_table(self, brief)

    def html(self, whole: bool = True) -> str:
        """Render a web page with a filter and anchors, or else a section for another page."""
        return rendering.render_html(self, "page.html" if whole else "section.html")

    def _repr_html_(self) -> str:
        return rendering.render_html(self, "notebook.html")

    def __repr__(self) -> str:
        return self.table(brief=True).text()


def load_report(path: str | Path) -> Report:
    """Read a saved report. Raises ValueError, with the cause, if the file is not one."""
    with Path(path).open("rb") as file:
        data = file.read(MAX_REPORT_BYTES + 1)
    if len(data) > MAX_REPORT_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_REPORT_BYTES >> 20} MiB. Split it.")
    hint = "Write it again with `clspec check --output`."
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is truncated, or is not JSON ({error}). {hint}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT_NAME:
        raise ValueError(f"{path} is JSON, but not a clspec report. {hint}")
    version = content.get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}, from a newer clspec. Upgrade clspec.")
    try:
        return _decode_report(msgspec.convert(content, _Schema))
    except (KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is corrupt: {cause}. {hint}") from None


def _decode_report(content: _Schema) -> Report:
    rules = {rule.id: rule for rule in content.rules}
    records = [record | {"rule": rules[record["rule"]]} for record in content.findings]
    report = Report(content.devices, msgspec.convert(records, tuple[Finding, ...]))
    devices = set(report.devices)
    for finding in report.findings:
        if finding.device not in devices:
            raise KeyError(finding.device)
    if len(devices) < len(report.columns) or sum(map(len, report.by_rule.values())) < len(records):
        raise ValueError("a device or a finding appears twice")
    return report


@cache
def recorded() -> Report:
    """Return the reports that ship with clspec, each from a real run, merged into one."""
    paths = sorted(Path(__file__).parent.glob("recorded/*.json"))
    merged = Report.merge(map(load_report, paths))
    return replace(
        merged, columns=tuple(replace(column, recorded=True) for column in merged.columns)
    )
