"""The table type that all of clspec's output uses, rendered as HTML, text or Markdown.

Every string in a table is plain text. It is escaped here and nowhere else.
"""

import html
import re
import shutil
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal

type Tone = Literal["plain", "good", "bad", "changed", "faint"]

# Each tone has a symbol, so that colour is never the only signal. The backgrounds are translucent,
# for light and dark themes, and inline, because an untrusted notebook drops style sheets.
_TONE_SYMBOLS = {"good": "✓ ", "bad": "✗ ", "changed": "≠ "}
TONE_STYLES = {
    "good": ";background:rgba(46,160,67,.16)",
    "bad": ";background:rgba(248,81,73,.2)",
    "changed": ";background:rgba(230,160,20,.24)",
    "faint": ";opacity:.65",
}
_ALIGN_STYLE = "text-align:left;vertical-align:top"
_PRE_STYLE = "white-space:pre-wrap;word-break:normal;background:none;margin:0"
# Options, device names and dates must not wrap at their hyphens.
_UNBREAKABLE_WORD = re.compile(r"(?<!\S)(?:-\w|\w{1,12}-\d)[\w=.-]{0,60}|\(no options\)")
_UNPRINTABLE_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
# Inline markup, the start of an automatic link, and a list or a rule at the start of the text.
_MARKDOWN_SYNTAX = re.compile(
    r"[\\`*\[\]<>|~&$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=](?![a-zA-Z])"
)
_MAX_NARROW_COLUMNS = 6
_ROWS_PER_HEADER = 12


@dataclass(frozen=True)
class Cell:
    """`details` are collapsed (title, text) pairs. `code` preserves the whitespace of `text`."""

    text: str
    tone: Tone = "plain"
    details: Sequence[tuple[str, str]] = ()
    link: str = ""
    code: bool = False

    @property
    def label(self) -> str:
        return _TONE_SYMBOLS.get(self.tone, "") + replace_unprintable(self.text)

    @property
    def url(self) -> str:
        """`link` if it is a plain HTTP URL, else "": a link may come from an untrusted file."""
        return self.link if re.fullmatch(r"https?://[\w./#:%?=&+~-]+", self.link) else ""

    def render_html(self, is_compact: bool) -> str:
        body = _format_html_text(self.label)
        if self.code:
            body = f'<pre style="{_PRE_STYLE}">{escape_html(self.label)}</pre>'
        anchor = f'<a href="{escape_html(self.url)}">'
        details = "\n\n".join(
            f"<b>{escape_html(title)}</b>\n{escape_html(text)}"
            for title, text in self.details
            if text
        )
        if details:
            link = f"{anchor}Read the specification</a>" if self.url else ""
            no_marker = ' style="display:block;cursor:pointer"' if is_compact else ""
            body = f"""<details><summary{no_marker}>{body}</summary><pre style="{_PRE_STYLE};\
min-width:30em;max-height:24em;overflow:auto">{details}</pre>{link}</details>"""
        elif self.url:
            body = f"{anchor}{body}</a>"
        return f'<td style="{_ALIGN_STYLE}{TONE_STYLES.get(self.tone, "")}">{body}</td>'

    def render_markdown(self) -> str:
        label = _escape_markdown(self.label)
        return f"[{label}]({self.url})" if self.url else label


class TableRenderable:
    """An object that displays as its `table()`. A dataclass needs `repr=False` to inherit this."""

    def table(self) -> "Table":
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return self.table().html()

    def __repr__(self) -> str:
        return self.table().text()


