"""Line charts and bar charts, in one style."""

import base64
import html
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which colour-blind readers can distinguish.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555"


@dataclass(frozen=True, repr=False)
class Picture:
    """A PNG on a white background, for any theme. `alt` describes it for screen readers."""

    title: str
    png: bytes
    alt: str = ""

    def save(self, path: str | Path) -> None:
        Path(path).write_bytes(self.png)

    def _repr_png_(self) -> bytes:
        return self.png

    def _repr_html_(self) -> str:
        """JupyterLab gives a plain PNG no alt text."""
        alt = html.escape(f"{self.title}. {self.alt}".strip())
        return (
            f'<img alt="{alt}" src="data:image/png;base64,{base64.b64encode(self.png).decode()}">'
        )

    def __repr__(self) -> str:
        return f"<Picture: {self.title}>"


def lines(
    series: Mapping[str, Mapping[Any, float]],
    title: str,
    x: str,
    y: str,
    log: str = "",
    limit: tuple[str, float] | None = None,
) -> Picture:
    """Plot a line for each {x: y} in `series`.

    `log` names the logarithmic axes. `limit` is the label and the value of a horizontal line.
    """

    def draw_lines(axes: "Axes") -> None:
        styles = cycle(COLOURS), cycle("osD^vP"), cycle(("-", "--", ":"))
        for (name, points), colour, marker, dash in zip(series.items(), *styles, strict=False):
            marker = marker if len(points) < 40 else ""
            axes.plot([*points], [*points.values()], dash, color=colour, marker=marker, label=name)
        if limit:
            axes.axhline(limit[1], color="black", linewidth=1, label=limit[0])
        axes.set(xlabel=x, ylabel=y)
        axes.grid(alpha=0.25)

    ranges = "; ".join(
        f"{name}: from {format_number(values[0])} to {format_number(values[-1])}"
        for name, points in series.items()
        if (values := [*points.values()])
    )
    return render_picture(title, 3.4, log, draw_lines, f"Lines of {y} against {x}. {ranges}.")


def bars(
    series: Mapping[str, Mapping[str, float]], title: str, unit: str, log: bool = False
) -> Picture:
    """Plot a group of bars for each label, with one bar from each {label: value} in `series`."""
    labels = [*dict.fromkeys(label for values in series.values() for label in values)]
    thickness = 0.8 / max(len(series), 1)

    def draw_bars(axes: "Axes") -> None:
        offset = thickness / 2 - 0.4
        hatches = cycle(("", "///", "...", "xxx"))
        for (name, values), colour, hatch in zip(series.items(), cycle(COLOURS), hatches):
            positions = [labels.index(label) + offset for label in values]
            offset += thickness
            widths = [*values.values()]
            container = axes.barh(
                positions, widths, thickness, color=colour, hatch=hatch, ec="white", label=name
            )
            axes.bar_label(container, [*map(format_number, widths)], padding=3, size=9)
        axes.set_yticks(range(len(labels)), labels)
        axes.set(xlabel=unit, xmargin=0.15)
        axes.invert_yaxis()

    description = "; ".join(
        f"{label} {name}".strip() + f": {format_number(value)}"
        for name, values in series.items()
        for label, value in values.items()
    )
    height = 1.4 + 0.24 * len(labels) * (len(series) + 0.5)
    alt = f"Bars of {unit}. {description}."
    return render_picture(title, height, "x" if log else "", draw_bars, alt)


def render_picture(
    title: str, height: float, log: str, draw: Callable[["Axes"], None], alt: str = ""
) -> Picture:
    """Render `draw(axes)` at 8 by `height` inches. `log` names the logarithmic axes."""
    from matplotlib import rc_context, ticker  # Slow to import.
    from matplotlib.figure import Figure

    with rc_context({"text.parse_math": False}):
        figure = Figure((8, height), dpi=90, layout="constrained", facecolor="white")
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        for name, axis in ("x", axes.xaxis), ("y", axes.yaxis):
            if name in log:
                axes.set(**{f"{name}scale": "log"})
                axis.set_major_formatter(format_number)
                axis.set_minor_formatter(ticker.NullFormatter())
        draw(axes)
        figure.suptitle(title, x=0.01, ha="left", weight="bold", size=11)
        if labels := axes.get_legend_handles_labels()[1]:
            column_count = max(1, min(len(labels), 80 // (max(map(len, labels)) + 6)))
            figure.legend(loc="outside lower center", ncols=column_count, frameon=False)
        png = io.BytesIO()
        figure.savefig(png, format="png", metadata={"Software": None})
    return Picture(title, png.getvalue(), alt)


def format_number(value: float, *_: object) -> str:
    """Format an integer exactly, and a float to three significant digits."""
    rounded = value if isinstance(value, int) else float(f"{value:.3g}")
    return f"{rounded:,.0f}" if 100 <= abs(rounded) < 1e7 else f"{rounded:.3g}"
