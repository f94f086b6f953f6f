"""Rules for lesson 3: every deprecated core function and query, called on the driver."""

import ctypes
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p

import numpy as np
import pyopencl as cl

from clspec.rules.lab import STORE_SOURCE, Judgement, Lab
from clspec.rules.rule import API_SPEC_URL, rule
from clspec.worker.opencl import buffer, entry_point, error_name

_SET_PROPERTY = "clSetCommandQueueProperty"
_PROFILING = cl.command_queue_properties.PROFILING_ENABLE

#: Each deprecated core function but clSetCommandQueueProperty, and what replaces it.
FUNCTIONS = {
    "clCreateImage2D": "clCreateImage",
    "clCreateImage3D": "clCreateImage",
    "clEnqueueMarker": "clEnqueueMarkerWithWaitList",
    "clEnqueueBarrier": "clEnqueueBarrierWithWaitList",
    "clEnqueueWaitForEvents": "clEnqueueBarrierWithWaitList",
    "clUnloadCompiler": "clUnloadPlatformCompiler",
    "clGetExtensionFunctionAddress": "clGetExtensionFunctionAddressForPlatform",
    "clCreateCommandQueue": "clCreateCommandQueueWithProperties",
    "clCreateSampler": "clCreateSamplerWithProperties",
    "clEnqueueTask": "clEnqueueNDRangeKernel",
    "clSetProgramReleaseCallback": "",
}
#: Each deprecated core query: its number, the version that added it, and what replaces it.
QUERIES = {
    "CL_DEVICE_MIN_DATA_TYPE_ALIGN_SIZE": (0x101A, "1.0", "CL_DEVICE_MEM_BASE_ADDR_ALIGN"),
    "CL_DEVICE_QUEUE_PROPERTIES": (0x102A, "1.0", "CL_DEVICE_QUEUE_ON_HOST_PROPERTIES"),
    "CL_DEVICE_OPENCL_C_VERSION": (0x103D, "1.1", "CL_DEVICE_OPENCL_C_ALL_VERSIONS"),
    "CL_DEVICE_MAX_WORK_ITEM_SIZES": (0x1005, "1.0", "CL_DEVICE_MAX_WORK_GROUP_SIZES"),
    "CL_IMAGE_BUFFER": (0x1118, "1.2", "CL_MEM_ASSOCIATED_MEMOBJECT"),
    "CL_PROGRAM_SCOPE_GLOBAL_CTORS_PRESENT": (0x116A, "2.2", ""),
    "CL_PROGRAM_SCOPE_GLOBAL_DTORS_PRESENT": (0x116B, "2.2", ""),
}
_LOADER_FUNCTIONS = "clUnloadCompiler", "clGetExtensionFunctionAddress"
# Extension functions that the ICD loader does not export, so the driver must look them up.
_EXTENSION_FUNCTIONS = {
    "cl_khr_il_program": "clCreateProgramWithILKHR",
    "cl_khr_create_command_queue": "clCreateCommandQueueWithPropertiesKHR",
    "cl_khr_command_buffer": "clCreateCommandBufferKHR",
}
_RELEASE_CALLBACK = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)(lambda *_: None)


def _query_profiling_info(lab: Lab, queue: cl.CommandQueue) -> int:
    """Return clGetEventProfilingInfo's error code for a command on `queue`."""
    data = np.zeros(1, np.int32)
    event = cl.enqueue_copy(queue, buffer(queue, data), data)
    event.wait()
    return lab.call(
        "clGetEventProfilingInfo", event, cl.profiling_info.END, 8, _make_uint64_array(1), None
    )


def _contest_if_withdrawn(lab: Lab, judgement: Judgement) -> Judgement:
    """Turn `violates` into `contested` on OpenCL 1.1 to 2.2.

    Until 2019 the specification called clSetCommandQueueProperty "no longer supported" after 1.0.
    """
    if judgement.verdict == "violates" and (1, 0) < lab.info.opencl < (3, 0):
        reason = "today's text forbids that, but this version's own had dropped the call"
        return lab.contested(f"{judgement.summary}: {reason}", judgement.expected)
    return judgement


def _make_uint64_array(count: int, *values: int) -> ctypes.Array[c_uint64]:
    return (c_uint64 * count)(*values)


