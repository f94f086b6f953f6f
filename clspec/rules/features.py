"""Rules for lesson 5: optional features, and kernels that require a size."""

from ctypes import byref, c_size_t, c_uint64

import pyopencl as cl

from clspec.rules.lab import STORE_SOURCE, Judgement, Lab
from clspec.rules.rule import API_SPEC_URL, C_SPEC_URL, rule

_ATTRIBUTE_URL = C_SPEC_URL + "optional-attribute-qualifiers"
_ENQUEUE_URL = API_SPEC_URL + "clEnqueueNDRangeKernel"
_OPTIONAL_URL = API_SPEC_URL + "opencl-3.0-backwards-compatibility"

#: Each feature, without its prefix __opencl_c_: the query that claims it, and code that uses it.
FEATURES = {
    "program_scope_global_variables": ("max_global_variable_size", "static int n; *out = n++;"),
    "generic_address_space": ("generic_address_space_support", "int *p = out; *p = 1;"),
    "subgroups": ("max_num_sub_groups", "*out = get_sub_group_size();"),
    "work_group_collective_functions": (
        "work_group_collective_functions_support",
        "*out = work_group_reduce_add(1);",
    ),
    "fp64": ("double_fp_config", "double x = *out; *out = sqrt(x);"),
    "images": ("image_support", ""),
    "read_write_images": ("max_read_write_image_args", ""),
    "pipes": ("pipe_support", ""),
    "device_enqueue": ("device_enqueue_capabilities", ""),
}
_REQUIRED_SIZE_TEMPLATE = """
    kernel __attribute__((reqd_work_group_size(%d, 1, 1)))
    void sized(global int *out) { if (!get_global_id(0)) *out = get_local_size(0); }
    kernel void plain(global int *out) { *out = 7; }"""
# A function that needs a feature, and the query that claims the feature.
_FEATURE_FUNCTIONS = {
    "clCreatePipe": "pipe_support",
    "clGetKernelSubGroupInfo": "max_num_sub_groups",
    "clGetHostTimer": "platform_host_timer_resolution",
    "clSetKernelArgSVMPointer": "svm_capabilities",
}


def _is_macro_defined(lab: Lab, macro: str, options: str) -> bool:
    """Return whether `macro` is defined under `options`. A build is faster than a launch."""
    source = f"#ifndef {macro}\n#error undefined\n#endif\n{STORE_SOURCE}"
    built = lab.build(source, options)
    lab.control(built.ok or ("undefined" in built.log and lab.build(STORE_SOURCE, options).ok))
    return built.ok


def _format_flag(flag: object) -> str:
    return "yes" if flag else "no"


def _get_oversized_group_size(lab: Lab) -> int:
    return int(2 * lab.info.max_work_group_size)


@rule(
    "features.agree",
    _OPTIONAL_URL,
    since="3.0",
    cts="compiler/features_macro",
    cases=list(FEATURES),
)
def check_feature_claims_agree(lab: Lab, feature: str) -> Judgement:
    """A feature's query, its entry in the feature list and its macro all say the same."""
    query, _ = FEATURES[feature]
    macro = f"__opencl_c_{feature}"
    claimed = lab.info.queries.get(query)
    lab.add_evidence(f"CL_DEVICE_{query.upper()} is {claimed}")
    listed = macro in lab.info.queries.get("opencl_c_features", ())
    defined = _is_macro_defined(lab, macro, "-cl-std=CL3.0")
    observed = (
        f"query {_format_flag(claimed)}, list {_format_flag(listed)}, macro {_format_flag(defined)}"
    )
    return lab.required(bool(claimed) == listed == defined, observed, "three times the same")


@rule(
    "features.usable",
    C_SPEC_URL + "features",
    since="3.0",
    cases=[name for name, (_, statements) in FEATURES.items() if statements],
)
def check_feature_usable(lab: Lab, feature: str) -> Judgement:
    """Code that uses a claimed feature builds. Without the claim, nothing is promised."""
    query, statements = FEATURES[feature]
    built = lab.build(f"kernel void k(global int *out) {{ {statements} }}", "-cl-std=CL3.0")
    if lab.info.queries.get(query):
        lab.control(built.ok or lab.build(STORE_SOURCE, "-cl-std=CL3.0").ok)
        return lab.returns(built.code, 0)
    return lab.allowed(f"not claimed, {'builds' if built.ok else 'refused'}")


