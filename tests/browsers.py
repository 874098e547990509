"""A page in the machine's own Chromium."""

import contextlib
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@contextlib.contextmanager
def page():
    """Its `faults` are the errors that its scripts threw, and the dialogs that they opened."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        opened = browser.new_page(viewport={"width": 1366, "height": 768}, timezone_id="Asia/Tokyo")
        opened.set_default_timeout(60_000)
        opened.faults = []
        opened.on("pageerror", lambda error: opened.faults.append(error.stack))
        opened.on("dialog", lambda dialog: (opened.faults.append(dialog.message), dialog.dismiss()))
        yield opened
