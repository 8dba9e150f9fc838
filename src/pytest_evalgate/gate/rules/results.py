"""The rules about how the app did: critical failures and broken limits. Errors alone never break one."""

from collections.abc import Iterator, Sequence

from pytest_evalgate.gate.attempt import Attempt, Outcome
from pytest_evalgate.gate.changes import edited_and_failing
from pytest_evalgate.gate.cost import change_in_run
from pytest_evalgate.gate.earlier_failures import standing_failures
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.hidden_errors import may_hide_an_error
from pytest_evalgate.gate.measurement import measured_cases
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.rules.reason import FIX_THE_APP, Reason, accept_command
from pytest_evalgate.gate.scores import GroupScore
from pytest_evalgate.gate.waivers import names_case
from pytest_evalgate.wording import count, first_few

EARLIER_FAILURE_RULE = "red-before"


def result_reasons(evidence: Evidence, groups: Sequence[GroupScore], ran_to_its_end: bool) -> Iterator[Reason]:
    """`ran_to_its_end`: no error, gap or critical failure stopped the sampling."""
    plan = evidence.plan
    for group in groups:
        if group.category and evidence.failed_critical_cases:
            yield from _critical_failures(evidence, group)

    if plan.mode.writes_baseline:
        yield from _unexplained_crashes(evidence)
        if ran_to_its_end:
            yield from _edited_cases_that_now_fail(evidence)
        if not plan.is_whole_suite:
            return  # the limits are about whole categories
        if ran_to_its_end and not any(map(_gave_a_reply, evidence.attempts)):
            message = "no attempt gave a reply: such a baseline would pass anything"
            yield Reason("regressed", "no-reply", message, FIX_THE_APP)

    if ran_to_its_end:
        yield from _over_max_cost_rise(evidence)

    proven: list[Reason] = []
    unproven: list[Reason] = []
    is_under_a_floor = any(group.best_case < group.min_score for group in groups)
    may_be_accepted = not evidence.failed_critical_cases and not is_under_a_floor
    for group in groups:
        reasons = proven if group.is_proven_broken else unproven
        reasons += _under_min_score(group)
        reasons += _over_max_drop(plan, group, may_be_accepted)
    yield from proven
    if ran_to_its_end and not proven:  # so only the budget can have stopped the sampling
        yield from map(_left_unproven, unproven)


def _over_max_cost_rise(evidence: Evidence) -> Iterator[Reason]:
    plan = evidence.plan
    limit = plan.policy.max_cost_rise
    if limit is None or plan.accept or plan.mode.is_share:
        return
    change = change_in_run(evidence)
    if change and change.is_clearly_over(limit):
        message = f"cost: up {change.percent:,.0f}%, over the limit of {limit:g}% ({change.describe()})"
        fix = "Find what made the calls cost more. If you meant to accept that:"
        yield Reason("regressed", "cost", message, fix, accept_command(plan))


def _left_unproven(reason: Reason) -> Reason:
    message = f"{reason.message}, but the budget is too small to tell that from chance"
    fix = "Raise token_budget, so that the run can take more samples."
    return Reason("over-budget", reason.rule, message, fix, category=reason.category)


def _edited_cases_that_now_fail(evidence: Evidence) -> Iterator[Reason]:
    """The case may have been changed and the prompt forgotten."""
    plan = evidence.plan
    if plan.baseline is None or plan.has_format_1_rules or len(plan.recorded) == len(plan.cases):
        return
    failing = edited_and_failing(plan.baseline.cases, measured_cases(evidence))
    unnamed = [name for name in failing if not names_case(plan.accept, name, plan.cases[name].category)]
    if not unnamed:
        return
    message = f"{count(len(unnamed), 'case')} passed before the edit and failed after it: {first_few(unnamed)}"
    fix = f"{FIX_THE_APP} To record a failure, put the case's id or category:NAME into the reason:"
    yield Reason("regressed", "edited-case", message, fix, accept_command(plan, failing))