@rule(
    "features.refused",
    _OPTIONAL_URL,
    since="3.0",
    cts="api/consistency_*",
    cases=list(_FEATURE_FUNCTIONS),
)
def check_unsupported_call_refused(lab: Lab, name: str) -> Judgement:
    """A call that needs a feature which the device lacks returns CL_INVALID_OPERATION."""
    lab.need(not lab.info.queries.get(_FEATURE_FUNCTIONS[name]), "has the feature")
    lab.add_evidence(f"{_FEATURE_FUNCTIONS[name]} is 0")
    if name == "clCreatePipe":
        code = lab.create(name, lab.context, 0, 4, 1, None)[1]
        # With no pipes the largest packet is 0 bytes, so CL_INVALID_PIPE_SIZE is valid too.
        return lab.returns(code, cl.status_code.INVALID_OPERATION, cl.status_code.INVALID_PIPE_SIZE)
    if name == "clGetHostTimer":
        return lab.returns(
            lab.call(name, lab.device, byref(c_uint64())), cl.status_code.INVALID_OPERATION
        )
    kernel = lab.build(STORE_SOURCE).kernel()
    if name == "clSetKernelArgSVMPointer":
        return lab.returns(lab.call(name, kernel, 0, None), cl.status_code.INVALID_OPERATION)
    query = cl.kernel_sub_group_info.MAX_NUM_SUB_GROUPS
    result_pointer = byref(c_size_t())
    return lab.returns(
        lab.call(name, kernel, lab.device, query, 0, None, 8, result_pointer, None),
        cl.status_code.INVALID_OPERATION,
    )


@rule(
    "features.mandatory",
    API_SPEC_URL + "changes_to_opencl",
    since="3.1",
    cts="api/get_device_info_31",
)
def check_mandatory_features(lab: Lab) -> Judgement:
    """OpenCL 3.1 makes sub-groups, and SPIR-V 1.0 to 1.4, mandatory."""
    il_versions = lab.ask(lab.device.get_info, cl.device_info.IL_VERSION)
    missing = [
        f"SPIR-V_1.{minor}" for minor in range(5) if f"SPIR-V_1.{minor}" not in il_versions.split()
    ]
    if not lab.info.queries.get("max_num_sub_groups"):
        missing.append("sub-groups")
    observed = f"lacks {', '.join(missing)}" if missing else "has them"
    return lab.required(not missing, observed, "sub-groups, and SPIR-V 1.0 to 1.4")


@rule(
    "features.extension-macro",
    C_SPEC_URL + "preprocessor-directives-for-optional-extensions",
    cts="compiler/compiler_defines_for_extensions",
    cases=["cl_khr_fp64", "cl_khr_fp16"],
)
def check_extension_macro(lab: Lab, extension: str) -> Judgement:
    """A language extension has a macro exactly when the device lists it."""
    listed = extension in lab.info.extensions
    defined = _is_macro_defined(lab, extension, "")
    observed = f"list {_format_flag(listed)}, macro {_format_flag(defined)}"
    return lab.required(listed == defined, observed, "twice the same")


@rule("features.extension-pragma", C_SPEC_URL + "preprocessor-directives-for-optional-extensions")
def check_extension_pragma(lab: Lab) -> Judgement:
    """Enabling an extension that the compiler does not support is an error."""
    lab.control(lab.build(STORE_SOURCE).ok)
    built = lab.build(f"#pragma OPENCL EXTENSION cl_ext_no_such_thing : enable\n{STORE_SOURCE}")
    if built.ok:
        reason = "the text forbids that, but what the pragma means is an open question at Khronos"
        return lab.contested(f"builds: {reason}", "a failed build")
    return lab.refuses(built)


@rule("features.required-size", _ENQUEUE_URL, cts="api/kernel_required_group_size")
def check_required_size(lab: Lab) -> Judgement:
    """A kernel that requires a work-group size gives CL_INVALID_WORK_GROUP_SIZE for any other."""
    lab.need(lab.info.max_work_group_size >= 4, "work-groups are too small")
    kernel, output_buffer = lab.prepare_kernel(lab.build(_REQUIRED_SIZE_TEMPLATE % 4), "sized")
    lab.control(lab.enqueue_kernel(kernel, 8, 4) == 0 and lab.read_int(output_buffer) == 4)
    return lab.returns(lab.enqueue_kernel(kernel, 8, 2), cl.status_code.INVALID_WORK_GROUP_SIZE)


