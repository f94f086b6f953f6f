"""clspec lab, devices, install and compare. Each imports only what it needs."""

import json
import os
import platform
import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path

import clspec

_INSTALL_NOTICES = {
    "pocl": "PoCL, a free OpenCL driver for CPUs. It is a download of about 130 MB.",
    "sycl": "Intel's DPC++, which is proprietary and comes under Intel's own licence. It is a "
    "download of about 750 MB, and takes 3.4 GB.",
}


def open_lab(parser: ArgumentParser, words: list[str]) -> int:
    """Open the notebooks in JupyterLab. Further arguments go to Jupyter."""
    from clspec.jupyter.lab import start_lab

    parser.add_argument(
        "--folder", type=Path, help="the directory for your copies of the notebooks"
    )
    parser.add_argument("--student", action="store_true", help="copies without outputs or answers")
    arguments, jupyter_arguments = parser.parse_known_args(words)
    start_lab(arguments.folder, jupyter_arguments, arguments.student)


def list_devices(parser: ArgumentParser, words: list[str]) -> int:
    """List the devices that work, and how to fix each unusable driver."""
    parser.add_argument("--json", action="store_true", help="print every query, as JSON")
    arguments = parser.parse_args(words)
    devices = clspec.devices()
    print(json.dumps(devices.as_json(), indent=1) if arguments.json else devices)
    return 0 if devices else 1


def compare_file(parser: ArgumentParser, words: list[str]) -> int:
    """Run a kernel or a pyopencl script on every driver and variant, and report any problem."""
    from clspec.analysis import request

    parser.add_argument("file", type=Path, metavar="FILE.cl|SCRIPT.py")
    request.add_compare_arguments(parser)
    parser.add_argument("--details", action="store_true", help="print logs and outputs too")
    parser.add_argument("--json", action="store_true", help="print JSON")
    arguments = request.parse_compare_arguments(parser, words)
    grid = request.create_request(arguments.file, arguments, {}).run_comparison()
    if arguments.save:
        grid.save(arguments.save)
    print(
        json.dumps(grid.as_json()) if arguments.json else grid.table().text(arguments.details),
        flush=True,
    )
    if not grid.problems():
        return 0
    if arguments.blame:
        print(f"\n{grid.blame()}", file=sys.stderr if arguments.json else sys.stdout)
    return 1


def install_component(parser: ArgumentParser, words: list[str]) -> int:
    """Install a driver (pocl) or a SYCL compiler (sycl) from conda-forge, for this user."""
    from clspec.drivers import install

    parser.add_argument("component", choices=install.COMPONENTS)
    parser.add_argument("--if-needed", action="store_true", help="not if there is one that works")
    arguments = parser.parse_args(words)
    component = arguments.component
    directory = install.get_install_directory(component)
    is_working = _is_pocl_working if component == "pocl" else _is_dpcpp_working
    if arguments.if_needed and is_working():
        return 0
    if not directory.exists():
        if component == "sycl" and (sys.platform, platform.machine()) != ("linux", "x86_64"):
            raise RuntimeError("DPC++ needs x86-64 Linux. Read the SYCL notebooks' saved outputs.")
        if component == "sycl" and " " in str(directory.resolve()):
            raise ValueError(
                f"DPC++'s driver cannot run from a path with a space, as in {directory}. "
                "Set XDG_DATA_HOME permanently to a directory without one."
            )
        print(f"Installing into {directory}: {_INSTALL_NOTICES[component]}", flush=True)
    install.create_environment(directory, install.COMPONENTS[component][1])
    if not is_working(directory):
        raise RuntimeError(
            f"The installation in {directory} does not work. Delete that directory and install it "
            "again; for a driver, `clspec devices` gives the cause."
        )
    print(f"It is installed in {directory}. To remove it, delete that directory.")
    return 0


def _is_pocl_working(prefix: Path = Path("/")) -> bool:
    os.environ["CLSPEC_ONLY"] = "pocl"  # Overrides the user's own selection.
    devices = clspec.devices(refresh=True)
    return any(Path("/", device.library).is_relative_to(prefix.resolve()) for device in devices)


def _is_dpcpp_working(prefix: Path | None = None) -> bool:
    try:
        icpx = prefix / "bin/icpx" if prefix else clspec.sycl.compiler()
        return subprocess.run([icpx, "--version"], capture_output=True).returncode == 0
    except (OSError, clspec.sycl.CompilerNotFound):
        return False
