"""An experiment as one immutable value. To vary it, use `dataclasses.replace`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict, Unpack

from clspec.core import scan
from clspec.core.build import Build, Source, resolve_build
from clspec.core.diagnostics import ArgumentError
from clspec.core.options import join_options, validate_options

DEFAULT_TIMEOUT = 30.0

type Size = int | Sequence[int]
#: A kernel's source, as text or a file; or host code, as a function of a queue or a script.
type KernelOrHostCode = str | Path | Source | Callable[..., object]


class LaunchOptions(TypedDict, total=False):
    """The keywords that every function which launches a kernel takes. `run` documents them."""

    kernel: str | None
    global_size: Size | None
    local_size: Size | None
    global_offset: Size | None
    timeout: float


@dataclass(frozen=True, eq=False)
class Experiment:
    """`sources` to build and a kernel to launch, or else `host_code`; and options for either."""

    sources: tuple[Source, ...] = ()
    #: None builds without launching.
    args: tuple[Any, ...] | None = None
    options: str = ""
    link_options: str | None = None
    host_code: Callable[..., object] | Path | None = None
    #: Text to insert before each source, without changing its line numbers.
    prelude: str = ""
    kernel: str | None = None
    global_size: Size | None = None
    local_size: Size | None = None
    global_offset: Size | None = None
    timeout: float = DEFAULT_TIMEOUT
    #: The validated copies of the arguments, shared by all variations of this experiment.
    cache: dict[object, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        validate_options(self.options)
        validate_options(self.link_options or "", "link_options")

    @cached_property
    def build(self) -> Build:
        """The program, with its headers as they are at the first access."""
        sources = tuple(
            replace(source, code=self.add_prelude(source.text)) for source in self.sources
        )
        options = join_options(self.options, *dict.fromkeys(source.options for source in sources))
        return resolve_build(sources, options, self.link_options)

    @property
    def may_use_atomics(self) -> bool:
        """With atomics, a race-free kernel may still give another result in each run."""
        return bool(self.host_code) or "atom" in scan.without_comments(self.build.text)

    def add_prelude(self, text: str) -> str:
        return f"{self.prelude}\n#line 1\n{text}" if self.prelude else text


def create_experiment(
    code: KernelOrHostCode,
    args: tuple[object, ...] | None,
    options: str = "",
    **launch_options: Unpack[LaunchOptions],
) -> Experiment:
    if isinstance(code, Path) and code.suffix.lower() == ".py":
        if args:
            raise TypeError(f"{code.name} creates its own inputs. Pass no arguments.")
        code = code.resolve(strict=True)
    elif not callable(code):
        return Experiment((load_source(code),), args, options, **launch_options)
    for keyword, value in launch_options.items():
        if keyword != "timeout" and value is not None:
            raise ArgumentError(keyword, "host code makes its own launches. Omit it.")
    return Experiment((), args or (), options, host_code=code, **launch_options)


def load_source(code: str | Path | Source, default_name: str = "kernel.cl") -> Source:
    source = (code if isinstance(code, Source) else Source(code)).take_snapshot(default_name)
    # A file is built in its own directory, because no quoting of a path works on every driver.
    if isinstance(code, Path) and scan.includes(source.text) != ((), True):
        return replace(source, options="-I .")
    return source
