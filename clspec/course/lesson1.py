"""1. Did my option arrive?"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

import clspec
from clspec import Device, Out, opencl
from clspec.course.checking import (
    MAX_LOG_LENGTH,
    describe_devices,
    expect_equal,
    expect_guess,
    expect_outputs,
    expect_type,
)
from clspec.course.drawing import GREEN, GREY, PALE_ORANGE, RED, draw_box
from clspec.display.plots import Picture, render_picture
from clspec.jupyter.exercise import Wrong, exercise
from clspec.rules.lab import Judgement, Lab
from clspec.rules.rule import Rules

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw_path(runs: Mapping[Device, Mapping[str, float | str]]) -> Picture:
    """Plot each device's result "when compiling" and "when linking", against "no option"."""

    def describe_outcome(values: Mapping[str, float | str], stage: str) -> str:
        if isinstance(values[stage], str):
            return str(values[stage])
        effect = "no effect" if values[stage] == values["no option"] else "took effect"
        return f"{effect}, gives {values[stage]:.3g}"

    option_stages = {1: "when compiling", 3: "when linking"}
    outcomes = {
        x: {device: describe_outcome(results, stage) for device, results in runs.items()}
        for x, stage in option_stages.items()
    }

    def draw(axes: "Axes") -> None:
        axes.annotate("", (3.68, 0), (0, 0), arrowprops={"arrowstyle": "->", "color": GREY})
        for x, name in enumerate(("source", "clCompileProgram", "object", "clLinkProgram")):
            draw_box(axes, x, 0, name, PALE_ORANGE if x in option_stages else "white")
        draw_box(axes, 4, 0, "executable", "white")
        for x, by_device in outcomes.items():
            arrow = {"arrowstyle": "->"}
            axes.annotate(
                "the option",
                (x, -0.5),
                (x, -1.6),
                arrowprops=arrow,
                ha="center",
                family="monospace",
            )
            for y, (device, outcome) in enumerate(by_device.items()):
                colour = {"refused": RED, "took effect": GREEN}.get(outcome.split(",")[0], GREY)
                axes.text(x, 1.4 + y * 0.8, f"{device}: {outcome}", ha="center", color=colour)
        axes.set(xlim=(-0.4, 4.5), ylim=(1.2 + 0.8 * len(runs), -2.2))
        axes.axis("off")

    descriptions = (
        f"{option_stages[x]}, on {device}: {outcome}"
        for x, by_device in outcomes.items()
        for device, outcome in by_device.items()
    )
    return render_picture(
        "An option has two ways in", 1.6 + 0.3 * len(runs), "", draw, "; ".join(descriptions)
    )


@exercise
def check_doubled(guess: int) -> str:
    expect_type(guess, int, "a whole number")
    result = clspec.run("kernel void k(global int *out) { *out = N * 2; }", [0], options="-D N=3+4")
    expect_guess(guess, result.outputs["out"][0], "Write out the line that the compiler sees.")
    return "A macro is text, so the compiler sees 3+4 * 2."


@exercise
def check_portable(options: str) -> str:
    expect_type(options, str, "a string of options")
    other_options = re.sub(r"(?<!\S)-D\s+\S+", "", options).split()
    for option in other_options:
        if re.match(r"-D|-O", option):
            message = "Some drivers accept this, but the specification's list does not have it."
            raise Wrong(message, "only the forms that are listed there", option)
    source = "kernel void k(global int *out) { *out = TILE; }"
    expect_outputs("a kernel stores TILE", {"out": [16]}, source, Out(1), option=options)
    if set(other_options) != {"-cl-opt-disable"}:
        actual = " ".join(other_options) or "no other option"
        raise Wrong("TILE is right.", "one other option, which means what -O0 does", actual)
    return f"Both options are standard, and TILE was 16 {describe_devices()}."


@exercise
def check_linked(link_sources: Callable[..., object]) -> str:
    prefix = "#ifndef N\n#define N 0\n#endif\nstatic int own(void) { return N; }\n"
    kernel = "kernel void k(global int *n) { n[0] = own(); n[1] = other(); }"
    main = f"{prefix}int other(void);\n{kernel}\n"
    helper = prefix + "int other(void) { return own(); }\n"

    def run_answer(queue: cl.CommandQueue, value: int) -> str:
        built = link_sources(queue, main, helper, f"-D N={value}")
        if not isinstance(built, opencl.BuiltProgram):
            return f"your function returned {built!r}"
        if not built.ok:
            return f"{opencl.error_name(built.code)}\n{built.log[:MAX_LOG_LENGTH]}".strip()
        return "N is {} in main and {} in helper".format(*built.run(np.zeros(2, "i4"))[0])

    for device in clspec.devices():
        for value in (41, 977):
            message = f"On {device}, with -D N={value}. Where no option sets N, it is 0."
            expect_equal(
                message,
                f"N is {value} in main and {value} in helper",
                device.call(run_answer, value),
            )
    return f"The option reached both files {describe_devices()}."


@dataclass
class _FaultyLab:
    """Wraps `lab` to simulate a driver on which `-D NAME` defines NAME as `value`."""

    lab: Lab
    value: int

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.lab, name)
        if name not in ("build", "compile"):
            return attribute
        bare_define = re.compile(r"-D\s*\w+(?!\S)")
        return lambda source, options="": attribute(
            source, bare_define.sub(rf"\g<0>={self.value}", options)
        )


@exercise
def check_rule(rules: Rules) -> str:
    expect_type(rules, tuple, "a function with @clspec.rule above it")
    [rule] = rules
    probe = rule.probe
    assert probe is not None, f"rule {rule} has no probe"

    def probe_faulty_driver(lab: Lab, value: str) -> Judgement:
        judgement: Judgement = probe(_FaultyLab(lab, int(value)))
        return judgement

    probe_faulty_driver.__doc__ = probe.__doc__

    for finding in clspec.check(rule, clspec.devices(), progress=False):
        if finding.verdict != "conforms":
            message = f"{finding.device} conforms to this rule, so suspect your experiment."
            raise Wrong(message, "conforms", f"{finding.verdict}\n{finding.evidence}")
    faulty_rules = clspec.rule("exercise.faulty", cases=["0", "2"])(probe_faulty_driver)
    for finding in clspec.check(faulty_rules, clspec.device(), progress=False):
        if finding.verdict != "violates":
            message = (
                f"We simulated a faulty driver, on which -D NAME makes NAME {finding.rule.case}."
            )
            raise Wrong(message, "violates", f"{finding.verdict}\n{finding.evidence}")
    return "It passes on your drivers, and it detected two simulated faulty ones."
