import os

import pytest

from benchmarks.browser import chromium, find_chromium


@pytest.fixture(scope="module")
def browser():
    """CI installs Chromium, so a skip there would hide that these tests have stopped running."""
    if not find_chromium():
        refuse = pytest.fail if os.environ.get("REQUIRE_BROWSER_TESTS") else pytest.skip
        refuse("Chromium is not on PATH: scripts/setup-checkers installs it")
    with chromium() as started:
        yield started


@pytest.fixture
def visit(browser):
    """Open an address. No test may end with an error in the console or a request elsewhere."""
    contexts, troubles = [], []

    def opened(url, *, may_fail=False, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        own = url.partition("#")[0] if url.startswith("file:") else url[: url.index("/", 8) + 1]
        page.on("request", lambda r: r.url.startswith(own) or troubles.append(r.url))
        page.on("pageerror", troubles.append)
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on(
            "console",
            lambda said: (may_fail and "net::ERR_" in said.text) or troubles.append(said.text),
        )
        page.goto(url)
        return page

    yield opened
    for context in contexts:
        context.close()
    assert not troubles