def _gave_a_reply(attempt: Attempt) -> bool:
    return bool(attempt.reply) or attempt.outcome == Outcome.PASS


def _unexplained_crashes(evidence: Evidence) -> Iterator[Reason]:
    """Once recorded, a crash would pass for an expected failure."""
    plan = evidence.plan
    if plan.accept:
        return
    crashing = []
    for name, attempts in evidence.by_case.items():
        is_on_record = name in plan.recorded and plan.recorded[name].crashes
        if all(attempt.crashed for attempt in attempts) and not is_on_record and not plan.cases[name].critical:
            crashing.append(name)
    if crashing:
        crashing.sort()
        example = evidence.by_case[crashing[0]][0].problems[0].splitlines()[0]
        message = f"the app always crashes in {count(len(crashing), 'case')} ({first_few(crashing)}): {example}"
        yield Reason("regressed", "crash", message, f"{FIX_THE_APP} To record the crash anyway:", accept_command(plan))


def _critical_failures(evidence: Evidence, group: GroupScore) -> Iterator[Reason]:
    critical = {}
    for name in group.cases:
        if evidence.plan.cases[name].critical and name in evidence.tallies:
            critical[name] = evidence.tallies[name]

    if any(tally.failures and not tally.passes for tally in critical.values()):
        passing = sum(1 for tally in critical.values() if tally.passes and not tally.failures)
        which = "" if group.category in evidence.plan.policy.critical else " critical cases"
        message = f"{group.category}: {passing}/{len(critical)}{which}, must be 100%"
        yield Reason("regressed", "critical", message, FIX_THE_APP, category=group.category)

    flaky = [f"{name} passed {tally.passes}/{tally.attempts}" for name, tally in critical.items() if tally.is_flaky]
    if flaky:
        fix = "Make the prompt clearer or the check less narrow, or quarantine the case."
        yield Reason("flaky", "flaky", f"{group.category}: {first_few(flaky)}", fix, category=group.category)


def _under_min_score(group: GroupScore) -> Iterator[Reason]:
    if group.best_case < group.min_score:
        message = f"{group.label}: {float(group.best_case):.2f}, under its min_score of {float(group.min_score):g}"
        yield Reason("regressed", "category-floor", message, FIX_THE_APP, category=group.category)


def _over_max_drop(plan: RunPlan, group: GroupScore, may_be_accepted: bool) -> Iterator[Reason]:
    if group.drop <= group.limit or plan.accept:
        return
    amount = f"{float(group.drop):.2f}"
    if group.score != group.best_case:  # errors and missing attempts count as passes
        amount = f"at least {amount}"
    elif group.standard_error:
        amount += f" (+/-{group.margin:.2f})"
    message = f"{group.label}: down {amount} points, over the limit of {float(group.limit):.4g}"
    rule = "category-drop" if group.category else "overall-drop"
    if not may_be_accepted:
        yield Reason("regressed", rule, message, FIX_THE_APP, category=group.category)
    else:
        fix = f"{FIX_THE_APP} If you meant to accept a lower score:"
        yield Reason("regressed", rule, message, fix, accept_command(plan), group.category)


def earlier_failure_reasons(evidence: Evidence) -> Iterator[Reason]:
    for failure in standing_failures(evidence)[:1]:
        message = f"this same commit, with the same files, was {failure.verdict} before. A re-run doesn't change that"
        fix = "Change a file that git tracks. For a rare failure that you have looked into:"
        yield Reason("flaky", EARLIER_FAILURE_RULE, message, fix, accept_command(evidence.plan))


def blocks_for_certain(plan: RunPlan, attempt: Attempt) -> bool:
    """Whether this one attempt fails the commit, whatever the rest of the run brings."""
    if attempt.outcome != Outcome.FAIL or not plan.cases[attempt.case].critical:
        return False
    return not may_hide_an_error(plan, attempt)
