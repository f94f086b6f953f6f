"""Controls above a result that is recomputed in a background thread when they change.

A widget does not outlive its kernel. So the result is also an ordinary output, which is saved with
the notebook and is hidden while the widget works. Both show which inputs they belong to.
"""

import html
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

import ipywidgets as widgets
from IPython.core.getipython import get_ipython
from IPython.display import display, publish_display_data

from clspec.core.concurrency import cancel_on
from clspec.display.progress import progress_sink
from clspec.display.table import Table, make_message

#: Each control's value, by name.
type ControlValues = dict[str, Any]

_DEBOUNCE_SECONDS = 0.15  # Dragging a slider or typing a word makes many changes.
_CSS = (Path(__file__).parent / "labextensions/clspec/static/live.css").read_text("utf-8")
_running_outputs: set["LiveOutput"] = set()


class LiveOutput:
    """Shows `compute(values)` under `render_title(values)`, which returns HTML.

    The first result is computed at once, and an exception in it is raised, so that a notebook
    which runs as a test fails. A later exception is displayed.
    """

    def __init__(
        self,
        layout: list[widgets.Widget],
        controls: dict[str, Any],
        compute: Callable[[ControlValues], object],
        render_title: Callable[[ControlValues], str],
    ) -> None:
        self.controls = controls
        self._compute = compute
        self._render_title = render_title
        self._id = uuid.uuid4().hex
        self._lock = threading.RLock()
        self._cancelled = threading.Event()
        self._thread = threading.Thread()
        self._saved_html = ""
        self._is_displayed = False
        self.result = widgets.HTML().add_class("jp-RenderedHTMLCommon")
        self._box = widgets.VBox([*layout, self.result])
        self._box.add_class("clspec-live").add_class(f"live-{self._id}")
        self._show_result(self.values, render_html(compute(self.values)))
        for control in controls.values():
            control.observe(self.restart_computation, "value")
        # Between cells, ipykernel ignores the stop button unless it has a saved handler.
        if kernel := getattr(get_ipython(), "kernel", None):
            kernel.saved_sigint_handler = _stop_all_computations

    @property
    def values(self) -> ControlValues:
        return {name: control.value for name, control in self.controls.items()}

    def render_placeholder(self, values: ControlValues) -> str:
        """Return the HTML to show until the result is ready."""
        return Table((), [], "Running…").html()

    def format_error(self, error: Exception) -> str:
        return f"{type(error).__name__}: {error}"

    def restart_computation(self, _: object = None) -> None:
        """Discard the result, cancel any computation in progress, and start another."""
        with self._lock:
            self._cancelled.set()
            self._cancelled = threading.Event()
            values = self.values
            self._show_result(values, self.render_placeholder(values), is_final=False)
            self._thread = threading.Thread(
                target=self._compute_in_background, args=(values, self._cancelled), daemon=True
            )
            _running_outputs.add(self)
            self._thread.start()

    def stop_computation(self) -> None:
        with self._lock:
            if self in _running_outputs:
                self._cancelled.set()
                message = make_message("Stopped. Change a control, or rerun the cell.", "bad")
                self._show_result(self.values, message.html())

    def wait_for_result(self) -> str:
        """Return the result's HTML once the latest computation has ended."""
        try:
            while self._thread.is_alive():
                self._thread.join()
        except KeyboardInterrupt:
            self.stop_computation()
            raise
        return str(self.result.value)

    def _compute_in_background(self, values: ControlValues, cancelled: threading.Event) -> None:
        def show_unless_cancelled(result: object, is_final: bool = True) -> None:
            body = render_html(result)  # This may search for a line, whose progress needs the lock.
            with self._lock:
                if not cancelled.is_set():
                    self._show_result(values, body, is_final)

        progress_sink.set(lambda table: show_unless_cancelled(table, False) if table else None)
        cancel_on(cancelled)
        try:
            if not cancelled.wait(_DEBOUNCE_SECONDS):
                show_unless_cancelled(self._compute(values))
        except CancelledError:
            pass
        except Exception as error:
            show_unless_cancelled(make_message(self.format_error(error), "bad"))

    def _show_result(self, values: ControlValues, body: str, is_final: bool = True) -> None:
        title = self._render_title(values)
        self.result.value = f'{title}<div class="clspec-result">{body}</div>'
        if is_final:
            _running_outputs.discard(self)
        else:
            body = make_message("This had not finished. Rerun the cell.", "bad").html()
        if self._saved_html != title + body:
            self._saved_html = title + body
            if self._is_displayed:
                self._publish_saved_output(update=True)

    def _publish_saved_output(self, update: bool) -> None:
        connected = f".live-{self._id}:not(.jupyter-widgets-disconnected)"
        page = (
            f"<style>{_CSS}body:has({connected}) .saved-{self._id} {{ display: none }}</style>"
            f'<div class="clspec-saved saved-{self._id}">{self._saved_html}</div>'
        )
        data = {"text/html": page, "text/plain": "<result>"}
        publish_display_data(data, transient={"display_id": self._id}, update=update)

    def _ipython_display_(self) -> None:
        fallback = {
            "text/plain": "<controls>",
            "text/html": "<p><i>Run this cell to get its controls.</i></p>",
        }
        display(self._box._repr_mimebundle_() | fallback, raw=True)
        with self._lock:
            self._is_displayed = True
            self._publish_saved_output(update=False)


def explore(function: Callable[..., object], **controls: object) -> LiveOutput:
    """Show `function(**values)`, and call it again whenever a control changes.

    A list makes a menu, a tuple or a range makes a slider over its values, a bool makes a
    checkbox, and a string makes a text box. A widget is used as it is.
    """
    by_name = {
        name: _create_control(name.replace("_", " "), spec) for name, spec in controls.items()
    }

    def render_title(values: ControlValues) -> str:
        text = "; ".join(
            f"{name.replace('_', ' ')} = {str(value) or '(none)'}" for name, value in values.items()
        )
        return text and f"<p><small>With {html.escape(text)}</small></p>"

    return LiveOutput(
        [create_row(*by_name.values())], by_name, lambda values: function(**values), render_title
    )


def create_row(*children: widgets.Widget) -> widgets.Box:
    return widgets.Box(children, layout={"flex_flow": "row wrap", "align_items": "center"})


def create_labelled_control(
    widget_type: Any, label: str, width: str = "max-content", **traits: object
) -> Any:
    style = {"description_width": "initial"}
    return widget_type(description=label, style=style, layout={"width": width}, **traits)


def render_html(value: Any) -> str:
    if type(value) in (tuple, list):
        return "".join(map(render_html, value))
    if not hasattr(value, "_repr_html_"):
        value = Table((), [[value]])
    return str(value._repr_html_())


def _create_control(label: str, spec: Any) -> widgets.Widget:
    if isinstance(spec, widgets.Widget):
        return spec
    if isinstance(spec, bool):
        return widgets.Checkbox(spec, indent=False, description=label)
    if isinstance(spec, str):
        return create_labelled_control(widgets.Text, label, "28em", value=spec)
    if isinstance(spec, tuple | range):
        return create_labelled_control(widgets.SelectionSlider, label, "28em", options=spec)
    options = [(str(value) or "(none)", value) for value in spec]
    return create_labelled_control(widgets.Dropdown, label, options=options)


def _stop_all_computations(*_: object) -> None:
    """A signal handler may have interrupted any code, so it takes no lock itself."""
    for output in [*_running_outputs]:
        threading.Thread(target=output.stop_computation).start()
