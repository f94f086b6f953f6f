"""Images and samplers."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import pyopencl as cl

from clspec.arguments.base import (
    Argument,
    LaunchContext,
    LaunchError,
    check_buffer_size,
)
from clspec.arguments.buffer import MemoryObject, Out
from clspec.arguments.conversion import convert_to_array
from clspec.core.diagnostics import ArgumentError, Diagnostic
from clspec.core.signature import Parameter
from clspec.numeric.arrays import Array

_CHANNEL_ORDERS: dict[object, tuple[str, ...]] = {
    (1,): ("R", "A", "INTENSITY", "LUMINANCE"),
    (2,): ("RG", "RA"),
    (4,): ("RGBA", "BGRA", "ARGB", "ABGR", "sRGBA", "sBGRA"),
}
_FLOAT_CHANNEL_TYPES = {
    "float32": "FLOAT",
    "float16": "HALF_FLOAT",
    "uint8": "UNORM_INT8",
    "uint16": "UNORM_INT16",
    "int8": "SNORM_INT8",
    "int16": "SNORM_INT16",
}
# For each suffix of read_image and write_image: the channel type of each numpy type that it takes.
_CHANNEL_TYPES = {
    "f": _FLOAT_CHANNEL_TYPES,
    "h": _FLOAT_CHANNEL_TYPES,
    "ui": {"uint8": "UNSIGNED_INT8", "uint16": "UNSIGNED_INT16", "uint32": "UNSIGNED_INT32"},
    "i": {"int8": "SIGNED_INT8", "int16": "SIGNED_INT16", "int32": "SIGNED_INT32"},
}

AddressingMode = Literal["none", "clamp", "clamp_to_edge", "repeat", "mirrored_repeat"]


@dataclass(frozen=True, eq=False)
class Image:
    """An array, an `Out` or a `Sweep` as an image of a chosen format.

    The format's names are OpenCL's without `CL_`, such as "BGRA" and "UNORM_INT8".
    """

    array: object
    channel_order: str | None = None
    channel_type: str | None = None


@dataclass(frozen=True, eq=False)
class BoundImage(MemoryObject):
    """The three fields are names of pyopencl's constants."""

    image_type: str
    channel_order: str
    channel_type: str

    def upload(self, name: str, context: LaunchContext) -> cl.Image:
        queue = context.queue
        array = self.initial
        if array is None:
            array = np.empty(self.shape, self.dtype)
            array.view(np.uint8).fill(context.fill_byte)
        flags = getattr(cl.mem_flags, self.parameter.space.upper())
        data_type = getattr(cl.channel_type, self.channel_type)
        image_format = cl.ImageFormat(getattr(cl.channel_order, self.channel_order), data_type)
        image_type = getattr(cl.mem_object_type, self.image_type)
        supported = cl.get_supported_image_formats(queue.context, flags, image_type)
        if image_format not in supported:
            similar = [other for other in supported if other.channel_data_type == data_type]
            choices = ", ".join(map(str, (similar or supported)[:8])) or "none"
            message = f"This device does not support {image_format} for {name!r}"
            raise LaunchError(Diagnostic(message, f"Use another device, or one of: {choices}."))
        copy = cl.mem_flags.COPY_HOST_PTR
        if self.image_type == "IMAGE1D_BUFFER":
            buffer = cl.Buffer(queue.context, copy, hostbuf=array)
            context.handles[f"the buffer of {name}"] = buffer  # It must outlive the launch.
            image = cl.create_image(queue.context, flags, image_format, self.extent, buffer=buffer)
        else:
            is_array = "ARRAY" in self.image_type
            image = cl.create_image(
                queue.context, flags | copy, image_format, self.extent, None, array, is_array
            )

        def read_output() -> Array:
            output = np.empty_like(array)  # pyopencl.enqueue_copy rejects 1-D images.
            cl._cl._enqueue_read_image(queue, image, (0, 0, 0), self.extent, output)
            return output

        if self.parameter.writable:
            context.readers[name] = read_output
        if "NORM" in self.channel_type:
            context.quantised_outputs |= {name}
        return image


