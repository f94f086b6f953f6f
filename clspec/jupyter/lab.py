"""Copy the notebooks to a directory where the user can edit them, and start JupyterLab there."""

import hashlib
import json
import os
import sys
from pathlib import Path
from typing import NoReturn

from clspec.core.files import write_atomically

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_IS_INSTALLED = (_PACKAGE_DIRECTORY / "notebooks").is_dir()
SHIPPED_NOTEBOOKS = (
    _PACKAGE_DIRECTORY if _IS_INSTALLED else _PACKAGE_DIRECTORY.parent
) / "notebooks"


def start_lab(directory: Path | None, arguments: list[str], for_student: bool) -> NoReturn:
    """A checkout's notebooks are opened in place. An installed package's are copied."""
    default = Path.home() / "clspec-notebooks" if _IS_INSTALLED else SHIPPED_NOTEBOOKS
    directory = (
        directory or (Path.home() / "clspec-student" if for_student else default)
    ).resolve()
    if directory != SHIPPED_NOTEBOOKS:
        notes = copy_notebooks(SHIPPED_NOTEBOOKS, directory, for_student)
        print(f"Your notebooks are in {directory}", *notes, sep="\n", flush=True)
    elif for_student:
        raise ValueError("That directory holds the originals. Pass --student another --folder.")
    # Each default, under every flag with which the user may have overridden it.
    defaults = {
        ("--ip", "--ServerApp.ip"): "127.0.0.1",
        ("--ServerApp.root_dir", "--notebook-dir"): directory,
        ("--LabApp.extra_labextensions_path",): _PACKAGE_DIRECTORY / "jupyter/labextensions",
        ("--LabApp.default_url",): "/lab/tree/00_your_drivers.ipynb",
    }
    if os.geteuid() == 0:
        defaults["--ServerApp.allow_root", "--allow-root"] = True
    user_flags = {argument.partition("=")[0] for argument in arguments}
    added = [
        f"{flags[0]}={value}" for flags, value in defaults.items() if user_flags.isdisjoint(flags)
    ]
    os.environ.setdefault("JUPYTER_PREFER_ENV_PATH", "1")  # This environment's kernel has clspec.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "jupyterlab", *added, *arguments])


def copy_notebooks(source_directory: Path, directory: Path, for_student: bool = False) -> list[str]:
    """Update `directory`, replacing only the files that are unchanged since some release.

    Returns a message for each new notebook that was written beside an edited one.
    """
    manifest = directory / ".clspec-originals"
    original_digests = manifest.read_text().split() if manifest.exists() else []
    notes = []
    for source in sorted(source_directory.glob("**/[!.]*.ipynb")):
        if ".ipynb_checkpoints" in source.parts:
            continue
        content = source.read_bytes()
        if for_student:
            content = make_student_copy(content)
        digest = hashlib.sha256(content).hexdigest()
        target = directory / source.relative_to(source_directory)
        existing_digest = target.exists() and hashlib.sha256(target.read_bytes()).hexdigest()
        if existing_digest and existing_digest not in (digest, *original_digests):
            new_target = target.with_stem(f"{target.stem}.new-{digest[:6]}")
            if digest in original_digests or new_target.exists():
                continue
            notes.append(f"Your {target.name} is kept. The new version is {new_target.name}.")
            target = new_target
        if existing_digest != digest:  # Another JupyterLab may have an identical file open.
            write_atomically(target, content)
        if digest not in original_digests:
            with manifest.open("a") as file:
                print(digest, file=file)
    return notes


def make_student_copy(content: bytes) -> bytes:
    """Remove a notebook's outputs, its answers, and the assertions that reveal answers."""
    notebook = json.loads(content)
    notebook["cells"] = [
        cell | {"outputs": [], "execution_count": None} if cell["cell_type"] == "code" else cell
        for cell in notebook["cells"]
        if {"answer", "assertions"}.isdisjoint(cell["metadata"].get("tags", ()))
    ]
    return f"{json.dumps(notebook, indent=1, ensure_ascii=False)}\n".encode()
