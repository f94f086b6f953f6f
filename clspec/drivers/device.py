"""A usable device, and running functions in its driver's process."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from clspec.core.device_info import DeviceInfo
from clspec.core.experiment import DEFAULT_TIMEOUT
from clspec.drivers.pool import pool
from clspec.drivers.process import Job, Reply, Worker
from clspec.worker.serve import call_user_function


@dataclass(frozen=True)
class Device:
    """`index` is the position among the devices of the driver in `library`."""

    name: str
    info: DeviceInfo
    library: str
    index: int

    def __repr__(self) -> str:
        return f"<Device {self.name}>"

    def __str__(self) -> str:
        return self.name

    def call[Value](
        self, function: Callable[..., Value], *args: object, timeout: float = DEFAULT_TIMEOUT
    ) -> Value:
        """Run `function(queue, *args)` in the driver's process, and return its result.

        The function works on copies of its arguments and of the globals that it uses. Raises the
        function's own exception, `DriverCrash` or `DriverTimeout`.
        """
        reply = self.run_job(
            call_user_function, function, *args, timeout=timeout, is_user_code=True
        )
        value: Value = reply.value
        return value

    def run_job(
        self,
        function: Callable[..., object],
        *args: object,
        worker: Worker | None = None,
        **job_options: Any,
    ) -> Reply:
        """Run `function(device_index, *args)` in `worker` or the pool, as a `Job`."""
        job = Job(partial(function, self.index, *args), **job_options)
        return worker.call(job) if worker else pool.run_job(self.library, job)
