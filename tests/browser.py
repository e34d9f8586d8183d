"""A real browser, which can reach nothing but loopback."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


@contextmanager
def chromium():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        assert not os.environ.get("CI"), "CI must install a browser"
        pytest.skip("needs Chromium or Chrome on PATH")
    with sync_playwright() as driver:
        offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield driver.chromium.launch(executable_path=path, args=offline)
