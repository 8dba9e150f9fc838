import os
import re
import shutil
from dataclasses import replace

import pytest
from support.project import rows
from support.values import POLICY, TODAY, baseline, header, missing, sampled, suite

from pytest_evalgate.advice import Opinion
from pytest_evalgate.gate.verdict import decide
from pytest_evalgate.report import escape, markdown, progress, terminal
from pytest_evalgate.report.model import Report

HOSTILE = (
    "</script><img src=x onerror=\"document.title='run'\"> | @octocat #12 [x](https://example.com) ```\r"
    "::error::forged\n  ::add-mask::x ##[error]forged \x1b[2J\u202e \U0001f382"
)


def report(head, script=None):
    evidence = sampled(head, script)
    return Report(evidence, decide(evidence))


@pytest.fixture
def blocked(project):
    """A blocked run under GitHub Actions, with hostile text in the reply and in what the app prints."""
    project.shop()
    project.write("bot.py", project.read("bot.py").replace("    return reply", "    print(reply)\n    return reply"))
    project.script({"allergy-1": HOSTILE, "menu-2": "We are out of rye \ud83d"})
    project.write("step.md", "earlier\n")
    project.last = project.gate(GITHUB_ACTIONS="true", GITHUB_STEP_SUMMARY="step.md", GITHUB_OUTPUT="output", CI="true")
    return project


def test_the_log_holds_only_our_own_workflow_commands(blocked):
    commands = [line.strip() for line in blocked.last.out.splitlines() if line.lstrip().startswith("::")]
    token = commands[0].removeprefix("::stop-commands::")
    assert [command.split("::")[1] for command in commands[1:]] == [
        token,
        "error title=evalgate%3A regressed",
        "error file=evals/cases.jsonl,line=2,title=allergy-1 (failed%2C 0/3 passed)",
        "error file=evals/cases.jsonl,line=106,title=menu-2 (newly failing%2C 0/1 passed)",
    ]
    assert not re.search("##\\[|\x1b|\u202e|\r", blocked.last.out)
    assert blocked.read("output") == "verdict=regressed\n"


def test_the_summary_is_appended_and_keeps_a_reply_in_its_cell(blocked):
    summary = blocked.read(".evalgate/eval_summary.md")
    assert blocked.read("step.md") == f"earlier\n\n{summary}"
    (row,) = (line for line in summary.splitlines() if line.startswith("| allergy-1"))
    assert (row.count("|"), row.endswith("| ok |")) == (6, True)  # the last passing reply
    assert not re.search(r"<(?!br>)|@\w|#\d+(?![\d;])|://|(?<!\\)[`\[]", row)


def test_the_terminal_fits_80_columns_on_a_console_that_is_not_utf8(blocked):
    run = blocked.gate(PYTHONIOENCODING="ascii")
    screen = run.out.split("= evalgate =")[1].splitlines()
    assert run.ending == ("regressed", 1)
    assert max(map(len, screen)) <= 80
    assert len(screen) < 35
    assert "\\U0001f382" in run.out
    assert "\x1b[31mevalgate: regressed" in blocked.gate("--color=yes").out


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_in_a_browser(blocked, scheme):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which(os.environ.get("CHROMIUM", "chromium"))):
        pytest.skip("no chromium on PATH")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page(color_scheme=scheme)
        events = []
        page.on("request", lambda request: events.append(request.url))
        page.on("pageerror", events.append)
        page.goto(address := (blocked.root / ".evalgate/report.html").as_uri())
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
        white = page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
        assert (white, events) == (scheme == "light", [address])


@pytest.mark.parametrize(
    "text", ["# big", "- item", "1. item", "===", "<b>", "*a*", "_a_", "~~a~~", "$x$", "a\\", "&lt;"]
)
def test_markdown_never_lets_text_become_markup(text):
    assert re.search(r"\\|&(lt|amp);", escape.markdown(text))


def test_plain_words_stay_readable_in_markdown():
    assert escape.markdown("must_contain: cancel-01, -0.5 (48 hours)") == "must_contain: cancel-01, -0.5 (48 hours)"


def test_the_summary_is_cut_with_a_count_whatever_grows():
    wide = "\U0001f382|" * 300
    cases = suite(**{f"{wide[:150]}{n}": 3 for n in range(400)})
    cases = {
        name: replace(case, question=wide, quarantine=TODAY, quarantine_reason=wide) for name, case in cases.items()
    }
    old = baseline(cases, changed={name: {"quarantine": TODAY, "passes": 5 * (name[-1] != "2")} for name in cases})
    evidence = sampled(
        header(cases, baseline=old, hunt=True),
        {name: ["m", "pm", "p"][int(name[-1])] for name in cases},
        notes=(wide,) * 99,
    )
    opinions = [Opinion(name, wide, False, wide) for name in cases]
    summary = markdown.render(Report(evidence, decide(evidence), opinions))
    assert len(summary.encode()) < 65_000
    assert summary.count(" more, in report.html") == 7


def test_a_pass_is_quiet():
    cases = suite(hours=200)
    lines = terminal.render(
        report(header(cases, baseline=baseline(cases, changed={"hours-0": {"passes": 0}})), missing("hours", 1)), 80
    )
    assert len(lines) < 10
    assert lines[-1] == ("evalgate: pass: the merge may go ahead", "green")


def test_notes_say_when_a_suite_cannot_support_its_limit():
    assert "too small" in report(header(suite(hours=99))).notes[0]
    cases = suite(hours=100)
    assert report(header(cases)).notes == []
    noisy = baseline(cases, changed={name: {"passes": 3} for name in missing("hours", 9)})
    assert "too noisy" in report(header(cases, baseline=noisy)).notes[0]
    assert report(header(cases, policy=replace(POLICY, max_overall_drop=2), baseline=noisy)).notes == []
    assert "+/-" in report(header(cases, baseline=noisy)).drop


def test_a_clean_hunt_says_what_it_cannot_rule_out(project):
    project.cases(rows("hours", 1))
    assert "miss rate of up to 45%" in project.pytest("evals", "--evalgate-repeat=5").words


def test_progress_waits_then_gives_done_misses_tokens_and_time_left(monkeypatch):
    now, shown = [0.0], []
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    attempts = sampled(header(suite(hours=2)), missing("hours", 1), tokens=600).attempts
    meter = progress.Progress(shown.append, every=10)
    meter.begin(8)
    meter.add(attempts[:1])
    now[0] = 10
    meter.add(attempts[1:])
    assert shown == ["attempts: 2/8 done, 1 missed, 1,200 tokens, 30 s left"]


def test_an_incomplete_run_claims_no_change_in_the_score():
    assert report(header(suite(hours=9)), missing("hours", 1, "e")).drop == ""
