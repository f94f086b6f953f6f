"""JupyterLab in headless Chromium. CLSPEC_SCREENSHOTS names a directory for screenshots."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from server import start_lab_server

#: A JavaScript expression for the active notebook's panel.
PANEL = "jupyterapp.shell.currentWidget"
#: The placeholder for a result that is being computed, such as "Looking for the cause…".
PROGRESS_TEXT = re.compile(r"ing[a-z ]*…")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Yield a `Server`, a browser, and the directory of the server's notebooks."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=120_000)
    home = tmp_path_factory.mktemp("home")
    notebook_directory = home / "notebooks"
    settings_directory = home / ".jupyter/lab/user-settings/@jupyterlab"
    settings_by_plugin = {
        "notebook-extension/tracker": '{"windowingMode": "none"}',
        "apputils-extension/notification": '{"fetchNews": "false"}',
    }
    for plugin, settings in settings_by_plugin.items():
        (settings_directory / plugin).parent.mkdir(parents=True)
        (settings_directory / f"{plugin}.jupyterlab-settings").write_text(settings)
    command = [sys.executable, "-m", "clspec", "lab", "--folder", notebook_directory]
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with start_lab_server(command, home) as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        yield server, browser, notebook_directory
        browser.close()


class Notebook:
    """A browser page with the notebook `name` open, and its kernel started."""

    def __init__(self, lab, name):
        from playwright.sync_api import expect

        self.server, browser, _ = lab
        self.expect = expect
        self.name = name
        self.page = browser.new_page(viewport={"width": 1280, "height": 800})
        self.page.set_default_timeout(300_000)
        self.page.goto(self.server.make_url(f"lab/tree/{name}") + "&reset")
        self.wait_until_ready()

    def wait_until_ready(self):
        self.page.wait_for_function(
            f"window.jupyterapp && {PANEL}?.sessionContext?.kernelDisplayStatus == 'idle'"
        )

    def run_command(self, name, **args):
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }",
            [name, args],
        )

    def run_all_cells(self):
        self.run_command("notebook:clear-all-cell-outputs")
        self.run_command("notebook:run-all-cells")
        self.page.wait_for_function(f"{PANEL}.sessionContext.kernelDisplayStatus == 'idle'")
        unfinished_prompts = self.page.locator(".jp-InputPrompt", has_text=re.compile(r"\[[ *]\]"))
        assert unfinished_prompts.count() == 0
        error_outputs = self.page.locator('[data-mime-type="application/vnd.jupyter.stderr"]')
        assert error_outputs.all_inner_texts() == []

    def wait_for_new_result(self, use_control):
        """Call `use_control`, and wait until the result has changed."""
        result = self.page.locator(".clspec-result").first
        previous_text = result.inner_text()
        use_control()
        self.expect(result).not_to_have_text(previous_text, use_inner_text=True)
        self.expect(result).not_to_contain_text(PROGRESS_TEXT)
        assert not re.search(r"\w+Error", result.inner_text())

    def take_screenshots(self):
        if directory := os.environ.get("CLSPEC_SCREENSHOTS"):
            self.page.set_viewport_size({"width": 1280, "height": 1900})
            stem = self.name.removesuffix(".ipynb").replace("/", "-")
            panel = self.page.locator(".jp-WindowedPanel-outer").first
            for theme in ("Dark", "Light"):
                self.run_command("apputils:change-theme", theme=f"JupyterLab {theme}")
                self.page.wait_for_timeout(2000)
                height = panel.evaluate("e => e.scrollHeight - e.clientHeight + 200")
                for index, top in enumerate(range(0, height, 1750)):
                    panel.evaluate("(e, top) => e.scrollTo(0, top)", top)
                    self.page.screenshot(path=Path(directory, f"{stem}-{theme}-{index}.png"))

    def close(self):
        self.page.evaluate(f"{PANEL}.sessionContext.shutdown()")
        self.page.close()
