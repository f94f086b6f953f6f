"""Show generated code, alone or side by side with another variant's."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from clspec.display.disassembly import Instruction
from clspec.display.table import Cell, Table, TableRenderable, Tone

_MAX_EXPANDED_LINES = 24
_MAX_COLLAPSED_LINES = 2000
_LEGEND = "* marks floating-point arithmetic, | an instruction inside a loop."


@dataclass(frozen=True, repr=False)
class Listing(TableRenderable):
    """`str()` gives the full text. `instructions` is empty if the `format` is not readable."""

    title: str
    size: int
    format: str
    instructions: list[Instruction]

    @property
    def arithmetic(self) -> int | None:
        """The number of floating-point instructions, or None if the code is not readable."""
        return _count_arithmetic(self.instructions) if self.instructions else None

    @property
    def summary(self) -> str:
        if not self.instructions:
            return f"The binary is {self.format} ({self.size:,} bytes), which clspec cannot list."
        count = sum(not instruction.is_label for instruction in self.instructions)
        return f"{self.format}: {count:,} instructions, {self.arithmetic:,} floating-point"

    def __str__(self) -> str:
        return "\n".join(map(_format_instruction, self.instructions)) or self.summary

    def table(self) -> Table:
        if not self.instructions:
            return Table([self.title], [[self.summary]])
        rows = [Cell(self.summary)], _make_row([self.instructions], "plain")
        return Table([self.title], rows, notes=[_LEGEND])

    def compare_with(self, other: "Listing") -> Table:
        """Return both listings side by side, aligned by mnemonic, with the differences marked."""
        header = self.title, other.title
        rows: list[Sequence[object]] = [(self.summary, other.summary)]
        if not (self.instructions and other.instructions):
            return Table(header, rows)
        left = _group_by_mnemonic(self.instructions)
        right = _group_by_mnemonic(other.instructions)
        old, new = ([(_get_mnemonic(run[0]), len(run)) for run in side] for side in (left, right))
        opcodes = difflib.SequenceMatcher(None, old, new, autojunk=len(left) > 1000).get_opcodes()
        # A few equal lines between changes are a coincidence, and would only fragment the table.
        for is_equal, group in groupby(
            opcodes, lambda op: op[0] == "equal" and (op[2] - op[1] > 5 or len(opcodes) == 1)
        ):
            block = [*group]
            runs = left[block[0][1] : block[-1][2]], right[block[0][3] : block[-1][4]]
            sides = [[instruction for run in side for instruction in run] for side in runs]
            rows.append(_make_row(sides, "faint" if is_equal else "changed"))
        return Table(header, rows, notes=[f"≠ marks a block whose operations differ. {_LEGEND}"])


def _count_arithmetic(instructions: list[Instruction]) -> int:
    return sum(instruction.flops > 0 for instruction in instructions)


def _get_mnemonic(instruction: Instruction) -> str:
    return "label" if instruction.is_label else re.sub(r"^@\S+ | .*", "", instruction.text)


def _group_by_mnemonic(instructions: list[Instruction]) -> list[list[Instruction]]:
    return [[*run] for _, run in groupby(instructions, _get_mnemonic)]


def _format_instruction(instruction: Instruction) -> str:
    text, flops, in_loop = instruction
    return f"{'|' if in_loop else ' '}{'*' if flops else ' '} {text}"


def _abbreviate_block(instructions: list[Instruction]) -> list[str]:
    lines: list[str] = []
    for run in _group_by_mnemonic(instructions):
        if len(run) > 4:
            remainder = f"… and {len(run) - 2:,} more {_get_mnemonic(run[0])}"
            run[2:] = [run[0]._replace(text=remainder)]
        lines += map(_format_instruction, run)
    if len(lines) > _MAX_COLLAPSED_LINES:
        lines[_MAX_COLLAPSED_LINES:] = ["… print(listing) shows the rest"]
    return lines


def _make_row(sides: list[list[Instruction]], tone: Tone) -> list[Cell]:
    """Return a cell for each side. All are collapsed if they are equal ("faint") or one is long."""
    blocks = [*map(_abbreviate_block, sides)]
    is_long = max(map(len, blocks)) > _MAX_EXPANDED_LINES
    cells = []
    for side, lines in zip(sides, blocks, strict=True):
        summary = f"{len(side):,} lines, {_count_arithmetic(side):,} floating-point"
        code = "\n".join(lines)
        if tone == "faint":
            cells.append(Cell(f"same operations: {summary}", tone, [("Code", code)]))
        elif is_long and lines:
            cells.append(Cell(summary, tone, [("Code", code)]))
        else:
            if tone == "changed":
                code = f"{summary}\n{code}" if lines else "nothing"
            cells.append(Cell(code, tone, code=True))
    return cells
