"""The rules about whether the evidence is whole."""

from collections import Counter
from collections.abc import Iterator

from pytest_evalgate.gate.evidence import NO_CALL_INTERCEPTED, Evidence, Outcome
from pytest_evalgate.gate.rules.reason import Reason, accept_command
from pytest_evalgate.wording import count, first_few

TESTS_RULE = "tests"
RUN_AGAIN = "Run again once that is fixed."


def gap_reasons(evidence: Evidence) -> Iterator[Reason]:
    yield from _ended_early(evidence)
    if evidence.calls_vanished:
        yield _calls_vanished(evidence)
    elif evidence.cases_with_errors:
        yield _errors(evidence)

    unmeasured = evidence.unmeasured_cases
    if unmeasured and not evidence.summary_so_far.tests_failed:
        message = f"no evidence, or too little, for {count(len(unmeasured), 'case')}: {first_few(unmeasured, 3)}"
        yield Reason("incomplete", "missing", message, RUN_AGAIN)

    plan = evidence.plan
    if plan.needs_whole_suite and not plan.mode.uses_baseline:
        message = f"only {len(plan.selected):,} of {len(plan.cases):,} cases are selected: this is no merge verdict"
        yield Reason("incomplete", "narrowed", message, "In CI, run --evalgate on the whole suite.")


def _ended_early(evidence: Evidence) -> Iterator[Reason]:
    summary = evidence.summary_so_far
    if not evidence.is_finished:
        yield Reason("incomplete", "unfinished", "the evidence is from a run that never finished", "Run again.")
    elif summary.tests_failed:
        message = f"{count(summary.tests_failed, 'ordinary test')} failed"
        if not evidence.attempts:
            message += ", so no case ran"
        yield Reason("incomplete", TESTS_RULE, message, "Fix that first.")
    elif summary.budget_spent:
        message = f"the budget of {evidence.plan.budget or 0:,} tokens was spent before the run was over"
        yield Reason("over-budget", "budget", message, "Raise token_budget, or find what made the calls cost more.")
    for message in summary.stopped:
        yield Reason("incomplete", "stopped", message, RUN_AGAIN)


def _calls_vanished(evidence: Evidence) -> Reason:
    plan = evidence.plan
    fix = "Check the API key, and that the app hides no failed call. If it really needs no model, "
    if plan.baseline and any(name in plan.baseline.cases for name in plan.selected):
        fix += "delete the baseline and record it again:"
    else:
        fix += "say why:"
    return Reason("incomplete", "no-calls", NO_CALL_INTERCEPTED, fix, accept_command(plan))


def _errors(evidence: Evidence) -> Reason:
    message = f"errors in {count(len(evidence.cases_with_errors), 'case')}"
    causes: Counter[str] = Counter()
    for attempt in evidence.attempts:
        if attempt.outcome == Outcome.ERROR and attempt.problems:
            causes[attempt.problems[0]] += 1

    summary = evidence.summary_so_far
    already_explained = summary.stopped or summary.budget_spent
    if causes and not already_explained:
        commonest, _ = causes.most_common(1)[0]
        how_many = "all" if len(causes) == 1 else "such as"
        message += f", {how_many}: {commonest.splitlines()[0]}"
    return Reason("incomplete", "errors", message, RUN_AGAIN)
