"""The manual's examples run, and the package's imports follow the documented layers."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def extract_code(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    blocks = re.findall(rf"(?s)```{language}\n(.*?)```", text)
    assert blocks
    return "\n".join(blocks)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/api.md",
        "docs/architecture.md",
        "docs/reports.md",
        "docs/teaching.md",
        pytest.param("docs/sycl.md", marks=pytest.mark.sycl),
    ],
)
def test_python_examples_run(page, run_python, tmp_path, cpu, fast_device):
    (tmp_path / "main.cpp").write_text("int answer(); int main() { return answer() - 42; }")
    (tmp_path / "kernel.cpp").write_text("int answer() { return 42; }")
    code = extract_code(page, "python")
    process = run_python("-c", code, cwd=tmp_path, CLSPEC_ONLY=f"{cpu},{fast_device}")
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("page", ["docs/commands.md", "docs/ci.md"])
def test_shell_examples_run(page, tmp_path, fast_device):
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": search_path, "CLSPEC_ONLY": fast_device.name}
    script = extract_code(page, "sh")
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, check=True)


def test_each_subpackage_imports_only_from_lower_layers():
    architecture = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    layers = re.findall(r"(?m)^\| `(\w+)/` \|", architecture)
    for path in ROOT.glob("clspec/*/*.py"):
        own_layer = path.parent.name
        allowed_layers = layers[layers.index(own_layer) :]
        for node in ast.walk(ast.parse(path.read_bytes())):
            if not isinstance(node, ast.ImportFrom):
                continue
            if own_layer == "course" and node.module == "clspec":
                continue  # It uses the public names, as a notebook does.
            package, layer, *_ = f"{node.module}.{node.names[0].name}".split(".")
            assert package != "clspec" or layer in allowed_layers, (path, layer)
