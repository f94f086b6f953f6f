"""Run `%%clspec` cells in an IPython shell in the test's own process."""

from IPython.core.interactiveshell import InteractiveShell

import clspec

#: The macro N must be defined with a build option.
ADD = "kernel void k(global const float *x, float y, global float *out) { *out = *x + y + N; }"


def get_notebook_variables():
    return InteractiveShell.instance().user_ns


def run_cell_magic(device, line, body, **variables):
    """Define `variables`, run the cell on `device`, and return its `Comparison`."""
    shell = InteractiveShell.instance()
    clspec.load_ipython_extension(shell)
    shell.user_ns.update(variables)
    return shell.run_cell_magic("clspec", f"--device {device} {line}", body)
