"""Locating DPC++, and the behaviour without it."""

import sys
from pathlib import Path

import pytest

from clspec import sycl
from clspec.drivers.install import get_install_directory

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("location", ["PATH", "CONDA_PREFIX", "sys.prefix", "clspec install"])
def test_the_compiler_is_found_in_each_location(tmp_path, monkeypatch, location):
    monkeypatch.delenv("CLSPEC_ICPX", raising=False)
    for variable in "PATH", "CONDA_PREFIX", "XDG_DATA_HOME":
        monkeypatch.setenv(variable, str(tmp_path / "empty"))
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "empty"))
    prefix = tmp_path / "prefix"
    match location:
        case "PATH":
            monkeypatch.setenv("PATH", str(prefix / "bin"))
        case "CONDA_PREFIX":
            monkeypatch.setenv("CONDA_PREFIX", str(prefix))
        case "sys.prefix":
            monkeypatch.setattr(sys, "prefix", str(prefix))
        case "clspec install":
            prefix = get_install_directory("sycl")
    executable = tmp_path / "icpx"
    executable.touch(0o755)
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin/icpx").symlink_to(executable)
    assert sycl.compiler() == executable.resolve()


def test_a_missing_compiler_raises_an_error_with_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setenv("CLSPEC_ICPX", str(tmp_path / "icpx"))
    with pytest.raises(sycl.CompilerNotFound, match=r"CLSPEC_ICPX.*clspec install sycl.*make sycl"):
        sycl.run("int main() {}")


@pytest.mark.parametrize(
    ("require_sycl", "exit_code", "outcome"), [(None, 0, "SKIPPED"), ("1", 1, "ERROR")]
)
def test_without_a_compiler_the_notebooks_are_skipped_unless_required(
    tmp_path, run_python, require_sycl, exit_code, outcome
):
    command = ["-m", "pytest", "-x", "-p", "no:cacheprovider", "--nbval", "notebooks/sycl"]
    process = run_python(
        *command, cwd=ROOT, CLSPEC_ICPX=tmp_path / "icpx", CLSPEC_REQUIRE_SYCL=require_sycl
    )
    assert process.returncode == exit_code
    assert outcome in process.stdout
    assert "make sycl" in process.stdout
    assert "passed" not in process.stdout
