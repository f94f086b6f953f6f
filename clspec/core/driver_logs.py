"""Parse drivers' build logs and Oclgrind's reports."""

import re

from clspec.core.diagnostics import Diagnostic, SourceLocation

_COMPILER_ERROR = r"(?m)^(?:error: \S.*|.*?:\d+:\d+: (?:fatal )?error: .*)$"
_OTHER_ERROR = (
    r"(?im)^.*(?:symbols not found|cannot find symbol|unresolved extern|undefined (?:ext|ref|sym)"
    r"|invalid (?:build|link\w*) option|unknown (?:argument|option)|panicked at|assertion).*$"
)
# The names that PoCL, Oclgrind, rusticl, NVIDIA and Intel give the source in their messages.
_SOURCE_NAME = (
    r"(?m)(?:/[^:\n]*/)?tempfile[\w-]*\.cl|\binput\.cl|<kernel>|(?:^|(?<=from ))\d+(?=:\d+:)"
)
_FATAL_ERROR = r"(?m)^OCLGRIND FATAL ERROR.*\n(.*)"
_INVALID_ACCESS = r"(?m)^(?:Invalid (?:read|write|memory \w+|image \w+)|Unaligned address)\b.*"
_RACE = r"(?m)^(?:(\w+-\w+ data race) at (\w+ memory)|Work-group divergence detected \(.*\))"


def rename_source(log: str, name: str) -> str:
    """Replace the driver's name for the source with `name`, throughout `log`."""
    return re.sub(_SOURCE_NAME, lambda _: name, log).strip()


def find_first_error(log: str) -> str:
    """Return the line of `log` that explains a failed build or launch, or ""."""
    match = re.search(_COMPILER_ERROR, log[:50_000]) or re.search(_OTHER_ERROR, log[:50_000])
    return match[0].strip() if match else ""


def parse_simulator_failure(log: str) -> Diagnostic | None:
    """Oclgrind writes these errors to stderr, and its API calls still return success."""
    if match := re.search(_FATAL_ERROR, log):
        message = f"The simulator aborted ({match[1]})"
        hint = "Use another driver for this kernel."
        return Diagnostic(message, hint, "error", _parse_locations(log[match.start() :]))
    if match := re.search(_INVALID_ACCESS, log):
        message = re.sub(r" at .*address.*", "", match[0])
        hint = "Check the index against the size of the buffer or array."
        return Diagnostic(message, hint, "invalid-access", _parse_locations(log[match.start() :]))
    return None


def parse_simulator_races(log: str) -> tuple[Diagnostic, ...]:
    """Return the first three distinct data races or divergent barriers in Oclgrind's `log`."""
    races = []
    for match in re.finditer(_RACE, log):
        message = "Divergent barrier"
        hint = "Make every work-item of the work-group reach it."
        if match[1]:
            message = f"{match[1]} in {match[2]}"
            hint = "Order the accesses with a barrier, or use atomics."
        locations = _parse_locations(log[match.start() : match.start() + 4000])
        races.append(Diagnostic(message, hint, "race", locations))
    return tuple(dict.fromkeys(races))[:3]


def _parse_locations(log: str) -> tuple[SourceLocation, ...]:
    """Return the source lines that the first report in `log` names."""
    report = re.split(r"\n\n(?=\S)", log, maxsplit=1)[0]
    matches = re.findall(r"At line (\d+) .*? of (.*):\n\s*(.*)", report)
    locations = {SourceLocation(file, int(line), text.strip()) for line, file, text in matches}
    return tuple(sorted(locations))
