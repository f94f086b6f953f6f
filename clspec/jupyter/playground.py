"""The controls under a `%%clspec` cell. The source is the cell's text, which Jupyter saves."""

import html
import json
import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, filterfalse, product
from pathlib import Path

import ipywidgets as widgets
import numpy as np
from IPython.display import HTML

from clspec.analysis.comparison import Comparison
from clspec.analysis.grid import CellKey
from clspec.analysis.request import LANGUAGE_VARIANTS, CompareRequest
from clspec.core.diagnostics import USER_ERRORS
from clspec.core.options import MATH_OPTIONS, join_options
from clspec.display.progress import show_progress
from clspec.display.table import Cell, Table, make_message
from clspec.drivers.registry import select_devices
from clspec.jupyter.live import (
    ControlValues,
    LiveOutput,
    create_labelled_control,
    create_row,
    render_html,
)
from clspec.numeric.arrays import format_element, split_fields

#: A `%%clspec` cell's whole text, and what it requests.
type KernelCell = tuple[str, CompareRequest]

_OPTIONS = *MATH_OPTIONS, "-cl-opt-disable"
_ALL_TOGETHER = "all the ticked ones together"
#: The playground's controls whose values are the last arguments of `_create_view`.
_CONTROL_NAMES = "view", "left", "right", "start"
_PAGE_SIZE = 256
_AUTOMATIC = "automatic", ()


