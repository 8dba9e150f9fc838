"""What an update measures, and the baseline that it records.

The bar rises by itself, and falls only with a stated reason. After an edit to the cases, only those cases are measured,
so that a regression in the others can't be recorded unnoticed.
"""

import datetime
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from pytest_evalgate.gate.accepted_reasons import named_cases, unexcused, waivers_for, with_waivers
from pytest_evalgate.gate.baseline import Baseline, Waiver
from pytest_evalgate.gate.changes import (
    baseline_changes,
    compare,
    has_fallen,
    new_crashes,
    score_changes,
    scores_to_keep,
)
from pytest_evalgate.gate.cost import NOTICEABLE_SECONDS, change_on_record
from pytest_evalgate.gate.edits import ADDED, EDITED, MARKED, QUARANTINED, RELEASED, UNMARKED, UNRULED, Change, edits
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.measured import measured_baseline
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.policy import OVERALL, Group
from pytest_evalgate.util.wording import unique

# Until then, a branch may still need the reason to excuse the removal.
REMOVED_CASES_KEEP_THEIR_REASON = datetime.timedelta(days=90)


# The shares by which these may differ from those on record.
STALE_TOKENS = 0.1
STALE_SECONDS = 0.2


class Update(NamedTuple):
    """What an update that isn't refused does."""

    baseline: Baseline | None  # None leaves the old one as it is
    changes: list[Change]
    kept: frozenset[Group] = frozenset()  # the scores whose old values stay, although it measured new ones


_NEED_MEASURING = {change.what for change in (ADDED, EDITED, QUARANTINED, RELEASED, MARKED, UNMARKED, UNRULED)}


def cases_to_measure(plan: RunPlan) -> tuple[str, ...]:
    """After an edit, only new and edited cases: measuring the others again could record a regression unnoticed."""
    if plan.samples > plan.baseline_samples or not is_for_an_edit(plan):
        return tuple(plan.cases)
    touched = {name for name, debt in plan.debts.items() if debt.is_due}
    for change in plan.edits:
        if change.what in _NEED_MEASURING:
            touched.update(change.cases)
    return tuple(name for name in plan.cases if name in touched)


def is_for_an_edit(plan: RunPlan) -> bool:
    if plan.baseline is None:
        return False
    if any(change.cases for change in plan.edits):
        return True
    if plan.accept:  # a tighter policy needs none, so the reason is about the app
        return any(change.lowers_bar for change in (*plan.edits, *plan.unexcused_since_base))
    return replace(plan.baseline.policy, samples=plan.policy.samples) != plan.policy


def reason_is_about_the_app(plan: RunPlan) -> bool:
    """Such a reason replaces the scores and clears the response cache. One that comes with an edit is for that."""
    return bool(plan.accept) and not is_for_an_edit(plan)


def plan_update(evidence: Evidence) -> Update:
    plan = evidence.plan
    old = plan.baseline
    new = _with_settled_seconds(plan, measured_baseline(evidence))
    if old and plan.policy.max_cost_rise is not None and not reason_is_about_the_app(plan):
        new = _at_no_higher_cost(plan, old, new)

    kept: frozenset[Group] = frozenset()
    if old and not plan.is_whole_suite:
        new = _with_lines_kept(plan, old, new)
    elif old and not reason_is_about_the_app(plan):
        measured = new
        shifts = compare(old, measured)
        kept = frozenset(scores_to_keep(old, measured, shifts))
        new = _with_old_scores(plan, measured, kept)
        if OVERALL in kept:
            new = _with_old_pass_rates(plan, old, new, may_record_calls=not has_fallen(shifts))
        if kept and new == old and not plan.accept and not any(edit.cases for edit in plan.edits):
            return Update(None, list(score_changes(old, measured)), kept)

    new = _tidied(plan, new)
    if plan.accept:
        new = _with_names(plan, new)
    changes = baseline_changes(old, new) if old else [replace(ADDED, cases=plan.selected), *new_crashes(None, new)]
    if plan.accept:
        new = _with_reason(plan, new, changes)
    return Update(new, changes, kept)


def _tidied(plan: RunPlan, new: Baseline) -> Baseline:
    """Forget the old names of renamed cases, and in time the reasons for removed ones."""
    cases = {name: replace(case, renamed_from=None) if case.renamed_from else case for name, case in new.cases.items()}
    if not plan.is_whole_suite:  # an edit changes no other line
        return replace(new, cases=cases)
    oldest = plan.date - REMOVED_CASES_KEEP_THEIR_REASON
    accepted = [waiver for waiver in new.accepted if not waiver.case or waiver.case in cases or waiver.date >= oldest]
    return replace(new, cases=cases, accepted=tuple(accepted))


