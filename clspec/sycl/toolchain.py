"""Locate DPC++, and run it and its programs in the environment that they need."""

import contextlib
import os
import shutil
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from clspec.drivers.install import get_install_directory
from clspec.drivers.process import DriverTimeout, Job, Worker
from clspec.worker import serve

_CONDA_TARGET = "x86_64-conda-linux-gnu"


class CompilerNotFound(RuntimeError):
    """DPC++ is not installed, or is not where CLSPEC_ICPX says."""


class CommandResult(NamedTuple):
    #: Negative for a signal, and None for a timeout.
    exit_code: int | None
    stdout: str
    stderr: str


def compiler() -> Path:
    """Find `icpx`: by CLSPEC_ICPX, PATH, the Python or conda prefix, or `clspec install sycl`."""
    prefixes = sys.prefix, os.environ.get("CONDA_PREFIX"), get_install_directory("sycl")
    candidates = ["icpx", *(f"{prefix}/bin/icpx" for prefix in prefixes if prefix)]
    problem = "No SYCL compiler: DPC++ (icpx) was not found."
    if override := os.environ.get("CLSPEC_ICPX"):
        candidates = [str(Path(override).expanduser())]
        problem = f"CLSPEC_ICPX is {override!r}, which is not a program. Set it to DPC++'s icpx."
    for path in filter(None, map(shutil.which, candidates)):
        return Path(path).resolve()
    raise CompilerNotFound(
        f"{problem} On x86-64 Linux, run `clspec install sycl`, or `make sycl` in a clone."
    )


def get_base_command(icpx: Path) -> list[str]:
    """A conda installation uses its own C++ library, and so does not need g++."""
    prefix = icpx.parents[1]
    sysroot = prefix / _CONDA_TARGET / "sysroot"
    flags = [f"--gcc-toolchain={prefix}", f"--sysroot={sysroot}", f"--target={_CONDA_TARGET}"]
    return [str(icpx), *(flags if sysroot.is_dir() else []), "-fsycl"]


def run_command(
    icpx: Path, command: list[str], variables: Mapping[str, str], timeout: float
) -> CommandResult:
    """Run `command` with DPC++'s tools, runtime and driver, and with these extra `variables`.

    It runs under a worker, whose supervisor limits its time and output, and kills its children.
    """
    prefix = icpx.parents[1]
    environment = dict(os.environ)
    for name, directory in {"PATH": "bin", "LD_LIBRARY_PATH": "lib"}.items():
        environment[name] = os.pathsep.join(
            filter(None, (str(prefix / directory), environment.get(name)))
        )
    vendors = prefix / "etc/OpenCL/vendors"
    if any(vendors.glob("*.icd")):
        environment["OCL_ICD_VENDORS"] = str(vendors)
        environment.pop("OCL_ICD_FILENAMES", None)
    job = Job(
        partial(serve.run_command, command, {**environment, **variables}),
        timeout,
        is_user_code=True,
    )
    with contextlib.closing(Worker("no driver")) as worker:
        try:
            return CommandResult(*worker.call(job)[:3])
        except DriverTimeout as error:
            return CommandResult(None, error.printed, error.log)
