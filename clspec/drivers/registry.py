"""Test every driver once, and keep the devices that work and the reasons why the rest do not."""

import os
import shutil
import uuid
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs

from clspec.core.concurrency import get_lock, map_concurrently
from clspec.core.device_info import DeviceInfo, resolve_name
from clspec.display.table import Cell, Table, TableRenderable
from clspec.drivers import discovery
from clspec.drivers.device import Device
from clspec.drivers.pool import pool
from clspec.drivers.process import DriverFailure, Job, libraries_without_defaults
from clspec.worker import opencl, queries, serve

type DeviceSelector = Device | str | None
type DevicesSelector = Iterable[Device | str] | DeviceSelector

_INSTALL_HINT = "Run `clspec install pocl`."


class UnusableDriver(NamedTuple):
    driver: str
    cause: str
    fix: str

    def __str__(self) -> str:
        return f"{self.driver} cannot be used: {self.cause}. {self.fix}"


class DeviceList(TableRenderable, tuple[Device, ...]):
    """The usable devices, best first. `problems` says why each other driver is not among them."""

    problems: list[UnusableDriver]
    #: The problems of the drivers that CLSPEC_ONLY names.
    missing: list[UnusableDriver]

    def table(self) -> Table:
        rows: list[list[object]] = []
        for device in self:
            version = "{}.{}".format(*device.info.opencl)
            rows.append(
                [device, Cell("works", "good"), device.info.kind, version, device.info.name]
            )
        notes = []
        for driver, cause, fix in self.problems:
            rows.append([driver, Cell("unusable", "bad"), "", "", cause])
            notes.append(f"{driver}: {fix}")
        return Table(("name", "state", "kind", "OpenCL", "device"), rows, notes=notes)

    def as_json(self) -> object:
        return {
            "devices": [{"name": device.name, **asdict(device.info)} for device in self],
            "problems": [problem._asdict() for problem in self.problems],
        }


_device_lists: dict[object, DeviceList] = {}


def devices(refresh: bool = False) -> DeviceList:
    """Return every usable device, best first. `refresh` searches for drivers again."""
    variables = "CLSPEC_ONLY", "CONDA_PREFIX", *discovery.PATH_VARIABLES
    key = tuple(map(os.environ.get, variables))
    with get_lock(__name__):
        if refresh or key not in _device_lists:
            _device_lists[key] = _discover_devices()
        return _device_lists[key]


def device(name: DeviceSelector = None) -> Device:
    """Return the device with this `name` or unique prefix; else CLSPEC_DEVICE, or the best."""
    if isinstance(name, Device):
        return name
    if not isinstance(name, str | None):
        raise TypeError(f"Pass a Device or its name, not {type(name).__name__}.")
    device_list = _require_devices()
    prefix = name or os.environ.get("CLSPEC_DEVICE") or device_list[0].name
    by_name = {device.name: device for device in device_list}
    problems = _filter_problems(prefix, device_list.problems)
    if problems and not any(name.startswith(prefix) for name in by_name):
        raise ValueError("\n".join(map(str, problems)))
    return by_name[resolve_name(prefix, [*by_name])]


def select_devices(selector: DevicesSelector) -> list[Device]:
    """Return the devices that `selector` names, each once. None selects all."""
    if selector is None:
        selector = _require_devices()
    elif isinstance(selector, Device | str):
        selector = [selector]
    selected = [*dict.fromkeys(map(device, selector))]
    if not selected:
        raise ValueError("The list of devices is empty. Name at least one, or pass None for all.")
    return selected


def _require_devices() -> DeviceList:
    """To continue without a requested driver would look like a successful check of it."""
    device_list = devices()
    if device_list.missing:
        raise RuntimeError("\n".join(map(str, device_list.missing)))
    if not device_list:
        raise RuntimeError(f"There is no usable OpenCL device.\n{device_list}")
    return device_list


def _filter_problems(prefix: str, problems: list[UnusableDriver]) -> list[UnusableDriver]:
    """A driver that did not load is named by its library, whose name contains its family."""
    family = prefix.partition("-")[0].lower()
    return [
        problem
        for problem in problems
        if problem.driver.startswith(prefix)
        or (".so" in problem.driver and family in problem.driver.lower())
    ]


