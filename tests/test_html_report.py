"""The HTML report in a real browser."""

import json
import os
import shutil
import sys
from types import SimpleNamespace

import pytest
from support.files import HOSTILE, rows

from pytest_evalgate import Reply, ToolCall
from pytest_evalgate.report import html
from pytest_evalgate.report.coverage import write_coverage
from pytest_evalgate.run.run import judge_again
from pytest_evalgate.store.evidence_file import read_evidence
from pytest_evalgate.store.findings import Blame, BlamedEdit, Cause, Coverage, Effort, Proof, TriedEdit

pytestmark = pytest.mark.slow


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
    assert texts(page, ".prompt mark") == ["never"]
    assert texts(page, ".gaps li") == ['p.md:2 It is never free.unprotected: dropping "never"']
    assert "No case failed when it was deleted" in page.text_content(".legend")
    page.click(".gaps a")
    assert page.text_content(":target").startswith("It is never free.")


def test_passes_are_cut_before_any_failing_reply(app, monkeypatch):
    monkeypatch.setattr(html, "MAX_PASSING_TEXT", 10_000)
    app.cases(rows("hours", 50))
    app.script({f"hours-{n}": ("ok " if n else "no ") * 2000 + f"last-{n}" for n in range(50)})
    app.focused()
    page = app.read(".evalgate/report.html")
    assert ("last-0" in page, "last-1" in page) == (True, False)


def top_of(page, selector):
    return page.locator(selector).bounding_box()["y"]


def test_a_long_list_draws_what_is_in_view_and_a_link_lands_on_its_case(app, open_report):
    app.cases(rows("hours", 3000))
    app.script({"hours-7": "no"})
    app.focused()
    page = open_report()
    assert page.url.endswith("#case=hours-7")
    page.reload()
    assert page.evaluate("scrollY") == 0

    for name in ("hours-2500", "hours-2999"):
        page.goto(page.url.partition("#")[0] + f"#case={name}")
        page.wait_for_selector(f"details[open]:has-text('{name}')")
        assert abs(top_of(page, "details[open] summary")) < 3
    page.fill("#search", "hours")
    assert page.text_content("#found") == "3,000 of 3,000"
    assert page.locator("details").count() <= 250

    page.click("summary:has-text('hours-10')")
    assert texts(page, "details[open] strong") == ["hours-10"]
    assert page.url.endswith("#case=hours-10&q=hours")
    page.fill("#search", "hours-11")
    assert "case=" not in page.url

    page.fill("#search", "")
    page.evaluate("scrollTo(0, document.body.scrollHeight / 2)")
    page.wait_for_selector("summary:has-text('hours-1500')")


@pytest.mark.parametrize(("fails_at", "shown"), [(1, ["one"]), (2, ["one", "ok", "two"])])
def test_a_turn_that_was_never_sent_is_not_shown(app, open_report, fails_at, shown):
    app.answer = lambda chat: 1 / 0 if len(chat) == 2 * fails_at - 1 else "ok"
    app.cases([{"turns": ["one", "two", "three"], "must_contain": "ok"}])
    app.focused()
    page = open_report()
    assert texts(page, "details[open] pre")[:-1] == shown  # and the traceback
    assert f"ends at turn {fails_at} of 3" in page.text_content("details[open]")


def test_a_judged_case_shows_its_rubric_and_can_be_filtered(app, open_report, monkeypatch):
    judge = SimpleNamespace(rule=lambda text: json.dumps({"passed": "hours-1" not in text, "reason": "Too curt."}))
    monkeypatch.setitem(sys.modules, "our_judge", judge)
    app.settings(judge={"function": "our_judge:rule"})
    app.cases(rows("hours", 3, rubric="Is it polite?", reference="Gladly, at nine."))
    app.focused()
    page = open_report()
    page.click("#counts button:has-text('1 judged no')")
    assert texts(page, "summary strong") == ["hours-1"]
    page.click("summary")
    assert texts(page, "details[open] pre")[-3:] == ["Is it polite?", "Gladly, at nine.", "No: Too curt."]


def test_the_search_says_what_it_left_out(app, open_report):
    app.cases(rows("hours", 3))
    app.script({"hours-1": "ok " * 5000})
    app.focused()
    page = open_report()
    assert page.text_content("#trimmed") == ""
    page.fill("#search", "rye")
    assert "trimmed in 1 of these cases" in page.text_content("#trimmed")


def test_scores_stay_in_view_on_a_phone_and_their_signs_are_explained(app, open_report):
    category = "questions_about_deliveries_outside_the_usual_area_and_hours"
    app.cases(rows(category, 3))
    app.record()
    app.answer = lambda text: {"0": "ok", "1": "no"}[text[-1]]
    app.gate()
    page = open_report()
    assert "Even if they had all passed" in page.text_content(".legend")
    page.set_viewport_size({"width": 360, "height": 700})
    verdict = page.locator(".scores td:last-child").first.bounding_box()
    assert verdict["x"] + verdict["width"] <= 360


def test_a_cause_marks_its_changed_words_and_links_its_cases(app, open_report):
    app.shop()
    app.script({"allergy-1": "no"})
    app.gate()
    output = app.load().output
    edit = BlamedEdit("prompt.md", 3, "Cancel 48 hours ahead.", "Cancel well ahead.")
    blame = Blame("HEAD", 1, (Cause((edit,), ("allergy-1",), Proof(5, 5, 0)),))
    judge_again(read_evidence(output.evidence)._replace(blame=blame), output, must_prove_the_commit=False)
    page = open_report()
    assert texts(page, ".cause pre") == ["- Cancel 48 hours ahead.", "+ Cancel well ahead."]
    assert texts(page, ".cause mark") == ["48 hours", "well"]
    page.click(".cause a")
    assert abs(top_of(page, "details[open] summary")) < 3


def test_a_test_function_shows_its_assertion_and_a_score_its_falls(project, open_report):
    tests = """
import os, pytest

@pytest.mark.parametrize("day", ["mon", "tue"])
def test_hours(day, evalgate):
    is_worse = day == os.environ.get("WORSE")
    evalgate.score("recall", 0.25 if is_worse else 0.75)
    assert not is_worse, "closed"
"""
    project.write("evals/test_shop.py", tests)
    project.settings(cases=["evals/test_*.py"])
    project.update()
    project.gate(WORSE="tue")
    page = open_report()
    assert texts(page, ".falls td") == ["evals/test_shop.py::test_hours[tue]", "75", "25"]
    shown = page.text_content("details[open]")
    assert 'line 8, in test_hours\n    assert not is_worse, "closed"' in shown
    assert "recall 25" in shown
