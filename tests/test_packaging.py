"""An installed package has its templates and notebooks, and declares its dependencies."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from server import start_lab_server

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
BIN_DIRECTORY = Path(sys.executable).parent


@pytest.fixture(autouse=True)
def unset_pythonpath(monkeypatch):
    """A checkout on PYTHONPATH would shadow the installed package."""
    monkeypatch.delenv("PYTHONPATH", raising=False)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A new git repository with a copy of the working tree, including uncommitted changes."""
    directory = tmp_path_factory.mktemp("repository")
    list_command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(list_command, cwd=ROOT, text=True).splitlines():
        if (ROOT / name).exists():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in ["init", "-q"], ["add", "-A"], ["commit", "-qm", "test"]:
        subprocess.run([*git, *arguments], cwd=directory, check=True)
    return directory


def assert_installation_works(clspec_command, home):
    check_command = [*clspec_command, "check", "capture.scalar", "--format=html"]
    subprocess.run(check_command, cwd=home, check=True)
    with start_lab_server([*clspec_command, "lab"], home) as server:
        assert Path(server.info["root_dir"]) == home / "clspec-notebooks"
        assert b"optional_features.ipynb" in server.get("api/contents/sycl").read()


def test_an_installed_wheel_opens_a_copy_of_the_notebooks_and_keeps_edits(repository, tmp_path):
    subprocess.run([sys.executable, "-m", "build", "-o", tmp_path, repository], check=True)
    [wheel] = tmp_path.glob("*.whl")
    environment = tmp_path / "env"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    install_command = [BIN_DIRECTORY / "uv", "pip", "install", "-q", "--python", environment, wheel]
    subprocess.run(install_command, check=True)
    clspec_command = [environment / "bin/clspec"]
    assert_installation_works(clspec_command, tmp_path)

    notebook = tmp_path / "clspec-notebooks/00_your_drivers.ipynb"
    edited_content = notebook.read_bytes() + b"\n"
    notebook.write_bytes(edited_content)
    with start_lab_server([*clspec_command, "lab"], tmp_path):
        assert notebook.read_bytes() == edited_content


def test_uvx_with_a_git_url_opens_a_copy_of_the_notebooks(repository, tmp_path):
    url = f"git+{repository.as_uri()}"
    clspec_command = [BIN_DIRECTORY / "uvx", "--python", sys.executable, "--from", url, "clspec"]
    assert_installation_works(clspec_command, tmp_path)
