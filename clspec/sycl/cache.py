"""Compile one file, unless an identical compilation is in the cache."""

import hashlib
import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import platformdirs

from clspec.core.files import write_atomically
from clspec.sycl.toolchain import CommandResult

MAX_CACHE_BYTES = 500_000_000

#: Runs the compiler on the file, with its options and then the given arguments.
type CompilerCall = Callable[..., CommandResult]


def save_source(name: str, text: str, fallback_directory: Path) -> Path:
    """Write `text` to a path that depends only on it: DPC++ orders device images by path."""
    content = text.encode()
    relative_path = Path("sources", name, hashlib.sha256(content).hexdigest()[:32], name)
    try:
        return write_atomically(_get_cache_directory() / relative_path, content)
    except OSError:  # A read-only cache costs only time.
        return write_atomically(fallback_directory / relative_path, content)


def compile_cached(
    call_compiler: CompilerCall, source: Path, output: Path
) -> tuple[CommandResult, bool]:
    """Return the result, and whether it was cached. `output` is in the compiler's TMPDIR."""
    key = _compute_cache_key(call_compiler, source, output.parent)
    entry_path = _get_cache_directory() / key
    with suppress(OSError, BadZipFile, KeyError), ZipFile(entry_path) as entry:
        cached = CommandResult(int(entry.read("code")), "", entry.read("log").decode())
        output.write_bytes(entry.read("object"))
        with suppress(OSError):
            os.utime(entry_path)
        return cached, True

    exit_code, stdout, stderr = call_compiler("-c", "-o", str(output))
    log = (stdout + stderr).replace(f"{source.parent}/", "")
    # An error in the source will recur. A full disk or a killed compiler need not.
    is_repeatable = exit_code == 0 or (exit_code == 1 and re.search(r"\d+ errors? generated", log))
    # Computing the key again detects a header that was edited during the compilation.
    if key and is_repeatable and key == _compute_cache_key(call_compiler, source, output.parent):
        content = BytesIO()
        with suppress(OSError):
            with ZipFile(content, "w") as entry:  # A zip file, for its checksums.
                entry.writestr("code", str(exit_code))
                entry.writestr("log", log)
                entry.writestr("object", b"" if exit_code else output.read_bytes())
            write_atomically(entry_path, content.getvalue())
    _evict_oldest_files()
    return CommandResult(exit_code, "", log), False


def _get_cache_directory() -> Path:
    return platformdirs.user_cache_path("clspec") / "sycl"


def _evict_oldest_files() -> None:
    """Keep the most recently used files, up to the limit. Other builds may be evicting too."""
    files = []
    for pattern in "?" * 64, "sources/*/*/[!.]*":
        for path in _get_cache_directory().glob(pattern):
            with suppress(OSError):
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size, path))
    total_size = 0
    for _, size, path in sorted(files, reverse=True):
        total_size += size
        if total_size > MAX_CACHE_BYTES:
            with suppress(OSError):
                path.unlink()
                path.parent.rmdir()  # Only a source's own directory is empty.


def _compute_cache_key(call_compiler: CompilerCall, source: Path, temporary_directory: Path) -> str:
    """Hash everything that the compilation depends on. Return "" if that cannot be determined.

    The compiler is queried each time, so nothing here lists the variables that it reads or the
    directories that it searches, and a new header that shadows an old one is detected.
    """
    # -### prints the real commands, with configuration files and the environment applied.
    plan = call_compiler("-c", "-###")
    # -M lists the files that the host and device passes read. -Eonly skips parsing them.
    dependencies = call_compiler("-M", "-Xclang", "-Eonly")
    if plan.exit_code != 0 or dependencies.exit_code != 0:
        return ""
    random_names = rf'{temporary_directory.name}/[^"]*|unique-prefix=\w+'
    inputs: list[object] = [re.sub(random_names, "", plan.stderr)]
    try:
        # The tools that the commands run, and any profile or plug-in that an option names.
        words = shlex.split(" ".join(re.findall("(?m)^ .*", plan.stderr)))
        names = {name for word in words for name in (word, word.partition("=")[2])}
        for name in sorted(filter(os.path.isfile, names - {str(source)})):
            status = Path(name).stat()
            inputs.append((status.st_size, status.st_mtime_ns))
        make_rules = re.sub(r"(?m)^#.*|\\\n", "", dependencies.stdout)
        for word in sorted(set(re.findall(r"(?:\\ |\S)+", make_rules))):
            if not word.endswith(":"):
                path = Path(re.sub(r"\\([ #])|\$(\$)", r"\1\2", word))  # Undoes make's escapes.
                inputs.append((path, hashlib.sha256(path.read_bytes()).digest()))
    except (OSError, ValueError):
        return ""
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()
