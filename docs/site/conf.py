"""Sphinx's settings for `make site`. The notebooks are shown as they were committed."""

import textwrap
from pathlib import Path

import clspec

project = html_title = "clspec"
extensions = ["myst_nb"]
exclude_patterns = ["**/.ipynb_checkpoints", "docs/site"]
nb_execution_mode = "off"
myst_heading_anchors = 3
myst_update_mathjax = False
suppress_warnings = ["misc.highlighting_failure", "mystnb.unknown_mime_type"]
html_theme = "furo"
html_show_copyright = False
html_static_path = ["site.css"]
html_css_files = ["site.css"]


def write_matrix(app):
    """The recorded reports, as a page of their own."""
    section = textwrap.indent(clspec.recorded().html(whole=False), "   ")
    page = f"Recorded verdicts\n=================\n\n.. raw:: html\n\n{section}\n"
    Path(app.srcdir, "matrix.rst").write_text(page, encoding="utf-8")


def setup(app):
    app.connect("builder-inited", write_matrix)
