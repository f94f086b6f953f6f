"""Get a kernel's parameters from the driver's own compiler, in separate builds."""

import re
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pyopencl as cl

from clspec.core import scan
from clspec.core.build import Build
from clspec.core.diagnostics import ArgumentError
from clspec.core.driver_logs import find_first_error
from clspec.core.signature import SCALARS, Parameter, Signature, Type, built_in
from clspec.worker import execute, opencl, serve

_OPAQUE_TYPE = r"(image\w+|queue|clk_event|reserve_id)_t|pipe\b.*|.*\*"


def query_signature(
    device_index: int, build: Build, kernel: str | None, members: tuple[tuple[str, ...], ...]
) -> Signature | None:
    """Return the signature as compiled, or None if the program or the kernel does not build.

    `members` holds, for each argument, the paths in C of its array's fields.
    """
    queue = serve.get_queue(device_index)
    program = _build_with_probe(queue, build, 0, "")
    if not program.ok:
        return None
    names = execute.list_kernel_names(program)
    if not names:
        raise ArgumentError("source", "it has no kernel. Declare one with `kernel void`.")
    if kernel not in names and (kernel or len(names) > 1):
        problem = f"no kernel {kernel!r}" if kernel else f"{len(names)} kernels"
        raise ArgumentError(
            "kernel", f"the source has {problem}. Specify one of: {', '.join(names)}."
        )
    kernel = kernel or names[0]
    try:
        kernel_object = program.kernel(kernel)
        parameters = [_query_parameter(kernel_object, i) for i in range(kernel_object.num_args)]
    except cl.Error:  # The experiment's own build will report it.
        return None
    # Each source has its own typedefs. If it is unclear which defines the kernel, all must agree.
    all_indices = range(len(build.sources))
    source_indices = [i for i in all_indices if scan.body(build.sources[i].text, kernel)]
    resolve_type = cache(partial(_resolve_type, queue, build))
    for index, parameter in enumerate(parameters):
        if not parameter.type.size and not re.fullmatch(_OPAQUE_TYPE, parameter.type.name):
            paths = members[index] if index < len(members) else ()
            types = {
                resolve_type(i, parameter.type.name, *paths) for i in source_indices or all_indices
            }
            types.discard(parameter.type)
            if len(types) == 1:
                parameters[index] = replace(parameter, type=types.pop())
    return kernel, tuple(parameters)


def _query_parameter(kernel: cl.Kernel, index: int) -> Parameter:
    name, type_name, qualifiers, access, address = (
        kernel.get_arg_info(index, getattr(cl.kernel_arg_info, query))
        for query in (
            "NAME",
            "TYPE_NAME",
            "TYPE_QUALIFIER",
            "ACCESS_QUALIFIER",
            "ADDRESS_QUALIFIER",
        )
    )
    type_name = re.sub(r"__(?:read|write)_\w+ |\*\s*$", "", type_name).strip()
    if qualifiers & cl.kernel_arg_type_qualifier.PIPE:
        type_name = f"pipe {type_name}"
    element = built_in(type_name) or Type(type_name)
    if element.size and type_name.startswith("image"):
        return Parameter(name, element, cl.kernel_arg_access_qualifier.to_string(access).lower())
    space = cl.kernel_arg_address_qualifier.to_string(address).lower()
    is_const = space == "constant" or bool(qualifiers & cl.kernel_arg_type_qualifier.CONST)
    return Parameter(name, element, "private" if type_name == "sampler_t" else space, is_const)


def _resolve_type(
    queue: cl.CommandQueue, build: Build, source_index: int, name: str, *members: str
) -> Type:
    """Resolve the typedef or struct `name` by running a kernel of constant expressions."""
    candidates = [
        f"{scalar}{lanes}"
        for scalar in SCALARS
        for lanes in ("", 2, 3, 4, 8, 16)
        if scalar != "double" or "cl_khr_fp64" in queue.device.extensions
    ]
    # Without cl_khr_fp16 the half vectors have no names, but can still be spelled out.
    half_vector = r"__typeof__(*(half __attribute__((ext_vector_type(\1))) *)0)"
    spellings = [re.sub(r"half(\d+)", half_vector, candidate) for candidate in candidates]
    subjects = {name: "0"}
    for member in members:
        subjects[f"__typeof__((({name} *)0)->{member})"] = f"__builtin_offsetof({name}, {member})"
    body = ""
    for subject, offset in subjects.items():
        # A field may be an array of any length, so each type is also tried as its element.
        candidate_number = " + ".join(
            f"{number} * (__builtin_types_compatible_p({subject}, {spelling}) || "
            f"__builtin_types_compatible_p({subject}, {spelling}[]))"
            for number, spelling in enumerate(spellings, 1)
        )
        body += f"*o++ = {offset};\n*o++ = sizeof({subject});\n*o++ = {candidate_number};\n"
    probe = f"kernel void clspec_probe(global int *o) {{\n{body}}}"
    program = _build_with_probe(queue, build, source_index, probe)
    if not program.ok:
        if not members:
            return Type(name)
        # The array may list padding that the struct leaves implicit. Other names must match.
        data_members = [member for member in members if not re.search(r"(?i)(^|\.)_|pad", member)]
        if 0 < len(data_members) < len(members):
            return _resolve_type(queue, build, source_index, name, *data_members)
        struct = _resolve_type(queue, build, source_index, name)
        error = re.sub(r".*:\d+:\d+\S*|error:", "", find_first_error(program.log)).strip()
        return replace(struct, complaint=error or "no such fields") if struct.size else struct
    [answers] = program.run(np.zeros((len(subjects), 3), np.int32), kernel="clspec_probe")
    (_, _, size, element), *layout = (
        (path, offset, size, (number and built_in(candidates[number - 1])) or Type("another type"))
        for path, (offset, size, number) in zip((name, *members), answers.tolist(), strict=True)
    )
    return replace(element, name=name, size=size, members=tuple(layout))


def _build_with_probe(
    queue: cl.CommandQueue, build: Build, source_index: int, probe: str
) -> opencl.BuiltProgram:
    """Build with `probe` appended to one source, and with parameter information enabled."""
    sources = [*build.sources]
    source = sources[source_index]
    sources[source_index] = replace(source, code=f"{source.text}\n\n{probe}")
    options = f"{build.options} -cl-kernel-arg-info".strip()
    # On PoCL, a linked program keeps its parameter information only if the link options are NULL.
    probe_build = Build(tuple(sources), options, build.link_options)
    return execute.compile_program(queue, probe_build, None).program
