"""5. A kernel that this device cannot run."""

from collections.abc import Callable, Mapping

import clspec
from clspec import Cell, Device, Local, Out, Table
from clspec.core.scan import without_comments
from clspec.course import drawing
from clspec.course.checking import (
    describe_devices,
    describe_race_check,
    expect_equal,
    expect_guess,
    expect_outputs,
    expect_type,
    generate_integers,
)
from clspec.course.tables import gates_table as gates_table
from clspec.course.tables import table
from clspec.jupyter.exercise import Wrong, exercise
from clspec.rules.features import FEATURES

draw_turns = drawing.draw_turns

#: A line of code that needs each feature, and the query that claims the feature.
USES = {name: code for name, (_, code) in FEATURES.items() if code}
QUERIES = {name: FEATURES[name][0] for name in USES}

_REQUIRED_SIZE_SOURCE = """kernel __attribute__((reqd_work_group_size(8, 1, 1)))
void picky(global int *out) { out[get_global_id(0)] = 1; }"""


def faces_table(features: Mapping[str, Mapping[Device, tuple[bool, ...] | str]]) -> Table:
    """Return a table of (query, macro, builds), or the reason for none, by feature and device."""

    def make_cell(claims: tuple[bool, ...] | str) -> Cell:
        if isinstance(claims, str):
            return Cell(claims, "faint")
        text = " / ".join("yes" if claim else "no" for claim in claims)
        return Cell(text, "plain" if len(set(claims)) == 1 else "changed")

    cells = {
        name: {device: make_cell(claims) for device, claims in row.items()}
        for name, row in features.items()
    }
    return table(cells, "feature", caption="Query / macro / builds")


@exercise
def check_gate(guess: str) -> str:
    expect_type(guess, str, "a string")
    result = clspec.run(_REQUIRED_SIZE_SOURCE, Out(16), local_size=4)
    failed_stage = "none" if result.ok else result.stage
    expect_guess(
        guess.strip().lower(), failed_stage, "When does the driver first see the local size?"
    )
    return f"Only the launch knows the local size. It gives {result.error}."


@exercise
def check_choice(choose_group_size: Callable[[Device, list[int], int], int | None]) -> str:
    for device in clspec.devices():
        limit = device.info.max_work_group_size
        cases = [
            ([2, limit // 2, 4 * limit], 8 * limit),
            ([limit, 2 * limit, 4], 2 * limit),
            ([8, 3, 32, 12], 120),
            ([7, 2 * limit], 2 * limit),
        ]
        for tuned_sizes, global_size in cases:
            expected = max(
                (size for size in tuned_sizes if size <= limit and global_size % size == 0),
                default=None,
            )
            message = (
                f"{device} allows {limit}. "
                f"The tuned sizes are {tuned_sizes}, for {global_size} work-items."
            )
            expect_equal(message, expected, choose_group_size(device, tuned_sizes, global_size))
    return f"It chose the expected size from four lists {describe_devices()}."


@exercise
def check_guard(source: str) -> str:
    description = "modest, as the driver is today"
    expect_outputs(description, {"out": [7]}, source, Out(1), kernel="modest")
    source_with_extension = (
        f"#define cl_acme_turbo 1\ntypedef long acme_turbo_t;\n#line 1\n{source}"
    )
    for kernel, value in (("picky", 1), ("modest", 7)):
        description = f"{kernel}, as if the driver had the extension"
        try:
            expect_outputs(
                description, {"out": [value]}, source_with_extension, Out(1), kernel=kernel
            )
        except ValueError:
            message = "We simulated a driver that has the extension, and so its macro and its type."
            raise Wrong(message, f"{kernel} runs", f"no kernel called {kernel}") from None
    if "acme_turbo_t" not in without_comments(source):
        raise Wrong("Both kernels run.", "a picky that still uses acme_turbo_t", "no use of it")
    return "modest runs today, and both kernels ran with the extension simulated."


@exercise
def check_largest(source: str) -> str:
    for group_size, group_count, high in ((4, 2, 99), (4, 3, -1), (7, 7, 999), (24, 24, 9999)):
        x = generate_integers(group_size * group_count, -10_000 if high > 99 else -99, high)
        if group_size == group_count:  # Put the maximum at a different index in each work-group.
            x[:: group_size + 1] = high + generate_integers(group_size, 0, 99)
        description = f"with {group_count} work-groups of {group_size}"
        if len(x) < 13:
            description += f" and x = {x.tolist()}"
        expected = {"out": x.reshape(group_count, group_size).max(axis=1)}
        expect_outputs(
            description,
            expected,
            source,
            x,
            Out(group_count),
            Local(group_size),
            global_size=len(x),
            local_size=group_size,
            option="-cl-std=CL1.2",
        )
    return (
        f"It found each work-group's largest element {describe_devices()}. {describe_race_check()}"
    )
