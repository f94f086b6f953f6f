"""Show a notebook's saved outputs where its cells cannot run.

Jupyter clears a cell's output before it runs the cell, and then saves the empty output. So the
outputs are read from the file first, and each cell displays its own again instead of running.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from clspec.display.table import make_message

# Marks a message of this module, so that it is not taken for an output once it has been saved.
_MESSAGE_METADATA = {"clspec": "note"}


class ReplayTransformer:
    """An IPython input transformer. The first cell, `!` commands and magics still run."""

    def __init__(self, paths: Iterable[Path], reason: str) -> None:
        self.reason = reason
        self.first_cells = set()
        self.outputs: dict[str, Any] = {}
        for path in filter(Path.is_file, paths):
            cells = json.loads(path.read_bytes())["cells"]
            first, *rest = (cell for cell in cells if cell["cell_type"] == "code")
            self.first_cells.add("".join(first["source"]).strip())
            for cell in rest:
                outputs = [
                    out for out in cell["outputs"] if "clspec" not in out.get("metadata", ())
                ]
                # An exercise's saved grade belongs to another answer.
                if outputs and "nbgrader" not in cell["metadata"]:
                    self.outputs["".join(cell["source"]).strip()] = outputs

    def __call__(self, lines: list[str]) -> list[str]:
        source = "".join(lines).strip()
        if source in self.first_cells or source.startswith(("!", "%")):
            return lines
        return [f"get_ipython().clspec_replay.display_outputs({source!r})\n"]

    def display_outputs(self, source: str) -> None:
        outputs = self.outputs.get(source, ())
        message = f"Not run: {self.reason}{' This result was saved earlier.' if outputs else ''}"
        display(make_message(message, "faint"), metadata=_MESSAGE_METADATA)
        for output in outputs:
            data = output.get("data") or {"text/plain": output.get("text", "")}
            display({mime_type: "".join(text) for mime_type, text in data.items()}, raw=True)


def start_replay(paths: Iterable[Path], reason: str, hint: str) -> None:
    """From the next cell on, show the outputs that are saved in `paths`. Later paths override."""
    shell: Any = get_ipython()
    stop_replay()
    shell.clspec_replay = ReplayTransformer(paths, reason)
    shell.input_transformers_cleanup.append(shell.clspec_replay)
    message = f"{hint}\nThen run this cell again. Until then, cells show their saved results."
    display(make_message(message, "bad"), metadata=_MESSAGE_METADATA)


def stop_replay() -> None:
    """Let cells run again."""
    shell: Any = get_ipython()
    if hasattr(shell, "clspec_replay"):
        shell.input_transformers_cleanup.remove(shell.clspec_replay)
        del shell.clspec_replay
