"""The HTML report in a real browser."""

import os
import shutil

import pytest
from support.files import HOSTILE, rows

from pytest_evalgate import Reply, ToolCall
from pytest_evalgate.report import html
from pytest_evalgate.report.coverage import write_coverage
from pytest_evalgate.store.findings import Coverage, Effort, TriedEdit


@pytest.fixture
def open_report(app):
    """Opens the page, and holds it to making no request and raising no error."""
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if not chromium:
        pytest.skip("no chromium on PATH")
    address = (app.root / ".evalgate/report.html").as_uri()
    events = []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        page.on("request", lambda request: events.append(request.url.partition("#")[0]))
        page.on("pageerror", events.append)
        yield lambda: page.goto(address) and page
    assert set(events) == {address}


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def test_the_page_shows_replies_as_text_and_keeps_its_view_in_the_address(app, open_report):
    app.shop()
    app.script({"allergy-1": HOSTILE, "menu-2": "We are out of rye \ud83d"})
    app.gate()
    page = open_report()
    assert page.title() == "evalgate: regressed: the merge is blocked"
    assert [page.locator(it).count() for it in ("img", ".bar", "circle", "#this-run")] == [0, 4, 2, 1]
    assert texts(page, "#counts button") == ["1 failed", "1 newly failing", "198 passed"]
    assert texts(page, ".blocks summary > *") == ["failed", "allergy-1", "allergy", "0/3, was 3/3", "allergy-1"]
    assert texts(page, "details[open] .attempt pre") == [HOSTILE, "ok"]

    page.fill("#search", "RYE out")
    assert texts(page, "summary strong") == ["menu-2"]
    page.fill("#search", "")
    page.select_option("#category", "allergy")
    page.click("#counts [value=passed]")
    page.click("summary:has-text('allergy-2')")
    page.reload()
    assert (page.text_content("#found"), texts(page, "details[open] strong")) == ("2 of 200", ["allergy-2"])

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.locator(".question").first.bounding_box()["width"] > 250
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        is_white = page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
        assert is_white == (scheme == "light")


def test_a_conversation_is_shown_turn_by_turn(app, open_report):
    def answer(chat):
        if len(chat) == 1:
            return Reply("Which one?", tool_calls=[ToolCall("find", {"number": 17})])
        return Reply("Done.", data={"state": "lost"}, tool_calls=[ToolCall("cancel")])

    app.answer = answer
    app.cases([{"turns": ["Cancel it", "Order 17"], "must_contain": "sorry"}, *rows("hours", 1, input="x")])
    app.record()
    app.focused(selected=(next(iter(app.load().suite.entries)),))
    page = open_report()
    turns = ["Cancel it", 'find({"number": 17})', "Which one?", "Order 17", "cancel({})", "Done."]
    assert texts(page, "details[open] pre") == [*turns, '{"state": "lost"}']
    assert "This run isn't shown" in page.text_content("#runs")


def test_the_prompt_is_shown_with_its_gaps_marked(app, open_report):
    text = "\U0001f382 <b>Hi</b>.\nIt is never free."
    start = text.index("never")
    gap = TriedEdit("p.md", 2, "It is never free.", "negation", start, start + 5, "never", "", "unprotected", None)
    app.cases(rows("hours", 1))
    write_coverage(Coverage({"p.md": text}, (gap,), (), Effort(), has_failed=False), app.load().output)
    page = open_report()
    assert texts(page, ".prompt > div") == ["\U0001f382 <b>Hi</b>.", 'It is never free.unprotected: dropping "never"']
    assert texts(page, "mark") == ["never"]


def test_passes_are_cut_before_any_failing_reply(app, monkeypatch):
    monkeypatch.setattr(html, "MAX_PASSING_TEXT", 10_000)
    app.cases(rows("hours", 50))
    app.script({f"hours-{n}": ("ok " if n else "no ") * 2000 + f"last-{n}" for n in range(50)})
    app.focused()
    page = app.read(".evalgate/report.html")
    assert ("last-0" in page, "last-1" in page) == (True, False)
