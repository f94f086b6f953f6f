"""Choose the worker for each job, and decide when to start or stop one."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable

from clspec.core import concurrency
from clspec.core.diagnostics import Stage
from clspec.drivers.process import DriverCrash, Job, Reply, Worker
from clspec.numeric.memory import free_blocks

IDLE_TIMEOUT = 120.0
# About the cost of starting a worker. A batch that ends sooner does not need another.
_SPAWN_DELAY = 0.3
# A process's first build is slow: on PoCL 7, by 1 to 3 s. A new worker would pay that again, so
# the second job of two waits this long for the first worker.
_FIRST_BUILD_DELAY = 5.0
# Drivers leak memory with each program that they build.
_MAX_BUILDS_PER_WORKER = 250


def retry_in_fresh_worker[Outcome](
    attempt: Callable[[bool], Outcome], get_fault: Callable[[Outcome], object]
) -> list[Outcome]:
    """Return the outcomes of `attempt(fresh)` that count, those with a fault first.

    An earlier job may have corrupted a worker, so a fault counts only in a fresh one. If that one
    gives another result, a second fresh worker is tried too.
    """
    first = attempt(False)
    if not get_fault(first):
        return [first]
    outcomes = [attempt(True)]
    if get_fault(outcomes[0]) != get_fault(first):
        outcomes.append(attempt(True))
    return sorted(outcomes, key=lambda outcome: not get_fault(outcome))


class WorkerPool:
    """Each driver has one worker. Busy drivers share `get_concurrency_limit() - 1` more."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._workers: list[Worker] = []
        self._reaper = threading.Thread(target=self._reap_idle_workers, daemon=True)

    def run_job(self, library: str, job: Job) -> Reply:
        batch = concurrency.current_batch.get((time.monotonic(), 1))
        with self._condition:
            while not (worker := self._select_worker(library, job, *batch)):
                concurrency.raise_if_cancelled()
                self._condition.wait(concurrency.POLL_SECONDS)
            if job.fresh and worker.program_keys:  # Replace it, so that memory does not grow.
                self._stop_worker(worker)
                worker = self._start_worker(library)
            worker.idle_since = None
        worker.program_keys.add(job.program_key or object())
        try:
            return worker.call(job)
        except DriverCrash as crash:
            if job.fresh or crash.stage != Stage.START:
                raise
        finally:
            with self._condition:
                worker.idle_since = time.monotonic()
                if worker.is_closed or len(worker.program_keys) > _MAX_BUILDS_PER_WORKER:
                    self._stop_worker(worker)
                self._condition.notify_all()
        return self.run_job(library, job._replace(fresh=True))  # The worker had died while idle.

    def stop_idle_workers(self, library: str | None = None, idle_seconds: float = 0) -> None:
        """Stop the workers of `library`, or of all drivers, that have been idle for that long."""
        with self._condition:
            for worker in [*self._workers]:
                is_idle = worker.idle_since and worker.idle_since <= time.monotonic() - idle_seconds
                if is_idle and library in (None, worker.library):
                    self._stop_worker(worker)

    def _select_worker(
        self, library: str, job: Job, batch_start: float, batch_size: int
    ) -> Worker | None:
        """Return an idle or a new worker, or None if `job` should wait."""
        workers = [worker for worker in self._workers if worker.library == library]
        preferred = [worker for worker in workers if job.program_key in worker.program_keys]
        cached_keys = [
            key for worker in workers for key in worker.program_keys if isinstance(key, str)
        ]
        is_first_build = batch_size <= 2 and len(workers) == len(cached_keys) == 1
        delay = _FIRST_BUILD_DELAY if is_first_build else _SPAWN_DELAY
        should_wait = time.monotonic() < batch_start + delay
        for worker in preferred if preferred and should_wait else preferred + workers:
            if worker.idle_since:
                return worker
        if workers and (should_wait or not self._free_extra_slot()):
            return None
        return self._start_worker(library)

    def _free_extra_slot(self) -> bool:
        """Return whether an extra worker may start, if necessary instead of an idle one."""
        counts = Counter(worker.library for worker in self._workers)
        if len(self._workers) - len(counts) < concurrency.get_concurrency_limit() - 1:
            return True
        # A busy driver keeps its extra worker, or two drivers would keep replacing each other's.
        busy_libraries = {worker.library for worker in self._workers if not worker.idle_since}
        for worker in reversed(self._workers):
            if counts[worker.library] > 1 and worker.library not in busy_libraries:
                self._stop_worker(worker)
                return True
        return False

    def _start_worker(self, library: str) -> Worker:
        if not self._reaper.is_alive():
            self._reaper.start()
        self._workers.append(Worker(library))
        return self._workers[-1]

    def _stop_worker(self, worker: Worker) -> None:
        self._workers.remove(worker)
        worker.close()

    def _reap_idle_workers(self) -> None:
        while True:
            time.sleep(1)
            self.stop_idle_workers(idle_seconds=IDLE_TIMEOUT)
            free_blocks.clear()


pool = WorkerPool()
os.register_at_fork(after_in_child=lambda: WorkerPool.__init__(pool))
