import re
from urllib.parse import urlencode

import pytest

from support.browser import chromium
from support.lab import PATIENCE


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE * 1000)
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens the page. The test fails if a script does, or if anything but the daemon is requested."""
    context = browser.new_context(viewport={"width": 1280, "height": 1600})
    page = context.new_page()
    page.set_default_timeout(PATIENCE * 1000)
    page.requested, faults, origins = [], [], []
    context.on("request", lambda request: page.requested.append(request.url))
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda said: "Failed to load resource" in said.text or faults.append(said.text))

    def visit(daemon, **query):
        origins.append(re.escape(daemon.url))
        page.goto(f"{daemon.url}/?{urlencode(query, doseq=True)}")
        return page

    yield visit
    context.close()
    assert faults == []
    own = re.compile(rf"blob:|({'|'.join(origins)})/(\?|status$|static/|api/v1/)")
    assert page.requested and [url for url in page.requested if not own.match(url)] == []
