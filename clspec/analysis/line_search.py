"""Find the first statement whose value differs between two builds of one kernel.

Both builds are instrumented to record their values. A hash for each work-item shows which ones
are affected, and further launches then narrow down the first value at which the hashes diverge.
"""

import math
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clspec.arguments.buffer import Out
from clspec.arguments.launch import Launch
from clspec.core.concurrency import map_concurrently
from clspec.core.diagnostics import SourceLocation
from clspec.core.experiment import Experiment
from clspec.display.progress import show_progress
from clspec.instrument import expansion, recording
from clspec.instrument.expansion import LineNotFound
from clspec.numeric.arrays import Array, split_fields, view_bits
from clspec.numeric.differences import diff
from clspec.runtime.result import Result, run_experiment

MAX_WATCHED_ITEMS = 1 << 18
_MAX_LOG_ENTRIES = 1 << 17
_MAX_SLOTS = 1 << 12
# A kernel that outputs a line of text for each macro that is defined.
_MACRO_QUERY = '#ifdef {0}\n"{0} " CLSPEC_TEXT({0}) "\\n"\n#endif\n'
_MACRO_KERNEL = """#define CLSPEC_QUOTE(x) #x
#define CLSPEC_TEXT(x) CLSPEC_QUOTE(x)
constant char text[] = ""
%s;
kernel void k(global uchar *out) {
    size_t i = get_global_id(0);
    out[i] = i < sizeof text ? text[i] : 0;
}"""


class FirstChange(NamedTuple):
    site: recording.Site
    #: As `get_global_id` returns it.
    work_item: tuple[int, ...]
    #: Such as "s2" for a vector, and "" for a scalar.
    lane: str
    before: np.generic
    after: np.generic
    #: The compiler also reorders the enclosing loop, but did not for these values.
    is_loop_reordered: bool = False

    def describe(self, baseline_label: str) -> str:
        work_item = self.work_item if len(self.work_item) > 1 else self.work_item[0]
        subject = f"{self.site.what}, lane {self.lane}," if self.lane else self.site.what
        text = f"In work-item {work_item}, {subject} is {self.after!s}, "
        text += f"{baseline_label} {self.before!s}."
        if self.is_loop_reordered:
            text += " That is with the loop kept in order; the compiler also reorders it."
        return text


class _ResultChanged(LineNotFound):
    """The instrumented build does not reproduce the original outputs."""


@show_progress("Looking for the line…")
def find_first_change(before: Result, after: Result) -> FirstChange | str:
    """Return the first change, or the reason why none can be identified with certainty."""
    if not before.launch:
        return "host code has no single source. Pass blame the kernel and its arguments"
    if not diff(before, after).differences:
        return "no output's values differ"
    try:
        search = _LineSearch(before, after, before.launch)
        with suppress(_ResultChanged):
            return search.locate_change()
        # The compiler merges statements only if nothing reads the values between, so record fewer.
        candidate = None
        with suppress(LineNotFound):
            candidate = search.locate_change(verifies_outputs=False)
            if search.visited_sites:
                return search.locate_change(search.visited_sites)
        change = search.locate_change(whole_loops=True)
    except LineNotFound as error:
        return str(error)
    except RecursionError:
        return "the program is nested too deeply"
    if candidate and candidate.site.place in change.site.loop:
        return candidate._replace(is_loop_reordered=True)
    return change


def _preprocess_source(result: Result) -> tuple[str, list[SourceLocation]]:
    """Expand the macros, with the driver's values for those of its own that the program tests."""
    experiment = result.experiment
    build = replace(experiment.build, sources=experiment.sources)
    definitions = ""
    if names := expansion.drivers_macros(build):
        code = _MACRO_KERNEL % "".join(map(_MACRO_QUERY.format, names))
        sources = (replace(build.sources[0], code=code),)
        query = Experiment(sources, (Out(256 * len(names)),), experiment.options)
        answer = run_experiment(result.device, query)
        if not answer.ok:
            raise LineNotFound(f"the driver's macros cannot be queried ({answer.failure_summary})")
        definitions = answer.arrays["out"].tobytes().strip(b"\0").decode(errors="replace")
    return expansion.expand(build, experiment.prelude, definitions.splitlines())


