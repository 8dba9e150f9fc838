import re
import shlex
from dataclasses import replace

import pytest
from support.files import HOSTILE, rows
from support.values import POLICY, TODAY, baseline, failing, run_plan, sampled, suite

from pytest_evalgate.gate.judged import Opinion
from pytest_evalgate.gate.verdict import decide
from pytest_evalgate.pytest_plugin.console import Forecast, Progress
from pytest_evalgate.report import markdown, terminal
from pytest_evalgate.report import text as escape
from pytest_evalgate.report.model import build_report
from pytest_evalgate.report.text import Layout
from pytest_evalgate.runner.attempt import AttemptResult


def report(plan, script=None):
    evidence = sampled(plan, script)
    return build_report(evidence, decide(evidence))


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


@pytest.mark.parametrize(
    "text", ["# big", "- item", "1. item", "===", "<b>", "*a*", "_a_", "~~a~~", "$x$", "a\\", "&lt;"]
)
def test_markdown_never_lets_text_become_markup(text):
    assert re.search(r"\\|&(lt|amp);", escape.markdown_text(text))


def test_plain_words_stay_readable_in_markdown():
    assert (
        escape.markdown_text("must_contain: cancel-01, -0.5 (48 hours)") == "must_contain: cancel-01, -0.5 (48 hours)"
    )


def test_the_summary_is_cut_with_a_count_whatever_grows():
    wide = "\U0001f382|" * 300
    cases = suite(**{f"{wide[:150]}{n}": 3 for n in range(400)})
    cases = {
        name: replace(case, question=wide, quarantine=TODAY, quarantine_reason=wide) for name, case in cases.items()
    }
    old = baseline(cases, changed={name: {"quarantine": TODAY, "passes": 5 * (name[-1] != "2")} for name in cases})
    evidence = sampled(
        run_plan(cases, baseline=old, hunt=True),
        {name: ["f", "pf", "p"][int(name[-1])] for name in cases},
        notes=tuple(f"{number} {wide}" for number in range(99)),
    )
    opinions = [Opinion(name, wide, False, wide) for name in cases]
    summary = markdown.render(build_report(evidence, decide(evidence), opinions))
    assert len(summary.encode()) < 65_000
    assert summary.count(" more, in report.html") == 8


def test_a_pass_is_quiet():
    cases = suite(hours=200)
    lines = terminal.render(
        report(run_plan(cases, baseline=baseline(cases, changed={"hours-0": {"passes": 0}})), failing("hours", 1)),
        Layout(80),
    )
    assert len(lines) < 10
    assert lines[-1] == ("evalgate: pass: the merge may go ahead", "green")


def test_notes_say_when_a_suite_cannot_support_its_limit():
    def notes(cases, policy=POLICY, changed=None):
        plan = run_plan(cases, policy=policy, baseline=baseline(cases, policy, changed=changed))
        return " ".join(report(plan).sections.notes.items)

    assert "The gate blocks if more cases keep failing than in the baseline" in notes(suite(hours=99))
    cases = suite(hours=100)
    assert notes(cases) == ""
    flaky = {name: {"passes": 3} for name in failing("hours", 9)}
    assert notes(cases, changed=flaky) == ""  # a widened limit decided nothing
    assert "below the noise" in notes(cases, replace(POLICY, max_overall_drop=1.5), flaky)
    assert notes(cases, replace(POLICY, max_overall_drop=2.1), flaky) == ""


def test_a_clean_hunt_says_what_it_cannot_rule_out(app):
    app.cases(rows("hours", 1))
    assert "failure rate of up to 45%" in app.focused(repeat=5).words


def test_progress_waits_then_gives_done_failures_tokens_and_time_left(clock):
    attempts = sampled(run_plan(suite(hours=2), "focused"), failing("hours", 1), tokens=600).attempts
    first, second = (AttemptResult(attempt, {}) for attempt in attempts)
    shown = []
    progress = Progress(shown.append, every=10, clock=clock)
    progress.batch_started(8)
    progress.attempts_finished([first])
    clock.advance(10)
    progress.attempts_finished([second])
    assert shown == ["attempts: 2/8 done, 1 failed, 1,200 tokens, 30 s left"]


