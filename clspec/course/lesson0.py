"""0. Your drivers."""

from collections.abc import Callable
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pyopencl as cl

import clspec
from clspec import Out
from clspec.course.checking import (
    describe_devices,
    expect_array,
    expect_outputs,
    expect_type,
    generate_integers,
)
from clspec.course.drawing import BLUE, GREY
from clspec.display.plots import Picture, render_picture
from clspec.jupyter.exercise import Wrong, exercise
from clspec.numeric.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROUND_TRIP_SOURCE = "kernel void k(global float *x) { float rest = 10.f - *x; *x = 10.f - rest; }"


def draw_spacing(x: Array, out: Array) -> Picture:
    """Plot the round trip's output `out` against its input `x`."""
    levels = np.unique(out)
    labelled_levels: list[float] = levels.tolist() if len(levels) < 12 else []

    def draw(axes: "Axes") -> None:
        axes.plot(x, x, "--", color=GREY, label="on paper")
        axes.plot(x, out, ".", color=BLUE, label="on the device")
        for level in labelled_levels:
            median_input = np.median(x[out == level])
            label = f"{10 - level:.7f}"
            axes.annotate(
                label,
                (median_input, level),
                (8, 6),
                ha="right",
                color=BLUE,
                textcoords="offset points",
            )
        axes.set(xlabel="x", ylabel="10 − (10 − x)", ymargin=0.1, xmargin=0.1)

    alt_text = f"A staircase: {len(x)} inputs give only {len(levels)} different outputs."
    return render_picture(
        "Each step is one float near ten: the value of 10 − x", 3.6, "", draw, alt_text
    )


@exercise
def check_survivor(value: float) -> str:
    expect_type(value, Real, "a number")
    rounded = np.float32(value)
    if not 0 < rounded < 1 or rounded == 0.5:
        raise Wrong("That float is not allowed.", "between 0 and 1, and not 0.5", rounded)
    [output] = clspec.run(_ROUND_TRIP_SOURCE, [rounded]).outputs["x"]
    if output != rounded:
        raise Wrong("The round trip changed it. Is 10 minus it a float?", rounded, output)
    return f"{rounded!s} came back unchanged."


@exercise
def check_reverse(source: str) -> str:
    for count in (5, 1, 250):
        x = generate_integers(count, -99, 99)
        description = f"with x = {x.tolist()}" if count < 8 else f"with {count} elements"
        expect_outputs(description, {"out": x[::-1]}, source, x, Out(count))
    return f"It reversed arrays of 1, 5 and 250 elements {describe_devices()}."


@exercise
def check_launch(launch_kernel: Callable[[cl.CommandQueue, str, Array], object]) -> str:
    def run_answer(queue: cl.CommandQueue, source: str, x: Array) -> Array | list[int] | str:
        out = launch_kernel(queue, source, x)
        return out if isinstance(out, np.ndarray | list) else repr(out)

    for count, factor in ((4, 7), (300, -13)):
        source = f"""
        kernel void apply(global const int *x, global int *out) {{
            out[get_global_id(0)] = {factor} * x[get_global_id(0)] + get_global_size(0);
        }}"""
        x = generate_integers(count, -99, 99)
        for device in clspec.devices():
            message = f"On {device}, with {count} elements and a kernel that you have not seen."
            expect_array(message, "out", factor * x + count, device.call(run_answer, source, x))
    return f"It ran two kernels that you have not seen {describe_devices()}."
