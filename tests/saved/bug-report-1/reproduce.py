"""Reproduces what README.md describes. It needs only pyopencl, and the drivers named below.

It exits with 1 if a problem shows, with 0 if none does, and with 2 if it cannot tell.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

HERE = Path(__file__).resolve().parent
COPY = cl.mem_flags.COPY_HOST_PTR


def launch(context, queue, program):
    x_host = np.load('inputs/x.npy')
    x_arg = cl.Buffer(context, COPY, hostbuf=x_host)
    offset_arg = np.load('inputs/offset.npy')  # [0.5]
    out_host = np.zeros((3,), np.float32)
    out_arg = cl.Buffer(context, COPY, hostbuf=out_host)
    kernel = cl.Kernel(program, 'scale')
    kernel.set_args(x_arg, offset_arg, out_arg)
    cl.enqueue_nd_range_kernel(queue, kernel, (3,), None, None).wait()
    cl.enqueue_copy(queue, out_host, out_arg)
    return {'out': out_host}


SOURCE = 'source/kernel.cl'
DRIVERS = {'oclgrind-21.10': {'platform': 'Oclgrind',
                    'device': 'Oclgrind Simulator',
                    'version': 'Oclgrind 21.10',
                    'library': 'lib/python3.15/site-packages/pyopencl/.libs/liboclgrind-rt-icd-9fd49082.so'}}
CASES = [{'problem': 'oclgrind-21.10 with -D FACTOR=3 does not give what was expected: out[2]: 6.5 '
             '→ 9.5 (4.7e+06 ULP; 3 of 3 differ, by at most 3 in values up to 6.5).',
  'driver': 'oclgrind-21.10',
  'run': (launch, '-D FACTOR=3'),
  'against': 'expected/1.npz',
  'bounds': {'out': (2.422181780957337e-05, 0.00011209762167140048)},
  'needs_clspec': False},
 {'problem': '-D FACTOR=3 changes the result on oclgrind-21.10: out[2]: 6.5 → 9.5 (4.7e+06 '
             'ULP; 3 of 3 differ, by at most 3 in values up to 6.5).',
  'driver': 'oclgrind-21.10',
  'run': (launch, '-D FACTOR=3'),
  'against': (launch, '-D FACTOR=2'),
  'bounds': {},
  'needs_clspec': False}]


def run(device: cl.Device, launch: Any, options: str) -> Any:
    context = cl.Context([device])
    os.chdir((HERE / SOURCE).parent)
    # pyopencl.Program would add options of its own. This class sends exactly what it is given.
    program = cl._cl._Program(context, (HERE / SOURCE).read_bytes().decode())
    try:
        program._build(options.encode(), [device])
        program.all_kernels()
    except cl.Error as error:
        sys.exit(f"{error}\n{program.get_build_info(device, cl.program_build_info.LOG)}")
    os.chdir(HERE)
    return launch(context, cl.CommandQueue(context), program) if launch else {}


def differ(name: str, wanted: Any, got: Any, bounds: dict[str, Any]) -> bool:
    """Print the elements that differ: in any bit, unless `bounds` has an rtol and an atol."""
    if (wanted.shape, wanted.dtype.names) != (got.shape, got.dtype.names):
        print(f"{name} has another shape or type")
        return True
    if got.dtype.names:
        return sum(differ(f"{name}.{f}", wanted[f], got[f], bounds) for f in got.dtype.names) > 0
    if got.dtype.kind == "c":
        parts = ("real", wanted.real, got.real), ("imag", wanted.imag, got.imag)
        return sum(differ(f"{name}.{part}", a, b, bounds) for part, a, b in parts) > 0
    same = (got == wanted) & (np.signbit(got) == np.signbit(wanted)) | np.isnan(got) & np.isnan(
        wanted
    )
    places = np.argwhere(
        ~(same | np.isclose(got, wanted, *bounds[name]) if name in bounds else same)
    )
    for place in places[:10].tolist():
        print(f"{name}{place} is {got[*place]!s}, and should be {wanted[*place]!s}")
    print(f"{name}: {len(places)} of {got.size} elements differ")
    return len(places) > 0


def attempt(case: dict[str, Any]) -> int:
    """In a process that has loaded just this case's driver."""
    driver = DRIVERS[case["driver"]]
    try:
        devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error:
        devices = []
    devices = [each for each in devices if each.platform.name.strip() == driver["platform"]]
    if not devices:
        print(f"Not found. Install {driver['platform']}, or put its library in DRIVERS.")
        return 2
    device = min(
        devices,
        key=lambda d: (driver["version"] not in d.driver_version, driver["device"] not in d.name),
    )
    print(f"{device.name}, driver {device.driver_version} (reported on {driver['version']})")
    got, against = run(device, *case["run"]), case["against"]
    wanted = np.load(HERE / against) if isinstance(against, str) else run(device, *against)
    return int(sum(differ(name, wanted[name], got[name], case["bounds"]) for name in wanted) > 0)


def main() -> int:
    outcomes = set()
    for number, case in enumerate(CASES):
        print(f"== {case['driver']}, options {case['run'][1]!r}\nReported: {case['problem']}")
        library = Path(
            sys.prefix, DRIVERS[case["driver"]]["library"].replace("~", str(Path.home()), 1)
        )
        variables = {"OCLGRIND_DATA_RACES": "1", **os.environ}
        if "llvmpipe" in DRIVERS[case["driver"]]["device"]:  # rusticl hides its CPU device.
            variables.setdefault("RUSTICL_ENABLE", "llvmpipe")
        if library.exists():  # Some drivers cannot share a process, so show the loader this one.
            variables |= dict.fromkeys(["OCL_ICD_VENDORS", "OCL_ICD_FILENAMES"], str(library))
        command = [sys.executable, __file__, str(number)]
        try:
            done = subprocess.run(command, env=variables, capture_output=True, timeout=60)
            print((done.stdout + done.stderr[:2000]).decode(errors="replace"), end="")
            simulator_objects = re.search(rb"\n\tKernel:", done.stderr)
            outcome = 1 if simulator_objects or done.returncode not in (0, 2) else done.returncode
            print(f"Killed by signal {-done.returncode}.\n" * (done.returncode < 0), end="")
        except subprocess.TimeoutExpired:
            print("It did not finish in 60 seconds.")
            outcome = 1
        outcomes.add(outcome := outcome or 2 * case["needs_clspec"])
        print(["No problem shows.", "THE PROBLEM SHOWS.", "This script cannot tell."][outcome])
    return 1 if 1 in outcomes else max(outcomes)


if __name__ == "__main__":
    sys.exit(attempt(CASES[int(sys.argv[1])]) if sys.argv[1:] else main())
