"""`clspec compare`: its output, its exit codes and its progress indicator."""

import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest

import clspec
from cell_magic import ADD, run_cell_magic
from clspec import Out, cli
from kernels import ENDLESS

BASE_VARIANT = "-D N=0"
TWO_ULP_VARIANT = "-D N=0x1p-22f"


@pytest.fixture
def run_compare(tmp_path, monkeypatch, fast_device):
    """Run the command on `ADD`, and return its exit code."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my add.cl").write_text(ADD)

    def run_command(*arguments):
        return cli.main(["compare", "my add.cl", "--device", fast_device.name, *arguments])

    return run_command


def list_outputs(grid):
    return [result.outputs["out"].tolist() for result in grid]


def test_the_command_and_the_magic_give_the_outputs_of_compare(run_compare, fast_device, capsys):
    variants = [BASE_VARIANT, TWO_ULP_VARIANT]
    grid = clspec.compare(ADD, [3], -2.0, Out(1), variants=variants, devices=fast_device)
    expected = list_outputs(grid)

    np.save("x.npy", np.array([3], "f4"))
    flags = ["--variant", BASE_VARIANT, "--variant", TWO_ULP_VARIANT]
    assert run_compare("x.npy", "-2e0", *flags, "Out(1)", "--json") == 1
    assert [cell["outputs"]["out"] for cell in json.loads(capsys.readouterr().out)] == expected

    line = f"[3, ] y Out(1) --variant '{BASE_VARIANT}' --variant '{TWO_ULP_VARIANT}'"
    assert list_outputs(run_cell_magic(fast_device, line, ADD, y=-2.0)) == expected


@pytest.mark.parametrize(
    ("variant", "flags", "exit_code"),
    [
        ("-D N=0.f", [], 0),
        (TWO_ULP_VARIANT, ["--max-ulps", "2"], 0),
        (TWO_ULP_VARIANT, ["--max-ulps", "1"], 1),
        ("-D N=undeclared", [], 1),
    ],
    ids=["equal", "within tolerance", "beyond tolerance", "build error"],
)
def test_the_exit_code_is_1_only_if_there_is_a_problem(run_compare, variant, flags, exit_code):
    variant_flags = ["--variant", BASE_VARIANT, "--variant", variant]
    assert run_compare("[1]", "0", "Out(1)", *variant_flags, *flags) == exit_code


def test_an_invalid_input_is_quoted_and_exits_with_2(run_compare, capsys):
    assert run_compare("__import__('os')", "0", "Out(1)") == 2
    assert "__import__('os')" in capsys.readouterr().err


def test_without_inputs_each_language_version_is_built(run_compare, capsys):
    assert run_compare("--options", "-D N=0", "--json") == 0
    cells = json.loads(capsys.readouterr().out)
    variants = [cell["variant"] for cell in cells]
    assert variants == ["", "-cl-std=CL1.2", "-cl-std=CL2.0", "-cl-std=CL3.0"]
    assert cells[0]["status"] == "ok"
    assert cells[0]["outputs"] == {}


def test_without_inputs_a_source_that_never_builds_exits_with_1(run_compare, capsys):
    assert run_compare() == 1
    assert "-cl-std=CL3.0" in capsys.readouterr().out


def test_progress_is_shown_only_if_stderr_is_a_terminal(tmp_path, fast_device):
    path = tmp_path / "endless.cl"
    path.write_text(ENDLESS)
    command = [sys.executable, "-m", "clspec", "compare", path, "[1]"]
    command += ["--variant=", "--timeout", "2", "--json"]
    environment = os.environ | {"CLSPEC_ONLY": fast_device.name}
    controller_fd, terminal_fd = pty.openpty()
    with (
        subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=terminal_fd
        ) as terminal_process,
        subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as piped_process,
    ):
        stdout, _ = terminal_process.communicate()
        _, piped_stderr = piped_process.communicate()
    os.close(terminal_fd)
    terminal_text = os.read(controller_fd, 1 << 16).decode()
    os.close(controller_fd)
    assert json.loads(stdout)[0]["status"] == "timeout"
    assert "0 of 1" in terminal_text
    assert terminal_text.endswith("\r\x1b[K")  # Erases the line.
    assert piped_stderr == b""