@dataclass(frozen=True, repr=False)
class Table(TableRenderable):
    """`rows` of cells under a `header`. A value that is not a `Cell` is shown as its `str`."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""
    notes: Sequence[str] = ()

    def table(self) -> "Table":
        return self

    def html(self) -> str:
        """Render as HTML. A wide table gets a smaller font, and repeats its header."""
        is_wide = len(self.header) > _MAX_NARROW_COLUMNS
        header = "".join(
            f'<th style="{_ALIGN_STYLE}">{_format_html_text(name)}</th>' for name in self.header
        )
        page = '<div class="clspec tex2jax_ignore mathjax_ignore" style="overflow-x:auto">'
        if self.caption:
            page += f"<p><b>{_format_html_text(self.caption)}</b></p>"
        page += (
            f'<table style="margin-left:0;table-layout:auto{";font-size:11px" if is_wide else ""}">'
        )
        if any(self.header):
            page += f"<thead><tr>{header}</tr></thead>"
        page += "<tbody>"
        for index, row in enumerate(self._cells):
            if is_wide and index % _ROWS_PER_HEADER == 0 and 0 < index < len(self.rows) - 2:
                page += f"<tr>{header}</tr>"
            page += f"<tr>{''.join(cell.render_html(is_wide) for cell in row)}</tr>"
        page += "</tbody></table>"
        for note in self.notes:
            page += f"<p><small>{_format_html_text(note)}</small></p>"
        return page + "</div>"

    def text(self, details: bool = False) -> str:
        """Render as columns that fit the terminal. `details` appends the collapsed text."""
        lines = [self.caption] if self.caption else []
        lines += self._layout_columns()
        lines += self.notes
        if details:
            for title, text in self._collect_details():
                lines += ["", f"{title}:", text]
        return "\n".join(map(replace_unprintable, lines))

    def markdown(self, details: bool = False) -> str:
        """Render as Markdown. `details` appends the collapsed text."""
        rows = [map(_escape_markdown, self.header), ["---"] * len(self.header)]
        rows += [map(Cell.render_markdown, row) for row in self._cells]
        blocks = [f"**{_escape_markdown(self.caption)}**"] if self.caption else []
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        blocks += map(_escape_markdown, self.notes)
        if details:
            for title, text in self._collect_details():
                blocks += [_escape_markdown(title) + ":", text]
        return "\n\n".join(blocks) + "\n"

    @property
    def _cells(self) -> list[list[Cell]]:
        return [
            [value if isinstance(value, Cell) else Cell(str(value)) for value in row]
            for row in self.rows
        ]

    def _collect_details(self) -> list[tuple[str, str]]:
        """Return a heading and the indented text for each collapsed detail."""
        return [
            (
                " / ".join(filter(None, (row[0].label, column_name, title))).replace("\n", " "),
                textwrap.indent(replace_unprintable(text).rstrip(), "    "),
            )
            for row in self._cells
            for cell, column_name in zip(row, [*self.header, *[""] * len(row)], strict=False)
            for title, text in cell.details
            if text
        ]

    def _layout_columns(self) -> list[str]:
        from rich import console, rule, table, text  # Slow to import, and HTML does not need it.

        rows = [[cell.label for cell in row] for row in self._cells]
        if any(self.header):
            rows.insert(0, [*map(replace_unprintable, self.header)])
        grid = table.Table.grid(padding=(0, 2))
        for column in zip_longest(*rows, fillvalue=""):
            longest_word = max(map(len, " ".join(column).split()), default=1)
            grid.add_column(min_width=min(longest_word, 48), overflow="fold")
        for row in rows:
            grid.add_row(*map(text.Text, row))
            if any(self.header) and row is rows[0]:
                grid.add_row(*[rule.Rule(characters="-")] * len(grid.columns))
        # A notebook's saved output must not depend on the terminal that started Jupyter.
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 160
        segments = console.Console(width=width, height=1).render(grid)
        return [line.rstrip() for line in "".join(part.text for part in segments).splitlines()]


def make_message(text: object, tone: Tone = "plain") -> Table:
    """Return a table whose only cell is `text`."""
    return Table((), [[Cell(str(text), tone)]])


def replace_unprintable(text: str) -> str:
    """Replace control characters, which a terminal would execute, and lone surrogates."""
    text = text.replace("\r\n", "\n")
    return _UNPRINTABLE_CHARACTER.sub("\N{REPLACEMENT CHARACTER}", text).expandtabs(4)


def escape_html(text: str) -> str:
    return html.escape(replace_unprintable(text))


def _format_html_text(text: str) -> str:
    text = _UNBREAKABLE_WORD.sub(
        r'<span style="white-space:nowrap">\g<0></span>', escape_html(text)
    )
    return text.replace("\n", "<br>")


def _escape_markdown(text: str) -> str:
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", replace_unprintable(text).strip())
    return re.sub(r"^(\d+)([.)]) ", r"\1\\\2 ", escaped).replace("\n", "<br>")
