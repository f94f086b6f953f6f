"""Reproduces what README.md describes. It needs only pyopencl, and the drivers named below.

It exits with 1 if a problem shows, with 0 if none does, and with 2 if it cannot tell.
"""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

REPORT_DIRECTORY = Path(__file__).resolve().parent
COPY = cl.mem_flags.COPY_HOST_PTR

# BEGIN
SOURCE = ""
DRIVERS: Any = {}
CASES: Any = []
# END


def build_and_launch(device: cl.Device, launch: Any, options: str) -> Any:
    context = cl.Context([device])
    source = REPORT_DIRECTORY / SOURCE
    os.chdir(source.parent)
    # pyopencl.Program would add options of its own. This class passes them through unchanged.
    program = cl._cl._Program(context, source.read_bytes().decode())
    try:
        program._build(options.encode(), [device])
        program.all_kernels()
    except cl.Error as error:
        sys.exit(f"{error}\n{program.get_build_info(device, cl.program_build_info.LOG)}")
    os.chdir(REPORT_DIRECTORY)
    return launch(context, cl.CommandQueue(context), program) if launch else {}


def count_differences(name: str, expected: Any, actual: Any, bounds: dict[str, Any]) -> int:
    """Print the elements that differ: in any bit, unless `bounds` has an rtol and an atol."""
    fields = actual.dtype.names
    if (expected.shape, expected.dtype.names) != (actual.shape, fields):
        print(f"{name} has another shape or type")
        return 1
    if fields:
        return sum(
            count_differences(f"{name}.{field}", expected[field], actual[field], bounds)
            for field in fields
        )
    if actual.dtype.kind == "c":
        real_count = count_differences(f"{name}.real", expected.real, actual.real, bounds)
        return real_count + count_differences(f"{name}.imag", expected.imag, actual.imag, bounds)
    is_equal = (actual == expected) & (np.signbit(actual) == np.signbit(expected))
    is_equal |= np.isnan(actual) & np.isnan(expected)
    if name in bounds:
        is_equal |= np.isclose(actual, expected, *bounds[name])
    indices = np.argwhere(~is_equal)
    for index in indices[:10].tolist():
        print(f"{name}{index} is {actual[*index]!s}, expected {expected[*index]!s}")
    print(f"{name}: {len(indices)} of {actual.size} elements differ")
    return len(indices)


def run_case(case: Any) -> int:
    """Run one case, in a process that loads only its driver."""
    driver = DRIVERS[case["driver"]]
    try:
        devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error:
        devices = []
    devices = [device for device in devices if device.platform.name.strip() == driver["platform"]]
    if not devices:
        print(f"Not found. Install {driver['platform']}, or put its library in DRIVERS.")
        return 2
    device = max(
        devices,
        key=lambda device: (
            driver["version"] in device.driver_version,
            driver["device"] in device.name,
        ),
    )
    print(f"{device.name}, driver {device.driver_version} (reported on {driver['version']})")
    actual = build_and_launch(device, *case["run"])
    baseline = case["baseline"]  # The path of the expected arrays, or another run.
    expected = (
        np.load(baseline) if isinstance(baseline, str) else build_and_launch(device, *baseline)
    )
    counts = [
        count_differences(name, expected[name], actual[name], case["bounds"]) for name in expected
    ]
    return int(any(counts))


def main() -> int:
    exit_codes = set()
    for index, case in enumerate(CASES):
        print(f"== {case['driver']}, options {case['run'][1]!r}\nReported: {case['problem']}")
        driver = DRIVERS[case["driver"]]
        library = sys.prefix / Path(driver["library"]).expanduser()
        environment = {"OCLGRIND_DATA_RACES": "1", **os.environ}
        if "llvmpipe" in driver["device"]:  # rusticl hides its CPU device by default.
            environment.setdefault("RUSTICL_ENABLE", "llvmpipe")
        if library.exists():  # Some drivers cannot share a process, so load only this one.
            environment["OCL_ICD_VENDORS"] = environment["OCL_ICD_FILENAMES"] = str(library)
        command = [sys.executable, __file__, str(index)]
        exit_code = 1
        try:
            process = subprocess.run(command, env=environment, capture_output=True, timeout=60)
            print((process.stdout + process.stderr[:2000]).decode(errors="replace"), end="")
            has_oclgrind_report = b"\n\tKernel:" in process.stderr
            if process.returncode < 0:
                print(f"Killed by signal {-process.returncode}.")
            elif process.returncode in (0, 2) and not has_oclgrind_report:
                exit_code = 2 if case["needs_clspec"] else process.returncode
        except subprocess.TimeoutExpired:
            print("It did not finish in 60 seconds.")
        exit_codes.add(exit_code)
        print(["No problem shows.", "THE PROBLEM SHOWS.", "This script cannot tell."][exit_code])
    return 1 if 1 in exit_codes else max(exit_codes)


if __name__ == "__main__":
    sys.exit(run_case(CASES[int(sys.argv[1])]) if sys.argv[1:] else main())
