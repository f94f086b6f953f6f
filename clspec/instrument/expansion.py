"""A program as its compiler sees it, with no macros or headers left, and each line's origin."""

import io
import re
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

import pcpp

from clspec.core import options, scan
from clspec.core.build import Build
from clspec.core.diagnostics import SourceLocation

MOST_CHARACTERS = 300_000


class LineNotFound(Exception):
    """Why no line can be named, as the end of a sentence."""


def drivers_macros(build: Build) -> list[str]:
    """The names that an #if may depend on, and that only the driver can have defined."""
    own, code = scan.macros(build.text), scan.without_comments(build.text)
    pending = re.findall(r"(?m)^[ \t]*#[ \t]*(?:if|ifdef|ifndef|elif)\b(.*)", code)
    names: set[str] = set()
    while pending:
        new = set(re.findall(r"\b[A-Za-z_]\w*", pending.pop())) - names
        pending += [own[name] for name in new & own.keys()]
        names |= new
    return sorted(names - own.keys() - {"defined"})


def expand(build: Build, prelude: str, defined: Iterable[str]) -> tuple[str, list[SourceLocation]]:
    """The text, and a place for each of its lines. Each of `defined` is "NAME value"."""
    source, reader = build.sources[0], _Preprocessor(build)
    _check_size(build.text)
    folders = ".", *options.get_flag_values(build.options, *options.INCLUDE_FLAGS)
    reader.path = [str(source.directory / each) for each in folders]
    for each in options.get_flag_values(build.options, "-D"):
        reader.define(each.replace("=", " ", 1) if "=" in each else f"{each} 1")
    for each in defined:
        reader.define(each)
    lines, places = [], []
    for name, text in (("prelude", prelude), ("", source.text)):
        tokens = reader.parsegen(reader.keep(name, name, text), name, name)
        for (path, number), run in groupby(tokens, lambda token: (token.source, token.lineno)):
            if line := "".join(token.value for token in run).replace("\n", " ").strip():
                header, written = reader.files[path]
                lines.append(line)
                places.append(SourceLocation(header, number, written[number - 1].strip()))
    return _check_size("\n".join(lines)), places


def _check_size(text: str) -> str:
    if len(text) > MOST_CHARACTERS:
        raise LineNotFound(f"the program has over {MOST_CHARACTERS:,} characters")
    return text


class _Preprocessor(pcpp.Preprocessor):  # type: ignore[misc]
    """It reads headers as they were when the program was first built."""

    def __init__(self, build: Build) -> None:
        super().__init__()
        self.rewrite_paths: list[Any] = []
        self.headers = {header.path: header for header in build.headers}
        self.files: dict[str, tuple[str, list[str]]] = {}

    def keep(self, path: str, name: str, text: str) -> str:
        """The text, with no line ends but those that C counts."""
        lines = [" ".join(line.splitlines()) for line in re.split(r"\r\n?|\n", text)]
        self.files[path] = name, lines
        return "\n".join(lines)

    def on_file_open(self, is_system_include: bool, path: str) -> io.StringIO:
        if not (header := self.headers.get(Path(path).resolve())):
            raise FileNotFoundError(path)
        return io.StringIO(self.keep(path, header.path.name, header.text))

    def on_directive_unknown(self, directive: Any, tokens: list[Any], *_: Any) -> bool | None:
        """Only pragmas stay, and they may use macros."""
        if directive.value != "pragma":
            return True
        if tokens and tokens[0].value != "OPENCL":
            for token in tokens[1:]:
                token.value = "".join(each.value for each in self.expand_macros([token]))
        return None

    def on_error(self, file: str, line: int, message: str) -> None:
        raise LineNotFound(f"clspec cannot preprocess line {line} ({message})")
