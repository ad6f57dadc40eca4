"""Prints the seconds until Chromium has opened a page, drawn it, and answered a key."""

import sys
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path="/usr/bin/chromium", args=["--no-sandbox"])
    page = browser.new_page()
    start = time.monotonic()
    page.goto(Path(sys.argv[1]).resolve().as_uri())
    page.get_by_role("img", name="Throughput").press("+")
    page.locator(".chip").wait_for()
    print(f"{time.monotonic() - start:.2f}")