@pytest.mark.parametrize(("seconds_each", "expected"), [(0.1, []), (3, ["evalgate: expect about 5 min more."])])
def test_only_a_long_run_is_forecast_and_only_once(clock, seconds_each, expected):
    plan = run_plan(suite(hours=100), "focused")
    said = []
    forecast = Forecast(plan, said.append, has_workers=False, clock=clock)
    clock.advance(600)  # the fixtures' set-up, which happens once
    for attempt in sampled(plan).attempts:
        clock.advance(seconds_each)
        forecast.attempts_finished([AttemptResult(attempt, {})])
    assert [line.partition(" To shorten that, add -n 8")[0] for line in said] == expected


def test_an_incomplete_run_claims_no_change_in_the_score():
    assert report(run_plan(suite(hours=9)), failing("hours", 1, "e")).score_change == ""


def test_a_blocked_run_says_a_failure_once_and_its_command_selects_just_the_broken_cases(project):
    project.shop()
    project.write(
        "conftest.py",
        "def pytest_terminal_summary(terminalreporter):\n    print(len(terminalreporter.stats['failed']), 'seen')",
    )
    project.write("test_app.py", "def test_nothing(): pass")
    project.script({"allergy-1": "no", "allergy-2": "no", "hours-1": "no"})
    project.write(
        "bot.py", project.read("bot.py").replace('"script.json"', 'os.path.dirname(__file__) + "/script.json"')
    )
    run = project.gate("app", cwd=project.root.parent)
    assert (run.ending, run.out.count("is missing"), run.out.count("must be 100%")) == (("regressed", 1), 2, 1)
    assert "before ok now no same allergy-2" in run.words
    assert "3 seen" in run.out

    command = run.out.split("To try those cases:\n")[1].splitlines()[0]
    again = project.run(*shlex.split(command), cwd=project.root.parent)
    assert sorted(again.statuses) == ["allergy-1", "allergy-2", "hours-1"]


def test_verbose_shows_passing_replies(app):
    app.cases(rows("hours", 1))
    app.script({"hours-0": "ok, at nine"})
    assert "at nine" not in app.focused().out
    assert ("  reply  ok, at nine", "") in terminal.render(app.report, Layout(80, verbose=True))


def test_a_first_baseline_shows_its_failures_but_none_is_new(app):
    app.cases(rows("hours", 2))
    app.script({"hours-1": "no"})
    assert "hours-1: tolerated, 0/6 passed" in app.record().out


def test_a_higher_score_with_a_broken_case_is_not_simply_better(app):
    app.cases(rows("hours", 100))
    app.script({f"hours-{n}": "no" for n in range(20)})
    app.record()
    app.script({"hours-50": "no"})
    run = app.gate()
    assert (run.ending, "clearly better" in run.words) == (("pass", 0), False)
    assert "1 case got worse. Look at that first: pytest evals/cases.jsonl::hours-50" in run.words


def test_with_errors_the_table_and_the_reason_give_the_same_drop(app):
    app.cases(rows("hours", 20))
    app.record()
    app.script({f"hours-{n}": "no" if n < 10 else "!" for n in range(15)})
    run = app.gate()
    assert app.report.score_rows[-1][1:3] == ("100.0", "<=50.0")
    assert "overall: down at least 50.00 points" in run.words


def test_an_accepted_drop_is_shown_as_one(app):
    app.cases(rows("hours", 10) + rows("menu", 10))
    app.record()
    app.commit()
    app.script({f"hours-{n}": "no" for n in range(5)})
    app.record(accept="meant")
    assert [row.verdict for row in app.report.score_rows] == ["accepted", "ok", "accepted"]
    app.gate(base="HEAD")
    assert [row.verdict for row in app.report.score_rows] == ["accepted", "ok", "accepted"]


def test_a_drop_that_was_not_sampled_further_is_not_called_ok(app):
    app.settings(critical=["allergy"])
    app.cases(rows("allergy", 1) + rows("hours", 9))
    app.record()
    app.script({"allergy-0": "no"})
    app.gate()
    assert app.report.score_rows[-1].verdict == "undecided"


def test_a_failure_in_an_earlier_turn_shows_that_turns_reply(app):
    app.answer = lambda chat: "Cancelled at once." if len(chat) == 1 else "ok"
    app.cases([{"turns": ["Hi", "Bye"], "must_not_contain": "cancelled"}])
    assert "turn 1 Cancelled at once." in app.focused().words


def test_a_target_that_cannot_be_imported_says_where(project):
    project.write("bot.py", "\nimport helper")
    project.write("helper.py", "import no_such_library")
    project.cases(rows("hours", 1))
    assert "It was raised through bot.py:2, helper.py:1." in project.pytest("evals").words
