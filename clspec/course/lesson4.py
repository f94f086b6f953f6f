"""4. Whose variable is it?"""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import pyopencl as cl
from numpy.typing import ArrayLike

import clspec
from clspec import Out, opencl
from clspec.course import drawing
from clspec.course.checking import (
    describe_devices,
    expect_equal,
    expect_guess,
    expect_outputs,
    expect_type,
    generate_integers,
)
from clspec.course.tables import gates_table as gates_table
from clspec.display.plots import Picture
from clspec.jupyter.exercise import exercise


def draw_copies(readings: dict[str, int]) -> Picture:
    stages = "program is built", "arguments are set", "kernel runs", "result is read"
    return drawing.draw_copy_timeline(readings, stages, first_value=1)


@exercise
def check_readings(guess: Sequence[int]) -> str:
    def run_experiment(queue: cl.CommandQueue) -> list[int]:
        source = """kernel void k(global int *out, int scalar, global const int *buffer) {
            out[0] = MACRO; out[1] = scalar; out[2] = *buffer;
        }"""
        variable = np.array([10], "i4")
        out = np.zeros(3, "i4")
        buffer = opencl.buffer(queue, variable)
        out_buffer = opencl.buffer(queue, out)
        variable[0] = 20
        kernel = opencl.build(queue, source, f"-D MACRO={variable[0]}").kernel()
        variable[0] = 30
        kernel.set_args(out_buffer, variable, buffer)
        variable[0] = 40
        cl.enqueue_nd_range_kernel(queue, kernel, (1,), None)
        cl.enqueue_copy(queue, out, out_buffer)
        return [int(value) for value in out]

    expect_type(guess, list | tuple, "a list of three numbers")
    hint = "Which call copies each value? A buffer is not the array that it was made from."
    expect_guess(list(guess), clspec.device().call(run_experiment), hint)
    return "The buffer was filled when it was made, and nothing wrote to it again."


@exercise
def check_feed(accumulate_values: Callable[..., ArrayLike]) -> str:
    def run_answer(queue: cl.CommandQueue, values: list[int]) -> ArrayLike:
        source = "kernel void k(global int *total, int x) { *total = *total * 3 + x; }"
        return accumulate_values(queue, opencl.build(queue, source).kernel(), values)

    for device in clspec.devices():
        for count in (3, 9):
            values = generate_integers(count, 1, 50).tolist()
            message = f"On {device}, with a kernel that does total = total * 3 + x, for {values}."
            expected = reduce(lambda total, x: total * 3 + x, values)
            expect_equal(message, [expected], np.ravel(device.call(run_answer, values)).tolist())
    return f"Each launch got its own value, in order, {describe_devices()}."


@exercise
def check_random(source: str) -> str:
    for count in (1, 4, 200):
        seeds = generate_integers(count, 0, 2**32, "u4")
        next_seeds = seeds * np.uint32(1664525) + np.uint32(1013904223)
        description = "with 1 work-item" if count == 1 else f"with {count} work-items"
        if count < 8:
            description += f" and seeds = {seeds.tolist()}"
        expected = {"out": next_seeds >> 16, "seeds": next_seeds}
        expect_outputs(description, expected, source, seeds, Out(count), option="-cl-std=CL1.2")
    return f"Each work-item generated its number and stored its seed, {describe_devices()}."