@rule(
    "deprecated.set-queue-property",
    API_SPEC_URL + _SET_PROPERTY,
    cts="api/set_command_queue_property",
)
def check_set_queue_property(lab: Lab) -> Judgement:
    """clSetCommandQueueProperty changes the queue or, after OpenCL 1.0, returns an error."""
    queue = cl.CommandQueue(lab.context)
    old_properties = c_uint64(0xFF)
    lab.add_evidence("turn profiling on, in a queue made without it")
    code = lab.call(_SET_PROPERTY, queue, _PROFILING, 1, byref(old_properties))
    if code == 0:
        new_properties = lab.ask(queue.get_info, cl.command_queue_info.PROPERTIES)
        works = (old_properties.value, new_properties) == (0, _PROFILING)
        lab.add_evidence(
            f"old_properties, which held 255 before the call, holds {old_properties.value}"
        )
        observed = "works" if works else "claims success, and does not do it"
        expected = f"an error, or old_properties 0 and then properties {_PROFILING}"
        return _contest_if_withdrawn(lab, lab.required(works, observed, expected))
    if lab.info.opencl == (1, 0):
        return lab.returns(code, 0)
    if code == cl.status_code.INVALID_OPERATION:
        return lab.allowed("refuses")
    return lab.contested(f"{error_name(code)}: the prose allows any error, the list only -59")


@rule("deprecated.set-queue-profiling", API_SPEC_URL + _SET_PROPERTY)
def check_set_queue_profiling(lab: Lab) -> Judgement:
    """Once clSetCommandQueueProperty has turned profiling on, commands really have times."""
    queue = cl.CommandQueue(lab.context)
    lab.need(lab.call(_SET_PROPERTY, queue, _PROFILING, 1, None) == 0, "refuses the call")
    lab.add_evidence("first another queue, with profiling left off")
    lab.need(
        _query_profiling_info(lab, cl.CommandQueue(lab.context)),
        "gives times with profiling off too",
    )
    return _contest_if_withdrawn(lab, lab.returns(_query_profiling_info(lab, queue), 0))


@rule("deprecated.set-queue-invalid", API_SPEC_URL + _SET_PROPERTY)
def check_set_queue_invalid(lab: Lab) -> Judgement:
    """clSetCommandQueueProperty returns an error for a property that does not exist."""
    lab.add_evidence("turn on bit 20")
    code = lab.call(_SET_PROPERTY, cl.CommandQueue(lab.context), 1 << 20, 1, None)
    return _contest_if_withdrawn(lab, lab.required(code != 0, error_name(code), "any error"))


@rule(
    "deprecated.queue-with-profiling",
    API_SPEC_URL + "clGetEventProfilingInfo",
    cts="profiling/execute",
)
def check_queue_with_profiling(lab: Lab) -> Judgement:
    """A queue made with profiling on gives times."""
    return lab.returns(
        _query_profiling_info(lab, cl.CommandQueue(lab.context, properties=_PROFILING)), 0
    )


@rule("deprecated.queue-without-profiling", API_SPEC_URL + "clGetEventProfilingInfo")
def check_queue_without_profiling(lab: Lab) -> Judgement:
    """A queue made without profiling answers CL_PROFILING_INFO_NOT_AVAILABLE."""
    return lab.returns(
        _query_profiling_info(lab, cl.CommandQueue(lab.context)),
        cl.status_code.PROFILING_INFO_NOT_AVAILABLE,
    )


@rule(
    "deprecated.function",
    API_SPEC_URL + "unified-spec",
    cases={
        name: "1.0" if replacement_name else "2.2" for name, replacement_name in FUNCTIONS.items()
    },
)
def check_deprecated_function(lab: Lab, name: str) -> Judgement:
    """A deprecated function is discouraged, but must still work."""
    lab.need(
        name not in _LOADER_FUNCTIONS, "names no platform, so the loader answers, not the driver"
    )
    code = _call_function(lab, name)
    if code and name == "clSetProgramReleaseCallback" and lab.info.opencl != (2, 2):
        return lab.allowed(f"refuses ({code})")
    return lab.returns(code, 0)


@rule(
    "deprecated.replacement",
    API_SPEC_URL + "changes_to_opencl",
    cases={
        replacement_name: "2.0" if "WithProp" in replacement_name else "1.2"
        for replacement_name in FUNCTIONS.values()
        if replacement_name
    },
)
def check_replacement_function(lab: Lab, name: str) -> Judgement:
    """The function that replaces a deprecated one works."""
    if name != "clGetExtensionFunctionAddressForPlatform":
        return lab.returns(_call_function(lab, name), 0)
    supported_functions = [
        function
        for extension, function in _EXTENSION_FUNCTIONS.items()
        if extension in lab.info.extensions
    ]
    lab.need(supported_functions, "has no extension to look a function up for")
    lab.add_evidence(f"look up {supported_functions[0]}")
    has_address = lab.ask(_has_function_address, name, lab.device.platform, supported_functions[0])
    return lab.required(
        has_address is True, "an address" if has_address is True else "NULL", "an address"
    )


