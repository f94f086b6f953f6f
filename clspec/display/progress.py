"""Show the progress of long work in a notebook or on a terminal, and erase it afterwards."""

import contextlib
import contextvars
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace

from clspec.display.table import Table

#: Draws a progress table. It is called with None when the work has ended.
type ProgressSink = Callable[[Table | None], object]

_INITIAL_DELAY_SECONDS = 0.7
_REFRESH_SECONDS = 0.2
#: Overrides the default sink, which is the notebook's cell or the terminal. None shows nothing.
progress_sink = contextvars.ContextVar[ProgressSink | None]("progress_sink")


@contextlib.contextmanager
def show_progress(status: str | Callable[[], Table]) -> Iterator[None]:
    """Show `status`, a caption or a function that makes a table, while the block runs.

    A terminal shows only the caption. Nothing is shown for a short block, for a block inside
    another, or outside the main thread unless `progress_sink` is set. It is also a decorator.
    """
    sink = progress_sink.get(_create_default_sink())
    if not sink:
        yield
        return
    finished = threading.Event()
    start_time = time.monotonic()

    def refresh_until_finished() -> None:
        previous = None
        while not finished.wait(_REFRESH_SECONDS if previous else _INITIAL_DELAY_SECONDS):
            table = status() if callable(status) else Table((), [], status)
            elapsed = time.monotonic() - start_time
            table = replace(table, caption=f"{table.caption} ({elapsed:.0f} s)")
            if table != previous:
                sink(table)
            previous = table
        if previous:
            sink(None)

    # Jupyter uses the context to route a thread's output to its cell.
    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=[refresh_until_finished], daemon=True)
    thread.start()
    token = progress_sink.set(None)
    try:
        yield
    finally:
        progress_sink.reset(token)
        finished.set()
        thread.join()


def _create_default_sink() -> ProgressSink | None:
    if threading.current_thread() is not threading.main_thread():
        return None
    if "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel"):
        return _create_cell_sink()
    return _write_to_terminal if sys.stderr and sys.stderr.isatty() else None


def _write_to_terminal(table: Table | None) -> None:
    print(f"\r{table.caption if table else ''}\x1b[K", end="", file=sys.stderr, flush=True)


def _create_cell_sink() -> ProgressSink:
    """The output starts and ends empty, so that nbval and a saved notebook see nothing."""
    from IPython.display import publish_display_data

    transient = {"display_id": uuid.uuid4().hex}
    is_displayed = False

    def update_output(table: Table | None) -> None:
        nonlocal is_displayed
        if not is_displayed:
            publish_display_data({}, transient=transient)
        is_displayed = True
        data = {"text/html": table.html()} if table else {}
        publish_display_data(data, transient=transient, update=True)

    return update_output
