"""Plots that more than one lesson uses."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from clspec import Result
from clspec.display.plots import Picture, render_picture

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE = "#0072B2"
RED = "#D55E00"
GREEN = "#00805E"
GREY = "#555555"
PALE_BLUE = "#D5E5F5"
PALE_ORANGE = "#FBD5A5"


def draw_box(axes: "Axes", x: float, y: float, text: str, colour: str = PALE_BLUE) -> None:
    style = {"boxstyle": "round,pad=0.4", "facecolor": colour, "edgecolor": GREY}
    axes.text(x, y, text, ha="center", va="center", bbox=style, size=9.5)


def draw_copy_timeline(
    readings: Mapping[str, int], stages: Sequence[str], first_value: int
) -> Picture:
    """Plot the stage at which each reading was copied from the host's variable.

    The variable is `first_value` at the first of `stages`, and is incremented at each later one.
    """
    stage_by_value = dict(enumerate(stages, first_value))
    last_value = max(stage_by_value)

    def draw(axes: "Axes") -> None:
        for y, value in enumerate(readings.values()):
            x = value if value in stage_by_value else first_value - 0.3
            axes.plot([x, last_value], [y, y], color=PALE_BLUE, linewidth=7)
            axes.plot(x, y, "o", color=BLUE if value in stage_by_value else RED, markersize=21)
            axes.text(x, y, str(value), color="white", ha="center", va="center", weight="bold")
        axes.set_xticks(
            [*stage_by_value],
            [f"{stage}\nhost has {value}" for value, stage in stage_by_value.items()],
        )
        axes.set_yticks(range(len(readings)), readings)
        axes.set(xlim=(first_value - 0.45, last_value + 0.45), ylim=(len(readings) - 0.4, -0.6))
        axes.set(frame_on=False, axisbelow=True)
        axes.tick_params(length=0)
        axes.grid(axis="x", color="gainsboro")

    descriptions = (
        f"{name}: {value}, when the {stage_by_value.get(value, '?')}"
        for name, value in readings.items()
    )
    title = "What the kernel read, and when that value was taken"
    return render_picture(title, 1.2 + 0.4 * len(readings), "", draw, "; ".join(descriptions))


def draw_turns(result: Result, group: int) -> Picture:
    """Plot each work-item's outputs `first` and `second`. `group` is the work-group size."""
    first, second = (np.asarray(result.outputs[name]) for name in ("first", "second"))
    starts = range(0, len(first), group)
    # The first index of each work-group that behaved as if it had a barrier.
    synchronized_starts = [
        start
        for start in starts
        if first[start : start + group].max() < second[start : start + group].min()
    ]

    def draw(axes: "Axes") -> None:
        work_items = range(len(first))
        axes.hlines(work_items, first, second, color=GREY, linewidth=0.8)
        axes.plot(first, work_items, "o", color=BLUE, label="takes its first ticket")
        axes.plot(second, work_items, "s", color=RED, label="takes its second ticket")
        for start in starts:
            axes.axhspan(
                start - 0.45, start + group - 0.55, color=PALE_BLUE, alpha=0.5, linewidth=0
            )
            axes.text(
                2 * len(first), start + group / 2 - 0.5, f"work-group {start // group}", va="center"
            )
            if start in synchronized_starts:
                x = first[start : start + group].max() + 0.5
                label = "the whole group has its first" if start == synchronized_starts[0] else ""
                axes.plot([x, x], [start - 0.45, start + group - 0.55], "k--", label=label)
        axes.set(xlabel="ticket (the order of events)", ylabel="work-item", yticks=work_items)
        axes.set(xlim=(-1, 2.4 * len(first)), xticks=range(0, 2 * len(first), 2))
        axes.invert_yaxis()

    alt_text = (
        f"In {len(synchronized_starts)} of {len(starts)} work-groups, "
        "every work-item took its first ticket before any took its second."
    )
    return render_picture(f"Who ran when, on {result.device}", 3.8, "", draw, alt_text)
