"""`clspec check`: baselines, exit codes, and rules from the user's files."""

from xml.etree import ElementTree

import pytest

import clspec
from clspec import Report, cli
from reports import RULE_IDS, make_report, replace_first_finding

USER_RULES = '''
import clspec
from sibling import CASES


@clspec.rule("user.verdict", cases=CASES)
def probe_verdict(lab, case):
    """A rule with non-ASCII text: só."""
    lab.need(case != "skip", "skipped")
    lab.control(case != "error")
    return lab.required(case == "pass", "<]]>\\x1b")
'''


@pytest.fixture
def report(fast_device):
    return clspec.check(RULE_IDS, fast_device)


@pytest.fixture
def baseline_path(tmp_path):
    return tmp_path / "baseline.json"


def run_check(device, *arguments):
    return cli.main(["check", *RULE_IDS, "--device", device.name, *map(str, arguments)])


def test_a_missing_baseline_exits_with_2(fast_device, baseline_path, capsys):
    assert run_check(fast_device, "--expect", baseline_path) == 2
    assert baseline_path.name in capsys.readouterr().err


def test_a_check_matches_the_baseline_that_it_saved(fast_device, baseline_path):
    assert run_check(fast_device, "--output", baseline_path) == 0
    assert run_check(fast_device, "--expect", baseline_path) == 0


def test_a_changed_verdict_is_printed_and_exits_with_1(report, fast_device, baseline_path, capsys):
    baseline = replace_first_finding(report, verdict="violates")
    baseline.save(baseline_path)
    assert run_check(fast_device, "--expect", baseline_path) == 1
    [change] = report.changes(baseline)
    assert change in capsys.readouterr().out.splitlines()


@pytest.mark.parametrize(("old_verdict", "exit_code"), [("conforms", 0), ("crash", 1)])
def test_a_named_device_is_compared_with_its_older_version(
    report, fast_device, baseline_path, capsys, old_verdict, exit_code
):
    old_name = f"{fast_device.info.family}-0.1"
    baseline = replace_first_finding(report, verdict=old_verdict)
    baseline_path.write_text(baseline.json().replace(fast_device.name, old_name))
    assert run_check(fast_device, "--expect", baseline_path) == exit_code
    stdout = capsys.readouterr().out
    assert fast_device.name in stdout
    assert old_name in stdout
    unchanged_count = 2 if old_verdict == "conforms" else 1
    assert f"{unchanged_count} of 2" in stdout


def test_a_named_device_that_the_baseline_lacks_exits_with_2(
    report, fast_device, baseline_path, capsys
):
    baseline_path.write_text(report.json().replace(fast_device.name, "other-1"))
    assert run_check(fast_device, "--expect", baseline_path) == 2
    stderr = capsys.readouterr().err
    assert fast_device.name in stderr
    assert "other-1" in stderr


@pytest.fixture
def check_user_rules(tmp_path, fast_device, run_python):
    """Run `clspec check --rules` in a new process, on a file with a byte-order mark and CRLF."""
    directory = tmp_path / "my rules"
    directory.mkdir()
    (directory / "rules.py").write_text(USER_RULES, "utf-8-sig", newline="\r\n")
    (directory / "sibling.py").write_text("CASES = 'pass', 'fail', 'skip', 'error'")

    def run_command(*arguments):
        command = ["-m", "clspec", "check", "--rules", "my rules/rules.py", *arguments]
        return run_python(*command, cwd=tmp_path, CLSPEC_ONLY=fast_device)

    return run_command


def get_result_tags(junit_text):
    """Map each JUnit test case's name to the tag of its result element."""
    cases = ElementTree.fromstring(junit_text).iter("testcase")
    return {case.get("name").removeprefix("user.verdict:"): case[0].tag for case in cases}


def test_junit_reports_verdicts_or_else_changes_from_a_baseline(check_user_rules, baseline_path):
    process = check_user_rules("--format", "junit", "-o", baseline_path)
    assert process.returncode == 2
    assert "user.verdict:error" in process.stderr
    assert get_result_tags(process.stdout) == {
        "pass": "system-out",
        "fail": "failure",
        "skip": "skipped",
        "error": "error",
    }
    [suite] = ElementTree.fromstring(process.stdout)
    expected_counts = {"tests": "4", "failures": "1", "errors": "1", "skipped": "1"}
    assert {name: suite.get(name) for name in expected_counts} == expected_counts

    baseline = replace_first_finding(clspec.load_report(baseline_path), verdict="crash")
    Report.merge([baseline, make_report("absent-1")]).save(baseline_path)
    process = check_user_rules("--format", "junit", "--expect", baseline_path)
    assert process.returncode == 1
    assert "Not compared: 1" in process.stderr
    assert get_result_tags(process.stdout) == {
        "pass": "failure",
        "fail": "system-out",
        "skip": "system-out",
        "error": "skipped",
        "present": "failure",
    }


def test_the_list_flag_prints_each_selected_rule(check_user_rules):
    process = check_user_rules("--list", "user.verdict:pass", "capture.scalar")
    user_line, shipped_line = process.stdout.splitlines()
    assert user_line == "user.verdict:pass\tA rule with non-ASCII text: só."
    assert shipped_line.startswith("capture.scalar\t")


@pytest.mark.parametrize(
    ("source", "expected_text"),
    [
        ("x = 1", "@clspec.rule"),
        ("raise SystemExit(0)", "SystemExit"),
        ("def", "SyntaxError"),
        ("import clspec\na, b = (clspec.rule('m.x')(f) for f in (len, abs))", "'m.x'"),
    ],
    ids=["no rules", "exits", "syntax error", "duplicate id"],
)
def test_an_invalid_rule_file_exits_with_2(tmp_path, monkeypatch, capsys, source, expected_text):
    monkeypatch.syspath_prepend(tmp_path)  # The command extends sys.path, and this restores it.
    (tmp_path / "rules.py").write_text(source)
    assert cli.main(["check", "--rules", str(tmp_path / "rules.py")]) == 2
    assert expected_text in capsys.readouterr().err
