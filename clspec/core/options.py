"""Parse option strings; what each math option permits and implies; DPC++'s -O levels."""

import re
import shlex
from functools import lru_cache

from clspec.core.diagnostics import ArgumentError

MAX_OPTIONS_BYTES = 64 << 10
#: What each floating-point option permits the compiler to do, strongest first.
MATH_OPTIONS = {
    "-cl-fast-relaxed-math": "everything that unsafe math and finite math permit, together",
    "-cl-unsafe-math-optimizations": "algebra that breaks IEEE 754, and less accurate functions",
    "-cl-finite-math-only": "assuming that no input or result is a NaN or an infinity",
    "-cl-no-signed-zeros": "treating -0.0 and +0.0 as the same number",
    "-cl-mad-enable": "computing a*b+c with mad, which only the embedded profile lets be inexact",
    "-cl-denorms-are-zero": "flushing denormal numbers to zero",
}
#: The options that each option enables directly.
IMPLIED_OPTIONS = {
    "-cl-fast-relaxed-math": ("-cl-unsafe-math-optimizations", "-cl-finite-math-only"),
    "-cl-unsafe-math-optimizations": (
        "-cl-no-signed-zeros",
        "-cl-mad-enable",
        "-cl-denorms-are-zero",
    ),
}
#: The options that name an include directory. Only the first is standard.
INCLUDE_FLAGS = "-I", "-isystem", "-iquote", "-idirafter"
# For each back end: what -O0 becomes, and what -O1 to -O3 become. The source is intel/llvm's
# sycl/doc/design/PropagateCompilerFlagsToRuntime.md.
_BACKEND_OPTIONS = {
    "opencl": ("-cl-opt-disable", ""),
    "level_zero": ("-ze-opt-disable", "-ze-opt-level=2"),
    "cuda": ("", ""),
    "hip": ("", ""),
}


def backend_options(level: str, backend: str) -> str:
    """Return the option that DPC++ passes to `backend` for code compiled at the host's `level`.

    A level that the back end cannot express gives "", without a warning: nobody could act on one.
    """
    if level not in ("-O0", "-O1", "-O2", "-O3"):
        raise ValueError(f"Unknown level {level!r}: use -O0, -O1, -O2 or -O3.")
    if backend not in _BACKEND_OPTIONS:
        raise ValueError(f"Unknown back end {backend!r}: use one of {', '.join(_BACKEND_OPTIONS)}.")
    return _BACKEND_OPTIONS[backend][level != "-O0"]


def validate_options(options: str, keyword: str = "options") -> None:
    if not isinstance(options, str):
        raise ArgumentError(keyword, f'pass one string, such as "-D N=4 -w", not {options!r:.60}.')
    if "\0" in options or len(options) > MAX_OPTIONS_BYTES:
        raise ArgumentError(keyword, f"pass under {MAX_OPTIONS_BYTES >> 10} KiB, with no NUL.")


def join_options(*options: str) -> str:
    """Concatenate option strings, leaving each one unchanged."""
    return " ".join(filter(None, options))


@lru_cache(maxsize=256)
def split_flags(options: str) -> tuple[str, ...]:
    """Split `options` into flags as they were written. "-D N=4" is one flag."""
    flags: list[str] = []
    for word in re.findall(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\S)+""", options):
        if flags and flags[-1] in ("-D", "-U", "-include", *INCLUDE_FLAGS):
            word = f"{flags.pop()} {word}"
        flags.append(word)
    return tuple(flags)


def get_flag_values(options: str, *prefixes: str) -> list[str]:
    """Return the unquoted value of each flag in `options` that starts with one of `prefixes`."""
    return [
        _remove_quotes(flag.removeprefix(prefix).strip())
        for flag in split_flags(options)
        for prefix in prefixes
        if flag.startswith(prefix) and flag != prefix
    ]


@lru_cache(maxsize=256)
def remove_math_options(options: str) -> str:
    return join_options(*(flag for flag in split_flags(options) if flag not in MATH_OPTIONS))


def _remove_quotes(word: str) -> str:
    try:
        return " ".join(shlex.split(word))
    except ValueError:  # The driver reports an unclosed quote.
        return word
