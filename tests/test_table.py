"""Tables escape their text, and wrap it only in a terminal."""

import pytest
from bs4 import BeautifulSoup

import clspec
from clspec import Cell, Table

MARKUP = "<img src=x onerror=alert(1)> | `a` *b* [c](d) $e$ &amp; \x1b[31m"
MARKUP_CELL = Cell(MARKUP, "bad", [(MARKUP, MARKUP)], "javascript:x")
MARKUP_TABLE = Table([MARKUP], [[MARKUP_CELL]], MARKUP, [MARKUP])


def test_markup_is_escaped_in_html():
    page = BeautifulSoup(MARKUP_TABLE.html(), "html.parser")
    assert not page.find_all(["img", "a"])
    assert page.get_text().count("<img src=x onerror=alert(1)>") == 6


def test_control_characters_are_removed_from_text():
    assert "\x1b" not in MARKUP_TABLE.text(details=True)


def test_markup_is_escaped_in_markdown():
    mistune = pytest.importorskip("mistune")
    render_markdown = mistune.create_markdown(escape=False, plugins=["table"])
    page = BeautifulSoup(render_markdown(MARKUP_TABLE.markdown(details=True)), "html.parser")
    assert not page.find_all(["img", "a", "em"])
    assert len(page.find_all("td")) == 1


def test_markup_from_a_driver_is_escaped(fast_device):
    source = '#warning <b>log</b>\nkernel void k(int n) { printf("<i>out</i>"); }'
    for renderable in (
        clspec.run(source, 1, global_size=1, device=fast_device),
        clspec.compare(source, 1, global_size=1, devices=fast_device),
    ):
        page = BeautifulSoup(renderable._repr_html_(), "html.parser")
        assert "<i>out</i>" in page.get_text()
        assert not page.find_all("i")


def test_text_is_wrapped_only_in_a_terminal(monkeypatch):
    table = Table(["words"], [["word " * 20]])
    monkeypatch.setenv("COLUMNS", "30")
    monkeypatch.setattr("sys.stdout.isatty", lambda: False)
    assert len(table.text().splitlines()) == 3
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    assert max(map(len, table.text().splitlines())) <= 30
