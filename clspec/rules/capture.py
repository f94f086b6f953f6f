"""Rules for lesson 4: when a kernel's values are fixed, and what outlives a launch."""

from ctypes import byref, c_int32, c_int64

import numpy as np
import pyopencl as cl

from clspec.rules.lab import STORE_SOURCE, Judgement, Lab
from clspec.rules.rule import API_SPEC_URL, C_SPEC_URL, rule
from clspec.worker.opencl import BuiltProgram, buffer

_SET_ARG = "clSetKernelArg"
_GLOBAL_URL = C_SPEC_URL + "global-or-global"
_COUNTER_SOURCE = """
    global int counter = 5;
    kernel void add(global int *out) { *out = ++counter; }
    kernel void get(global int *out) { *out = counter; }"""


def _set_scalar_arg(lab: Lab, kernel: cl.Kernel | int, value: int) -> c_int32:
    variable = c_int32(value)
    lab.add_evidence(f"x = {value}")
    lab.control(lab.call(_SET_ARG, kernel, 1, 4, byref(variable)) == 0)
    return variable


def _judge_buffer_value(lab: Lab, output_buffer: cl.Buffer, expected: int) -> Judgement:
    return lab.gives(lab.read_int(output_buffer), expected)


def _build_with_globals(lab: Lab, source: str) -> BuiltProgram:
    lab.need(lab.info.queries.get("max_global_variable_size"), "claims no program-scope globals")
    return lab.build(source, f"-cl-std={lab.info.languages[-1]}")


@rule("capture.scalar", API_SPEC_URL + _SET_ARG, cts="api/set_kernel_arg_by_index")
def check_scalar_copied(lab: Lab) -> Judgement:
    """A value is copied when the argument is set; changing the host's variable does nothing."""
    kernel, output_buffer = lab.prepare_kernel(lab.build(STORE_SOURCE))
    variable = _set_scalar_arg(lab, kernel, 1)
    variable.value = 2
    lab.add_evidence("the host's variable becomes 2")
    lab.control(lab.enqueue_kernel(kernel) == 0)
    return _judge_buffer_value(lab, output_buffer, 1)


@rule("capture.queued", API_SPEC_URL + _SET_ARG, since="1.1", cts="api/kernel_arg_changes")
def check_queued_launch(lab: Lab) -> Judgement:
    """Setting an argument again leaves a launch that is already queued alone."""
    kernel, output_buffer = lab.prepare_kernel(lab.build(STORE_SOURCE))
    _set_scalar_arg(lab, kernel, 1)
    user_event = cl.UserEvent(lab.context)
    lab.add_evidence("enqueue it, held back by a user event")
    event = cl.enqueue_nd_range_kernel(lab.queue, kernel, (1,), None, wait_for=[user_event])
    try:
        _set_scalar_arg(lab, kernel, 2)
    finally:
        user_event.set_status(cl.command_execution_status.COMPLETE)
    event.wait()
    return _judge_buffer_value(lab, output_buffer, 1)


@rule("capture.buffer", API_SPEC_URL + _SET_ARG)
def check_buffer_contents(lab: Lab) -> Judgement:
    """Of a buffer only the handle is taken, so the kernel sees what was written after that."""
    source = "kernel void k(global int *out, global int *in) { *out = *in; }"
    kernel, output_buffer = lab.prepare_kernel(lab.build(source))
    input_buffer = buffer(lab.queue, np.array([1], np.int32))
    kernel.set_arg(1, input_buffer)
    lab.add_evidence("the argument is set while the buffer holds 1; then 2 is written to it")
    cl.enqueue_copy(lab.queue, input_buffer, np.array([2], np.int32))
    lab.control(lab.enqueue_kernel(kernel) == 0)
    return _judge_buffer_value(lab, output_buffer, 2)


@rule(
    "capture.clone",
    API_SPEC_URL + "clCloneKernel",
    since="2.1",
    cts="api/clone_kernel_with_different_args",
)
def check_cloned_kernel(lab: Lab) -> Judgement:
    """A cloned kernel starts with the original's arguments, and then keeps its own."""
    kernel, output_buffer = lab.prepare_kernel(lab.build(STORE_SOURCE))
    _set_scalar_arg(lab, kernel, 1)
    handle, code = lab.create("clCloneKernel", kernel)
    if not code:
        _set_scalar_arg(lab, kernel, 2)
        code = lab.enqueue_kernel(handle)
        lab.call("clReleaseKernel", handle)
    return lab.returns(code, 0) if code else _judge_buffer_value(lab, output_buffer, 1)


@rule("capture.missing-argument", API_SPEC_URL + "clEnqueueNDRangeKernel")
def check_missing_argument(lab: Lab) -> Judgement:
    """Launching with an argument unset gives CL_INVALID_KERNEL_ARGS."""
    kernel, _output_buffer = lab.prepare_kernel(lab.build(STORE_SOURCE))
    code = lab.enqueue_kernel(kernel)
    _set_scalar_arg(lab, kernel, 1)
    lab.control(lab.enqueue_kernel(kernel) == 0)
    return lab.returns(code, cl.status_code.INVALID_KERNEL_ARGS)


