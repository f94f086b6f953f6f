"""Bind an experiment's arguments to a kernel's parameters."""

import math
import re
from dataclasses import replace
from typing import NamedTuple

from clspec.arguments import conversion
from clspec.arguments.base import Argument, Local, Same, Value, check_buffer_size, parse_sizes
from clspec.arguments.buffer import Buffer, MemoryObject, Out, bind_buffer
from clspec.arguments.image import Image, Sampler, bind_image
from clspec.core import scan
from clspec.core.concurrency import get_lock
from clspec.core.diagnostics import ArgumentError
from clspec.core.experiment import Experiment
from clspec.core.signature import Parameter, Signature


class Launch(NamedTuple):
    kernel: str
    arguments: dict[str, Argument]
    #: The names of the parameters that were passed an `Out`.
    out_names: list[str]
    #: False only if the source certainly does nothing to those but store whole elements.
    may_read_outs: bool
    nbytes: int
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None = None
    global_offset: tuple[int, ...] | None = None

    def sort_by_dependency(self) -> list[tuple[str, Argument]]:
        """Return the named arguments, each after any that it refers to."""
        return sorted(self.arguments.items(), key=lambda item: isinstance(item[1], Same))


def bind_arguments(experiment: Experiment, signature: Signature) -> Launch:
    """Validate the arguments, and copy each once for all variations. Raises ArgumentError."""
    sizes = {
        keyword: parse_sizes(keyword, size, minimum)
        for keyword, minimum in {"global_size": 1, "local_size": 1, "global_offset": 0}.items()
        if (size := getattr(experiment, keyword)) is not None
    }
    kernel, parameters = signature
    args = experiment.args or ()
    text = experiment.build.text
    launch_key = signature, text, experiment.build.is_complete, *sizes.items(), *map(id, args)
    launch: Launch | None = experiment.cache.get(launch_key)
    if launch:
        return launch
    for parameter in parameters:
        if not parameter.type.size:
            raise ArgumentError(
                parameter,
                "clspec does not support this type. Launch the kernel from a pyopencl function.",
            )
    if len(args) != len(parameters):
        raise ArgumentError(
            f"{kernel}({', '.join(map(str, parameters))})",
            f"the argument count is {len(args)}, expected {len(parameters)}. "
            "Pass one for each parameter.",
        )
    arguments = {}
    for index, (parameter, value) in enumerate(zip(parameters, args, strict=True)):
        suffixes = _find_image_suffixes(text, kernel, parameter)
        key = parameter, suffixes, id(value)
        try:
            with get_lock(id(experiment.cache)):
                if key not in experiment.cache:  # The entry holds `value`, so its id stays unique.
                    experiment.cache[key] = _bind_argument(parameter, value, suffixes), value
        except ArgumentError as error:
            error.index = index
            raise
        arguments[parameter.name] = experiment.cache[key][0]
    for parameter in parameters:
        _resolve_alias(parameter, arguments)

    memories = {name: bound for name, bound in arguments.items() if isinstance(bound, MemoryObject)}
    if "global_size" not in sizes:
        sizes["global_size"] = _infer_global_size(memories, any(sizes.get("global_offset", ())))
    for keyword, size in sizes.items():
        if len(size) != len(sizes["global_size"]) or len(size) > 3:
            raise ArgumentError(
                keyword, "pass one to three dimensions, and as many for every size."
            )
    outs = {name: memory for name, memory in memories.items() if memory.initial is None}
    can_scan = experiment.build.is_complete and not any(isinstance(value, Same) for value in args)
    are_outs_only_stored = all(
        out.parameter.space == "write_only"
        or (
            can_scan
            and out.dtype.itemsize <= out.parameter.type.size
            and scan.only_stored_to(text, name)
        )
        for name, out in outs.items()
    )
    nbytes = sum(memory.nbytes for memory in memories.values())
    launch = Launch(kernel, arguments, [*outs], not are_outs_only_stored, nbytes, **sizes)
    experiment.cache[launch_key] = launch
    return launch


def _find_image_suffixes(text: str, kernel: str, parameter: Parameter) -> frozenset[str]:
    """Return the suffixes of the kernel's calls on this image, or else of all image calls."""
    if not parameter.is_image:
        return frozenset()
    call = r"\b(?:read|write)_image(f|h|i|ui)\b"
    own_call = rf"{call}\s*\(\s*{re.escape(parameter.name)}\b"
    return frozenset(re.findall(own_call, scan.body(text, kernel)) or re.findall(call, text))


def _bind_argument(parameter: Parameter, value: object, suffixes: frozenset[str]) -> Argument:
    is_pointer = parameter.space in ("global", "constant")
    if isinstance(value, Local) != (parameter.space == "local"):
        raise ArgumentError(
            parameter, "pass Local(count) for a local pointer, and for nothing else."
        )
    if isinstance(value, Sampler) != (parameter.type.name == "sampler_t"):
        raise ArgumentError(parameter, "pass Sampler() for a sampler, and for nothing else.")
    if isinstance(value, Same | None) and not is_pointer:
        raise ArgumentError(
            parameter, "None and Same are for global and constant pointers. Pass a value."
        )
    if parameter.is_image:
        return bind_image(parameter, value, suffixes)
    match value:
        case Image():
            raise ArgumentError(parameter, "it is not an image. Pass the array itself.")
        case Local(count):
            size = math.prod(parse_sizes("Local(count)", count)) * parameter.type.size
            return Local(check_buffer_size(parameter, size))
        case Sampler() | Same() | None:
            return value or Argument()
        case Out() if not is_pointer:
            raise ArgumentError(parameter, "the kernel cannot write it. Pass a value, not Out.")
    if is_pointer:
        return bind_buffer(parameter, value)
    array, _ = conversion.convert_to_elements(parameter, value)
    if array.nbytes != parameter.type.size:
        raise ArgumentError(parameter, f"pass one value, not an array of shape {array.shape}.")
    return Value(array)


def _resolve_alias(parameter: Parameter, arguments: dict[str, Argument]) -> None:
    """Validate a `Same`. A shared buffer is named after a parameter that writes it."""
    alias = arguments[parameter.name]
    if not isinstance(alias, Same):
        return
    target = arguments.get(alias.name)
    if isinstance(target, Same):
        alias = arguments[parameter.name] = target
        target = arguments.get(alias.name)
    if not isinstance(target, Buffer):
        names = [name for name, argument in arguments.items() if isinstance(argument, Buffer)]
        raise ArgumentError(parameter, f"pass Same the name of a parameter with a buffer: {names}.")
    if parameter.type.scalar and target.dtype.itemsize > 1:
        conversion.check_element_type(parameter, target.dtype)
    if parameter.writable and not target.parameter.writable:
        for name, argument in arguments.items():
            if name == alias.name or argument == alias:
                arguments[name] = Same(parameter.name)
        arguments[parameter.name] = replace(target, parameter=parameter)


def _infer_global_size(memories: dict[str, MemoryObject], has_offset: bool) -> tuple[int, ...]:
    extents = {memory.extent for memory in memories.values()}
    if len(extents) == 1 and all(extents) and not has_offset:
        return extents.pop()
    shapes = ", ".join(f"{name} has shape {memory.shape}" for name, memory in memories.items())
    reason = "there is an offset" if has_offset else shapes or "there are no buffers"
    raise ArgumentError("global_size", f"it cannot be inferred ({reason}). Specify it.")
