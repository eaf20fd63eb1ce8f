"""Opens reports in headless Chromium."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_NO_NETWORK = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, _NAMES)), None)
    if program is None:
        give_up = pytest.fail if os.environ.get("CFREG_REQUIRE_BROWSER") else pytest.skip
        give_up(f"none of {', '.join(_NAMES)} is on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_NO_NETWORK)


@contextmanager
def opened(browser, file, width=1280, within=None, **options):
    """Fails on any error of a script, and on any request for another file, unless that lies
    `within` a folder.
    """
    problems, allowed = [], (within or file).as_uri()
    with browser.new_context(
        viewport={"width": width, "height": 844}, offline=True, **options
    ) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("console", lambda message: problems.append(message.text))
        page.on(
            "request",
            lambda request: request.url.startswith(allowed) or problems.append(request.url),
        )
        page.goto(file.as_uri())
        yield page
    assert problems == []


def cut_off(page):
    """The visible elements that reach past the window's edge, or whose text does not fit them."""
    return page.evaluate(
        """() => [...document.querySelectorAll("body *:not(option, select, svg *)")]
            .filter((one) => one.checkVisibility())
            .filter((one) => one.getBoundingClientRect().right > document.documentElement.clientWidth + 1
                || (one.clientWidth && one.scrollWidth > one.clientWidth + 1))
            .map((one) => one.outerHTML.slice(0, 100))"""  # noqa: E501
    )


def too_small_to_touch(page):
    """The visible links and buttons that are under 24 pixels high."""
    return page.locator("a:visible, button:visible").evaluate_all(
        "all => all.filter((one) => one.getBoundingClientRect().height < 24).map((one) => "
        "one.outerHTML.slice(0, 100))"
    )


def broken_words(page, selector):
    """The words of these elements that run over more than one line."""
    return page.locator(selector).evaluate_all(
        """all => all.flatMap(({ firstChild: text }) => [...text.data.matchAll(/\\w+/g)].filter((word) => {
            const range = new Range();
            range.setStart(text, word.index);
            range.setEnd(text, word.index + word[0].length);
            return range.getClientRects().length > 1;
        }).map(String))"""  # noqa: E501
    )
