"""In a worker: load a driver, and run every query on its devices."""

import contextlib
import ctypes
import os
import re
from typing import Any

import pyopencl as cl

from clspec.core.device_info import DeviceInfo, DeviceKind
from clspec.core.quirks import get_quirks
from clspec.worker import serve

_VENDOR_SUFFIXES = "NV", "AMD", "QCOM", "INTEL"
_HANDLE_QUERIES = "PLATFORM", "PARENT_DEVICE", "REFERENCE_COUNT"
# By a pattern for the end of a query's name.
_BIT_FIELDS = {
    "^TYPE": cl.device_type,
    "FP_CONFIG": cl.device_fp_config,
    "ATOMIC_(MEMORY|FENCE)_CAPABILITIES": cl.device_atomic_capabilities,
    "DEVICE_ENQUEUE_CAPABILITIES": cl.device_device_enqueue_capabilities,
    "EXECUTION_CAPABILITIES": cl.device_exec_capabilities,
    "SVM_CAPABILITIES": cl.device_svm_capabilities,
    "(QUEUE|HOST|DEVICE)_PROPERTIES": cl.command_queue_properties,
}
_ENUMS = {
    "GLOBAL_MEM_CACHE_TYPE": cl.device_mem_cache_type,
    "LOCAL_MEM_TYPE": cl.device_local_mem_type,
    "PARTITION_PROPERTIES": cl.device_partition_property,
    "PARTITION_AFFINITY_DOMAIN": cl.device_affinity_domain,
}


def query_driver(library: str) -> tuple[str, list[DeviceInfo]]:
    """Return the real path of `library`, and its devices. Raises OSError if it does not load."""
    serve.report_stage("loading")
    handle = ctypes.CDLL(library)
    if not hasattr(handle, "clGetExtensionFunctionAddress"):
        raise OSError(f"{library} is not an OpenCL driver")
    symbol_info = (ctypes.c_char_p * 4)()  # Dl_info, whose first field is the file's name.
    ctypes.CDLL(None).dladdr(handle.clGetExtensionFunctionAddress, symbol_info)
    path = os.path.realpath(os.fsdecode(symbol_info[0] or library))
    serve.report_stage("the device queries")
    try:
        return path, [*map(_query_device, serve.get_devices())]
    except cl.Error:
        return path, []


def _query_device(device: cl.Device) -> DeviceInfo:
    answers = _run_queries(device, cl.device_info, "")
    answers |= _run_queries(device.platform, cl.platform_info, "platform_")
    quirks = get_quirks(device.platform.name, device.driver_version)
    kind: DeviceKind = "accelerator"
    if quirks.is_simulator:  # Oclgrind reports every type at once.
        kind = "simulator"
    elif "GPU" in answers["type"]:
        kind = "GPU"
    elif "CPU" in answers["type"]:
        kind = "CPU"
    return DeviceInfo(quirks.family, quirks.release, kind, answers)


def _run_queries(subject: cl.Device | cl.Platform, queries: object, prefix: str) -> dict[str, Any]:
    answers = {}
    for name, query in _list_constants(queries).items():
        suffix = name.rpartition("_")[2]
        extension_prefix = f"cl_{suffix.lower()}_" if suffix in _VENDOR_SUFFIXES else ""
        if name not in _HANDLE_QUERIES and extension_prefix in subject.extensions:
            with contextlib.suppress(cl.Error):
                answers[prefix + name.lower()] = _decode_answer(name, subject.get_info(query))
    return answers


def _list_constants(namespace: object) -> dict[str, int]:
    return {name: getattr(namespace, name) for name in dir(namespace) if name.isupper()}


def _decode_answer(name: str, value: Any) -> object:
    if isinstance(value, list):
        return tuple(_decode_answer(name, element) for element in value)
    if name == "EXTENSIONS":
        return tuple(value.split())
    if name == "NUMERIC_VERSION":
        return f"{value >> 22}.{value >> 12 & 0x3FF}.{value & 0xFFF}"
    if isinstance(value, cl._cl.NameVersion):
        version = _decode_answer("NUMERIC_VERSION", value.version)
        return value.name if name == "OPENCL_C_FEATURES" else f"{value.name} {version}"
    if name in _ENUMS:
        return _ENUMS[name].to_string(value, "%d")
    for pattern, namespace in _BIT_FIELDS.items():
        if re.search(pattern + "$", name):
            bits = _list_constants(namespace)
            return tuple(flag for flag, bit in bits.items() if value & bit and bit.bit_count() == 1)
    return value if isinstance(value, int) else str(value).strip()
