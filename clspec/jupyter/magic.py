"""%%clspec: a cell whose body is a kernel, and whose first line is that of `clspec compare`."""

import argparse
import re
from typing import Any, NoReturn

from IPython.core.error import UsageError
from IPython.core.getipython import get_ipython
from IPython.core.magic import no_var_expand
from IPython.display import display

from clspec.analysis import request
from clspec.analysis.comparison import Comparison
from clspec.analysis.input_syntax import split_words
from clspec.core.diagnostics import USER_ERRORS
from clspec.jupyter.playground import KernelCell, Playground

#: The playground's menu: cells whose results depend on an option, or on the driver.
EXAMPLES = {
    "Two subtractions that cancel": """\
%%clspec [1e-7, 0.1, 2] Out(3) --variant -cl-unsafe-math-optimizations
kernel void k(global const float *x, global float *out) {
    size_t i = get_global_id(0);
    float rest = 10.f - x[i];
    out[i] = 10.f - rest;
}""",
    "A test for NaN that vanishes": """\
%%clspec [1, nan] Out(2) --variant -cl-fast-relaxed-math
kernel void k(global const float *x, global float *out) {
    size_t i = get_global_id(0);
    out[i] = x[i] != x[i] ? 0.f : x[i];
}""",
    "A rounding error, recovered and lost": """\
%%clspec 1e8 3 Out(1) --variant -cl-unsafe-math-optimizations
kernel void k(float a, float b, global float *error) {
    float sum = a + b;
    float taken = sum - a;
    *error = b - taken;
}""",
    "Adding zero flips a sign": """\
%%clspec [-0.0, 0.0] Out(2) --variant -cl-no-signed-zeros
kernel void k(global const float *x, global float *out) {
    size_t i = get_global_id(0);
    out[i] = copysign(1.f, x[i] + 0.f);
}""",
    "Tiny numbers become zero": """\
%%clspec [1e-18, 1e-20] Out(2) --variant -cl-denorms-are-zero
kernel void k(global const float *x, global float *out) {
    size_t i = get_global_id(0);
    out[i] = x[i] * x[i];
}""",
    "a*b - a*b is not zero": """\
%%clspec 0.1 0.3 0.1 Out(1) --expected out=0 --variant -cl-opt-disable
// Now put `#pragma OPENCL FP_CONTRACT OFF` on this line.
kernel void k(float a, float b, float same_a, global float *out) {
    *out = a * b - same_a * b;
}""",
    "A division becomes a multiplication": """\
%%clspec [5, 9] Out(2) --variant -cl-fast-relaxed-math
kernel void k(global const float *x, global float *out) {
    size_t i = get_global_id(0);
    out[i] = x[i] / 10;
}""",
    "One element too far": """\
%%clspec [1, 2, 3] Out(3) --variant ''
kernel void k(global const float *x, global float *out) {
    size_t i = get_global_id(0);
    out[i + 1] = x[i];
}""",
    "A sum that is right by luck": """\
%%clspec range(64) [0] --global-size 64 --local-size 64 --variant ''
kernel void k(global const int *x, global int *total) {
    *total += x[get_global_id(0)];  // Now try atomic_add(total, ...).
}""",
}


class _MagicParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"Cannot read the first line ({message}). Run `%%clspec?` for help.")


_PARSER = _MagicParser(
    "%%clspec",
    description="Compare this cell's kernel. An INPUT may also be a variable.",
    allow_abbrev=False,
)
request.add_compare_arguments(_PARSER)
_PARSER.add_argument("--as", dest="name", help="a variable for the playground, which has the .grid")


def playground() -> Playground:
    """Show a menu of example kernels, each of which can be copied into a `%%clspec` cell.

    Its `grid` is the comparison that it shows.
    """
    if shell := get_ipython():
        load_ipython_extension(shell)
    return Playground({name: _parse_cell(text, {})[0] for name, text in EXAMPLES.items()})


def load_ipython_extension(shell: Any) -> None:
    """Register the cell magic. `%load_ext clspec` calls this."""

    def run_cell_magic(line: str, body: str) -> Comparison | None:
        variables = shell.user_ns
        # Even if this cell fails, the variable must no longer refer to an earlier kernel.
        for name in re.findall(r"--as[= ]+(\w+)", line):
            if isinstance(variables.get(name), Playground):
                del variables[name]
        try:
            cell, arguments = _parse_cell(f"%%clspec {line}\n{body}", variables)
            name = arguments.name
            if name and (name in variables or not name.isidentifier()):
                raise ValueError(f"--as {name} is in use, or is not an identifier. Choose another.")
            widget = Playground({"": cell}, "Why?" if arguments.blame else "Table")
            if arguments.save:
                widget.grid.save(arguments.save)
        except USER_ERRORS as error:
            raise UsageError(str(error)) from None
        except SystemExit:  # After --help.
            return None
        except KeyboardInterrupt:
            raise UsageError("Stopped. Run the cell again to restart.") from None
        if name:
            variables[name] = widget
        # The cell's value is the comparison, but its first display is the whole playground.
        printers = shell.display_formatter.ipython_display_formatter.singleton_printers
        printers[id(widget.grid)] = lambda grid: printers.pop(id(grid)) and display(widget)
        return widget.grid

    run_cell_magic.__doc__ = _PARSER.format_help()
    shell.register_magic_function(no_var_expand(run_cell_magic), "cell", "clspec")


def _parse_cell(text: str, variables: dict[str, object]) -> tuple[KernelCell, argparse.Namespace]:
    """The source starts with an empty line, so that its line numbers are the cell's."""
    line, _, body = text.removeprefix("%%clspec").partition("\n")
    arguments = request.parse_compare_arguments(_PARSER, split_words(line))
    return (text, request.create_request(f"\n{body}", arguments, variables)), arguments
