"""A comparison's results, with the cached differences between them."""

from dataclasses import dataclass, field
from itertools import product
from typing import Literal

from clspec.numeric.arrays import Array
from clspec.numeric.differences import ROUNDING, Change, Tolerance, diff
from clspec.runtime.result import Result

#: A device's name and a variant's label.
type CellKey = tuple[str, str]


@dataclass(frozen=True)
class Problem:
    """`str()` gives the `message`. `reference` is the cell that this one was compared with."""

    kind: Literal["race", "failed", "unwritten", "wrong", "disagrees", "changed"]
    device: str
    variant: str
    message: str
    reference: CellKey | None = None

    @property
    def key(self) -> CellKey:
        return self.device, self.variant

    def __str__(self) -> str:
        return self.message


@dataclass(repr=False, eq=False)
class ResultGrid:
    devices: tuple[str, ...]
    variants: tuple[str, ...]
    results: dict[CellKey, Result] = field(default_factory=dict)
    expected: dict[str, Array] = field(default_factory=dict)
    #: Between variants, and between two runs of one build. None compares bit for bit.
    variant_tolerance: Tolerance | None = None
    #: Between drivers, and against `expected`.
    driver_tolerance: Tolerance = ROUNDING
    #: A second run of each cell that a problem depends on.
    reruns: dict[CellKey, Result] = field(default_factory=dict)
    #: The partial result of each simulator that was too slow to be among the `devices`.
    samples: dict[CellKey, Result] = field(default_factory=dict)
    #: Each device needs only one variant that works, as when trying every -cl-std.
    are_variants_alternatives: bool = False
    _changes: dict[object, Change] = field(default_factory=dict)

    @property
    def cells(self) -> dict[CellKey, Result]:
        """The results so far, device by device."""
        keys = product(self.devices, self.variants)
        return {key: self.results[key] for key in keys if key in self.results}

    def get_first_key(self, key: CellKey) -> CellKey:
        """Return the key of the first variant on the same device."""
        return key[0], self.variants[0]

    def diff_cached(
        self, before: Result | dict[str, Array] | None, after: Result, tolerance: Tolerance | None
    ) -> Change:
        """`before` is a result of this grid, its `expected`, or None for nothing to compare."""
        if before is None or before is after:
            return Change()
        key = id(before), after, tolerance
        if key not in self._changes:
            self._changes[key] = diff(before, after, tolerance)
        return self._changes[key]

    def diff_from_first(self, key: CellKey, tolerance: Tolerance | None) -> Change:
        first = self.results.get(self.get_first_key(key))
        return self.diff_cached(first, self.results[key], tolerance)

    def diff_from_rerun(self, key: CellKey) -> Change:
        if key not in self.reruns:
            return Change()
        return self.diff_cached(self.results[key], self.reruns[key], self.variant_tolerance)

    def is_stable(self, key: CellKey) -> bool:
        """Return whether the cell succeeded, and gave the same result in any second run."""
        return self.results[key].ok and not self.diff_from_rerun(key)

    def changed(self) -> list[CellKey]:
        """Return each (device, variant) whose outcome differs from that device's first variant."""
        return [
            key
            for key in self.cells
            if self.diff_from_first(key, self.variant_tolerance)
            and not (self.diff_from_rerun(key) or self.diff_from_rerun(self.get_first_key(key)))
        ]

    def describe_cell(self, key: CellKey) -> str:
        device, variant = key
        return f"{device} with {variant}" if variant and len(self.variants) > 1 else device
