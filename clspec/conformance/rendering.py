"""Render findings as a table, as collapsible HTML, or as JUnit XML."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree as xml

from clspec.conformance.findings import FAULTS, BaselineDiff, Column, Finding, FindingSet
from clspec.display.table import TONE_STYLES, Cell, Table, Tone, replace_unprintable
from clspec.rules.rule import Rule

#: Each verdict's tone and meaning, worst first.
_VERDICTS: dict[str, tuple[Tone, str]] = {
    "violates": ("bad", "does what the text forbids"),
    "crash": ("bad", "the driver's process died"),
    "timeout": ("bad", "the driver did not answer"),
    "error": ("changed", "the experiment itself failed"),
    "contested": ("changed", "the text does not settle it"),
    "conforms": ("good", "does what the text requires"),
    "allowed": ("plain", "the text leaves a choice"),
    "not-applicable": ("faint", "the rule does not bind it, or cannot tell on it"),
}
_JUNIT_TAGS = {"error": "error", "not-applicable": "skipped"} | dict.fromkeys(FAULTS, "failure")
# The path that each of a suite's counters counts, below its test cases.
_JUNIT_COUNTERS = {"tests": ".", "failures": "failure", "errors": "error", "skipped": "skipped"}


class RuleRow(NamedTuple):
    """One rule, or those cases of a family for which each device gives the same answer."""

    rules: list[Rule]
    findings: list[Finding]

    @property
    def name(self) -> str:
        cases = ", ".join(rule.case for rule in self.rules)
        return f"{self.rules[0].family}\n{cases}".strip()

    @property
    def metadata(self) -> str:
        first = self.rules[0]
        text = f"{first.force}, from OpenCL {min(rule.since for rule in self.rules)}"
        return f"{text}; Khronos test: {first.cts}" if first.cts else text

    @property
    def url(self) -> str:
        return Cell("", link=self.rules[0].url).url

    @property
    def is_notable(self) -> bool:
        """Whether the devices to which the rule applies differ, or one is at fault."""
        labels = {finding.label for finding in self.findings if finding.verdict != "not-applicable"}
        return len(labels) > 1 or any(finding.severity for finding in self.findings)

    def group_by_answer(self) -> dict[Cell, list[str]]:
        """Return the devices that gave each answer, worst first."""
        devices: dict[Cell, list[str]] = {}
        for finding in sorted(
            self.findings, key=lambda finding: [*_VERDICTS].index(finding.verdict)
        ):
            answer = Cell(finding.label, _VERDICTS[finding.verdict][0])
            devices.setdefault(answer, []).append(finding.device)
        return devices

    def group_by_evidence(self) -> dict[tuple[str, str], list[str]]:
        """Return the devices for each rule id and evidence, worst first."""
        devices: dict[tuple[str, str], list[str]] = {}
        for finding in sorted(self.findings, key=lambda finding: -finding.severity):
            devices.setdefault((finding.rule.id, finding.evidence), []).append(finding.device)
        return devices


def render_table(report: FindingSet, is_brief: bool) -> Table:
    totals = (_count_verdicts(report, column) for column in report.columns)
    rows: list[list[object]] = [
        ["totals", *("\n".join(cell.text for cell in cells) for cells in totals)]
    ]
    for row in _group_rows(report):
        text = row.rules[0].text
        title = row.name if is_brief else f"{text}\n{row.name}"
        details = f"{text}\n{row.metadata}\n{row.url}" if is_brief else row.metadata
        cells = (_make_cell(row, device) for device in report.devices)
        rows.append([Cell(title, details=[("Rule", details)], link=row.url), *cells])
    origins = "\n".join(f"{column.name}: {column.origin}" for column in report.columns)
    return Table(("rule", *(column.title for column in report.columns)), rows, notes=[origins])


def render_html(report: FindingSet, template_name: str) -> str:
    """`template_name` is a file in templates/."""
    import jinja2  # Slow to import.

    def format_devices(names: list[str]) -> str:
        columns = [column for column in report.columns if column.name in names]
        live = ", ".join(column.name for column in columns if not column.recorded)
        recorded = ", ".join(column.name for column in columns if column.recorded)
        return "; ".join(filter(None, (live, recorded and f"recorded: {recorded}")))

    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["anchor"] = lambda text: quote(replace_unprintable(text), safe=":")
    used = {finding.verdict for finding in report.findings}
    page = environment.get_template(template_name).render(
        totals=[(column, _count_verdicts(report, column)) for column in report.columns],
        legend=[
            (Cell(name, tone), text) for name, (tone, text) in _VERDICTS.items() if name in used
        ],
        rows=_group_rows(report),
        format_devices=format_devices,
        styles=TONE_STYLES,
    )
    return replace_unprintable(page)


def _group_rows(report: FindingSet) -> list[RuleRow]:
    rows: dict[object, RuleRow] = {}
    for by_device in report.by_rule.values():
        findings = [*by_device.values()]
        answers = frozenset((finding.device, finding.label) for finding in findings)
        row = rows.setdefault((findings[0].rule.family, answers), RuleRow([], []))
        row.rules.append(findings[0].rule)
        row.findings.extend(findings)
    return [*rows.values()]


def _count_verdicts(report: FindingSet, column: Column) -> list[Cell]:
    counts = Counter[str](
        finding.verdict for finding in report.findings if finding.device == column.name
    )
    return [
        Cell(f"{counts[name]} {name}", tone)
        for name, (tone, _) in _VERDICTS.items()
        if counts[name]
    ]


def _make_cell(row: RuleRow, device: str) -> Cell:
    findings = [finding for finding in row.findings if finding.device == device]
    if not findings:
        return Cell("not checked", "faint")
    first = findings[0]
    details = [(finding.rule.id, finding.evidence) for finding in findings]
    return Cell(first.label, _VERDICTS[first.verdict][0], details, first.rule.url)


def render_junit(report: FindingSet, baseline_diff: BaselineDiff | None = None) -> str:
    """Render a test case for each rule and device.

    A case fails on a driver's fault or, given a `baseline_diff`, on a change.
    """
    suites = {
        column.title.replace("\n", ", "): [
            (finding.rule.id, *_classify_finding(finding, baseline_diff), finding.evidence)
            for finding in report.findings
            if finding.device == column.name
        ]
        for column in report.columns
    }
    for name in baseline_diff.missing_devices if baseline_diff else ():
        suites[name] = [("present", "failure", f"missing device: {name}", "")]
    root = xml.Element("testsuites", name="clspec")
    for device, cases in suites.items():
        suite = xml.SubElement(root, "testsuite", name=device)
        for name, tag, message, evidence in cases:
            case = xml.SubElement(suite, "testcase", classname=device, name=name)
            attributes = {} if tag == "system-out" else {"message": message}
            xml.SubElement(case, tag, attributes).text = evidence
        for counter, path in _JUNIT_COUNTERS.items():
            suite.set(counter, str(len(suite.findall(f"testcase/{path}"))))
    xml.indent(root)
    text = replace_unprintable(xml.tostring(root, "unicode"))
    return text.encode("ascii", "xmlcharrefreplace").decode()


def _classify_finding(finding: Finding, baseline_diff: BaselineDiff | None) -> tuple[str, str]:
    """Return the tag of the test case's result element, and its message."""
    message = f"{finding.verdict}: {finding.summary}"
    if not baseline_diff:
        return _JUNIT_TAGS.get(finding.verdict, "system-out"), message
    change = baseline_diff.compared.get((finding.rule.id, finding.device))
    if change is None:
        return "skipped", f"not compared with the baseline; {message}"
    return "failure" if change else "system-out", change