def _with_settled_seconds(plan: RunPlan, new: Baseline) -> Baseline:
    """Times differ in every run. They stay as on record until their mean has moved, or every line would change."""
    cases = dict(new.cases)
    before = now = 0.0
    for name, recorded in plan.recorded.items():
        cost = cases[name].cost
        if cost and cost.seconds is not None and recorded.cost and recorded.cost.seconds is not None:
            before += recorded.cost.seconds
            now += cost.seconds
            cases[name] = replace(cases[name], cost=replace(cost, seconds=recorded.cost.seconds))
    has_moved = abs(now - before) > max(STALE_SECONDS * before, NOTICEABLE_SECONDS * len(cases))
    return new if has_moved else replace(new, cases=cases)


def _at_no_higher_cost(plan: RunPlan, old: Baseline, new: Baseline) -> Baseline:
    """Keep the old cost on record if the new one is higher.

    Each rise may be within `max_cost_rise`. If updates recorded them, ten small rises would add up to a large one that
    nobody accepted.
    """
    change = change_on_record(old, new)
    if change is None or change.after <= change.before:
        return new
    cases = dict(new.cases)
    for name, recorded in plan.recorded.items():
        cases[name] = replace(cases[name], tokens=recorded.tokens, cost=recorded.cost)
    return replace(new, cases=cases, models=new.models | old.models)


def _with_names(plan: RunPlan, new: Baseline) -> Baseline:
    """Record which cases the reason names, since the comparison leaves those out."""
    names: list[tuple[str, str]] = []
    for old in (plan.baseline, plan.base.baseline if plan.base else None):
        if old:
            names += named_cases(plan.accept, edits(old, new.cases, new.policy), old, new)
    return with_waivers(new, [Waiver("named", plan.accept, plan.date, *named) for named in unique(names)])


def _with_reason(plan: RunPlan, new: Baseline, changes: Sequence[Change]) -> Baseline:
    new = with_waivers(new, waivers_for(changes, plan.accept, plan.date))
    if plan.base:
        left = unexcused(plan.compare_with_base(new), new.waivers_since(plan.base.baseline))
        new = with_waivers(new, waivers_for(left, plan.accept, plan.date))
    if reason_is_about_the_app(plan):
        return with_waivers(new, [Waiver("cache", plan.accept, plan.date)])
    if new.waivers_since(plan.baseline):
        return new
    # It is still kept: with one of the cases that it came with, where it can't cause a merge conflict.
    case = "" if plan.is_whole_suite else next(iter(plan.selected), "")
    return with_waivers(new, [Waiver("nothing", plan.accept, plan.date, case)])


def _with_old_scores(plan: RunPlan, measured: Baseline, kept: Collection[Group]) -> Baseline:
    cases = dict(measured.cases)
    for name, recorded in plan.recorded.items():
        old = {score: values for score, values in (recorded.scores or {}).items() if Group("score", score) in kept}
        if old:
            cases[name] = replace(cases[name], scores=(cases[name].scores or {}) | old)
    return replace(measured, cases=cases)


def _with_old_pass_rates(plan: RunPlan, old: Baseline, measured: Baseline, may_record_calls: bool) -> Baseline:
    """Edits are still recorded, and so are calls that are no longer as on record."""
    policy = replace(plan.policy, samples=old.policy.samples)
    cases = dict(measured.cases)
    if not may_record_calls or not _calls_are_stale(old, measured):
        for name, recorded in plan.recorded.items():
            cases[name] = replace(recorded, scores=cases[name].scores)
        return replace(old, policy=policy, cases=cases)
    for name, recorded in plan.recorded.items():
        cases[name] = replace(
            cases[name], attempts=recorded.attempts, passes=recorded.passes, per_round=recorded.per_round
        )
    return replace(measured, policy=policy, cases=cases, commit=old.commit, has_doubled_samples=old.has_doubled_samples)


def _calls_are_stale(old: Baseline, new: Baseline) -> bool:
    tokens_before = sum(case.tokens + case.judge_tokens for case in old.cases.values())
    tokens_now = sum(case.tokens + case.judge_tokens for case in new.cases.values())
    has_other_cost = abs(tokens_now - tokens_before) > STALE_TOKENS * tokens_before
    return has_other_cost or old.has_format_1_scores or old.models.keys() != new.models.keys()


def _with_lines_kept(plan: RunPlan, old: Baseline, new: Baseline) -> Baseline:
    """For an update that measured only some cases. An unchanged one was asked for a debt, or for its rulings alone."""
    cases = dict(new.cases)
    for name, recorded in plan.recorded.items():
        measured = cases[name]
        if measured is not recorded:
            scores = (measured.scores or {}) | (recorded.scores or {})
            cases[name] = replace(recorded, scores=scores or None, judge_tokens=measured.judge_tokens)
    return replace(
        new,
        cases=cases,
        has_doubled_samples=old.has_doubled_samples,
        commit=old.commit,
        models=old.models or new.models,
        requested_models=tuple(sorted({*old.requested_models, *new.requested_models})),
        has_format_1_scores=old.has_format_1_scores,
    )