@dataclass(frozen=True)
class Sampler(Argument):
    """How an image is read: its coordinates' range, its border, and its interpolation."""

    normalized_coords: bool = False
    addressing_mode: AddressingMode = "clamp_to_edge"
    filter_mode: Literal["nearest", "linear"] = "nearest"

    def __post_init__(self) -> None:
        if self.addressing_mode not in get_args(AddressingMode):
            raise ValueError(f"Pass one of {get_args(AddressingMode)} as the addressing_mode.")
        if self.filter_mode not in ("nearest", "linear"):
            raise ValueError('Pass "nearest" or "linear" as the filter_mode.')
        if "repeat" in self.addressing_mode and not self.normalized_coords:
            raise ValueError("A repeating sampler is undefined unless normalized_coords=True.")

    def upload(self, name: str, context: LaunchContext) -> cl.Sampler:
        addressing = getattr(cl.addressing_mode, self.addressing_mode.upper())
        filtering = getattr(cl.filter_mode, self.filter_mode.upper())
        return cl.Sampler(
            context.queue.context, bool(self.normalized_coords), addressing, filtering
        )


def bind_image(parameter: Parameter, value: object, suffixes: frozenset[str]) -> BoundImage:
    """`suffixes` are those of the read_image and write_image functions that may access it."""
    image = value if isinstance(value, Image) else Image(value)
    scalar = {"i": "i4", "ui": "u4"}.get(" ".join(suffixes), "f4")
    array = None
    if isinstance(image.array, Out):
        shape, dtype = image.array.resolve_layout(parameter, scalar)
    else:
        array = convert_to_array(parameter, image.array, scalar)
        shape = array.shape
        dtype = array.dtype
    check_buffer_size(parameter, math.prod(shape) * dtype.itemsize)
    image_type = parameter.type.name.removesuffix("_t").upper()
    axes = ["depth", "height", "width"][-int(image_type[5]) :]
    if "ARRAY" in image_type:
        axes.insert(0, "layers")
    orders = _CHANNEL_ORDERS.get(shape[len(axes) :] or (1,))
    if len(shape) < len(axes) or not orders:
        raise ArgumentError(
            parameter,
            f"the shape is {shape}. Pass ({', '.join(axes)}), with a last axis of 1, 2 or 4 for "
            "the channels if there are any.",
        )
    order = image.channel_order or orders[0]
    if order not in orders:
        raise ArgumentError(
            parameter, f"for this shape, pass one of {orders} as the channel_order."
        )
    channel_type = _select_channel_type(parameter, dtype.name, image.channel_type, suffixes)
    extent = shape[: len(axes)][::-1]
    return BoundImage(parameter, shape, dtype, array, extent, image_type, order, channel_type)


def _select_channel_type(
    parameter: Parameter, dtype: str, requested: str | None, suffixes: frozenset[str]
) -> str:
    """A channel type that does not match the calls is undefined, and no driver reports it."""
    tables = [_CHANNEL_TYPES[suffix] for suffix in sorted(suffixes or _CHANNEL_TYPES)]
    valid = {table[dtype] for table in tables if dtype in table}
    if not valid:
        calls = " and ".join(f"read_image{suffix}" for suffix in sorted(suffixes)) or "read_image"
        dtypes = ", ".join(dict.fromkeys(name for table in tables for name in table))
        raise ArgumentError(
            parameter,
            f"{calls} and the matching write are undefined for {dtype}. Pass one of {dtypes}.",
        )
    if requested not in valid and (requested or len(valid) > 1):
        choices = " or ".join(map(repr, sorted(valid)))
        raise ArgumentError(parameter, f"pass Image(array, channel_type={choices}).")
    return requested or valid.pop()
