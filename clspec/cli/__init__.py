"""The commands. Each exits with 0 on success, 1 if it found a problem, and 2 if it failed."""

import argparse
import os
import sys
from collections.abc import Sequence

import clspec
from clspec.core.diagnostics import USER_ERRORS
from clspec.drivers.fork_client import start_fork_server


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    name = words[0] if words else ""
    if name in ("devices", "compare", "check"):
        start_fork_server()  # First, so that its imports run in parallel with ours.
    from clspec.cli import commands, conformance

    # Each function takes its parser and the remaining words. Its docstring is its help.
    handlers = {
        "lab": commands.open_lab,
        "devices": commands.list_devices,
        "install": commands.install_component,
        "compare": commands.compare_file,
        "check": conformance.check_drivers,
        "report": conformance.merge_reports,
    }
    parser = argparse.ArgumentParser("clspec", description=str(clspec.__doc__).partition("\n")[0])
    parser.add_argument("--version", action="version", version=clspec.__version__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    for command, handler in handlers.items():
        subparsers.add_parser(
            command, help=handler.__doc__, description=handler.__doc__, allow_abbrev=False
        )
    if name not in handlers:
        name = parser.parse_args(words).command  # Usually prints the help or an error, and exits.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        exit_code = handlers[name](subparsers.choices[name], words[1:])
        sys.stdout.flush()
        return exit_code
    except BrokenPipeError:  # As in `clspec report ... | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 141
    except KeyboardInterrupt:
        return 130
    except USER_ERRORS as error:
        message = str(error)
    except MemoryError:
        message = "out of memory. Use less data, or fewer devices."
    print(f"clspec {name}: {message}", file=sys.stderr)
    return 2
