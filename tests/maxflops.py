"""An independent implementation of the nineteen loops of SHOC's MaxFlops benchmark."""

from typing import NamedTuple

UNSAFE_OPTIONS = (
    "-cl-mad-enable -cl-no-signed-zeros -cl-finite-math-only -cl-unsafe-math-optimizations"
)


class Family(NamedTuple):
    initial_value: str
    expression: str
    flops_per_statement: int
    #: The number of statements in the loop, by vector width.
    statement_counts: dict[int, int]


class Kernel(NamedTuple):
    family: str
    source: str
    flops_per_repeat: int
    statement_count: int


FAMILIES = {
    "Add": Family("x", "10.f - s", 1, {1: 240, 2: 120, 4: 60, 8: 30, 16: 20}),
    "Mul": Family("x - x + 0.999f", "s * s * 1.01f", 2, {1: 200, 2: 100, 4: 50, 8: 25, 16: 15}),
    "MAdd": Family("x", "10.f - s * 0.9899f", 2, {1: 240, 2: 120, 4: 60, 8: 30, 16: 20}),
    "MulMAdd": Family("x", "(3.75f - 0.355f * s) * s", 3, {1: 160, 2: 80, 4: 40, 8: 20}),
}


def generate_kernel(family_name, lane_count):
    family = FAMILIES[family_name]
    statement_count = family.statement_counts[lane_count]
    value_type = "float"
    total = "s"
    if lane_count > 1:
        value_type = f"float{lane_count}"
        total = " + ".join(f"s.s{lane:x}" for lane in range(lane_count))
    offsets = ", ".join(f"{lane}.f / 10" for lane in range(lane_count))
    body = f"s = {family.expression}; " * statement_count
    source = f"""kernel void k(global float *data, int repeats) {{
        float x = data[get_global_id(0)];
        {value_type} s = ({family.initial_value}) + ({value_type})({offsets});
        for (int i = 0; i < repeats; i++) {{ {body} }}
        data[get_global_id(0)] = {total};
    }}"""
    flops_per_repeat = family.flops_per_statement * statement_count * lane_count
    return Kernel(family_name, source, flops_per_repeat, statement_count)


KERNELS = {
    f"{name}{lane_count}": generate_kernel(name, lane_count)
    for name, family in FAMILIES.items()
    for lane_count in family.statement_counts
}
