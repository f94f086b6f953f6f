"""A device's answers to OpenCL's queries, and matching and listing devices' names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from clspec.core.quirks import Quirks, get_quirks
from clspec.display.table import Table, TableRenderable

type DeviceKind = Literal["GPU", "accelerator", "CPU", "simulator"]


@dataclass(frozen=True, repr=False)
class DeviceInfo(TableRenderable):
    """Every query that the device and its platform answer.

    `CL_DEVICE_MAX_WORK_GROUP_SIZE` is `info.max_work_group_size`, and `CL_PLATFORM_NAME` is
    `info.platform_name`. Lists and bit fields are tuples of names.
    """

    family: str
    release: str
    kind: DeviceKind
    queries: dict[str, Any] = field(hash=False)

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["queries"][name]
        except KeyError:
            raise AttributeError(
                f"The device does not support the query {name!r}. Use info.queries.get({name!r})."
            ) from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.queries]

    @property
    def quirks(self) -> Quirks:
        return get_quirks(self.queries["platform_name"], self.queries["driver_version"])

    @property
    def identity(self) -> tuple[str, str, str]:
        """The hardware's name, the platform's version and the driver's version."""
        return self.name, self.platform_version, self.driver_version

    @property
    def opencl(self) -> tuple[int, ...]:
        """The device's OpenCL version, such as (3, 0)."""
        return tuple(map(int, re.findall(r"\d+", self.version)[:2]))

    @property
    def languages(self) -> tuple[str, ...]:
        """The values of -cl-std that the device claims to support, such as "CL1.2"."""
        listed = self.queries.get("opencl_c_all_versions") or ()
        versions = {re.findall(r"\d\.\d", entry)[0] for entry in listed}
        if not versions:
            newest = re.findall(r"\d\.\d", self.queries.get("opencl_c_version", "1.0"))[0]
            versions = {version for version in ("1.1", "1.2", "2.0") if version <= newest}
        limit = "{}.{}".format(*self.opencl)  # Oclgrind, a 1.2 device, lists a 3.0 that it lacks.
        return tuple(f"CL{version}" for version in sorted(versions) if "1.0" < version <= limit)

    def table(self) -> Table:
        rows = [
            (name, ", ".join(map(str, value)) if isinstance(value, tuple) else value)
            for name, value in sorted(self.queries.items())
        ]
        return Table(("query", "answer"), rows)


def resolve_name(prefix: str, names: Sequence[str]) -> str:
    """Return `prefix` if it is in `names`, or else the only name that starts with it."""
    matches = [prefix] if prefix in names else [name for name in names if name.startswith(prefix)]
    if len(matches) != 1:
        problem = "More than one device starts with" if matches else "No device is called"
        raise ValueError(f"{problem} {prefix!r}. Use one of: {', '.join(matches or names)}.")
    return matches[0]


def join_names(names: Sequence[str]) -> str:
    """Return "a", "a and b" or "a, b and c"."""
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
