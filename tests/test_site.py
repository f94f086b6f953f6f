"""The static site that `make site` builds."""

import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup

import clspec

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
SITE = ROOT / "site"


@pytest.fixture(scope="module")
def pages():
    """Build the site, and map the path of each page to its parsed HTML."""
    # Use this environment's Sphinx, so that make does not reinstall clspec while tests run.
    bin_directory = Path(sys.executable).parent
    command = ["make", "site", f"BIN={bin_directory}", "--assume-old=.venv/.site"]
    subprocess.run(command, cwd=ROOT, check=True)
    return {path: BeautifulSoup(path.read_bytes(), "html.parser") for path in SITE.rglob("*.html")}


def iterate_references(pages):
    """Yield (page path, element, parsed URL) for each link and each embedded resource."""
    for path, page in pages.items():
        for element in page.select("a[href], [src], link[rel=stylesheet]"):
            yield path, element, urlsplit(element.get("href") or element["src"])


def test_the_site_has_every_notebook(pages):
    notebook_pages = [path for path in pages if path.is_relative_to(SITE / "notebooks")]
    assert len(notebook_pages) == 11


def test_the_matrix_page_has_every_recorded_device(pages):
    text = pages[SITE / "matrix.html"].get_text()
    for column in clspec.recorded().columns:
        assert column.name in text
        assert f"recorded {column.date}" in text


def test_no_page_loads_an_external_resource(pages):
    for path, element, url in iterate_references(pages):
        if element.name != "a":
            assert url.scheme in ("", "data"), (path, element)
            assert not url.netloc, (path, element)


def test_every_relative_link_and_anchor_exists(pages):
    for path, element, url in iterate_references(pages):
        if url.scheme:
            continue
        target = Path(os.path.normpath(path.parent / unquote(url.path))) if url.path else path
        assert target.exists(), (path, element)
        if url.fragment and target in pages:
            assert pages[target].find(id=url.fragment), (path, element)
