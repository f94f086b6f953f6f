"""Execute notebooks in place, and save them as they are committed: `make notebooks`."""

import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"


def execute_notebook(path):
    notebook = nbformat.read(path, 4)
    NotebookClient(
        notebook,
        timeout=600,
        record_timing=False,
        coalesce_streams=True,
        resources={"metadata": {"path": path.parent}},
    ).execute()
    notebook.metadata.language_info = {"name": "python"}
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if should_keep_output(output)]
            for output in cell.outputs:
                data = output.get("data", {})
                data.pop(WIDGET_MIME_TYPE, None)  # It would hide the saved result.
                if "text/html" in data:
                    data.pop("image/png", None)  # The HTML has the picture, with its alt text.
    nbformat.write(notebook, path)


def should_keep_output(output):
    """Return False for a cleared output, or a widget with no HTML, such as a progress bar."""
    data = output.get("data", {})
    is_cleared = output.get("data") == {}  # It held a progress indicator.
    return not is_cleared and (WIDGET_MIME_TYPE not in data or "text/html" in data)


if __name__ == "__main__":
    os.environ["CLSPEC_REQUIRE_SYCL"] = "1"  # Otherwise replayed outputs would be saved as new.
    for name in sys.argv[1:]:
        print(name)
        execute_notebook(Path(name))
