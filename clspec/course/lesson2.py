"""2. The benchmark that measured nothing."""

import ast
import re
from collections.abc import Mapping

import numpy as np
from numpy.polynomial import Polynomial

import clspec
from clspec import Cell, Comparison, Device, Out, Table, plots
from clspec.core.options import IMPLIED_OPTIONS, MATH_OPTIONS
from clspec.course.checking import (
    MAX_LOG_LENGTH,
    describe_devices,
    expect_equal,
    expect_outputs,
    expect_type,
    generate_integers,
)
from clspec.course.tables import table
from clspec.display.table import Tone
from clspec.jupyter.exercise import Wrong, exercise
from clspec.numeric.arrays import Array

_TONES: dict[str, Tone] = {"kept": "good", "reduced": "changed", "eliminated": "bad"}
_FAST_MATH = "-cl-fast-relaxed-math"


def findings_table(findings: Mapping[str, Mapping[Device, str]]) -> Table:
    cells = {
        statement: {
            device: Cell(finding, _TONES.get(finding, "faint")) for device, finding in row.items()
        }
        for statement, row in findings.items()
    }
    return table(cells, "statement")


def draw_errors(sines: Comparison, x: Array) -> plots.Picture:
    """Plot the maximum error in each eighth of `x`, on the first two devices."""

    def get_max_errors(device: Device, variant: str) -> dict[float, float]:
        errors = clspec.ulps(sines[device, variant].outputs["x"], np.sin(x.astype(float)))
        parts = zip(np.array_split(x, 8), np.array_split(errors, 8), strict=True)
        return {
            np.median(inputs): float(np.clip(part_errors.max(), 0.1, 1e9))
            for inputs, part_errors in parts
        }

    series = {
        f"{device}, {variant}": get_max_errors(device, variant)
        for device in clspec.devices()[:2]
        for variant in sines.variants
    }
    return plots.lines(series, "The worst error of sin(x)", "x", "ULPs", "xy", ("strict limit", 4))


@exercise
def check_permissions(options: str) -> str:
    expect_type(options, str, "a string of options")
    for option in options.split():
        if option not in MATH_OPTIONS:
            raise Wrong("That is not in the tree above.", "options, with spaces between", option)
    granted = set(options.split())
    for option in IMPLIED_OPTIONS:  # The strongest comes first.
        if option in granted:
            granted.update(IMPLIED_OPTIONS[option])
    source = "kernel void k(global float *x) { x[get_global_id(0)] *= 0.f; }"
    variants = {"strict": "", "yours": options}
    comparison = clspec.compare(source, [np.inf, -3], variants=variants, devices=clspec.devices())
    strict_products = comparison[clspec.device(), "strict"].outputs["x"]
    required_options = {"-cl-finite-math-only": "infinity", "-cl-no-signed-zeros": "-3"}
    for (option, x), product in zip(required_options.items(), strict_products, strict=True):
        if option not in granted:
            message = f"Your options still oblige the compiler to get {x} * 0.f right."
            raise Wrong(message, "permission to give 0.0", f"it has to give {product}")
    extra_options = sorted(granted - set(required_options))
    if extra_options:
        actual = "\n".join(MATH_OPTIONS[option] for option in extra_options if option != _FAST_MATH)
        raise Wrong("That is enough, but weaker options are too.", "no other permission", actual)
    changed_devices = ", ".join(name for name, _ in comparison.changed()) or "none"
    return f"That permits it, but does not require it. Outputs changed on: {changed_devices}."


@exercise
def check_step(statement: str) -> str:
    expect_type(statement, str, "one C statement, as a string")
    statement = statement.rstrip("; \n") + ";"
    flop_count, polynomial = _parse_statement(statement)
    expect_equal("The number of additions, subtractions and multiplications.", 2, flop_count)
    if polynomial.degree() < 2:
        raise Wrong(
            "Algebra can merge these steps.", "a step that is not linear", f"{polynomial:ascii}"
        )
    if np.count_nonzero(polynomial.coef) == 1:
        message = "Algebra can merge these steps, since a power of a power is a power."
        raise Wrong(message, "a step that is not a pure product", f"{polynomial:ascii}")
    source = f"""
    kernel void k(global float *data) {{
        float s = data[get_global_id(0)];
        for (int i = 0; i < 2000; i++) {{ {statement} }}
        data[get_global_id(0)] = s;
    }}"""
    x = np.linspace(0, 1, 21, dtype="f4")
    for result in clspec.compare(source, x, variants=[""], devices=clspec.devices()):
        if not result.ok:
            raise Wrong(
                f"On {result.device}.", "a statement that runs", result.log[:MAX_LOG_LENGTH]
            )
        for start, end in zip(x, result.outputs["data"], strict=True):
            if not np.isfinite(end):
                message = f"On {result.device}, 2,000 steps from s = {start!s}."
                raise Wrong(message, "a finite number", end)
    return f"Two flops, neither linear nor a pure product, and finite {describe_devices()}."


def _parse_statement(statement: str) -> tuple[int, Polynomial]:
    """Return the flop count of `statement`, and the polynomial in s that it computes."""
    without_suffixes = re.sub(r"(?<=[\d.])[fF]\b", "", statement.strip())
    parse_error = Wrong(
        "The check cannot parse that.", "s = …; with s, numbers, +, - and *", statement
    )
    match = re.fullmatch(r"s\s*([-+*]?)=((?:[-+*()\s\d.es])+);", without_suffixes)
    if not match or "**" in without_suffixes:
        raise parse_error
    expression = f"s {match[1]} ({match[2]})" if match[1] else f"({match[2]})"
    s = Polynomial([0, 1], symbol="s")
    try:
        tree = ast.parse(expression)
        polynomial = (eval(expression, {"s": s}) + 0 * s).trim(1e-12)
    except (SyntaxError, NameError, TypeError):
        raise parse_error from None
    # The compiler folds arithmetic on constants, so that is not counted.
    flop_count = sum(
        isinstance(node, ast.BinOp) and "s" in ast.unparse(node) for node in ast.walk(tree)
    )
    return flop_count, polynomial


@exercise
def check_nan_finder(source: str) -> str:
    cases = {
        "1, NaN, 0 and the largest float": [0x3F800000, 0x7FC00000, 0, 0x7F7FFFFF],
        "infinity and minus infinity": [0x7F800000, 0xFF800000],
        "-1, -0.0 and a NaN whose sign bit is set": [0xBF800000, 0x80000000, 0xFFC00000],
        "NaNs with other fractions": [0x7F800001, 0x7FA5A5A5, 0xFFFFFFFF],
        "2,000 random floats": generate_integers(2000, 0, 2**32, "u4").tolist(),
    }
    for description, patterns in cases.items():
        bits = np.array(patterns, "u4")
        expected = {"out": np.isnan(bits.view("f4")).astype(int)}
        args = source, bits, Out(len(bits))
        expect_outputs(f"with {_FAST_MATH}, for {description}", expected, *args, option=_FAST_MATH)
    code = re.sub(r"(?s)//[^\n]*|/\*.*?\*/", "", source)
    if float_use := re.search(r"\w*float\w*", code):
        message = "It works here by luck: the option lets a compiler assume that no float is a NaN."
        raise Wrong(message, "integers only", float_use[0])
    return f"It found every NaN and nothing else, with fast math, {describe_devices()}."
