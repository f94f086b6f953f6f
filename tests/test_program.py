"""Building, linking and reusing programs: no run sees a stale header or another run's globals."""

import os

import pytest

import clspec
from clspec import Out
from clspec.core import scan
from clspec.drivers.pool import pool
from clspec.worker.execute import MAX_CACHED_PROGRAMS
from kernels import DOUBLE

STORE_N = "kernel void k(global int *out) { *out = N; }"
COUNTER = "global int n = 0;\nkernel void count(global int *out) { *out = ++n; }"


def get_output(result):
    [value] = result.outputs["out"].tolist()
    return value


def find_option_for_globals(device):
    """Return the -cl-std option that allows program-scope variables, or skip the test."""
    for option in ("-cl-std=CL3.0", "-cl-std=CL2.0"):
        if clspec.run(COUNTER, Out(1), options=option, device=device).ok:
            return option
    pytest.skip("needs program-scope variables")


def test_the_launch_that_checks_an_out_starts_with_fresh_globals(device):
    source = "global int count = 0; kernel void k(global int *out) { if (count++) *out = 7; }"
    result = clspec.run(source, Out(1), options=find_option_for_globals(device), device=device)
    assert get_output(result) is None


def test_every_run_starts_with_fresh_globals(device):
    option = find_option_for_globals(device)
    for _ in range(3):
        assert get_output(clspec.run(COUNTER, Out(1), options=option, device=device)) == 1


def test_a_program_keeps_its_own_globals_when_another_job_crashes(device):
    option = find_option_for_globals(device)
    program = clspec.build(COUNTER, option, device=device)
    other_program = clspec.build(COUNTER, option, device=device)
    assert get_output(program.run(Out(1))) == 1
    assert get_output(program.run(Out(1))) == 2
    assert get_output(other_program.run(Out(1))) == 1
    with pytest.raises(clspec.DriverCrash):
        device.call(lambda _: os.abort())
    assert get_output(program.run(Out(1))) == 3


def test_a_program_whose_globals_are_lost_cannot_be_launched(cpu):
    source = f"{COUNTER} kernel void store(global int *out, ulong index) {{ out[index] = n; }}"
    program = clspec.build(source, find_option_for_globals(cpu), device=cpu)
    assert program.run([0], 1 << 44, kernel="store").status == "crash"
    with pytest.raises(RuntimeError):
        program.run(Out(1), kernel="count")


@pytest.mark.parametrize(
    ("source", "is_stateful"),
    [
        ("int n;", True),
        ("global int n[4] = {1};", True),
        ("struct { int a; } s;", True),
        ("constant int *global p;", True),
        ("int (*p)[2];", True),
        ("void f(void) { static int n; }", True),
        ("#define MAKE(x) int x\nMAKE(n);", True),
        ("#define MAKE int n;\nMAKE kernel void k() {}", True),
        ("void f(void) { static global int __attribute__((aligned(8))) n = 0; }", True),
        ("#define MAKE(x) global int x\nstatic MAKE(n);", True),
        ("#define A B\n#define B int n;\nA kernel void k() {}", True),
        ("#define KEEP static\nvoid f(void) { KEEP int n; }", True),
        ("static int (*p)[2];", True),
        ("static float f(void) { return 1; }", False),
        ("constant float t[] = {1, 2}; typedef struct { int a; } s; enum e { A };", False),
        ("static inline int f(int x) { return x; } /* int n; */ float *g(void);", False),
        ("#define STEP s = 1 - s;\nkernel void k() { float s; STEP }", False),
    ],
)
def test_a_stateful_source_is_detected(source, is_stateful):
    assert scan.may_keep_state(source) == is_stateful


def test_an_edited_header_is_used_by_the_next_run(device, tmp_path, monkeypatch):
    source_directory = tmp_path / "my kérnels"
    (source_directory / "inc").mkdir(parents=True)
    (source_directory / "k.cl").write_text(f'#include "inc/outer.h"\n{STORE_N}')
    (source_directory / "inc/outer.h").write_text('#include "n.h"')
    # A header of the same name in the working directory must not take precedence.
    (tmp_path / "inc").mkdir()
    (tmp_path / "inc/outer.h").write_text("#define N -1")
    monkeypatch.chdir(tmp_path)
    results = []
    for value in (1, 2):
        (source_directory / "inc/n.h").write_text(f"#define N {value}")
        results.append(clspec.run(source_directory / "k.cl", Out(1), device=device))
    assert [get_output(result) for result in results] == [1, 2]
    assert results[0].options == "-I ."
    with pytest.raises(RuntimeError, match=r"inc/n\.h"):
        results[0].listing()


def test_an_edited_header_is_used_if_a_macro_names_it(device, tmp_path):
    (tmp_path / "k.cl").write_text(f'#define H "n.h"\n#include H\n{STORE_N}')
    for value in (1, 2):
        (tmp_path / "n.h").write_text(f"#define N {value}")
        assert get_output(clspec.run(tmp_path / "k.cl", Out(1), device=device)) == value


@pytest.mark.parametrize("option", ["-I inc", "-isystem inc", "-iquote inc", '"-Iinc"'])
def test_an_edited_header_is_used_with_any_include_option(device, tmp_path, monkeypatch, option):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "inc").mkdir()
    for value in (1, 2):
        (tmp_path / "inc/n.h").write_text(f"#define N {value}")
        result = clspec.run(f'#include "n.h"\n{STORE_N}', Out(1), options=option, device=device)
        if not result.ok and option != "-I inc":
            pytest.skip("the driver rejects this non-standard option")
        assert get_output(result) == value


def test_a_program_that_uses_the_time_macro_is_rebuilt(fast_device):
    source = STORE_N.replace("N", "__TIME__[7]")
    first = clspec.run(source, Out(1), device=fast_device)
    second = clspec.run(source, Out(1), device=fast_device)
    assert first.build_seconds != second.build_seconds


def test_a_program_is_reused_until_it_is_evicted(fast_device):
    def get_build_seconds(source_number, value=1):
        """A reused program repeats its measurement exactly, so this identifies the build."""
        source = f"{DOUBLE} // {source_number}"
        return clspec.run(source, [value], Out(1), device=fast_device).build_seconds

    pool.stop_idle_workers()
    first_build_seconds = get_build_seconds(0)
    assert get_build_seconds(0, value=2) == first_build_seconds
    for source_number in range(1, MAX_CACHED_PROGRAMS + 1):
        get_build_seconds(source_number)
    assert get_build_seconds(0) != first_build_seconds


def test_each_linked_source_has_its_own_typedefs(device):
    helper = "typedef int T; T scale_by(T x) { return 2 * x; }"
    main = """typedef float T; int scale_by(int);
    kernel void scale(global T *x) { *x += scale_by(1); }"""
    program = clspec.build([helper, main], device=device)
    if "Conflicting SPIR-V versions" in program.log:
        pytest.skip("rusticl 22 cannot link these two sources")
    assert program.run([0.5]).outputs["x"].tolist() == [2.5]


def test_several_sources_are_compiled_and_linked(device):
    helper = "int f(void) { return N; }"
    main = "int f(void);\n" + STORE_N.replace("N", "f()")
    assert get_output(clspec.build([helper, main], "-D N=7", device=device).run(Out(1))) == 7
    invalid_program = clspec.build([helper, "undeclared_name"], "-D N=7", device=device)
    assert invalid_program.status == "build-error"
    assert invalid_program.run().status == "build-error"
    assert "kernel2.cl:1" in invalid_program.log