class _LineSearch:
    """It watches `item_count` work-items from `first_item` on, and indexes them from there."""

    def __init__(self, before: Result, after: Result, launch: Launch) -> None:
        self.launch = launch
        self.sides = before, after
        self.preprocessed = map_concurrently(_preprocess_source, self.sides)
        # Centre on the work-item that probably wrote the element which changed most.
        self.worst = max(
            diff(before, after).differences, key=lambda difference: difference.ulps or 0
        )
        shape = split_fields(before.arrays)[self.worst.name].shape
        total = math.prod(launch.global_size)
        centre = int(np.ravel_multi_index(self.worst.index, shape)) * total // self.worst.total
        self.item_count = min(total, MAX_WATCHED_ITEMS)
        self.first_item = min(max(centre - self.item_count // 2, 0), total - self.item_count)
        self.item = centre - self.first_item
        #: Every site that was executed before the last change found, or none if that is unknown.
        self.visited_sites: set[int] = set()

    def locate_change(
        self,
        only_sites: Collection[int] = (),
        whole_loops: bool = False,
        verifies_outputs: bool = True,
    ) -> FirstChange:
        """With `only_sites`, record just those, in the same work-item as the previous search.

        With `verifies_outputs`, both instrumented builds must reproduce their results exactly.
        """
        self.verifies_outputs = verifies_outputs
        (old_code, sites), (new_code, new_sites) = (
            recording.record(*text_and_locations, self.launch.kernel, only_sites, whole_loops)
            for text_and_locations in self.preprocessed
        )
        if sites != new_sites:
            raise LineNotFound("the preprocessor gives the two builds different statements")
        recorder = recording.recorder(self.sides[0].device.info.extensions)
        self.programs = recorder + old_code, recorder + new_code
        items, value_count = self._select_items(keeps_item=bool(only_sites))
        old_entries, new_entries = self._bisect_values(items, value_count)
        earliest = old_entries["barriers"].argmin()
        old = old_entries[earliest]
        new = new_entries[earliest]
        if any(old[field] != new[field] for field in ("site", "count", "type", "lane")):
            raise LineNotFound("the two builds' control flow diverges before any recorded value")
        if sites[old["site"]].atomic:
            raise LineNotFound("the first value to differ is an atomic's, which may vary by itself")
        dtype = recording.TYPES[old["type"]]
        values = np.array([old["bits"], new["bits"]]).astype(f"u{dtype.itemsize}").view(dtype)
        index = np.unravel_index(self.first_item + items[earliest], self.launch.global_size, "F")
        work_item = np.add(index, self.launch.global_offset or 0).tolist()
        lane = f"s{old['lane'] - 1:x}" if old["lane"] else ""
        return FirstChange(sites[old["site"]], tuple(work_item), lane, *values)

    def _select_items(self, keeps_item: bool) -> tuple[Array, int]:
        """Return an affected work-item and any that may have affected it, and their most values."""
        watches = np.zeros(self.item_count, recording.WATCH)
        watches["row"] = np.arange(self.item_count) + 1
        (old, watches), (new, new_watches) = self._run_recorders(watches, slot_count=1, shift=63)
        old = old.ravel()
        new = new.ravel()
        changed = np.flatnonzero(old["hash"] != new["hash"])
        if not changed.size or (keeps_item and self.item not in changed):
            raise LineNotFound("no recorded value differs")
        if not keeps_item:  # Prefer one that computed both values of the worst element.
            missed_values = (old["met"] & new["met"])[changed] == 0
            self.item = changed[np.lexsort((abs(changed - self.item), missed_values))[0]]
        has_barriers = old["barriers"][self.item]
        uses_groups = re.search(r"get_(?:local|group|num_groups)", self.preprocessed[0][0])
        if (uses_groups or has_barriers) and not np.array_equal(watches, new_watches):
            raise LineNotFound("the two builds get different work-groups. Pass local_size")
        items = np.array([self.item])
        if has_barriers:
            _, _, group_first, group_last = watches.item(self.item)
            if group_first < self.first_item or group_last >= self.first_item + self.item_count:
                raise LineNotFound("the work-group spans too many work-items. Use a smaller launch")
            group = changed[watches["first"][changed] == group_first]
            items = np.append(items, group[group != self.item])
        return items, int(np.maximum(old["count"], new["count"])[items].max()) + 1

    def _bisect_values(self, items: Array, value_count: int) -> tuple[Array, Array]:
        """Return both builds' log entries for the first differing value of each of `items`."""
        rows = np.arange(len(items))
        watches = np.zeros(self.item_count, recording.WATCH)
        watches["row"][items] = rows + 1
        slot_count = min(_MAX_SLOTS, _MAX_LOG_ENTRIES // len(items))
        while True:
            shift = ((value_count - 1) // slot_count).bit_length()
            (old, _), (new, _) = self._run_recorders(watches, slot_count, shift)
            differs = old["hash"] != new["hash"]
            if not differs.any(axis=1).all():
                raise LineNotFound("the recorded values vary from run to run")
            slots = differs.argmax(axis=1)
            if not shift:
                visited = old["site"][np.arange(slot_count) <= slots[:, None]]
                self.visited_sites = set([] if watches["start"].any() else visited.tolist())
                return old[rows, slots], new[rows, slots]
            watches["start"][items] += slots.astype("u8") << shift
            value_count = 1 << shift

    def _run_recorders(
        self, watches: Array, slot_count: int, shift: int
    ) -> list[tuple[Array, Array]]:
        """Return each build's log, with a row for each watched work-item, and its watches."""
        log = np.zeros((watches["row"].max(), slot_count), recording.ENTRY)

        def run_recorder(side: int) -> tuple[Array, Array]:
            original = self.sides[side]
            experiment = original.experiment
            value = self.worst.after if side else self.worst.before
            target_bits = int(
                view_bits(np.asarray(np.nan if value != value else value, value.dtype))
            )
            scalars = self.first_item, self.item_count, slot_count, shift, target_bits
            instrumented = replace(
                experiment,
                sources=(replace(experiment.sources[0], code=self.programs[side]),),
                prelude="",
                args=(
                    *scalars,
                    watches.view("u8"),
                    log.ravel().view("u8"),
                    *(experiment.args or ()),
                ),
                global_size=self.launch.global_size,
                cache=dict(experiment.cache),
            )
            result = run_experiment(original.device, instrumented)
            if not result.ok:
                # A line number would refer to the instrumented text, and not to the user's.
                reason = re.sub(r"\S+:\d+:\d+: ", "", result.failure_summary)
                raise LineNotFound(f"the kernel fails when its values are recorded ({reason})")
            entries = result.arrays.pop("clspec_log").view(recording.ENTRY).reshape(log.shape)
            new_watches = result.arrays.pop("clspec_watches").view(recording.WATCH)
            if self.verifies_outputs and diff(original, result):
                raise _ResultChanged(
                    "recording the values changes the result, as when statements are merged"
                )
            return entries, new_watches

        return map_concurrently(run_recorder, [0, 1])