class Playground(LiveOutput):
    """One cell's result, or a menu of examples. Each control is an attribute."""

    def __init__(self, cells: dict[str, KernelCell], view: str = "Table") -> None:
        self._cells = cells
        #: The latest comparison, under the control values that determine it.
        self._grid_cache: dict[object, Comparison] = {}
        self.menu = create_labelled_control(widgets.Dropdown, "Start from", options=[*cells])
        self.option_boxes = _create_checkboxes(*_OPTIONS, _ALL_TOGETHER)
        self.device_boxes = _create_checkboxes(*_list_device_names(None))
        self.view = widgets.ToggleButtons(
            options=["Table", "Why?", "Code", "Values", "Plot"], value=view
        )
        self.view.style.button_width = "6em"
        self.left = create_labelled_control(widgets.Dropdown, "Compare", options=[_AUTOMATIC])
        self.right = create_labelled_control(widgets.Dropdown, "with", options=[_AUTOMATIC])
        self.start = create_labelled_control(widgets.BoundedIntText, "from element", max=2**53)
        self.save_button = widgets.Button(description="Save a bug report", layout={"width": "12em"})
        self.save_button.on_click(self._save_bug_report)
        self.save_status = widgets.HTML()
        self.copy_button = widgets.HTML()
        self._run_controls = {"menu": self.menu} | self.option_boxes | self.device_boxes
        self.controls = self._run_controls | {name: getattr(self, name) for name in _CONTROL_NAMES}
        self._load_selected_cell()
        self._update_view_controls()
        self.menu.observe(self._load_selected_cell, "value")
        for control in self.view, *self._run_controls.values():
            control.observe(self._update_view_controls, "value")
        layout = []
        if len(cells) > 1:
            layout.append(create_row(self.menu, self.copy_button))
        if cells[self.menu.value][1].variants is not LANGUAGE_VARIANTS:
            layout.append(create_row(*self.option_boxes.values()))
        layout += [
            create_row(*self.device_boxes.values()),
            create_row(self.view, self.save_button, self.save_status),
            create_row(self.left, self.right, self.start),
        ]
        super().__init__(layout, self.controls, self._compute_view, self._render_heading)

    @property
    def grid(self) -> Comparison:
        """The comparison for the controls' current values. It waits for one that is running."""
        self.wait_for_result()
        grid = self._grid_cache.get(self._get_cache_key(self.values))
        if grid is None:
            raise RuntimeError(
                "This run failed or was stopped. Change a control, or rerun its cell."
            )
        return grid

    def render_placeholder(self, values: ControlValues) -> str:
        return render_html(
            self._grid_cache.get(self._get_cache_key(values), ())
        ) + super().render_placeholder(values)

    def format_error(self, error: Exception) -> str:
        return str(error) if isinstance(error, USER_ERRORS) else super().format_error(error)

    def _get_cache_key(self, values: ControlValues) -> object:
        return tuple(map(values.get, self._run_controls))

    def _load_selected_cell(self, _: object = None) -> None:
        """Set the checkboxes from the selected cell's first line."""
        text, request = self._cells[self.menu.value]
        # JupyterLab runs the command that an element names when it is clicked.
        commands = "notebook:insert-cell-below", "notebook:replace-selection", "notebook:run-cell"
        args = html.escape(json.dumps({"commands": commands, "args": {"text": text}}))
        self.copy_button.value = (
            f'<button class="jupyter-button mod-primary" data-commandlinker-args="{args}" '
            'data-commandlinker-command="apputils:run-all-enabled">'
            "Edit a copy in a new cell</button>"
        )
        for option, checkbox in self.option_boxes.items():
            checkbox.value = join_options(request.variants[0], option) in request.variants[1:]
        for name, checkbox in self.device_boxes.items():
            checkbox.value = name in _list_device_names(request.devices)

    def _build_request(self, values: ControlValues) -> CompareRequest:
        """Return the cell's request, with a variant for each ticked option."""
        _, request = self._cells[values["menu"]]
        first, *rest = request.variants
        ticked = [*filter(values.get, _OPTIONS)]
        unticked = [join_options(first, option) for option in _OPTIONS if not values[option]]
        if ticked and values[_ALL_TOGETHER]:
            ticked.append(" ".join(ticked))
        variants = [variant for variant in rest if variant not in unticked]
        variants += [join_options(first, options) for options in ticked]
        if set(variants) != set(rest):
            request = request._replace(variants=[*dict.fromkeys([first, *variants])])
        devices = [*filter(values.get, self.device_boxes)]
        if set(devices) != set(_list_device_names(request.devices)):
            request = request._replace(devices=devices)
        return request

    def _update_view_controls(self, _: object = None) -> None:
        """List the table's cells in the two menus, and hide the controls that the view ignores."""
        keys = product(
            filter(self.values.get, self.device_boxes), self._build_request(self.values).variants
        )
        options = _AUTOMATIC, *((_format_key(key), key) for key in keys)
        for menu in self.left, self.right:
            if menu.options != options:
                menu.options = options
            menu.layout.display = None if self.view.value in ("Code", "Values") else "none"
        self.start.layout.display = None if self.view.value == "Values" else "none"
        self.save_status.value = ""

    def _compute_view(self, values: ControlValues) -> object:
        if not any(map(values.get, self.device_boxes)):
            raise ValueError("No driver is ticked. Tick at least one.")
        key = self._get_cache_key(values)
        grid = self._grid_cache.get(key)
        if grid is None:
            grid = self._build_request(values).run_comparison()
            if key == self._get_cache_key(self.values):
                self._grid_cache = {key: grid}
        try:
            with show_progress(lambda: replace(grid.table(), caption="Running…")):
                return grid, _create_view(grid, *(values[name] for name in _CONTROL_NAMES))
        except USER_ERRORS as error:
            return grid, make_message(error, "bad")

    def _render_heading(self, values: ControlValues) -> str:
        """Show the text that the result belongs to, and the flags that reproduce the checkboxes."""
        text, original = self._cells[values["menu"]]
        request = self._build_request(values)
        flags = []
        if request.variants is not original.variants:
            flags += [f"--variant {shlex.quote(variant)}" for variant in request.variants]
        if request.devices is not original.devices:
            flags += [f"--device {shlex.quote(device)}" for device in request.devices or ()]
        notes = [f"To keep these ticks, use: {' '.join(flags)}"] if flags else []
        lines = "\n".join(
            f"{number:3}  {line}" for number, line in enumerate(text.rstrip().split("\n"), 1)
        )
        listing = f'<pre class="tex2jax_ignore mathjax_ignore">{html.escape(lines)}</pre>'
        if len(self._cells) == 1:
            listing = (
                "<details><summary><small>The text that gave this result</small></summary>"
                f'<div class="clspec-text">{listing}</div></details>'
            )
        return listing + Table((), [], notes=notes).html()

    def _save_bug_report(self, _: object) -> None:
        directories = (Path(f"bug-report-{number}") for number in count(1))
        directory = next(filterfalse(Path.exists, directories))
        grid = self._grid_cache.get(self._get_cache_key(self.values))
        status = "Nothing was saved: there is no result yet. Wait for one."
        try:
            if grid is not None:
                status = f"Saved in {grid.save(directory).absolute()}"
        except USER_ERRORS as error:
            status = str(error)
        self.save_status.value = html.escape(status)


