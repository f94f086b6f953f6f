"""Everything that determines a program: its sources, options and headers."""

import hashlib
import os
import re
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from clspec.core import scan
from clspec.core.options import INCLUDE_FLAGS, get_flag_values, split_flags

# The flags whose effect on the preprocessor clspec knows.
_KNOWN_FLAG = re.compile(r"-(?:[DI].+|cl-\S+|W[\w-]+|O\d|w|g)")


MAX_SOURCE_BYTES = 8 << 20
_FILE_SUFFIXES = ".cl", ".cpp", ".cc", ".cxx", ".py", ".spv"
_SPIRV_MAGIC = b"\x03\x02\x23\x07", b"\x07\x23\x02\x03"


@dataclass(frozen=True)
class Source:
    """One file, as text or a Path, with `options` of its own.

    `name` appears in the compiler's messages. Headers are searched for in `directory`.
    """

    code: str | Path
    options: str = ""
    name: str = ""
    directory: Path = Path()

    @property
    def text(self) -> str:
        return _read_source_file(self.code) if isinstance(self.code, Path) else self.code

    def take_snapshot(self, default_name: str) -> "Source":
        """Return a copy that later changes to the file or the working directory do not affect."""
        code = self.code
        directory = self.directory
        if isinstance(code, Path):
            default_name = code.name
            directory = code.parent
        elif not isinstance(code, str):
            raise TypeError(f"Pass a source as text or a Path, not as {type(code).__name__}.")
        elif code.endswith(_FILE_SUFFIXES) and "\n" not in code and "//" not in code:
            raise ValueError(f"A string is source text. For a file, pass Path({code!r}).")
        else:
            check_source_size(self.name or default_name, len(code))
        source = Source(self.text, self.options, self.name or default_name, directory.absolute())
        if "\0" in source.text:
            raise ValueError(
                f"{source.name} contains NUL bytes, so it is binary, or UTF-16 with no byte-order "
                "mark. Pass the kernel's source, saved as UTF-8."
            )
        return source


class Header(NamedTuple):
    """`name` is the path, relative to the source's directory, at which a copy would be found."""

    name: str
    path: Path
    content: bytes

    @property
    def text(self) -> str:
        return self.content.decode("utf-8-sig", "replace")


@dataclass(frozen=True)
class Build:
    """With `link_options`, compiling and linking are separate steps."""

    sources: tuple[Source, ...]
    options: str
    link_options: str | None = None
    headers: tuple[Header, ...] = ()
    #: Whether `text` is certain to be everything that the compiler reads.
    is_complete: bool = False

    @cached_property
    def text(self) -> str:
        """Everything that the compiler may read, with each -D as the equivalent #define."""
        definitions = get_flag_values(self.options, "-D")
        lines = [f"#define {definition.replace('=', ' ', 1)}" for definition in definitions]
        lines += [header.text for header in self.headers]
        return "\n".join(lines + [source.text for source in self.sources])

    @property
    def is_stateful(self) -> bool:
        """Whether there may be writable variables that outlive a launch."""
        return not self.is_complete or scan.may_keep_state(self.text)

    @cached_property
    def cache_key(self) -> str:
        """Equal for interchangeable programs, and "" if the program must never be reused."""
        if self.is_stateful or re.search("__(?:TIME|DATE)", self.text):
            return ""
        sources = [(source.text, source.name) for source in self.sources]
        identity = sources, self.options, self.link_options, self.headers
        return hashlib.sha256(ascii(identity).encode()).hexdigest()

    @property
    def may_test_option_macros(self) -> bool:
        """Whether the text may test a macro that a math or optimisation option defines."""
        return not self.is_complete or bool(re.search("__(?:FAST|FINITE|OPTIMIZE)", self.text))

    def check_headers_unchanged(self) -> None:
        """Raise RuntimeError if rebuilding would give another program."""
        for name, path, content in self.headers:
            if not path.is_file() or path.read_bytes() != content:
                raise RuntimeError(f"{name} has changed since this result. Run it again.")


def resolve_build(sources: tuple[Source, ...], options: str, link_options: str | None) -> Build:
    """Return the `Build` of `sources`, with a snapshot of every header that they may include."""
    headers: list[Header] = []
    is_complete = all(map(_KNOWN_FLAG.fullmatch, split_flags(options)))
    for source in sources:
        source_headers, found_all = _find_headers(source, options)
        headers += source_headers
        is_complete &= found_all
    return Build(sources, options, link_options, tuple(headers), is_complete)


def make_portable_directory(directory: str) -> str:
    """Return the relative path under which a bug report stores an include `directory`."""
    if Path(directory).is_absolute():
        return f"include-{zlib.crc32(os.fsencode(directory)):x}"
    return directory


def _find_headers(source: Source, options: str) -> tuple[list[Header], bool]:
    """Return each file that an #include could mean, and whether that list is certainly complete."""
    # Each entry is a real directory, and its path in a bug report.
    search_path = [(source.directory, Path())]
    for name in get_flag_values(options, *INCLUDE_FLAGS):
        directory = source.directory / name
        if Path(name).is_dir() and not directory.is_dir():
            raise ValueError(
                f"-I {name} is relative to {source.name}, and there is no such directory there. "
                f"Write -I {os.path.relpath(name, source.directory)}."
            )
        search_path.append((directory, Path(make_portable_directory(name))))
    headers: dict[str, Header] = {}
    found_all = True
    macro_bodies = get_flag_values(options, "-D")
    pending = [(source.text, search_path[0])]
    while pending:
        text, own_directory = pending.pop()
        names, are_literal = scan.includes(text)
        macro_bodies += scan.macros(text).values()
        if not are_literal:  # Any macro that holds a header's name may be the included one.
            found_all = False
            pattern = r"[\w./-]{1,200}\.(?:h|hpp|cl|clh|inc)\b"
            names += tuple(re.findall(pattern, " ".join(macro_bodies)))
        for name in names:
            matches = [
                entry for entry in (own_directory, *search_path) if (entry[0] / name).is_file()
            ]
            found_all &= bool(matches)
            for directory, portable_directory in matches:
                path = directory / name
                key = os.path.normpath(
                    path.name if Path(name).is_absolute() else portable_directory / name
                )
                if key not in headers:
                    check_source_size(name, path.stat().st_size)
                    headers[key] = Header(key, path.resolve(), path.read_bytes())
                    pending.append((headers[key].text, (path.parent, Path(key).parent)))
    return [*headers.values()], found_all


def check_source_size(name: str, size: int) -> None:
    if size > MAX_SOURCE_BYTES:
        raise ValueError(
            f"{name} has {size:,} bytes and the limit is {MAX_SOURCE_BYTES >> 20} MiB. "
            "Pass large tables as buffers."
        )


def _read_source_file(path: Path) -> str:
    from charset_normalizer import from_bytes  # Slow to import, and only files need it.

    check_source_size(path.name, path.stat().st_size)
    data = path.read_bytes()
    if data.startswith(_SPIRV_MAGIC):
        raise ValueError(
            f"{path.name} is SPIR-V, not source. Build it with pyopencl.Program(context, bytes) "
            "in a function or a script, and pass that to clspec."
        )
    match = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10).best()
    if match is None:
        raise ValueError(f"{path.name} is not UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(match)
