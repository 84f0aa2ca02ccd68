import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.daemon import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="session")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Chromium is not installed"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A tab. A script's error, a breach of the page's policy or a call to another host fails."""
    faults = []

    def on_message(message):
        if re.search("Content Security Policy|Trusted", message.text):
            faults.append(message.text)

    def on_request(request):
        if not request.url.startswith("http://127.0.0.1:"):
            faults.append(request.url)

    tab = browser.new_page()
    tab.on("console", on_message)
    tab.on("request", on_request)
    tab.on("pageerror", lambda error: faults.append(error))
    yield tab
    tab.close()
    assert faults == []
