"""The rules about how the app did: critical failures and broken limits. Errors alone never break one."""

from collections.abc import Iterator, Sequence

from pytest_evalgate.gate.attempt import Attempt, Outcome
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.hidden_errors import may_hide_an_error
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.rules.reason import FIX_THE_APP, Reason, accept_command
from pytest_evalgate.gate.sampling import is_clearly_broken
from pytest_evalgate.gate.scores import GroupScore
from pytest_evalgate.wording import count, first_few


def result_reasons(evidence: Evidence, groups: Sequence[GroupScore], sampled_in_full: bool) -> Iterator[Reason]:
    plan = evidence.plan
    for group in groups:
        if group.category and evidence.failed_critical_cases:
            yield from _critical_failures(evidence, group)

    if plan.mode.writes_baseline:
        yield from _unexplained_crashes(evidence)
        if not plan.is_whole_suite:
            return  # the limits are about whole categories
        if sampled_in_full and not any(map(_gave_a_reply, evidence.attempts)):
            message = "no attempt gave a reply: such a baseline would pass anything"
            yield Reason("regressed", "no-reply", message, FIX_THE_APP)

    for group in groups:
        # Where sampling broke off, noise that it would have settled must not be taken for a regression.
        if group.headroom < 0 and (sampled_in_full or is_clearly_broken(group)):
            yield from _under_min_score(group)
            yield from _over_max_drop(evidence, group)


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
        message = f"{group.category}: {passing}/{len(critical)}, must be 100%"
        yield Reason("regressed", "critical", message, FIX_THE_APP, category=group.category)

    flaky = [f"{name} passed {tally.passes}/{tally.attempts}" for name, tally in critical.items() if tally.is_flaky]
    if flaky:
        fix = "Make the prompt clearer or the check less narrow, or quarantine the case."
        yield Reason("flaky", "flaky", f"{group.category}: {first_few(flaky)}", fix, category=group.category)


def _under_min_score(group: GroupScore) -> Iterator[Reason]:
    if group.best_case < group.min_score:
        message = f"{group.label}: {float(group.best_case):.2f}, under its min_score of {float(group.min_score):g}"
        yield Reason("regressed", "category-floor", message, FIX_THE_APP, category=group.category)


def _over_max_drop(evidence: Evidence, group: GroupScore) -> Iterator[Reason]:
    if group.baseline is None or evidence.plan.accept:
        return
    drop = group.baseline - group.best_case
    if drop <= group.max_drop:
        return
    amount = f"{float(drop):.2f}"
    if group.standard_error:
        amount += f" (+/-{group.margin:.2f})"
    message = f"{group.label}: down {amount} points, over the limit of {float(group.max_drop):.4g}"
    rule = "category-drop" if group.category else "overall-drop"
    if evidence.failed_critical_cases:  # which no reason excuses
        yield Reason("regressed", rule, message, FIX_THE_APP, category=group.category)
    else:
        fix = f"{FIX_THE_APP} If you meant to accept a lower score:"
        yield Reason("regressed", rule, message, fix, accept_command(evidence.plan), group.category)


def earlier_failure_reasons(plan: RunPlan) -> Iterator[Reason]:
    if plan.earlier:
        message = f"this same commit was {plan.earlier[0]} before, and a re-run doesn't change that"
        fix = "Commit a change. For a rare failure that you have looked into:"
        yield Reason("flaky", "red-before", message, fix, accept_command(plan))


def blocks_for_certain(plan: RunPlan, attempt: Attempt) -> bool:
    """Whether this one attempt fails the commit, whatever the rest of the run brings."""
    if attempt.outcome != Outcome.FAIL or not plan.cases[attempt.case].critical:
        return False
    return not may_hide_an_error(plan, attempt)
