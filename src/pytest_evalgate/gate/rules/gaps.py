"""The rules about whether the evidence is whole."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from pytest_evalgate.gate.attempt import Outcome
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.hidden_errors import HiddenError
from pytest_evalgate.gate.rules.reason import Reason, accept_command
from pytest_evalgate.wording import count, first_few, unique

TESTS_RULE = "tests"
RUN_AGAIN = "Run again once that is fixed."


def gap_reasons(evidence: Evidence) -> Iterator[Reason]:
    yield from _ended_early(evidence)
    yield from _hidden_errors(evidence)
    yield from _errors(evidence)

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


def _hidden_errors(evidence: Evidence) -> Iterator[Reason]:
    """One reason for each rule, in the words of its first case."""
    first: dict[str, HiddenError] = {}
    cases_by_rule = defaultdict(list)
    for (name, _), error in sorted(evidence.hidden_errors.items()):
        first.setdefault(error.rule, error)
        cases_by_rule[error.rule].append(name)
    for rule, error in first.items():
        names = unique(cases_by_rule[rule])
        message = f"{error.message} ({count(len(names), 'case')}: {first_few(names, 3)})"
        command = accept_command(evidence.plan) if error.reason_excuses_it else ""
        yield Reason("incomplete", rule, message, error.fix, command)


def _errors(evidence: Evidence) -> Iterator[Reason]:
    errors = [attempt for attempt in evidence.attempts if attempt.outcome == Outcome.ERROR]
    if not errors:
        return
    message = f"errors in {count(len({attempt.case for attempt in errors}), 'case')}"
    causes = Counter(attempt.problems[0] for attempt in errors if attempt.problems)
    summary = evidence.summary_so_far
    already_explained = summary.stopped or summary.budget_spent
    if causes and not already_explained:
        commonest, _ = causes.most_common(1)[0]
        how_many = "all" if len(causes) == 1 else "such as"
        message += f", {how_many}: {commonest.splitlines()[0]}"
    fix = RUN_AGAIN
    if any(attempt.traceback for attempt in errors) and len(errors) < len(evidence.attempts):
        fix += " If the app can't serve several threads at once, try --evalgate-concurrency=1."
    yield Reason("incomplete", "errors", message, fix)
