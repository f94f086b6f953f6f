"""Image and sampler arguments."""

import numpy as np
import pyopencl as cl
import pytest

import clspec
from clspec import Image, Out, Sampler
from clspec.core.diagnostics import ArgumentError


def generate_copy_kernel(image_type, suffix, swizzle):
    return f"""kernel void k(read_only {image_type} x, write_only {image_type} out) {{
        int4 id = (int4)(get_global_id(0), get_global_id(1), get_global_id(2), 0);
        write_image{suffix}(out, id.{swizzle}, read_image{suffix}(x, id.{swizzle}));
    }}"""


def supports_format(queue, image_type, channel_order, channel_type):
    """Query the driver directly, so that a wrong rejection by clspec fails and does not skip."""
    image_format = cl.ImageFormat(
        getattr(cl.channel_order, channel_order), getattr(cl.channel_type, channel_type)
    )
    object_type = getattr(cl.mem_object_type, image_type.removesuffix("_t").upper())
    return all(
        image_format in cl.get_supported_image_formats(queue.context, flags, object_type)
        for flags in (cl.mem_flags.READ_ONLY, cl.mem_flags.WRITE_ONLY)
    )


@pytest.mark.parametrize(
    ("image_type", "swizzle", "shape", "dtype", "suffix", "image_format"),
    [
        ("image1d_t", "x", (5, 4), "i4", "i", "RGBA SIGNED_INT32"),
        ("image1d_buffer_t", "x", (5, 4), "f4", "f", "RGBA FLOAT"),
        ("image2d_t", "xy", (3, 5), "f4", "f", "R FLOAT"),
        ("image2d_t", "xy", (3, 5, 4), "u1", "f", "RGBA UNORM_INT8"),
        ("image2d_t", "xy", (3, 5, 4), "u1", "ui", "RGBA UNSIGNED_INT8"),
        ("image2d_array_t", "xyzw", (2, 3, 5, 4), "f2", "f", "RGBA HALF_FLOAT"),
        ("image3d_t", "xyzw", (2, 3, 5, 4), "f4", "f", "RGBA FLOAT"),
    ],
)
def test_an_image_is_copied_exactly(
    device, image_type, swizzle, shape, dtype, suffix, image_format
):
    source = generate_copy_kernel(image_type, suffix, swizzle)
    if image_type == "image3d_t":
        if "cl_khr_3d_image_writes" not in device.info.extensions:
            pytest.skip("needs cl_khr_3d_image_writes")
        source = f"#pragma OPENCL EXTENSION cl_khr_3d_image_writes : enable\n{source}"
    if not device.call(supports_format, image_type, *image_format.split()):
        pytest.skip(f"needs {image_format} for {image_type}")
    pixels = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    result = clspec.run(source, pixels, Out(shape, dtype), device=device)
    assert result.outputs["out"].tolist() == pixels.tolist()
    assert not result.diagnostics


def test_the_channel_order_and_sampler_apply_and_unwritten_pixels_are_masked(cpu):
    source = """kernel void k(image2d_t x, sampler_t sampler, write_only image2d_t out) {
        write_imagef(out, (int2)(0, 0), read_imagef(x, sampler, (float2)(1, 0.5f)));
    }"""
    pixels = np.array([[[0, 0, 255, 0], [0, 0, 0, 0]]], "u1")

    def sample_red_channel(image, sampler):
        output = clspec.run(source, image, sampler, Out((1, 2, 4)), device=cpu).outputs["out"]
        assert output.mask.tolist() == [[[False] * 4, [True] * 4]]
        return output[0, 0, 0]

    linear = Sampler(filter_mode="linear")
    assert sample_red_channel(Image(pixels, "BGRA"), linear) == pytest.approx(0.5, abs=0.01)
    assert sample_red_channel(Image(pixels, "BGRA"), Sampler()) == 0
    assert sample_red_channel(pixels, linear) == 0


@pytest.mark.parametrize(
    ("image", "data"),
    [
        (np.ones((2, 2, 3), "f4"), ["(2, 2, 3)", "(height, width)"]),
        (np.ones(2, "f4"), ["(2,)", "(height, width)"]),
        (np.ones((2, 2)), ["float64", "float32"]),
        (np.ones((2, 2), "i4"), ["int32", "float32"]),
        (Image(np.ones((2, 2), "f4"), "RGBA"), ["channel_order", "'R'"]),
        (Image(np.ones((2, 2), "u1"), None, "UNSIGNED_INT8"), ["channel_type='UNORM_INT8'"]),
        (Out((2, 2)), ["Out"]),
    ],
    ids=["channel count", "dimensions", "float64", "int32", "order", "channel type", "read-only"],
)
def test_an_invalid_image_is_rejected_with_the_valid_choices(fast_device, image, data):
    source = generate_copy_kernel("image2d_t", "f", "xy")
    with pytest.raises(ArgumentError) as caught:
        clspec.run(source, image, Out((2, 2)), device=fast_device)
    parameter, reason = caught.value.args
    assert parameter.name == "x"
    for datum in data:
        assert datum in reason
