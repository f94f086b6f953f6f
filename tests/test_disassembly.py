"""Disassembling drivers' binaries, and showing two listings side by side."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import clspec
from clspec import Out
from clspec.display.disassembly import Instruction, count_flops, disassemble, find_loops
from clspec.display.listing import Listing
from clspec.runtime.observe import fetch_binary
from kernels import CANCEL

ARITHMETIC = [Instruction("add a", 1), Instruction("mul a", 1)]


@pytest.fixture(scope="module")
def binaries():
    grid = clspec.compare(CANCEL, [1], Out(1), variants=[""], devices=clspec.devices())
    return [fetch_binary(result.device, result.experiment) for result in grid]


@given(data=st.data())
def test_a_corrupt_binary_is_disassembled_without_an_exception(binaries, data):
    binary = bytearray(binaries[data.draw(st.integers(0, len(binaries) - 1))])
    for index in data.draw(st.lists(st.integers(0, len(binary) - 1), max_size=20)):
        binary[index] ^= 0xFF
    length = data.draw(st.integers(0, len(binary)))
    format_name, instructions = disassemble(bytes(binary[:length]), None)
    assert format_name
    assert all(loop.flops >= 0 for loop in find_loops(instructions))


@pytest.mark.parametrize(
    ("text", "flops"),
    [
        ("vfnmadd231ps zmm0, zmm1, zmm2", 32),
        ("vaddpd ymm0, ymm1, ymm2", 4),
        ("mulss xmm0, xmm1", 1),
        ("vpaddd zmm0, zmm1, zmm2", 0),
        ("add rax, 1", 0),
        ("fmla v0.4s, v1.4s, v2.4s", 8),
        ("fmul d0, d1, d2", 1),
        ("fma.rn.f32 %f1, %f2, %f3, %f4;", 2),
        ("mad.lo.s32 %r1, %r2, %r3, %r4;", 0),
    ],
)
def test_flops_are_counted_for_each_lane(text, flops):
    assert count_flops(text) == flops


@pytest.mark.parametrize(("repeat_count", "is_collapsed"), [(5, False), (50, True)])
def test_both_sides_of_a_block_collapse_together(repeat_count, is_collapsed):
    left = Listing("left", 1, "PTX", ARITHMETIC * repeat_count)
    right = Listing("right", 1, "PTX", [Instruction("ret")])
    _, row = left.compare_with(right).rows
    assert [bool(cell.details) for cell in row] == [is_collapsed, is_collapsed]


def test_an_empty_side_of_a_long_block_has_a_label_and_no_details():
    common = [Instruction(f"op{number}") for number in range(9)]
    left = Listing("left", 1, "PTX", common + ARITHMETIC * 50)
    long_cell, empty_cell = left.compare_with(Listing("right", 1, "PTX", common)).rows[-1]
    assert long_cell.details
    assert not empty_cell.details
    assert empty_cell.text.isalpha()  # A word, and not a count of zero lines.
