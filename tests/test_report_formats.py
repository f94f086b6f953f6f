"""Merging reports, and rendering them as text, Markdown, HTML and JUnit XML."""

import json
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st

import clspec
from clspec import Report, Rule, cli
from clspec.conformance.findings import Column, Finding
from clspec.conformance.rendering import render_junit
from reports import RULE_IDS, make_report

SCRIPT_MARKUP = "<script>x</script>"


@given(st.text(st.characters()) | st.just('"><img src=x>\uffff\ud800'))
def test_arbitrary_text_is_escaped_in_junit_and_html(text):
    finding = Finding(Rule(text, text, text, text, cts=text), text, "allowed", text, text)
    report = Report((Column(text, text, text, text, text),), (finding,))
    assert len(ElementTree.fromstring(render_junit(report)).findall(".//testcase")) == 1
    assert "<img" not in report.html()


@pytest.mark.parametrize(
    ("verdicts", "is_collapsed"),
    [
        (["conforms", "conforms"], True),
        (["conforms", "not-applicable"], True),
        (["violates"], False),
        (["allowed", "allowed"], False),
        (["error", "error"], False),
    ],
)
def test_a_rule_is_collapsed_unless_it_has_a_fault_or_a_difference(verdicts, is_collapsed):
    report = Report.merge(
        make_report(f"x-{index}", verdict, summary=f"choice {index}")
        for index, verdict in enumerate(verdicts)
    )
    page = BeautifulSoup(report._repr_html_(), "html.parser")
    assert bool(page.select(".rest .rule")) == is_collapsed


@pytest.fixture
def run_report_command(fast_device, tmp_path, capsys):
    """Run `clspec report` on two files that differ in one finding and in their order."""
    old_report = clspec.check(RULE_IDS, fast_device)
    first, second = old_report.findings
    changed = replace(first, verdict="allowed", summary=SCRIPT_MARKUP)
    new_report = replace(old_report, findings=(second, changed))
    old_report.save(tmp_path / "old.json")
    new_report.save(tmp_path / "new.json")

    def run_command(*flags):
        paths = [str(tmp_path / "old.json"), str(tmp_path / "new.json")]
        assert cli.main(["report", *paths, *flags]) == 0
        return capsys.readouterr().out

    return run_command


def test_the_differences_flag_selects_the_rules_that_differ(run_report_command):
    content = json.loads(run_report_command("--differences", "--json"))
    assert [rule["id"] for rule in content["rules"]] == ["capture.scalar"]


def test_a_duplicate_device_is_labelled_with_its_file_name(run_report_command, fast_device):
    content = json.loads(run_report_command("--json"))
    names = [device["name"] for device in content["devices"]]
    assert names == [fast_device.name, f"{fast_device.name} (new)"]


def test_the_html_page_is_self_contained_and_escaped(run_report_command):
    page = BeautifulSoup(run_report_command("--format", "html"), "html.parser")
    assert page.select("link, [src], .rule script") == []
    assert SCRIPT_MARKUP in page.get_text()


def test_markdown_is_escaped(run_report_command):
    assert r"\<script\>" in run_report_command("--format", "markdown")


def test_the_details_flag_prints_the_evidence(run_report_command):
    assert "clSetKernelArg" in run_report_command("--details")


@pytest.mark.slow
def test_the_html_page_fits_the_viewport_and_filters_rules(tmp_path):
    from playwright.sync_api import sync_playwright

    path = tmp_path / "report.html"
    path.write_text(clspec.recorded().html(), "utf-8")
    flags = ["--disable-gpu", "--disable-background-networking"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page()
        page.goto(f"{path.as_uri()}#capture.scalar")
        evidence = page.locator(".rest .rule[open] pre").first
        rule_links = page.locator(".rule:visible > summary a")
        for width in 390, 1280:
            page.set_viewport_size({"width": width, "height": 800})
            page.get_by_label("Filter").fill("")
            assert evidence.bounding_box()["width"] > 0.85 * width
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            page.get_by_label("Filter").fill("Violates intel math.no")
            assert rule_links.all_inner_texts() == ["math.no-reassociation"]
            page.get_by_label("Filter").fill("violates nvidia math.no-reassociation")
            assert page.locator(".rule:visible").count() == 0
        browser.close()


@pytest.mark.slow
def test_reports_from_dask_workers_can_be_merged(fast_device):
    from distributed import Client

    with Client(
        n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"
    ) as client:
        merged = Report.merge(client.run(clspec.check, RULE_IDS, fast_device.name).values())
    assert merged.devices == [fast_device.name, f"{fast_device.name} (2)"]
    assert [finding.verdict for finding in merged] == ["conforms"] * 4
