"""Helpers that the three SYCL notebooks share."""

import os
from pathlib import Path

from clspec import sycl
from clspec.jupyter import replay
from clspec.jupyter.exercise import Wrong, is_being_graded
from clspec.jupyter.lab import SHIPPED_NOTEBOOKS

PRELUDE = "#include <sycl/sycl.hpp>\n#include <iostream>\n"


def need_compiler(notebook: str) -> None:
    """If DPC++ is missing, show how to install it, and replay `notebook`'s saved outputs."""
    try:
        sycl.compiler()
    except sycl.CompilerNotFound as error:
        if is_being_graded() or os.environ.get("CLSPEC_REQUIRE_SYCL") == "1":
            raise
        session_notebook = Path(os.environ.get("JPY_SESSION_NAME", notebook)).name
        paths = SHIPPED_NOTEBOOKS / "sycl" / notebook, Path(session_notebook)
        replay.start_replay(paths, "there is no SYCL compiler.", str(error))
    else:
        replay.stop_replay()


def get_stdout(result: sycl.Result) -> str:
    """Return what the program printed. Raise `Wrong` if it did not build or complete."""
    if result.status != "ok":
        error_lines = [line for line in result.log.splitlines() if "error" in line]
        actual = "\n".join([result.error, *error_lines[:3], result.stderr[:400]]).strip()
        raise Wrong("The program did not run to completion.", "a program that runs", actual)
    return result.printed
