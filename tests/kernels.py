"""Kernels and helpers that several test files use."""

import time
import uuid

import numpy as np
import psutil

DOUBLE = """kernel void twice(global const float *x, global float *out) {
    out[get_global_id(0)] = 2 * x[get_global_id(0)];
}"""
CANCEL = """kernel void cancel(global const float *x, global float *out) {
    float rest = 10.f - x[get_global_id(0)];
    out[get_global_id(0)] = 10.f - rest;
}"""
ENDLESS = "kernel void spin(volatile global int *go) { while (*go) {} }"
OVERRUN = "kernel void overrun(global int *out, int index) { out[0] = 1; out[index] = 1; }"
RACE = """kernel void k(global int *out) {
    local int slot[4]; int me = get_local_id(0);
    slot[me] = me;
    out[me] = slot[3 - me];
}"""

# Two correct kernels that a driver miscompiles (docs/violations.md): source, arguments, outputs.
POCL_BUG = (
    """kernel void k(global int *out, int steps) {
        int me = get_local_id(0);
        bool active;
        for (int step = 0; step < steps; step++) {
            active = false;
            if (me >= step + 1) active = true;
            barrier(CLK_LOCAL_MEM_FENCE);
            if (step == steps - 1) break;
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        if (active) out[me] = 5;
    }""",
    ([0] * 4, 1),
    {"out": [0, 5, 5, 5]},
)
_WEIGHTS = 1 + np.arange(64) / 4
INTEL_BUG = (
    """kernel void k(global double *a, global double *b) {
        size_t i = get_global_id(0);
        double x = a[i], y = b[i], was = x, w = 1 + i * 0.25;
        x = fma(w, y, was); y = fma(-w, y, was);
        barrier(CLK_LOCAL_MEM_FENCE);
        was = x;
        x = fma(w, y, was); y = fma(-w, y, was);
        a[i] = x; b[i] = y;
    }""",
    (np.zeros(64), np.ones(64)),
    {"a": _WEIGHTS - _WEIGHTS**2, "b": _WEIGHTS + _WEIGHTS**2},
)


def make_uncached(source):
    """Return an equivalent source that is in no driver's cache."""
    return f"{source}\nconstant int unique_{uuid.uuid4().hex} = 0;"


def list_descendants(pid=None):
    """Return the running descendants of a process, by default of this one."""
    return list(filter(is_running, psutil.Process(pid).children(recursive=True)))


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, timeout=30):
    """Poll `condition()` for up to `timeout` seconds, and return its last value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return value
