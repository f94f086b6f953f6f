"""`clspec install`, from a local channel and, in the slow test, from conda-forge."""

import io
import json
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from signal import SIGINT, SIGKILL

import pytest

import clspec
from clspec import cli
from clspec.drivers.install import create_environment, get_install_directory
from kernels import wait_until

ARCHIVE_NAME = "example-1-0.tar.bz2"
PREFIX_PLACEHOLDER = "/placeholder/for/the/install/prefix"
INSTALL_SCRIPT = """
import pathlib, sys
from clspec.drivers.install import create_environment
create_environment(pathlib.Path(sys.argv[1]), ["example"])
"""


class ChannelHandler(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path.endswith(ARCHIVE_NAME):
            self.server.archive_requests.append(self.path)
            self.server.downloads_allowed.wait()
        super().do_GET()

    def log_message(self, *_):
        pass


class ChannelServer(ThreadingHTTPServer):
    """Serves `directory` on loopback. A package download blocks until `downloads_allowed`."""

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), partial(ChannelHandler, directory=directory))
        self.archive_requests = []
        self.downloads_allowed = threading.Event()

    def handle_error(self, *_):
        """Ignore the broken pipe that a killed client causes."""


def write_channel(directory):
    """Write a channel with one package, whose prefix.txt holds its own install prefix."""
    index = {"name": "example", "version": "1", "build": "0", "build_number": 0, "subdir": "noarch"}
    path_entry = {
        "_path": "prefix.txt",
        "path_type": "hardlink",
        "file_mode": "text",
        "prefix_placeholder": PREFIX_PLACEHOLDER,
    }
    files = {
        "info/index.json": json.dumps(index),
        "info/paths.json": json.dumps({"paths_version": 1, "paths": [path_entry]}),
        "prefix.txt": PREFIX_PLACEHOLDER,
    }
    subdirectory = directory / "noarch"
    subdirectory.mkdir(parents=True)
    with tarfile.open(subdirectory / ARCHIVE_NAME, "w:bz2") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    (subdirectory / "repodata.json").write_text(json.dumps({"packages": {ARCHIVE_NAME: index}}))


@pytest.fixture
def channel(tmp_path, monkeypatch):
    write_channel(tmp_path / "channel")
    with ChannelServer(tmp_path / "channel") as server:
        monkeypatch.setenv("CLSPEC_CHANNEL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.downloads_allowed.set()
        server.shutdown()


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "my data/example"


def list_file_names(directory):
    return sorted(path.name for path in directory.iterdir())


def assert_installed(prefix):
    assert (prefix / "prefix.txt").read_text() == str(prefix)
    assert list_file_names(prefix.parent) == [".lock", prefix.name]


def test_concurrent_installs_download_once(channel, prefix, run_python):
    channel.downloads_allowed.set()
    with ThreadPoolExecutor() as executor:
        futures = [executor.submit(run_python, "-c", INSTALL_SCRIPT, prefix) for _ in range(3)]
    for future in futures:
        process = future.result()
        assert process.returncode == 0, process.stderr
    assert len(channel.archive_requests) == 1
    assert_installed(prefix)


@pytest.mark.parametrize("stop_signal", [SIGINT, SIGKILL], ids=["SIGINT", "SIGKILL"])
def test_an_interrupted_install_leaves_no_prefix_and_can_be_repeated(channel, prefix, stop_signal):
    command = [sys.executable, "-c", INSTALL_SCRIPT, prefix]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        assert wait_until(lambda: channel.archive_requests, timeout=120)
        process.send_signal(stop_signal)
    assert not prefix.exists()
    channel.downloads_allowed.set()
    create_environment(prefix, ["example"])
    assert_installed(prefix)


def test_a_failed_install_exits_with_2_and_names_the_channel_variable(channel, run_python):
    process = run_python("-m", "clspec", "install", "pocl")
    assert process.returncode == 2
    assert "CLSPEC_CHANNEL" in process.stderr
    assert list_file_names(get_install_directory("pocl").parent) == [".lock"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="DPC++ needs x86-64")
@pytest.mark.usefixtures("channel")
class TestInstallingDpcpp:
    def test_a_path_with_a_space_is_refused_before_any_download(
        self, tmp_path, monkeypatch, capsys
    ):
        monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "my data"))
        assert cli.main(["install", "sycl"]) == 2
        assert "XDG_DATA_HOME" in capsys.readouterr().err
        assert not (tmp_path / "my data").exists()

    def test_the_licence_notice_is_printed_first(self, run_python):
        assert "proprietary" in run_python("-m", "clspec", "install", "sycl").stdout

    def test_a_broken_installation_exits_with_2_and_names_its_directory(self, capsys):
        directory = get_install_directory("sycl")
        directory.mkdir(parents=True)
        assert cli.main(["install", "sycl"]) == 2
        assert str(directory) in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="CI uses conda-forge on x86-64 only")
def test_installed_pocl_works_in_an_empty_home_with_no_system_linker(tmp_path):
    home = tmp_path / "my home"
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("XDG_", "CLSPEC_ADD"))
    }
    environment |= {"HOME": str(home), "PATH": "", "CLSPEC_ONLY": "pocl-7.1"}

    def run_clspec(*arguments):
        command = [sys.executable, "-m", "clspec", *arguments]
        return subprocess.run(command, env=environment).returncode

    assert run_clspec("devices") == 1
    assert run_clspec("install", "pocl") == 0
    assert run_clspec("check", "capture.scalar", "-o", tmp_path / "report.json") == 0
    [finding] = clspec.load_report(tmp_path / "report.json")
    assert finding.verdict == "conforms"

    # A repeated install succeeds without a channel.
    environment["CLSPEC_CHANNEL"] = (tmp_path / "absent").as_uri()
    assert run_clspec("install", "pocl") == 0
    assert run_clspec("install", "pocl", "--if-needed") == 0

    shutil.rmtree(home / ".local/share/clspec/pocl-7.1")
    assert run_clspec("devices") == 1
