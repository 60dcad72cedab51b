"""The installed Chromium, driven by Playwright, and checks that every page must pass."""

import shutil

import numpy as np
import pytest

PHONE, DESK = {"width": 360, "height": 740}, {"width": 1280, "height": 900}

_TEXTS = """() => [...document.querySelectorAll("svg text")]
  .filter((text) => text.checkVisibility({ visibilityProperty: true }))
  .map((text) => ({
    text: text.textContent,
    size: parseFloat(getComputedStyle(text).fontSize)
      * Math.hypot(text.getScreenCTM().a, text.getScreenCTM().b),
    plotted: text.closest(".plot") !== null,
    ...text.getBoundingClientRect().toJSON(),
  }))"""


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def tab(browser):
    """A script that fails, or a load that the page's policy forbids, fails the test."""
    page = browser.new_page(viewport=DESK)
    page.set_default_timeout(120_000)
    page.errors = []
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.on(
        "console", lambda message: "Content Security" in message.text and page.errors.append(message.text)
    )
    yield page
    page.close()
    assert page.errors == []


def overlap(a, b):
    return min(a["right"], b["right"]) > max(a["left"], b["left"]) and min(a["bottom"], b["bottom"]) > max(
        a["top"], b["top"]
    )


def check_on_a_phone(tab):
    """Nothing makes the page scroll sideways, and every word of a picture can be read."""
    tab.set_viewport_size(PHONE)
    assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    texts = tab.evaluate(_TEXTS)
    assert [each["text"] for each in texts if each["size"] < 10.5] == []
    plotted = [each for each in texts if each["plotted"]]
    assert [each["text"] for each in plotted if each["left"] < 0 or each["right"] > PHONE["width"]] == []
    assert [(a["text"], b["text"]) for i, a in enumerate(plotted) for b in plotted[:i] if overlap(a, b)] == []


def printed(tab):
    """The pages as a printer's defaults give them, with no backgrounds: one array of RGB pixels."""
    import pypdfium2

    pages = pypdfium2.PdfDocument(tab.pdf(format="A4"))
    return np.concatenate([page.render(rev_byteorder=True).to_numpy()[..., :3].copy() for page in pages])


def check_bars_in_print(tab):
    with_bars = printed(tab)
    tab.evaluate("document.querySelectorAll('.bar').forEach((bar) => (bar.style.visibility = 'hidden'))")
    assert np.count_nonzero((with_bars != printed(tab)).any(axis=2)) > 100