def _discover_devices() -> DeviceList:
    libraries = discovery.find_libraries()
    prefixes = tuple(filter(None, map(str.strip, os.environ.get("CLSPEC_ONLY", "").split(","))))
    test_failures = {}

    def load_and_test(library: str) -> tuple[str, list[Device]] | UnusableDriver:
        outcome = _load_driver(library)
        for device in [] if isinstance(outcome, UnusableDriver) else outcome[1]:
            # A duplicate name has no numeric suffix yet, so a longer prefix may still match later.
            if any(
                device.name.startswith(prefix[: len(device.name)]) for prefix in prefixes or [""]
            ):
                test_failures[device] = _test_device(device)
        return outcome

    load_errors = []
    devices_by_path: dict[str, list[Device]] = {}
    outcomes = map_concurrently(load_and_test, [*libraries], group_by=str)
    for outcome, is_guess in zip(outcomes, libraries.values(), strict=True):
        if not isinstance(outcome, UnusableDriver):
            devices_by_path.setdefault(*outcome)
        elif not is_guess:
            load_errors.append(outcome)

    usable: list[Device] = []
    problems = []
    names: list[str] = []
    for device in sorted(chain(*devices_by_path.values()), key=_rank_device):
        names.append(device.name)
        count = names.count(device.name)
        name = f"{device.name}-{count}" if count > 1 else device.name
        if not name.startswith(prefixes or ""):
            continue
        cause, fix = test_failures[device]
        if cause:
            problems.append(UnusableDriver(name, cause, _suggest_newer(device, usable) or fix))
        else:
            usable.append(replace(device, name=name))
    missing = []
    for prefix in prefixes:
        if not any(device.name.startswith(prefix) for device in usable):
            fix = f"Install that driver, or set CLSPEC_ONLY to some of: {', '.join(names)}."
            absent = UnusableDriver(prefix, "CLSPEC_ONLY names it, but it was not found", fix)
            missing += _filter_problems(prefix, problems + load_errors) or [absent]
    problems = [*dict.fromkeys(problems + (missing if prefixes else load_errors))]
    if not (usable or problems):
        problems.append(UnusableDriver("OpenCL", "no driver is installed", _INSTALL_HINT))
    for library in libraries.keys() - {device.library for device in usable}:
        pool.stop_idle_workers(library)
    device_list = DeviceList(usable)
    device_list.problems = problems
    device_list.missing = missing
    return device_list


def _suggest_newer(broken: Device, usable: list[Device]) -> str:
    """A driver needs no fix if a newer version of it works."""
    rank = _rank_device(broken)
    for device in usable:
        if rank[:-1] < _rank_device(device) < rank:  # The same kind and family, and newer.
            return f"Use {device}, which is newer and works."
    return ""


def _rank_device(device: Device) -> tuple[int, bool, str, list[int]]:
    """GPUs come first, then CPUs, then simulators. rusticl is last, and newer versions first."""
    info = device.info
    kind = ("GPU", "accelerator", "CPU", "simulator").index(info.kind)
    return (
        kind,
        info.family == "rusticl",
        info.family,
        [-int(part) for part in info.release.split(".")],
    )


def _query_driver(library: str) -> tuple[str, list[DeviceInfo]]:
    """rusticl's CPU device is enabled only if it has no other device."""
    job = Job(partial(queries.query_driver, library))
    if "rusticl" in Path(library).name.lower():
        pool.stop_idle_workers(library)
        libraries_without_defaults.add(library)
        if not pool.run_job(library, job).value[1]:
            libraries_without_defaults.discard(library)
            pool.stop_idle_workers(library)
    path, infos = pool.run_job(library, job).value
    return path, infos


def _load_driver(library: str) -> tuple[str, list[Device]] | UnusableDriver:
    """Return the real path of `library`, and its devices."""
    name = Path(library).name
    try:
        path, infos = _query_driver(library)
    except (OSError, DriverFailure) as error:
        fix = "Reinstall the driver, or remove the .icd file or variable that names it."
        return UnusableDriver(name, f"it does not load: {error}", fix)
    if infos:
        return path, [
            Device(f"{info.family}-{info.release}", info, library, index)
            for index, info in enumerate(infos)
        ]
    cache = Path(os.environ.get("POCL_CACHE_DIR") or platformdirs.user_cache_path("pocl"))
    nearest = next(filter(os.path.exists, [cache, *cache.absolute().parents]))
    if "pocl" in name and not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        fix = "Set POCL_CACHE_DIR to a writable directory."
        return UnusableDriver(name, f"it cannot create its cache in {cache}", fix)
    return UnusableDriver(
        name,
        "it has no device here",
        "If this machine has hardware for it, check the kernel driver and your access to it. "
        "If not, ignore or uninstall it.",
    )


def _test_device(device: Device) -> tuple[str, str]:
    """Build and launch a kernel. Return the cause of a failure and its fix, or empty strings."""
    has_linker = shutil.which("ld")
    try:
        # Without a linker PoCL can run only what is in its cache, so use a name that is not.
        device.run_job(_run_test_kernel, "test" if has_linker else f"test_{uuid.uuid4().hex}")
    except Exception as error:
        text = " ".join(f"{error} {getattr(error, 'log', '')}".split())
        if "unknown target CPU" in text:
            return "its compiler is older than this processor, and does not know it", _INSTALL_HINT
        if device.info.family == "pocl" and not has_linker:
            return "it needs a linker, and there is none", _INSTALL_HINT
        return f"it cannot run a trivial kernel: {text:.200}", "Update or reinstall the driver."
    return "", ""


def _run_test_kernel(device_index: int, name: str) -> None:
    queue = serve.get_queue(device_index)
    serve.report_stage("a test kernel")
    program = opencl.build(queue, f"kernel void {name}(global int *x) {{ *x *= 6; }}")
    if program.run(np.array([7], np.int32))[0] != 42:
        raise RuntimeError("6 * 7 was not 42")
