"""A browser for the tests of the page. A test fails if its page logs an error."""

import os
import shutil

import pytest
from dashboards import PATIENCE
from playwright.sync_api import expect, sync_playwright


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        stop = pytest.fail if os.getenv("GPUVEC_REQUIRE_BROWSER") else pytest.skip
        stop("there is no chromium on PATH")
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    page, problems = browser.new_page(viewport={"width": 1440, "height": 1000}), []
    page.set_default_timeout(1000 * PATIENCE)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.stack))
    yield page
    page.close()
    assert problems == []
