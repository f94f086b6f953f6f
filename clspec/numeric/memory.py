"""Allocate memory for buffers. Large blocks are reused, because new pages cost more than a copy."""

import weakref

import numpy as np

from clspec.numeric.arrays import LARGE_BYTES, Array

_PAGE_SIZE = 4096
#: Blocks that no array refers to, by id. Each process clears this within about a second.
free_blocks: dict[int, Array] = {}


def allocate_bytes(size: int) -> Array:
    """Return `size` uninitialised bytes, aligned so that a CPU driver can use them in place."""
    if size < LARGE_BYTES:
        return _allocate_aligned(size)
    for key, block in free_blocks.copy().items():
        if block.size == size and free_blocks.pop(key, None) is block:
            break
    else:
        free_blocks.clear()  # Free blocks must never add to the peak memory.
        block = _allocate_aligned(size)
    # Every view of this array keeps it alive, which is not true of a slice of the block.
    array = np.frombuffer(block.data, np.uint8)
    weakref.finalize(array, free_blocks.__setitem__, id(block), block).atexit = False
    return array


def _allocate_aligned(size: int) -> Array:
    memory = np.empty(size + _PAGE_SIZE, np.uint8)
    return memory[-memory.ctypes.data % _PAGE_SIZE :][:size]
