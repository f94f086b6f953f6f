"""Start a JupyterLab server on loopback, with a temporary home directory."""

import contextlib
import json
import os
import socket
import subprocess
import urllib.request

import platformdirs

from kernels import wait_until

OFFLINE_FLAGS = [
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]


class Server:
    """`info` is the content of the server's jpserver-*.json file."""

    def __init__(self, info, process):
        self.info = info
        self.process = process

    def make_url(self, path):
        return f"{self.info['url']}{path}?token={self.info['token']}"

    def get(self, path, token=True):
        """Send a GET request, bypassing any proxy. With `token` false, it is unauthenticated."""
        headers = {"Authorization": f"token {self.info['token']}"} if token else {}
        request = urllib.request.Request(self.info["url"] + path, headers=headers)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return opener.open(request, timeout=30)

    def is_responding(self):
        try:
            self.get("api/status").close()
        except OSError:
            return False
        return True


@contextlib.contextmanager
def start_lab_server(command, home):
    """Run `command`, a `clspec lab` command line, with HOME set to `home`. Yield a `Server`."""
    port = _find_free_port()
    runtime_directory = home / f"runtime-{port}"
    variables = {
        "HOME": home,
        # The real directories hold the build caches, and what `clspec install` has installed.
        "XDG_CACHE_HOME": platformdirs.user_cache_path(),
        "XDG_DATA_HOME": platformdirs.user_data_path(),
        # Jupyter would otherwise keep its kernel specs and notebook signatures in XDG_DATA_HOME.
        "JUPYTER_DATA_DIR": home / "jupyter-data",
        "JUPYTER_RUNTIME_DIR": runtime_directory,
    }
    process = subprocess.Popen(
        [*command, "--no-browser", f"--port={port}", "--expose-app-in-browser", *OFFLINE_FLAGS],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        cwd=home,
    )
    try:
        info = wait_until(lambda: _read_server_info(runtime_directory), timeout=120)
        assert info, f"JupyterLab wrote no jpserver-*.json in {runtime_directory}"
        server = Server(info, process)
        assert wait_until(server.is_responding), f"no response from {info['url']}"
        yield server
    finally:
        process.terminate()
        process.wait(60)


def _find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def _read_server_info(runtime_directory):
    """Return None until the server has finished writing its file."""
    for path in runtime_directory.glob("jpserver-*.json"):
        with contextlib.suppress(json.JSONDecodeError):
            return json.loads(path.read_text())
    return None
