"""`clspec.explore` shows only the result for the controls' latest values."""

import threading
import time

import clspec
from clspec.core.concurrency import timing_lock
from clspec.display.progress import show_progress
from kernels import ENDLESS, wait_until


def test_a_control_change_cancels_the_running_kernel(fast_device):
    def run_kernel(loop_flag):
        result = clspec.run(ENDLESS, [loop_flag], device=fast_device, timeout=600)
        return f"{result.status} for {loop_flag}"

    output = clspec.explore(run_kernel, loop_flag=[0, 1])
    output.controls["loop_flag"].value = 1
    assert wait_until(lambda: timing_lock.holders)  # Every running job holds the lock.
    output.controls["loop_flag"].value = 0
    assert "ok for 0" in output.wait_for_result()
    assert wait_until(lambda: not timing_lock.holders)


def test_a_stale_result_does_not_replace_a_newer_one():
    blocked_threads = []
    may_return = threading.Event()

    def compute_result(n):
        if n == 1:
            blocked_threads.append(threading.current_thread())
            may_return.wait()
        return f"result {n}"

    output = clspec.explore(compute_result, n=range(3))
    assert "result 0" in output.wait_for_result()
    output.controls["n"].value = 1
    assert wait_until(lambda: blocked_threads)
    output.controls["n"].value = 2
    assert "result 2" in output.wait_for_result()
    may_return.set()
    blocked_threads[0].join()
    assert "result 2" in output.result.value


def test_a_result_that_shows_progress_while_it_renders_does_not_deadlock():
    """A `Blame` searches for its line, with progress, when it is first rendered."""

    class SlowResult:
        def _repr_html_(self):
            with show_progress("Rendering…"):
                time.sleep(1.5)  # Longer than the delay before progress is shown.
            return "rendered"

    output = clspec.explore(lambda is_slow: SlowResult() if is_slow else "", is_slow=False)
    output.controls["is_slow"].value = True
    assert wait_until(lambda: "rendered" in output.result.value, timeout=15)
