"""`clspec.peak`, and the kernel that it times."""

import pytest

import clspec
from clspec.analysis.peak import KernelShape


def test_a_peak_is_measured_for_each_supported_precision(fast_device):
    peak = clspec.peak(fast_device)
    assert peak.gflops > 0
    assert (peak.gflops64 is not None) == bool(fast_device.info.double_fp_config)


def test_a_kernel_that_skips_steps_is_an_error(fast_device, monkeypatch):
    generate_source = KernelShape.generate_source

    def generate_source_with_half_the_steps(shape, scalar):
        return generate_source(shape, scalar).replace("i++", "i += 2")

    monkeypatch.setattr(KernelShape, "generate_source", generate_source_with_half_the_steps)
    # A failed build would be a RuntimeError too.
    assert clspec.build(KernelShape(4, 1, 1).generate_source("float"), device=fast_device).ok
    with pytest.raises(RuntimeError, match=fast_device.name):
        clspec.peak(fast_device)


def test_no_option_folds_the_peak_kernel(device):
    if device.info.family not in ("pocl", "intel", "nvidia"):
        pytest.skip("needs a driver whose code can be disassembled")
    source = KernelShape(lanes=4, unroll=1, local_size=1).generate_source("float")
    for result in clspec.compare(source, clspec.Out(1), 1000, devices=device):
        assert result.outputs["out"][0] == pytest.approx(1 / 1009, rel=0.01)
        instructions = result.listing().instructions
        # Twelve chains of four lanes, with two flops in each step.
        assert sum(instruction.flops for instruction in instructions if instruction.in_loop) >= 96
