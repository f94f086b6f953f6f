"""SYCL: where does -O2 go?"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from clspec import sycl
from clspec.course.checking import expect_equal, expect_guess, expect_type
from clspec.course.drawing import GREY, PALE_BLUE, PALE_ORANGE, draw_box
from clspec.course.sycl_tools import get_stdout
from clspec.course.sycl_tools import need_compiler as need_compiler
from clspec.display.plots import Picture, render_picture
from clspec.jupyter.exercise import exercise

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def received(result: sycl.Result) -> dict[str, str]:
    """Return {kernel name: the options that the driver reported}."""
    matches = re.findall(r"_ZTS\d+(\w+) \[(.*)\]", get_stdout(result))
    return {name: " ".join(options.split()) for name, options in sorted(matches)}


def table_text(program: sycl.Program) -> str:
    """Return the linker's table of device images, with the file names' prefix abbreviated."""
    [path] = program.folder.glob("*-unknown.table")
    return re.sub(r"[^|\n]*-unknown", "…", path.read_text())


def images(program: sycl.Program) -> list[tuple[str, list[str]]]:
    """Return (level, kernel names) for each row of the linker's table, in order."""
    [path] = program.folder.glob("*-unknown.table")
    device_images = []
    for row in path.read_text().splitlines()[1:]:
        _, properties, symbols = (program.folder / name for name in row.split("|"))
        [level] = re.findall(r"optLevel=1\|(\d)", properties.read_text())
        device_images.append(
            (f"-O{level}", sorted(re.findall(r"_ZTS\d+(\w+)", symbols.read_text())))
        )
    return device_images


def draw_images(
    title: str, program: sycl.Program, order: Sequence[str], levels: Mapping[str, str]
) -> Picture:
    """Plot the mapping from files to device images to the options that the driver reports."""
    options = received(program.run())
    device_images = images(program)

    def draw(axes: "Axes") -> None:
        def draw_label(x: float, y: float, text: str) -> None:
            is_unoptimized = "-O0" in text or "-cl-opt-disable" in text
            draw_box(axes, x, y, text, PALE_ORANGE if is_unoptimized else PALE_BLUE)

        for level, names in device_images:
            y = sum(map(order.index, names)) / len(names)
            for name in names:
                axes.plot([0, 1, 2], [order.index(name), y, y], color=GREY)
                draw_label(0, order.index(name), f"{name}.cpp  {levels[name]}")
            draw_label(1, y, f"{' '.join(names)}  at {level}")
            draw_label(2, y, options[names[0]] or "nothing")
        axes.set(xlim=(-0.4, 2.4), ylim=(len(order) - 0.4, -0.6), yticks=[], frame_on=False)
        axes.set_xticks([0, 1, 2], ["files, in link order", "device images", "the driver receives"])
        axes.tick_params(length=0)

    descriptions = (
        f"{' '.join(names)} in an image at {level}, built with {options[names[0]] or 'nothing'}"
        for level, names in device_images
    )
    return render_picture(title, 2.3, "", draw, "; ".join(descriptions))


@exercise
def check_link_level(names: str, program: sycl.Program) -> str:
    expect_type(names, str, "a string of kernels' names")
    options = received(sycl.run(program.objects, link_options="-lOpenCL -O0"))
    unoptimized_kernels = "".join(name for name in options if "-cl-opt-disable" in options[name])
    guess = "".join(sorted(re.findall(r"\w", names.upper())))
    expect_guess(guess or "none", unoptimized_kernels or "none", "When is a file's level recorded?")
    return "The level is recorded when a file is compiled. The linker's does not replace it."


@exercise
def check_environment(variables: dict[str, str], program: sycl.Program) -> str:
    expect_type(variables, dict, "a dictionary of environment variables")
    before = received(program.run())
    after = received(program.run(env=variables))
    for name, options in before.items():
        expected = " ".join(sorted([*options.split(), "-cl-mad-enable"]))
        actual = " ".join(sorted(after[name].split()))
        expect_equal(
            f"The options that reached the driver for kernel {name}.", expected, actual or "nothing"
        )
    return "Every kernel got the new option, and kept its own."


@exercise
def check_same(has_same_images: Callable[..., bool]) -> str:
    p = "-O0", ["P"]
    q = "-O2", ["Q", "S"]
    r = "-O3", ["R"]
    cases = {
        "the same images in another order": ([p, q, r], [r, p, q], True),
        "one image fewer": ([p, q, r], [p, q], False),
        "one image more": ([p, q], [p, q, r], False),
        "one image listed twice": ([p, q], [p, q, p], False),
        "another image listed twice": ([p, p, q], [p, q, q], False),
        "an image at another level": ([p, q], [("-O1", ["P"]), q], False),
        "an image with other kernels": ([p, q], [p, ("-O2", ["Q"])], False),
    }
    for description, (a, b, expected) in cases.items():
        expect_equal(f"With {description}: {a} and {b}.", expected, bool(has_same_images(a, b)))
    return f"It compared {len(cases)} pairs of lists correctly."
