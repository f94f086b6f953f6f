"""Threads and locks, such that cancelling work also stops the kernels that it has launched."""

import contextlib
import contextvars
import os
import queue
import threading
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError

#: How often a blocked thread checks for cancellation.
POLL_SECONDS = 0.05

_cancel_events = contextvars.ContextVar[tuple[threading.Event, ...]]("cancel_events", default=())
#: The start time and the size of the `map_concurrently` group that the current thread works on.
current_batch = contextvars.ContextVar[tuple[float, int]]("current_batch")
_locks = weakref.WeakValueDictionary[object, threading.Lock]()
os.register_at_fork(after_in_child=_locks.clear)


def get_lock(key: object) -> threading.Lock:
    """Return the lock for `key`. A forked child gets new, unlocked ones."""
    return _locks.setdefault(key, threading.Lock())


def get_concurrency_limit() -> int:
    """Return how many builds may run at once."""
    setting = os.environ.get("CLSPEC_WORKERS")
    if not setting:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return min(cores or 1, 16)
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"CLSPEC_WORKERS is {setting!r}. Set it to 1 or more, or unset it.")
    return int(setting)


def cancel_on(event: threading.Event) -> None:
    """Make experiments in the current thread raise CancelledError once `event` is set."""
    _cancel_events.set((*_cancel_events.get(), event))


def raise_if_cancelled() -> None:
    if any(event.is_set() for event in _cancel_events.get()):
        raise CancelledError


def map_concurrently[Item, Value](
    function: Callable[[Item], Value],
    items: Sequence[Item],
    group_by: Callable[[Item], object] = type,
    on_result: Callable[[Item, Value], object] | None = None,
) -> list[Value]:
    """Return `function(item)` for each item, in order. The first exception cancels the rest.

    Each group has its own threads, so a slow driver does not delay the others. `on_result` runs in
    the caller's thread. A ThreadPoolExecutor would not do: it refuses work once the main thread
    has ended, and makes Python's exit wait for an endless kernel.
    """
    groups = defaultdict[object, deque[int]](deque)
    for index, item in enumerate(items):
        groups[group_by(item)].append(index)
    outcomes = queue.SimpleQueue[tuple[int, Value] | BaseException]()
    finished = threading.Event()

    def process_group(indices: deque[int], batch: tuple[float, int], thread_index: int) -> None:
        cancel_on(finished)
        current_batch.set(batch)
        if thread_index and on_result:
            # The first results reach the screen sooner while each group has only one thread.
            finished.wait(0.015)
        while not finished.is_set():
            try:
                index = indices.popleft()
            except IndexError:
                return
            try:
                outcomes.put((index, function(items[index])))
            except BaseException as error:
                outcomes.put(error)

    values = {}
    threads = []
    try:
        for indices in groups.values():
            batch = time.monotonic(), len(indices)
            for thread_index in range(min(get_concurrency_limit(), len(indices))):
                args = process_group, indices, batch, thread_index
                thread = threading.Thread(
                    target=contextvars.copy_context().run, args=args, daemon=True
                )
                thread.start()
                threads.append(thread)
        for _ in items:
            outcome = outcomes.get()
            if isinstance(outcome, BaseException):
                raise outcome
            index, value = outcome
            values[index] = value
            if on_result:
                on_result(items[index], value)
    finally:
        finished.set()
        for thread in threads:
            thread.join()
    return [values[index] for index in sorted(values)]


class SharedExclusiveLock:
    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._exclusive_requests = 0
        self.holders: set[object] = set()

    @contextlib.contextmanager
    def acquire(self, exclusive: bool) -> Iterator[Callable[[], bool]]:
        """Yields a function that returns whether there has been no other holder since."""
        token = object()
        try:
            with self._condition:
                self._exclusive_requests += exclusive
                while self.holders if exclusive else self._exclusive_requests:
                    raise_if_cancelled()
                    self._condition.wait(POLL_SECONDS)
                self._sole_holder = None if self.holders else token
                self.holders.add(token)
            yield lambda: self._sole_holder is token
        finally:
            with self._condition:
                self.holders.discard(token)
                self._exclusive_requests -= exclusive
                self._condition.notify_all()


#: Every job holds it, and one whose kernel is being timed holds it exclusively.
timing_lock = SharedExclusiveLock()
os.register_at_fork(after_in_child=lambda: SharedExclusiveLock.__init__(timing_lock))
