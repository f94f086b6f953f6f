"""clspec check and clspec report."""

import json
import runpy
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from clspec.conformance.findings import BaselineDiff, compare_with_baseline, match_devices
from clspec.conformance.rendering import render_junit
from clspec.conformance.report import Report, encode_rules, load_report, recorded
from clspec.rules.rule import Rule, find_declared_rules


def check_drivers(parser: ArgumentParser, words: list[str]) -> int:
    """Check the drivers against the specification."""
    from clspec.conformance.check import check, select_rules
    from clspec.rules.catalogue import TOPICS

    add = parser.add_argument
    add("topics", nargs="*", metavar="TOPIC", help=f"{', '.join(TOPICS)}, or a rule's id")
    add("--rules", type=Path, action="append", metavar="FILE.py", help="your own rules; repeat it")
    add("--list", action="store_true", help="list the rules, and run none")
    add("--device", action="append", help="a device's name or prefix; repeat it. Default: all")
    add("-o", "--output", type=Path, metavar="FILE", help="save the report")
    add("--expect", type=Path, metavar="FILE", help="exit with 1 unless the verdicts are these")
    arguments = _parse_with_formats(parser, words)
    user_rules = [rule for path in arguments.rules or () for rule in _load_rule_file(path)]
    rules = select_rules(arguments.topics or user_rules, user_rules)
    if arguments.list:
        if arguments.expect or arguments.output:
            parser.error("--list runs nothing, so omit --expect and --output")
        text = "\n".join(f"{rule.id}\t{rule.text}" for rule in rules)
        print(json.dumps(encode_rules(rules), indent=1) if arguments.json else text)
        return 0
    expected = arguments.expect and load_report(arguments.expect)
    report = check(rules, arguments.device)
    try:
        if arguments.expect:
            return _compare_with_expected(report, expected, arguments)
        _print_report(report, arguments)
    finally:
        if arguments.output:
            report.save(arguments.output)
    errors = [
        f"{finding.rule} on {finding.device}" for finding in report if finding.verdict == "error"
    ]
    if errors:
        raise RuntimeError(f"No verdict for {', '.join(errors)}. --details shows why.")
    return 0


def merge_reports(parser: ArgumentParser, words: list[str]) -> int:
    """Show saved reports side by side."""
    add = parser.add_argument
    add("files", nargs="*", type=Path, metavar="FILE")
    add("--recorded", action="store_true", help="add the reports that clspec ships")
    add("--differences", action="store_true", help="only the rules whose answers differ")
    arguments = _parse_with_formats(parser, words)
    reports = [*map(load_report, arguments.files)]
    if arguments.recorded:
        reports.append(recorded())
    if not reports:
        parser.error("pass at least one FILE, or --recorded")
    merged = Report.merge(reports, [path.stem for path in arguments.files])
    _print_report(merged.differing() if arguments.differences else merged, arguments)
    return 0


def _load_rule_file(path: Path) -> list[Rule]:
    sys.path.append(str(path.resolve().parent))  # So that it can import modules beside it.
    try:
        rules = find_declared_rules(runpy.run_path(str(path)))
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"{path} does not load ({cause}). Fix it, and save it as UTF-8.") from None
    if not rules:
        raise ValueError(f"{path} has no rules. Decorate each with @clspec.rule(...).")
    return rules


def _compare_with_expected(report: Report, expected: Report, arguments: Namespace) -> int:
    if arguments.device:
        names = match_devices(report, expected)
        if unmatched := [name for name in report.devices if name not in names.values()]:
            raise ValueError(
                f"{arguments.expect} has no device like {', '.join(unmatched)}, only "
                f"{', '.join(expected.devices)}. Name one of those, or save a new baseline."
            )
        expected = expected.only(devices=names)
    diff = compare_with_baseline(report, expected)
    lines = [f"Compared {new} with {old}." for old, new in diff.device_names.items() if old != new]
    lines += diff.changes
    count = len(diff.compared)
    unchanged = [*diff.compared.values()].count("")
    lines.append(
        f"As expected: {unchanged} of {count} verdicts. Not compared: {len(report) - count}."
    )
    if diff.changes:
        lines.append(
            f"If that is right, run the same check with --output {arguments.expect} alone."
        )
    is_machine_readable = arguments.json or arguments.format in ("html", "junit")
    if is_machine_readable or arguments.details:
        _print_report(report, arguments, diff)
    print(*lines, sep="\n", file=sys.stderr if is_machine_readable else sys.stdout)
    return 1 if diff.changes else 0


def _parse_with_formats(parser: ArgumentParser, words: list[str]) -> Namespace:
    parser.add_argument("--format", choices=["text", "markdown", "html", "junit"], default="text")
    parser.add_argument("--details", action="store_true", help="print the evidence too")
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser.parse_intermixed_args(words)


def _print_report(report: Report, arguments: Namespace, diff: BaselineDiff | None = None) -> None:
    if arguments.json:
        print(report.json(), end="")
    elif arguments.format == "junit":
        print(render_junit(report, diff))
    elif arguments.format == "html":
        print(report.html().encode("ascii", "xmlcharrefreplace").decode())
    elif arguments.format == "markdown":
        print(report.table().markdown(arguments.details))
    else:
        print(report.table(brief=True).text(arguments.details))
