"""Large blocks of memory are reused, but never while an array refers to them."""

import clspec
from clspec import Out
from clspec.numeric import memory
from clspec.numeric.arrays import LARGE_BYTES


def test_a_block_is_reused_only_after_its_last_view_is_deleted(monkeypatch):
    monkeypatch.setattr(memory, "free_blocks", {})  # The pool clears the original every second.
    size = LARGE_BYTES + 8
    view = memory.allocate_bytes(size)[:64].view("f4").reshape(4, 4)
    address = view.ctypes.data
    other_array = memory.allocate_bytes(size)
    assert other_array.ctypes.data != address
    del view
    assert len(memory.free_blocks) == 1
    reused_array = memory.allocate_bytes(size)
    assert reused_array.ctypes.data == address
    assert not memory.free_blocks


def test_a_reused_block_does_not_hide_unwritten_elements(cpu):
    size = LARGE_BYTES
    source = "kernel void k(global int *out, int n) { out[get_global_id(0)] = n; }"
    first_tail = clspec.run(source, Out(size), 1, device=cpu).outputs["out"][-4:]
    second = clspec.run(source, Out(size), 2, global_size=size - 2, device=cpu).outputs["out"]
    assert first_tail.tolist() == [1, 1, 1, 1]
    assert second[-4:].tolist() == [2, 2, None, None]