@rule(
    "features.required-size-query",
    API_SPEC_URL + "CL_KERNEL_COMPILE_WORK_GROUP_SIZE",
    cts="api/kernel_required_group_size",
)
def check_required_size_query(lab: Lab) -> Judgement:
    """CL_KERNEL_COMPILE_WORK_GROUP_SIZE gives the required size, or zeros if there is none."""
    built = lab.build(_REQUIRED_SIZE_TEMPLATE % 4)
    query = cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE
    sizes = [
        lab.ask(built.kernel(name).get_work_group_info, query, lab.device)
        for name in ("sized", "plain")
    ]
    return lab.gives(sizes, [[4, 1, 1], [0, 0, 0]])


@rule(
    "features.required-size-null",
    _ENQUEUE_URL,
    force="not stated",
    cts="api/null_required_work_group_size",
)
def check_required_size_null(lab: Lab) -> Judgement:
    """Given no local size for a kernel that requires one, only the Khronos test says to use it."""
    lab.need(lab.info.max_work_group_size >= 4, "work-groups are too small")
    kernel, output_buffer = lab.prepare_kernel(lab.build(_REQUIRED_SIZE_TEMPLATE % 4), "sized")
    code = lab.enqueue_kernel(kernel, 8)
    observed = f"refuses ({code})" if code else f"runs at size {lab.read_int(output_buffer)}"
    if observed == "runs at size 4":
        return lab.allowed("uses the required size")
    reason = "the text does not forbid that, the Khronos test does"
    return lab.contested(f"{observed}: {reason}", "size 4, by the Khronos test")


@rule("features.oversized-build", _ATTRIBUTE_URL, force="not stated")
def check_oversized_build(lab: Lab) -> Judgement:
    """Nothing says whether a kernel that requires too large a work-group builds."""
    built = lab.build(_REQUIRED_SIZE_TEMPLATE % _get_oversized_group_size(lab))
    if not built.ok:
        return lab.allow_build_outcome(built)
    plain_kernel_runs = lab.ints(built, kernel="plain") == [7]
    return lab.allowed(
        f"builds, and its neighbour {'runs' if plain_kernel_runs else 'does not run'}"
    )


@rule("features.oversized-launch", _ENQUEUE_URL)
def check_oversized_launch(lab: Lab) -> Judgement:
    """Launching a kernel that requires too large a work-group fails, with an error of size."""
    size = _get_oversized_group_size(lab)
    built = lab.build(_REQUIRED_SIZE_TEMPLATE % size)
    lab.need(built.ok, "does not build it")
    lab.control(lab.ints(built, kernel="plain") == [7])
    kernel, _output_buffer = lab.prepare_kernel(built, "sized")
    # The kernel's own limit applies, and may be above the one that the device reports.
    query = cl.kernel_work_group_info.WORK_GROUP_SIZE
    lab.add_evidence("ask for CL_KERNEL_WORK_GROUP_SIZE")
    limit = min(
        lab.ask(kernel.get_work_group_info, query, lab.device), lab.device.max_work_item_sizes[0]
    )
    lab.need(size > limit, f"allows this kernel {size} work-items")
    return lab.returns(
        lab.enqueue_kernel(kernel, size, size),
        cl.status_code.INVALID_WORK_GROUP_SIZE,
        cl.status_code.INVALID_WORK_ITEM_SIZE,
    )


@rule(
    "features.uneven-groups",
    _ENQUEUE_URL,
    since="1.2",
    cts="api/consistency_non_uniform_work_group",
)
def check_uneven_groups(lab: Lab) -> Judgement:
    """In OpenCL C 1.2, a local size that does not divide the global size is an error."""
    lab.need(lab.info.max_work_group_size >= 2, "work-groups are too small")
    kernel, _output_buffer = lab.prepare_kernel(
        lab.build(_REQUIRED_SIZE_TEMPLATE % 4, "-cl-std=CL1.2"), "plain"
    )
    lab.control(lab.enqueue_kernel(kernel, 2, 2) == 0)
    return lab.returns(lab.enqueue_kernel(kernel, 3, 2), cl.status_code.INVALID_WORK_GROUP_SIZE)


@rule("features.sub-group-size", _ATTRIBUTE_URL, force="implementation-defined")
def check_sub_group_size(lab: Lab) -> Judgement:
    """OpenCL C cannot require a sub-group size, so Intel's attribute may do anything."""
    return lab.allow_build_outcome(
        lab.build(f"__attribute__((intel_reqd_sub_group_size(7)))\n{STORE_SOURCE}")
    )
