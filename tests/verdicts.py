"""Run faulty kernels, and save the verdicts and messages in record.json. See test_rewording.py.

The arguments are a CPU device's name, a simulator's name and the output directory.
"""

import contextlib
import io
import json
import subprocess
import sys
from pathlib import Path

import clspec
from clspec import cli
from clspec.analysis import request
from clspec.runtime import simulator as simulator_module
from kernels import DOUBLE, ENDLESS, OVERRUN, RACE

ACCUMULATE = "kernel void k(global int *out) { *out += 1; }"
CONSTANT = "kernel void k(global int *out) { *out = N; }"


def list_scenarios(cpu, simulator):
    """Return each scenario's source, and the arguments of `clspec compare` after the file."""
    on_cpu = ["--device", cpu]
    on_simulator = ["--device", simulator]
    no_variant = ["--variant", ""]
    two_items = ["--global-size", "2", "--expected", "out=[2, 12345]"]
    define = ["--variant", "-D N=1", "--variant"]
    return {
        "overrun": (OVERRUN, ["[0]", "3", *on_cpu, *no_variant]),
        "invalid access": (OVERRUN, ["[0]", "3", *on_simulator, *no_variant]),
        "invalid read": (DOUBLE, ["[1]", "Out(2)", *two_items, *on_cpu, *no_variant]),
        "race": (RACE, ["Out(4)", "--local-size", "4", *on_simulator, *no_variant]),
        "unwritten": (DOUBLE, ["[1, 2]", "Out(2)", "--global-size", "1", *on_simulator]),
        "read before write": (ACCUMULATE, ["Out(1)", *on_simulator, *no_variant]),
        "bad argument": (DOUBLE, ["Out(1)", "Out(1)", *on_simulator]),
        "timeout": (ENDLESS, ["[1]", "--timeout", "2", *on_simulator, *no_variant]),
        "option change": (CONSTANT, ["Out(1)", *on_simulator, *define, "-D N=2"]),
        "no change": (CONSTANT, ["Out(1)", *on_simulator, *define, "-D N=2-1"]),
    }


def run_scenario(source, arguments, directory):
    """Return the verdict and the messages."""
    directory.mkdir()
    kernel_path = directory / "kernel.cl"
    kernel_path.write_text(source)
    report_directory = directory / "report"
    output = io.StringIO()
    with contextlib.redirect_stderr(output), capture_comparisons() as grids:
        exit_code = cli.main(
            ["compare", str(kernel_path), *arguments, "--save", str(report_directory)]
        )
    verdict = {"compare": exit_code}
    if not grids:
        return verdict, [output.getvalue()]
    [grid] = grids
    problems = grid.problems()
    verdict["problems"] = [problem.kind for problem in problems]
    verdict["statuses"] = [result.status for result in grid]
    verdict["diagnostics"] = [
        diagnostic.kind
        for result in grid
        for diagnostic in filter(None, [result.failure, *result.diagnostics])
    ]
    messages = [grid.table().caption, *map(str, problems)]
    messages += [text for result in grid for text in (result.error, *result.warnings) if text]
    if problems:
        blame = grid.blame()
        verdict["cause"] = blame.cause
        verdict["flags"] = blame.flags
        messages += blame.evidence
    if "timeout" not in verdict["statuses"]:  # The script would wait for 60 seconds.
        command = [sys.executable, report_directory / "reproduce.py"]
        process = subprocess.run(command, capture_output=True, text=True)
        assert "Traceback" not in process.stdout + process.stderr, process
        verdict["reproduce"] = process.returncode
    return verdict, messages


@contextlib.contextmanager
def capture_comparisons():
    """Collect each `Comparison` that the command makes, so that no kernel has to run again."""
    grids = []
    compare = request.compare

    def compare_and_store(*args, **keywords):
        grids.append(compare(*args, **keywords))
        return grids[-1]

    request.compare = compare_and_store
    try:
        yield grids
    finally:
        request.compare = compare


def main(cpu, simulator, directory):
    simulator_module.LAUNCH_TIMEOUT = 25  # On a busy machine, it would sample even these launches.
    record = {"package": clspec.__file__, "verdicts": {}, "messages": {}}
    for name, (source, arguments) in list_scenarios(cpu, simulator).items():
        verdict, messages = run_scenario(source, arguments, Path(directory, name))
        record["verdicts"][name] = verdict
        record["messages"][name] = messages
    Path(directory, "record.json").write_text(json.dumps(record))


if __name__ == "__main__":
    main(*sys.argv[1:])
