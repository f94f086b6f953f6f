"""No verdict and no exit code depends on the wording of a message."""

import json
from pathlib import Path

import pytest

import clspec
from garble import copy_garbled_package

# The exit code of `clspec compare`, the first problem's kind, its cause, and the exit code of
# reproduce.py.
EXPECTED_VERDICTS = {
    "overrun": (1, "failed", "failed", 2),
    "invalid access": (1, "failed", "failed", 1),
    "invalid read": (1, "wrong", "failed", 1),
    "race": (1, "race", "race", 1),
    "unwritten": (1, "unwritten", "unwritten", 2),
    "read before write": (1, "unwritten", "unwritten", 2),
    "bad argument": (2, None, None, None),
    "timeout": (1, "failed", "failed", None),
    "option change": (1, "changed", "options", 1),
    "no change": (0, None, None, 0),
}


def summarise_verdict(verdict):
    first_kind = next(iter(verdict.get("problems", [])), None)
    return verdict["compare"], first_kind, verdict.get("cause"), verdict.get("reproduce")


@pytest.mark.slow
def test_rewording_every_message_changes_no_verdict_or_exit_code(
    cpu, simulator, run_python, tmp_path
):
    def run_scenarios(package_directory, output_directory):
        output_directory.mkdir()
        process = run_python(
            Path(__file__).with_name("verdicts.py"),
            cpu,
            simulator,
            output_directory,
            PYTHONPATH=package_directory.parent,
            CLSPEC_ONLY=f"{cpu},{simulator}",
        )
        assert process.returncode == 0, process.stderr
        record = json.loads((output_directory / "record.json").read_text())
        assert Path(record["package"]).parent == package_directory
        return record

    original_package = Path(clspec.__file__).parent
    garbled_package = tmp_path / "site-packages" / "clspec"
    copy_garbled_package(original_package, garbled_package)
    original = run_scenarios(original_package, tmp_path / "original")
    garbled = run_scenarios(garbled_package, tmp_path / "garbled")

    summaries = {name: summarise_verdict(verdict) for name, verdict in original["verdicts"].items()}
    assert summaries == EXPECTED_VERDICTS
    assert garbled["verdicts"] == original["verdicts"]
    for name, messages in original["messages"].items():
        assert any(messages), name
        assert set(messages).isdisjoint(garbled["messages"][name]), name
