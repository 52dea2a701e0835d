"""A browser for the tests of the page: Chromium, or the one that GPUVEC_BROWSER names."""

import os
import shutil

import pytest
from dashboards import CHROMIUM, PATIENCE, MadeUp
from playwright.sync_api import expect, sync_playwright


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def browser(downloads):
    name = os.getenv("GPUVEC_BROWSER", "chromium")
    path = shutil.which(name) or shutil.which(f"{name}-browser")
    if path is None:
        stop = pytest.fail if os.getenv("GPUVEC_REQUIRE_BROWSER") else pytest.skip
        stop(f"there is no {name} on PATH")
    expect.set_options(timeout=1000 * PATIENCE)
    options = {"executable_path": path, "downloads_path": downloads}
    with sync_playwright() as playwright:
        if "firefox" in name:  # this channel drives an unpatched one, by WebDriver BiDi
            yield playwright.firefox.launch(channel="moz-firefox", **options)
        else:
            yield playwright.chromium.launch(args=CHROMIUM, **options)


@pytest.fixture
def new_page(browser):
    """Opens pages that share nothing, as on two machines. The test fails if one logs an error."""
    pages, problems = [], []

    def log(message):
        # The page meets these in its work: a server that is gone, and one that has been restarted.
        expected = "net::ERR_" in message.text or "412 (Precondition" in message.text
        if message.type == "error" and not expected:
            problems.append(message.text)

    def opened():
        pages.append(page := browser.new_page(viewport={"width": 1440, "height": 1000}))
        page.set_default_timeout(1000 * PATIENCE)
        page.on("console", log)
        page.on("pageerror", lambda error: problems.append(error.stack))
        return page

    yield opened
    for page in pages:
        page.close()
    assert problems == []


@pytest.fixture
def made_up(monkeypatch):
    engine = MadeUp(monkeypatch)
    yield engine
    engine.held.clear()


@pytest.fixture
def page(new_page):
    return new_page()
