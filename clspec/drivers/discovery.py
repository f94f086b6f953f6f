"""Find the drivers' libraries, without loading any."""

import os
import sys
from pathlib import Path

import pyopencl

from clspec.drivers.install import get_install_directory

#: The environment variables that name further libraries, .icd files or directories of them.
PATH_VARIABLES = "CLSPEC_ADD_DRIVERS", "OCL_ICD_FILENAMES", "OCL_ICD_VENDORS"
_SYSTEM_VENDORS = Path("/etc/OpenCL/vendors")


def find_libraries() -> dict[str, bool]:
    """Map each library's path or bare name to whether it is a guess, which may fail silently."""
    prefixes = sys.prefix, os.environ.get("CONDA_PREFIX"), get_install_directory("pocl")
    directories = [Path(prefix, "etc/OpenCL/vendors") for prefix in prefixes if prefix]
    directories += [Path(pyopencl.__file__).with_name(".libs"), _SYSTEM_VENDORS]
    paths = [*filter(Path.is_dir, directories)]
    for variable in PATH_VARIABLES:
        entries = os.environ.get(variable, "").split(os.pathsep)
        paths += [Path(entry).expanduser() for entry in entries if entry]
    libraries: dict[str, bool] = {}
    for path in paths:
        for file in sorted(path.glob("*.icd")) if path.is_dir() else [path]:
            libraries.setdefault(*_resolve_library(file))
    libraries.setdefault("libnvidia-opencl.so.1", True)  # Containers omit its .icd file.
    return libraries


def _resolve_library(path: Path) -> tuple[str, bool]:
    """Return the library that `path` is or names, and whether that is a guess."""
    library = path
    is_guess = False
    if path.suffix == ".icd":
        icd = path if path.exists() else _SYSTEM_VENDORS / path
        try:
            content = icd.read_bytes()[:4096].decode("utf-8-sig", "surrogateescape")
            library = Path(content.strip().splitlines()[0])
        except (OSError, IndexError):
            return str(icd), False  # Loading this fails, with a message that names the file.
        # A wheel's file holds a bare name, relative to its own directory. Intel's holds a
        # placeholder: the library is in the environment's lib, or absent for the FPGA emulator.
        is_guess = "anaconda1anaconda2anaconda3" in str(library)
        path = icd.parent / (Path("../../../lib", library.name) if is_guess else library)
    return str(path.resolve() if path.exists() else library), is_guess
