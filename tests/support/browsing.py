"""A page of a real browser that is offline. A script's error, or any request, fails the test."""

import os
import shutil
from contextlib import contextmanager

import pytest

QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic"


@contextmanager
def browser_page():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium is on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=path, args=QUIET.split())
        page, faults = browser.new_context(offline=True).new_page(), []
        page.set_default_timeout(20_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith("http") and faults.append(sent.url))
        yield page
    assert not faults
