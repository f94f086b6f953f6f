"""`clspec lab` in a checkout, and the copying of notebooks."""

import sys
from pathlib import Path
from urllib.error import HTTPError

import pytest

from clspec.jupyter.lab import copy_notebooks
from server import start_lab_server

ROOT = Path(__file__).parents[1]


def test_an_upgrade_never_overwrites_an_edited_notebook(tmp_path):
    shipped_directory = tmp_path / "shipped"
    user_directory = tmp_path / "my notebooks"
    (shipped_directory / "sycl").mkdir(parents=True)

    def install_release(content):
        for name in "a.ipynb", "sycl/b.ipynb":
            (shipped_directory / name).write_text(content)
        return copy_notebooks(shipped_directory, user_directory)

    def read_user_notebooks():
        return [path.read_text() for path in sorted(user_directory.rglob("*.ipynb"))]

    assert install_release("v1") == []
    assert read_user_notebooks() == ["v1", "v1"]
    (user_directory / "a.ipynb").write_text("edited")
    assert install_release("v1") == []
    assert read_user_notebooks() == ["edited", "v1"]
    [message] = install_release("v2")
    assert "a.ipynb" in message
    assert read_user_notebooks() == ["edited", "v2", "v2"]
    assert install_release("v2") == []
    assert read_user_notebooks() == ["edited", "v2", "v2"]


def test_the_server_listens_on_loopback_and_requires_its_token(tmp_path):
    with start_lab_server([sys.executable, "-m", "clspec", "lab"], tmp_path) as server:
        assert server.info["hostname"] == "127.0.0.1"
        assert Path(server.info["root_dir"]) == ROOT / "notebooks"
        assert server.get("").url.endswith("/lab/tree/00_your_drivers.ipynb")
        with pytest.raises(HTTPError) as error_info:
            server.get("api/contents", token=False)
        assert error_info.value.code == 403
