"""Find the elements of an `Out` that a kernel never wrote, or read before it wrote them.

The returned outputs are always those of a launch in which each `Out` starts as zeros. The fill
pattern is used only for detection.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle

import numpy as np

from clspec.arguments.launch import Launch
from clspec.core.diagnostics import Diagnostic
from clspec.core.observation import Observation
from clspec.numeric.arrays import Array, split_fields, view_bits
from clspec.numeric.differences import diff

# As a float it is huge, and as an integer large and positive, so that `+=` and `max` both keep it.
_PATTERN_BYTE = 0x7B
_SCAN_CHUNK_SIZE = 1 << 20
_HINT = "pass an array of initial values instead of Out."


def launch_and_check_outs(
    launch: Launch, launch_with_fill: Callable[[int], Observation], may_repeat: bool
) -> Observation:
    """`launch_with_fill(byte)` launches the kernel with each `Out` full of that byte."""
    first = launch_with_fill(0 if launch.may_read_outs else _PATTERN_BYTE)
    if not (first.ok and launch.out_names):
        return first

    def get_outs(observation: Observation) -> dict[str, Array]:
        return split_fields({name: observation.arrays[name] for name in launch.out_names})

    if not launch.may_read_outs and not any(map(_contains_pattern, get_outs(first).values())):
        return first
    if not may_repeat:
        if launch.may_read_outs:
            note = "Each Out started as zeros, and was not checked for unwritten elements."
            return replace(first, notes=(note,))
        masks = {}
        for name, values in get_outs(first).items():
            matches = _match_fill(values, _PATTERN_BYTE)
            # In one or two bytes, the pattern could well be a real value.
            masks[name] = matches & (values.itemsize > 2 or matches.all())
        return _mask_unwritten(first, launch, masks)

    from_zeros = first if launch.may_read_outs else launch_with_fill(0)
    from_pattern = launch_with_fill(_PATTERN_BYTE) if launch.may_read_outs else first
    if not from_zeros.ok:
        return from_zeros
    if from_pattern.failure:
        effect = f"the launch fails ({from_pattern.failure.summary})"
        return _report_read_before_write(from_zeros, launch, effect)
    masks = {
        name: _match_fill(values, 0) & _match_fill(get_outs(from_pattern)[name], _PATTERN_BYTE)
        for name, values in get_outs(from_zeros).items()
    }
    result = _mask_unwritten(from_zeros, launch, masks)
    changed = _find_changed_outputs(result, _mask_unwritten(from_pattern, launch, masks))
    if changed and launch.may_read_outs:
        # An output that also varies between two launches from zeros does not depend on the fill.
        changed -= _find_changed_outputs(from_zeros, launch_with_fill(0))
        if changed:
            return _report_read_before_write(
                result, launch, f"{', '.join(sorted(changed))} differs"
            )
    return result


def _find_changed_outputs(before: Observation, after: Observation) -> set[str]:
    return {difference.name for difference in diff(before, after).differences}


def _match_fill(values: Array, byte: int) -> Array:
    matches: Array = view_bits(values) == int.from_bytes([byte] * values.itemsize)
    return matches


def _contains_pattern(values: Array) -> bool:
    """Not `map_chunks`: cells are already checked concurrently, and more threads are slower."""
    values = values.reshape(-1)
    return any(
        _match_fill(values[start : start + _SCAN_CHUNK_SIZE], _PATTERN_BYTE).any()
        for start in range(0, values.size, _SCAN_CHUNK_SIZE)
    )


def _report_read_before_write(observation: Observation, launch: Launch, effect: str) -> Observation:
    diagnostic = Diagnostic(
        f"{' or '.join(launch.out_names)}: read before it is written",
        f"These results start from zeros; from other bytes, {effect}. Write it first, or {_HINT}",
        "unwritten",
    )
    return replace(observation, diagnostics=(*observation.diagnostics, diagnostic))


def _mask_unwritten(
    observation: Observation, launch: Launch, masks: dict[str, Array]
) -> Observation:
    """`masks` is true for each unwritten element, by the paths that `split_fields` gives."""
    arrays = dict(observation.arrays)
    diagnostics = observation.diagnostics
    work_item_count = math.prod(launch.global_size)
    for name in launch.out_names:
        field_masks = [masks[path] for path in split_fields({name: arrays[name]})]
        count = sum(map(np.count_nonzero, field_masks))
        if not count:
            continue
        data = arrays[name].copy()
        mask = np.ma.make_mask_none(data.shape, data.dtype)
        mask_views = cycle(split_fields({name: mask}).values())  # Complex parts share one mask.
        fields = split_fields({name: data}).values()
        for values, field_mask, mask_view in zip(fields, field_masks, mask_views, strict=False):
            mask_view |= field_mask
            values[field_mask] = np.nan if values.dtype.kind == "f" else 0
        arrays[name] = np.ma.MaskedArray(data, mask)
        total = sum(map(np.size, field_masks))
        message = f"{name}: {count:,} of {total:,} values were never written"
        if launch.may_read_outs:
            message += ", or had only zero added"
        hint = "Write them in the kernel"
        if work_item_count < len(data):
            hint = f"The launch has a size of only {work_item_count:,}: enlarge it, shrink the Out"
        diagnostics += (Diagnostic(message, f"{hint}, or {_HINT}", "unwritten"),)
    return replace(observation, arrays=arrays, diagnostics=diagnostics)
