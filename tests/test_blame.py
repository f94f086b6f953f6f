"""`blame` finds whether an option, the kernel or the driver is at fault."""

import numpy as np
import pytest

import clspec
from clspec import Out
from clspec.analysis.causes import SUSPECT_OPTIONS
from clspec.runtime import simulator as simulator_module
from conftest import find_device
from fake_results import list_problems
from kernels import CANCEL, DOUBLE, INTEL_BUG, POCL_BUG, RACE

EVALUATE = "kernel void k(global const float *x, global float *out) { float v = *x; *out = %s; }"
NAN_TEST = EVALUATE % "v != v ? 0.f : 1.f"
# An unnamed simulator samples a launch of 1 << 18 work-items.
LAUNCH_SIZES = pytest.mark.parametrize("size", [4, 1 << 18], ids=["whole", "sampled"])


@pytest.fixture(autouse=True)
def long_simulator_timeout(monkeypatch):
    """On a busy machine, the simulator would exceed its timeout in the smallest launch."""
    monkeypatch.setattr(simulator_module, "LAUNCH_TIMEOUT", 25)


@pytest.fixture
def older_pocl():
    """A driver that applies -cl-finite-math-only on its own. Intel's and PoCL 7.2 do not."""
    return find_device(
        lambda info: info.family == "pocl" and float(info.release) < 7.2, "PoCL before 7.2"
    )


@pytest.fixture
def intel():
    return find_device(
        lambda info: (info.family, info.kind) == ("intel", "CPU"), "Intel's CPU driver"
    )


def find_release(name):
    return find_device(lambda info: f"{info.family}-{info.release}" == name, name)


@pytest.mark.parametrize(
    ("fixture_name", "source", "x", "flag"),
    [
        ("pocl", CANCEL, 1e-7, "-cl-unsafe-math-optimizations"),
        ("older_pocl", NAN_TEST, np.nan, "-cl-finite-math-only"),
        ("pocl", EVALUATE % "v + 0.f", -0.0, "-cl-no-signed-zeros"),
    ],
    ids=["algebra", "nan", "zero"],
)
def test_the_weakest_option_is_found(request, fixture_name, source, x, flag):
    blame = clspec.blame(source, [x], Out(1), device=request.getfixturevalue(fixture_name))
    assert (blame.cause, blame.flags, blame.complete) == ("options", (flag,), True)
    assert blame.after.options == flag
    rows = dict(blame.table().rows)
    assert SUSPECT_OPTIONS[flag] in rows[flag]
    assert "out[0]" in str(blame)


def test_options_that_are_needed_together_are_both_named(older_pocl):
    blame = clspec.blame(EVALUATE % "v * 0.f", [-1], Out(1), device=older_pocl)
    assert blame.flags == ("-cl-finite-math-only", "-cl-no-signed-zeros")


def test_an_option_that_does_more_than_those_it_implies_is_named():
    blame = clspec.blame(NAN_TEST, [np.nan], Out(1), device=find_release("pocl-7.2"))
    assert (blame.flags, blame.complete) == (("-cl-fast-relaxed-math",), True)


def test_one_of_two_independent_causes_is_marked_incomplete(older_pocl):
    source = """kernel void k(float a, float b, global float *out) {
        out[0] = a != a; float rest = 10.f - b; out[1] = 10.f - rest; }"""
    blame = clspec.blame(source, np.nan, 1e-7, Out(2), global_size=1, device=older_pocl)
    assert (blame.flags, blame.complete) == (("-cl-finite-math-only",), False)


def test_a_correct_kernel_has_no_cause_and_keeps_its_other_options(device):
    source = DOUBLE.replace("2 *", "N *")
    blame = clspec.blame(source, [1], Out(1), options="-D N=2 -cl-fast-relaxed-math", device=device)
    assert (blame.cause, blame.flags, blame.before.options) == ("nothing", (), "-D N=2")
    # The evidence names a driver that ignores the math options, since its result proves nothing.
    has_caveat = any(device.name in sentence for sentence in blame.evidence)
    assert has_caveat == device.info.quirks.ignores_math_options


def test_a_define_is_blamed(cpu):
    source = "kernel void k(global float *x) {\n#ifdef FAST\n*x = N;\n#endif\n}"
    blame = clspec.blame(source, [1], options="-D N=2 -w -D FAST", device=cpu)
    assert (blame.cause, blame.flags) == ("options", ("-D FAST",))


def test_an_option_that_breaks_the_build_is_blamed(cpu):
    source = "#ifdef __FAST_RELAXED_MATH__\n#error no\n#endif\n" + DOUBLE
    for blame in (
        clspec.blame(source, [1], Out(1), device=cpu),
        clspec.compare(source, [1], Out(1), devices=cpu).blame(),
    ):
        assert (blame.cause, blame.flags) == ("failed", ("-cl-fast-relaxed-math",))
        tones = [cell.tone for _, cell in blame.table().rows if isinstance(cell, clspec.Cell)]
        assert tones == ["bad"]


def test_a_comparison_blames_the_variant_that_changed(pocl):
    blame = clspec.compare(CANCEL, [1e-7], Out(1), devices=pocl).blame()
    assert (blame.cause, blame.flags) == ("options", ("-cl-unsafe-math-optimizations",))


