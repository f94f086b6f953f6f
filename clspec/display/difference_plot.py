"""Plot where two arrays differ."""

import math
from typing import Any

import numpy as np

from clspec.display.plots import COLOURS, Picture, render_picture

_MAX_POINTS_PER_AXIS = 400


@np.errstate(invalid="ignore")
def plot_differences(
    title: str, before: np.ndarray, after: np.ndarray, global_size: tuple[int, ...]
) -> Picture:
    """Plot |before - after|: a map for 2-D data or a 2-D launch, and otherwise a chart."""
    before = np.ma.filled(before.astype(float), np.nan)
    after = np.ma.filled(after.astype(float), np.nan)
    errors = np.nan_to_num(abs(before - after), nan=np.inf, posinf=np.inf)
    errors[(before == after) | (np.isnan(before) & np.isnan(after))] = 0
    if errors.ndim > 2 and errors.shape[-1] <= 4:  # The last axis holds channels or lanes.
        errors = errors.max(axis=-1)
    if errors.ndim == 1 and len(global_size) == 2 and math.prod(global_size) == errors.size:
        errors = errors.reshape(global_size[::-1])
    errors = errors.reshape(-1, errors.shape[-1])
    height, width = errors.shape
    # Each point shows the maximum of a block of elements, so that no difference is lost.
    steps = [math.ceil(length / _MAX_POINTS_PER_AXIS) for length in errors.shape]
    for axis, step in enumerate(steps):
        errors = np.maximum.reduceat(errors, np.arange(0, errors.shape[axis], step), axis)
    largest = errors.max(where=np.isfinite(errors), initial=0) or 1
    label = "absolute difference"

    def draw_errors(axes: Any) -> None:
        if height > 1:
            image = axes.imshow(
                np.ma.masked_equal(errors, 0),
                "viridis",
                vmin=0,
                vmax=largest,
                aspect="auto",
                interpolation="nearest",
                extent=(-0.5, width - 0.5, height - 0.5, -0.5),
            )
            axes.figure.colorbar(image, label=f"{label} (white: none)")
            axes.set(xlabel="column", ylabel="row")
        else:
            indices = np.flatnonzero(errors)
            axes.plot(indices * steps[1], errors[0, indices], "o", markersize=3, color=COLOURS[0])
            axes.set(
                xlabel="index", ylabel=label, xlim=(-0.5, width - 0.5), ylim=(0, 1.1 * largest)
            )
        rows, columns = np.nonzero(np.isinf(errors))
        if rows.size:
            heights = rows * steps[0] if height > 1 else rows + largest
            axes.plot(columns * steps[1], heights, "x", color=COLOURS[1], label="NaN or infinite")

    return render_picture(title, 4.5 if height > 1 else 3, "", draw_errors)
