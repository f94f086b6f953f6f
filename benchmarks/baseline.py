"""The baseline: plain pyopencl without clspec, with the drivers' caches enabled.

Some drivers cannot share a process, so each has its own, and they are timed sequentially.
"""

import os
import time
import warnings
from functools import cache

import numpy as np


def select_driver(library):
    os.environ |= {"OCL_ICD_VENDORS": library, "OCL_ICD_FILENAMES": library}
    os.environ.setdefault("RUSTICL_ENABLE", "llvmpipe")


@cache
def get_context_and_queue(library, index):
    select_driver(library)
    warnings.simplefilter("ignore")
    import pyopencl as cl

    context = cl.Context([cl.get_platforms()[0].get_devices()[index]])
    return context, cl.CommandQueue(context)


def time_variants(library, index, source, variants, size, diff_outputs=False):
    """Return the seconds to run `k(x, out)` with each variant, and optionally diff the outputs."""
    context, queue = get_context_and_queue(library, index)
    x = np.random.default_rng().random(size, np.float32)
    import pyopencl as cl

    start_time = time.perf_counter()
    reference = None
    for options in variants:
        kernel = cl.Program(context, source).build(options).k
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        input_buffer = cl.Buffer(context, flags, hostbuf=x)
        out = np.empty_like(x)
        output_buffer = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, x.nbytes)
        kernel(queue, x.shape, None, input_buffer, output_buffer)
        cl.enqueue_copy(queue, out, output_buffer)
        if reference is None:
            reference = out
        elif diff_outputs:
            np.count_nonzero(out != reference)
            np.abs(out - reference).argmax()
    return time.perf_counter() - start_time


def run_rule(library, index, info, rule_id):
    """Run one rule on one driver, as a test suite does that isolates each test in a process."""
    select_driver(library)
    from clspec.rules.catalogue import load_rules
    from clspec.rules.lab import Lab
    from clspec.worker import serve

    # Act as a worker, and discard the stage reports.
    serve.stage_pipe = os.open(os.devnull, os.O_WRONLY)
    queue = serve.create_queue(index, detects_races=False)
    load_rules()[rule_id].probe(Lab(queue, info))
