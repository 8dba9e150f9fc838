"""A critical case that fails once blocks its commit, and then owes fresh attempts instead of blocking the others."""

from dataclasses import replace

import pytest
from support.files import rows
from support.values import POLICY, baseline, run_plan, sampled, suite

from pytest_evalgate.gate.verdict import decide


@pytest.fixture
def shop(app, provider):
    """After `fail(2)`, the second live call for vital-0 gets a bad reply. The prompt has changed, so calls are live."""

    def fail(*numbers):
        provider.questions.clear()
        provider.respond = lambda question, _: "no" if question == "vital-0" and live() in numbers else "ok"

    def live():
        return provider.questions.count("vital-0")

    def commit_anew():
        app.write("README.md", str(next(commits)))
        app.commit()

    commits = iter(range(99))
    app.calls(provider)
    app.settings(critical=["vital"], concurrency=1)
    app.cases(rows("vital", 2) + rows("faq", 3))
    app.record()
    provider.prompt = "another"
    app.fail, app.live, app.commit_anew = fail, live, commit_anew
    return app


def gate(shop, *failing_calls):
    shop.fail(*failing_calls)
    return (*shop.gate().ending, shop.live())


def test_a_slip_clears_in_the_next_commit_for_20_calls_and_stays_cleared(shop):
    shop.commit_anew()
    assert gate(shop, 2) == ("flaky", 1, 3)
    assert gate(shop) == ("flaky", 1, 0)
    assert "confirm_failures" in shop.gate().words
    shop.commit_anew()
    assert "attempts: 26" in shop.plan()
    assert gate(shop) == ("pass", 0, 20)
    shop.commit_anew()
    assert gate(shop) == ("pass", 0, 0)


def test_a_failure_among_the_20_renews_the_debt(shop):
    shop.commit_anew()
    gate(shop, 2)
    shop.commit_anew()
    assert gate(shop, 20) == ("flaky", 1, 20)
    assert gate(shop) == ("flaky", 1, 0)
    shop.commit_anew()
    assert gate(shop) == ("pass", 0, 20)


def test_outside_git_the_failure_is_replayed_until_an_update_pays(shop):
    assert gate(shop, 2) == ("flaky", 1, 3)
    assert gate(shop) == ("flaky", 1, 0)
    shop.record()
    assert shop.live() == 20
    assert gate(shop) == ("pass", 0, 0)


def test_a_new_id_does_not_escape_the_debt(shop):
    gate(shop, 2)
    first, *others = rows("vital", 2) + rows("faq", 3)
    shop.cases([first | {"id": "renamed"}, *others])
    shop.fail()
    shop.record()
    assert shop.live() == 20


def test_a_lasting_failure_owes_nothing_and_the_printed_way_out_works(shop):
    shop.commit_anew()
    assert gate(shop, 1, 2, 3) == ("regressed", 1, 3)
    shop.commit_anew()
    assert gate(shop) == ("regressed", 1, 0)
    assert "replayed from the cache" in shop.gate().data["reasons"][0]["message"]
    assert "--evalgate-accept" in shop.gate().out
    assert "The response cache was cleared" in shop.record(accept="bad luck").words
    assert shop.gate().ending == ("pass", 0)


def test_one_failure_at_a_repeat_of_one_owes_too(shop):
    shop.settings(repeat=1)
    shop.fail()
    shop.record(accept="cheaper")
    shop.commit_anew()
    assert gate(shop, 1) == ("regressed", 1, 1)
    shop.commit_anew()
    assert gate(shop) == ("pass", 0, 20)


CASES = suite(allergy=2, hours=3)
CONFIRMING = replace(POLICY, confirm_failures=True)


@pytest.mark.parametrize("kind", ["gate", "merge"])
@pytest.mark.parametrize(
    ("outcomes", "verdict", "attempts"),
    [
        ("pfp" + "p" * 20, "pass", 23),
        ("pfp" + "p" * 19 + "f", "flaky", 23),
        ("ffp", "flaky", 3),
        ("pfp" + "p" * 19 + "e", "incomplete", 23),
        ("pfp" + "p" * 19 + "-", "incomplete", 22),
    ],
)
def test_confirming_a_lone_failure(kind, outcomes, verdict, attempts):
    evidence = sampled(run_plan(CASES, kind, CONFIRMING), {"allergy-0": outcomes})
    assert (decide(evidence).name, len(evidence.by_case["allergy-0"])) == (verdict, attempts)


def test_turning_confirmation_on_loosens_the_policy():
    assert decide(sampled(run_plan(CASES, policy=CONFIRMING, baseline=baseline(CASES)))).name == "policy-loosened"


def test_every_report_shows_a_failure_that_was_not_confirmed(shop):
    shop.settings(confirm_failures=True)
    shop.record(accept="it slips")
    shop.commit_anew()
    shop.fail(2)
    run = shop.gate()
    assert (run.ending, run.data["cases"]["vital-0"]) == (
        ("pass", 0),
        {"attempts": 23, "passes": 22, "errors": 0, "status": "passed"},
    )
    for text in (run.out, shop.read(".evalgate/eval_summary.md"), shop.read(".evalgate/report.html")):
        assert "22/23" in text
    shop.commit_anew()
    assert gate(shop) == ("pass", 0, 0)


def test_a_slip_that_was_never_confirmed_is_not_shown_as_passed():
    evidence = sampled(run_plan(CASES, policy=CONFIRMING), {"allergy-0": "pfp", "allergy-1": "f"})
    assert decide(evidence).case_statuses["allergy-0"] == "flaky"


def test_dash_x_lets_a_lone_failure_be_confirmed(project):
    project.settings(critical=["vital"], confirm_failures=True, concurrency=1)
    project.cases(rows("vital", 2))
    project.record()
    project.write(
        "bot.py", "import itertools\ncalls = itertools.count()\nanswer = lambda _: 'no' if next(calls) == 1 else 'ok'"
    )
    assert project.gate("-x").ending == ("pass", 0)
