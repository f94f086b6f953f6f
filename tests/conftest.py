"""Shared fixtures. With no usable driver the suite fails; it does not skip."""

import os
import signal
import subprocess
import sys

import pytest
from hypothesis import settings

import clspec
from browser import lab  # noqa: F401  (a fixture)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell starts a background job with SIGINT ignored, and the processes that the tests interrupt
# would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", clspec.devices() or [clspec.device()], ids=str)


@pytest.fixture
def cpu():
    """A driver that runs kernels as native code, in its own process."""
    return find_device(lambda info: info.kind == "CPU" and info.family != "rusticl", "a CPU driver")


@pytest.fixture
def pocl():
    return find_device(lambda info: info.family == "pocl", "PoCL")


@pytest.fixture
def simulator():
    return find_device(lambda info: info.kind == "simulator", "Oclgrind")


@pytest.fixture
def fast_device():
    """The driver that builds fastest, for tests that do not depend on the driver."""
    simulators = (device for device in clspec.devices() if device.info.kind == "simulator")
    return next(simulators, clspec.device())


@pytest.fixture
def run_python():
    """Run Python in a new process. Keywords set environment variables, and None unsets one."""

    def run_process(*arguments, cwd=None, **variables):
        environment = {
            name: str(value)
            for name, value in (os.environ | variables).items()
            if value is not None
        }
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(
            command, env=environment, cwd=cwd, capture_output=True, text=True, timeout=300
        )

    return run_process


def find_device(predicate, description):
    """Return the first device whose info satisfies `predicate`, or skip the test."""
    for device in clspec.devices():
        if predicate(device.info):
            return device
    pytest.skip(f"needs {description}")
