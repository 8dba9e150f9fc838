"""The HTML report in a real browser."""

import os
import shutil

import pytest
from support.files import HOSTILE


def test_the_page_shows_replies_as_text_and_can_be_searched(app):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if not chromium:
        pytest.skip("no chromium on PATH")
    app.shop()
    app.script({"allergy-1": HOSTILE, "menu-2": "We are out of rye \ud83d"})
    app.gate()
    address = (app.root / ".evalgate/report.html").as_uri()

    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        events = []
        page.on("request", lambda request: events.append(request.url))
        page.on("pageerror", events.append)
        page.goto(address)
        assert page.title() == "evalgate: regressed: the merge is blocked"
        assert (page.locator("img").count(), page.locator(".bar").count(), page.locator("circle").count()) == (0, 4, 2)
        assert page.locator("details[open] mark").all_text_contents() == ['must_contain: "ok" is missing'] * 3
        assert page.locator("details[open] .attempt pre").first.text_content() == HOSTILE

        page.fill("#search", "OUT OF RYE")
        assert page.locator("summary strong").all_text_contents() == ["menu-2"]
        page.fill("#search", "")
        page.select_option("#category", "allergy")
        page.select_option("#status", "passed")
        assert page.text_content("#found") == "2 of 200"

        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            is_white = page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
            assert is_white == (scheme == "light")
        assert events == [address]
