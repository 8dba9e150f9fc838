"""The cost of an attempt against the baseline's."""

import itertools
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from support.files import rows
from support.provider import Says
from support.values import run_plan, sampled, suite

from pytest_evalgate.gate.attempt import Price, Tokens
from pytest_evalgate.gate.verdict import decide


def use(provider, *tokens):
    """A new prompt, whose answers take these tokens in turn."""
    turns = itertools.cycle(tokens)
    provider.prompt = str(tokens)
    provider.respond = lambda question, request: Says("ok", tokens=next(turns))


@pytest.fixture
def metered(app, provider):
    app.calls(provider)
    app.settings(concurrency=1)
    app.cases(rows("faq", 4))
    use(provider, 100)
    app.record()
    return app


def recorded_tokens(app):
    return app.gate().data["per_attempt"]["tokens"]["baseline"]


def test_dollars_ignore_cache_discounts():
    assert Price(1, 5).of(Tokens(input=1, cache_read=2, cache_write=3, output=4)) == 26e-6


def test_reports_compare_with_the_baseline_and_replayed_calls_count_as_recorded(metered, provider):
    use(provider, 1100)
    live = metered.gate()
    with closing(sqlite3.connect(metered.root / ".evalgate/store.sqlite")) as connection, connection:
        connection.execute("UPDATE replies SET seconds = 600")
    replayed = metered.gate()
    assert (live.ending, replayed.data["usage"]["live_calls"]) == (("pass", 0), 0)
    for run in (live, replayed):
        figures = run.data["per_attempt"]
        assert figures["tokens"] == {"baseline": 100, "now": 1100}
        assert figures["dollars"]["now"] > 5 * figures["dollars"]["baseline"] > 0
        assert "tokens per attempt | 100 | 1,100 | +1,000%" in run.words
    assert replayed.data["per_attempt"]["seconds"]["now"] >= 600
    assert "| tokens per attempt | 100 | 1,100 |" in metered.read(".evalgate/eval_summary.md")


def test_with_no_intercepted_call_the_cost_is_not_known(app):
    app.shop()
    run = app.gate()
    assert (run.data["per_attempt"]["dollars"], "per attempt" in run.out) == ({"baseline": None, "now": None}, False)


def test_a_rise_over_the_limit_blocks_until_a_reason_records_it(metered, provider):
    metered.settings(max_cost_rise=50)
    metered.record()
    metered.commit()
    use(provider, 1100)
    metered.gate().refuses("regressed", "cost: up", "dollars per attempt")
    assert metered.update().ending == ("regressed", 1)
    metered.record(accept="a better answer is worth it")
    assert metered.gate(base="HEAD").ending == ("pass", 0)
    metered.settings(max_cost_rise=None)
    assert metered.gate().ending == ("policy-loosened", 1)


def test_an_unpriced_model_is_limited_in_tokens(metered, provider):
    metered.settings(max_cost_rise=50)
    metered.answer = lambda text: provider.ask(text, model="our-own")
    use(provider, 140)
    assert metered.gate().ending == ("pass", 0)
    use(provider, 160)
    metered.gate().refuses("cost: up 60%", "tokens per attempt 100 -> 160")


def test_a_rise_within_the_attempts_own_spread_does_not_block(metered, provider):
    use(provider, 100, 100, 2000)
    metered.record()
    metered.settings(max_cost_rise=10)
    use(provider, 2000, 100)
    run = metered.gate()
    assert (run.ending, run.data["per_attempt"]["tokens"]["now"]) == (("pass", 0), 1050)


def test_while_the_limit_is_set_the_cost_on_record_only_falls_by_itself(metered, provider):
    metered.settings(max_cost_rise=500)
    metered.record()
    metered.commit()
    use(provider, 150)
    metered.record()
    assert recorded_tokens(metered) == 100
    (metered.root / "evals/baseline.json").unlink()
    metered.record()
    metered.gate(base="HEAD").refuses("policy-loosened", "dollars per attempt")
    use(provider, 95)
    metered.record()
    assert recorded_tokens(metered) == 95


@pytest.mark.parametrize(("seconds", "recorded"), [(2.2, 2), (3, 3)])
def test_times_are_recorded_again_only_once_they_have_moved(seconds, recorded):
    def update(old, seconds):
        evidence = sampled(run_plan(suite(faq=2), "update", baseline=old), tokens=100)
        attempts = tuple(replace(attempt, seconds=seconds) for attempt in evidence.attempts)
        return decide(replace(evidence, attempts=attempts)).new_baseline

    assert update(update(None, 2), seconds).cases["faq-0"].cost.seconds == recorded