@rule("capture.wrong-size", API_SPEC_URL + _SET_ARG, cts="api/negative_invalid_arg_size")
def check_wrong_argument_size(lab: Lab) -> Judgement:
    """Eight bytes for an int give CL_INVALID_ARG_SIZE. A wrong type of the right size cannot."""
    kernel = lab.build(STORE_SOURCE).kernel()
    _set_scalar_arg(lab, kernel, 1)
    lab.add_evidence("x again, as 8 bytes")
    return lab.returns(
        lab.call(_SET_ARG, kernel, 1, 8, byref(c_int64())), cl.status_code.INVALID_ARG_SIZE
    )


@rule("capture.empty-local", API_SPEC_URL + _SET_ARG, cts="api/local_arg_size_zero")
def check_empty_local(lab: Lab) -> Judgement:
    """Zero bytes for a local pointer is CL_INVALID_ARG_SIZE up to OpenCL 3.0, and legal in 3.1."""
    kernel = lab.build("kernel void k(local int *scratch) {}").kernel()
    lab.add_evidence("4 bytes, then 0")
    lab.control(lab.call(_SET_ARG, kernel, 0, 4, None) == 0)
    expected = 0 if lab.info.platform_version >= "OpenCL 3.1" else cl.status_code.INVALID_ARG_SIZE
    return lab.returns(lab.call(_SET_ARG, kernel, 0, 0, None), expected)


@rule("capture.constant", C_SPEC_URL + "constant-or-constant", cts="basic/constant_source")
def check_constant_variable(lab: Lab) -> Judgement:
    """A constant variable can be read everywhere, and writing to it is a compile error."""
    source = "constant int n = 7;\nkernel void k(global int *out) { %s }"
    lab.control(lab.ints(lab.build(source % "*out = n;")) == [7])
    return lab.refuses(lab.build(source % "n = 8;"))


@rule("capture.global-in-1.2", _GLOBAL_URL, since="1.2", force="undefined")
def check_global_in_1_2(lab: Lab) -> Judgement:
    """A writable global is not valid OpenCL C 1.2, but no compiler is obliged to say so."""
    return lab.allow_build_outcome(lab.build(_COUNTER_SOURCE, "-cl-std=CL1.2"))


@rule("capture.global-persists", _GLOBAL_URL, since="2.0", cts="basic/progvar_prog_scope_init")
def check_global_persists(lab: Lab) -> Judgement:
    """A global starts at its initial value, and keeps it across launches and kernels."""
    built = _build_with_globals(lab, _COUNTER_SOURCE)
    if not built.ok:
        return lab.returns(built.code, 0)
    values = [lab.ints(built, kernel=name)[0] for name in ("get", "add", "add", "get")]
    return lab.gives(values, [5, 6, 7, 7])


@rule("capture.global-not-shared", _GLOBAL_URL, since="2.0")
def check_global_not_shared(lab: Lab) -> Judgement:
    """A global lives as long as its program, so a second program starts afresh."""
    first_program = _build_with_globals(lab, _COUNTER_SOURCE)
    [first_value] = lab.ints(first_program, kernel="add")
    [second_value] = lab.ints(_build_with_globals(lab, _COUNTER_SOURCE), kernel="get")
    return lab.required(
        second_value == 5,
        f"the first has {first_value}, the second {second_value}",
        "5 in the second",
    )


@rule("capture.static", _GLOBAL_URL, since="2.0", cts="basic/progvar_func_scope")
def check_static_variable(lab: Lab) -> Judgement:
    """A static variable in a kernel starts at zero, and keeps its value between launches."""
    built = _build_with_globals(lab, "kernel void k(global int *out) { static int n; *out = n++; }")
    if not built.ok:
        return lab.returns(built.code, 0)
    return lab.gives(lab.ints(built) + lab.ints(built), [0, 1])


@rule(
    "capture.global-limit",
    API_SPEC_URL + "CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE",
    since="2.0",
    cts="api/consistency_progvar",
)
def check_global_size_limit(lab: Lab) -> Judgement:
    """A global may take at least 64 KB, unless an OpenCL 3 device says 0 and has none."""
    size = lab.ask(lab.device.get_info, cl.device_info.MAX_GLOBAL_VARIABLE_SIZE)
    if size == 64_000:
        return lab.allowed("says 64000, taking a KB as 1000 bytes")
    is_valid = isinstance(size, int) and (
        size >= 65536 or (size == 0 and lab.info.opencl >= (3, 0))
    )
    return lab.required(is_valid, f"says {size}", "at least 65536, or 0 from OpenCL 3.0 on")