@rule(
    "deprecated.query",
    API_SPEC_URL + "unified-spec",
    cts="computeinfo/computeinfo",
    cases={name: since for name, (_, since, _) in QUERIES.items()},
)
def check_deprecated_query(lab: Lab, name: str) -> Judgement:
    """A deprecated query must still be answered."""
    getter_name = "clGetDeviceInfo"
    target = lab.device
    if name.startswith("CL_PROGRAM"):
        getter_name = "clGetProgramInfo"
        target = lab.build(STORE_SOURCE).program
    elif name == "CL_IMAGE_BUFFER":
        lab.need(lab.info.image_support, "no images")
        pixels = buffer(lab.queue, np.zeros(1024, np.int32))
        handle, code = _create_image(lab, cl.mem_object_type.IMAGE1D_BUFFER, pixels.int_ptr)
        lab.need(code == 0, "makes no image from a buffer")
        getter_name = "clGetImageInfo"
        target = handle
    lab.add_evidence(f"ask for {name}")
    return lab.returns(
        lab.call(getter_name, target, QUERIES[name][0], 1024, _make_uint64_array(128), None), 0
    )


def _has_function_address(getter_name: str, platform: cl.Platform, function: str) -> bool:
    return bool(entry_point(getter_name)(platform.int_ptr, function.encode()))


def _make_rgba_format() -> ctypes.Array[c_uint32]:
    return (c_uint32 * 2)(cl.channel_order.RGBA, cl.channel_type.UNORM_INT8)


def _create_image(lab: Lab, image_type: int, buffer_handle: int = 0) -> tuple[int, int]:
    descriptor = (c_size_t * 9)(image_type, 4, 4, 1, 1, 0, 0, 0, buffer_handle)  # cl_image_desc
    flags = cl.mem_flags.READ_ONLY
    return lab.create("clCreateImage", lab.context, flags, _make_rgba_format(), descriptor, None)


def _call_function(lab: Lab, name: str) -> int:
    """Call the function `name` with valid arguments, and return its error code."""
    context = lab.context
    queue = lab.queue
    read_only = cl.mem_flags.READ_ONLY
    lab.need(lab.info.image_support or not ("Image" in name or "Sampler" in name), "no images")
    match name:
        case "clCreateImage":
            return _create_image(lab, cl.mem_object_type.IMAGE2D)[1]
        case "clCreateImage2D":
            return lab.create(name, context, read_only, _make_rgba_format(), 4, 4, 0, None)[1]
        case "clCreateImage3D":
            return lab.create(name, context, read_only, _make_rgba_format(), 4, 4, 4, 0, 0, None)[1]
        case "clCreateSampler":
            return lab.create(name, context, 0, cl.addressing_mode.NONE, cl.filter_mode.NEAREST)[1]
        case "clCreateSamplerWithProperties":
            return lab.create(
                name, context, _make_uint64_array(3, cl.sampler_info.NORMALIZED_COORDS)
            )[1]
        case "clCreateCommandQueue" | "clCreateCommandQueueWithProperties":
            return lab.create(name, context, lab.device, 0)[1]
        case "clEnqueueMarker":
            return lab.call(name, queue, byref(c_void_p()))
        case "clEnqueueBarrier":
            return lab.call(name, queue)
        case "clEnqueueMarkerWithWaitList" | "clEnqueueBarrierWithWaitList":
            return lab.call(name, queue, 0, None, None)
        case "clEnqueueWaitForEvents":
            event = cl.enqueue_marker(queue)
            return lab.call(name, queue, 1, byref(c_void_p(event.int_ptr)))
        case "clUnloadPlatformCompiler":
            return lab.call(name, lab.device.platform)
        case "clSetProgramReleaseCallback":
            return lab.call(name, lab.build(STORE_SOURCE).program, _RELEASE_CALLBACK, None)
        case "clEnqueueTask" | "clEnqueueNDRangeKernel":
            kernel, output_buffer = lab.prepare_kernel(lab.build(STORE_SOURCE))
            kernel.set_arg(1, np.int32(7))
            if name == "clEnqueueTask":
                code = lab.call(name, queue, kernel, 0, None, None)
            else:
                code = lab.enqueue_kernel(kernel)
            lab.control(code or lab.read_int(output_buffer) == 7)
            return code
    raise NotImplementedError(name)