def _list_device_names(selector: Sequence[str] | None) -> list[str]:
    return [*map(str, select_devices(selector))]


def _create_checkboxes(*labels: str) -> dict[str, widgets.Checkbox]:
    layout = {"width": "max-content", "margin": "0 1em 0 0"}
    return {
        label: widgets.Checkbox(description=label, indent=False, layout=layout) for label in labels
    }


def _create_view(grid: Comparison, view: str, left: CellKey, right: CellKey, start: int) -> object:
    """An empty `left` or `right` stands for that side of the first problem."""
    if view == "Table":
        return ()
    if view == "Why?":
        return grid.blame() if grid.problems() else "No problem was found, so none has a cause."
    if view == "Plot":
        return grid.plot()
    pairs = [(problem.reference, problem.key) for problem in grid.problems() if problem.reference]
    pairs.append(((grid.devices[0], grid.variants[0]), (grid.devices[0], grid.variants[-1])))
    left = left or pairs[0][0]
    right = right or pairs[0][1]
    for key in left, right:
        if key[0] not in grid.devices:
            return f"{key[0]} was too slow for this. Name it with --device to wait for it."
        if not grid[key].ok and (view == "Values" or grid[key].status == "build-error"):
            return f"{_format_key(key)} failed, so there is nothing to show. Choose another."
    if view == "Code":
        return grid[left].listing().compare_with(grid[right].listing())
    tables = (
        _render_values(grid, left, right, start) or make_message("There are no outputs.").html()
    )
    return HTML(f'<div style="max-height:32em;overflow-y:auto">{tables}</div>')


def _format_key(key: CellKey) -> str:
    return ", ".join(filter(None, key))


def _render_values(grid: Comparison, left: CellKey, right: CellKey, start: int) -> str:
    """Render a table for each output, with a page of elements from the flat index `start`."""
    references = {
        _format_key(right): split_fields(grid[right].arrays),
        "expected": split_fields(grid.expected),
    }
    page = ""
    for name, array in split_fields(grid[left].arrays).items():
        columns = {
            title: arrays[name]
            for title, arrays in references.items()
            if name in arrays and arrays[name].shape == array.shape
        }
        rows = []
        for flat_index in range(start, min(start + _PAGE_SIZE, array.size)):
            index = np.unravel_index(flat_index, array.shape)
            value = format_element(array[index])
            row: list[object] = [f"{name}{[*map(int, index)]}", value]
            for title, column in columns.items():
                text = format_element(column[index])
                row.append(
                    Cell(text, "changed" if text != value and title != "expected" else "plain")
                )
            rows.append(row)
        notes = []
        if len(rows) < array.size:
            notes.append(
                f"{len(rows):,} of {array.size:,} elements. Change “from element” for more."
            )
        page += Table(("", _format_key(left), *columns), rows, notes=notes).html()
    return page