def test_contraction_is_blamed_without_an_option(pocl):
    source = "kernel void k(float a, float b, float c, global float *out) { *out = a * b + c; }"
    blame = clspec.blame(source, 1 + 2**-12, 1 + 2**-12, -(1 + 2**-11), Out(1), device=pocl)
    assert (blame.cause, blame.flags) == ("contraction", ())
    [difference] = blame.differences
    assert (difference.before, difference.after) == (0, 2**-24)


def test_an_output_that_varies_is_not_blamed_on_an_option(pocl):
    source = "kernel void k(global ulong *out) { *out = __builtin_readcyclecounter(); }"
    assert clspec.blame(source, Out(1), device=pocl).cause == "varies"


def test_a_race_is_blamed(cpu, simulator):
    grid = clspec.compare(RACE, Out(4), local_size=4, devices=[cpu, simulator])
    assert grid.blame().cause == "race"
    assert clspec.blame(RACE, Out(4), local_size=4, device=cpu).cause == "race"


def test_an_unwritten_output_is_blamed(cpu):
    grid = clspec.compare(DOUBLE, [1, 2], Out(2), global_size=1, devices=cpu)
    assert list_problems(grid) == [("unwritten", cpu.name, "")]
    assert grid.blame().cause == "unwritten"
    assert clspec.blame(DOUBLE, [1, 2], Out(2), global_size=1, device=cpu).cause == "unwritten"


def test_native_functions_are_blamed(intel, simulator):
    source = "kernel void k(global float *x) { x += get_global_id(0); *x = native_exp(-*x); }"
    x = np.linspace(0, 4, 256, dtype="f4")
    grid = clspec.compare(source, x, variants=[""], devices=[simulator, intel])
    assert len(grid.problems()) == 2
    for problem in grid.problems():
        blame = grid.blame(problem)
        assert (blame.cause, blame.after.device) == ("native", intel)
    assert clspec.blame(source, x, device=intel).cause == "native"


@pytest.mark.parametrize(
    ("name", "bug"), [("pocl-7.1", POCL_BUG), ("pocl-7.2", POCL_BUG), ("intel-2026.22", INTEL_BUG)]
)
def test_a_miscompilation_is_blamed_on_the_driver(simulator, name, bug):
    device = find_release(name)
    source, args, expected = bug
    local_size = len(args[0])
    grid = clspec.compare(
        source, *args, expected=expected, devices=[device, simulator], local_size=local_size
    )
    assert {problem.device for problem in grid.problems()} == {name}
    assert "race" not in {problem.kind for problem in grid.problems()}
    for blame in (
        *map(grid.blame, grid.problems()),
        clspec.blame(source, *args, device=device, local_size=local_size),
    ):
        assert (blame.cause, blame.after.device) == ("driver", device)
        assert "no proof" in str(blame)  # The explanation must not overstate the evidence.


def test_an_output_that_only_one_driver_leaves_unwritten_is_blamed_on_it(simulator):
    device = find_release("pocl-7.1")
    source = POCL_BUG[0].replace("out[me]", "out[me - 1]")
    grid = clspec.compare(
        source, Out(3), 1, global_size=4, local_size=4, devices=[device, simulator]
    )
    assert list_problems(grid)[:2] == [
        ("disagrees", device.name, ""),
        ("unwritten", device.name, ""),
    ]
    assert {grid.blame(problem).cause for problem in grid.problems()} == {"driver"}


@LAUNCH_SIZES
def test_a_miscompilation_is_blamed_on_the_driver_only_if_every_variable_is_initialised(
    intel, simulator, size
):
    """Intel's driver confirms the unoptimised result, which a sample cannot do."""
    device = find_release("pocl-7.1")
    # The last statement has an effect only if the variable holds the simulator's fill pattern.
    source = POCL_BUG[0].replace(
        "if (active) out[me] = 5;",
        """if (active) out[get_global_id(0)] = 5;
        uint value INITIALISER;
        if (steps == 9) value = 7;
        if (value == 0xAAAAAAAA) out[get_global_id(0)] = 6;""",
    )

    def blame_with_initialiser(initialiser):
        code = source.replace("INITIALISER", initialiser)
        return clspec.blame(code, np.zeros(size, "i4"), 1, local_size=4, device=device)

    blame = blame_with_initialiser("= 0")
    assert blame.cause == "driver"
    assert ("two work-groups" in " ".join(blame.evidence)) == (size > 4)
    assert blame_with_initialiser("").cause == "unknown"


@LAUNCH_SIZES
def test_an_optimisation_of_an_uninitialised_variable_is_not_blamed_on_the_driver(
    intel, pocl, simulator, size
):
    """Intel's optimiser assumes the only value that is assigned, and so gives 3.

    Without optimisation it gives 4, and so does PoCL, which represents a driver on which the
    variable happens to be 0. That is the same evidence as for a miscompilation, until the
    simulator fills the variable with a pattern.
    """
    source = """kernel void k(global int *x) {
        int uninitialised;
        #ifdef POCL_DEVICE_ADDRESS_BITS
        uninitialised = 0;
        #endif
        x += get_global_id(0);
        if (*x == 5) uninitialised = 123456789;
        *x = uninitialised == 123456789 ? 3 : 4;
    }"""
    blame = clspec.blame(source, np.zeros(size, "i4"), local_size=4, device=intel)
    assert blame.cause == "unknown"
    assert (blame.before.outputs["x"][0], blame.after.outputs["x"][0]) == (4, 3)
    assert pocl.name in " ".join(blame.evidence)
