"""A page of a real browser. A script's error, or a request that leaves this machine, fails."""

import os
import shutil
from contextlib import contextmanager

import pytest

QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic"


@contextmanager
def browser_page(served=False):
    """Unless its page is ``served``, it is offline, and may ask for nothing."""
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium is on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=path, args=QUIET.split())
        context, faults = browser.new_context(offline=not served), []
        allowed = ("data:", "blob:", "about:", "http://127.0.0.1:" if served else "file:")
        context.set_default_timeout(20_000)
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("request", lambda sent: sent.url.startswith(allowed) or faults.append(sent.url))
        yield context.new_page()
    assert not faults
