"""What an update measures, and the baseline that it records.

The bar rises by itself, and falls only with a stated reason. After an edit to the cases, only those cases are measured,
so that a regression in the others can't be recorded unnoticed.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pytest_evalgate.gate.accepted_reasons import CACHE_CLEARED, unexcused_since_base, waived_text
from pytest_evalgate.gate.attempt import Attempt, Billing, Call, Price, mean_tokens, model_calls, total_tokens
from pytest_evalgate.gate.baseline import FLAKY_PER_ROUND, Acceptance, Baseline, CaseBaseline, Cost, ModelUse
from pytest_evalgate.gate.changes import (
    Change,
    baseline_changes,
    case_changes,
    has_fallen,
    may_replace,
    new_crashes,
    policy_changes,
    score_changes,
)
from pytest_evalgate.gate.cost import NOTICEABLE_SECONDS, change_on_record, run_costs
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.plan import CaseInfo, RunPlan
from pytest_evalgate.gate.policy import Policy
from pytest_evalgate.util.wording import unique


def measured_baseline(evidence: Evidence) -> Baseline:
    """The cases that the update left out keep their lines."""
    plan = evidence.plan
    return Baseline(
        policy=plan.policy,
        cases=plan.recorded | measured_cases(evidence),
        commit=plan.commit,
        models=_model_use(evidence),
        accepted=plan.baseline.accepted if plan.baseline else (),
        requested_models=tuple(sorted({call.asked_for for call in model_calls(evidence.app_calls)})),
    )


def measured_cases(evidence: Evidence) -> dict[str, CaseBaseline]:
    summary = evidence.summary_so_far
    # Calls from the app's own threads belong to no attempt, but the next estimate must cover them.
    shared_tokens = total_tokens(summary.other_calls) / max(len(evidence.attempts), 1)

    costs = run_costs(evidence)
    measured = {}
    for name, tally in evidence.tallies.items():
        case = evidence.plan.cases[name]
        attempts = evidence.by_case[name]
        own_tokens = sum(attempt.tokens for attempt in attempts) / len(attempts)
        measured[name] = CaseBaseline(
            category=case.category,
            digest=case.digest,
            attempts=tally.attempts,
            passes=tally.passes,
            tokens=round(own_tokens + shared_tokens),
            judge_tokens=total_tokens(summary.judge_calls.get(name, ())),
            per_round=FLAKY_PER_ROUND if tally.is_flaky else 1,
            quarantine=case.quarantine,
            answers=_fewest_answers(attempts, has_unowned_calls=bool(model_calls(summary.other_calls))),
            always_asked=tuple(sorted(set.intersection(*(attempt.models_needed for attempt in attempts)))),
            crashes=all(attempt.crashed for attempt in attempts),
            samples=evidence.plan.samples_taken(name) if tally.is_flaky else 0,
            marked_critical=case.marked_critical,
            cost=_as_recorded(costs[name]),
        )
    return measured


def _as_recorded(cost: Cost) -> Cost | None:
    """Round the cost, so that a line of the baseline changes only when its case does."""
    seconds = None if cost.seconds is None else round(cost.seconds, 2)
    if not cost.tokens and (seconds or 0) < NOTICEABLE_SECONDS:
        return None
    dollars = None if cost.dollars is None else float(f"{cost.dollars:.6g}")
    spread = None if cost.spread is None else round(cost.spread, 3)
    return Cost(float(f"{cost.tokens:.6g}"), dollars, seconds, spread)


def _fewest_answers(attempts: Sequence[Attempt], has_unowned_calls: bool) -> int | None:
    fewest = min(attempt.answers for attempt in attempts)
    if fewest == 0 and has_unowned_calls:  # any of those may have been for this case
        return None
    return fewest


def _model_use(evidence: Evidence) -> dict[str, ModelUse]:
    calls_by_model = defaultdict(list)
    for call in evidence.served_calls:
        calls_by_model[call.model].append(call)
    prices = evidence.summary_so_far.prices
    return {model: _use_of(calls, prices.get(model)) for model, calls in sorted(calls_by_model.items())}


def _use_of(calls: Sequence[Call], price: Price | None) -> ModelUse:
    billing = calls[0].billing or Billing()
    return ModelUse(len(calls), mean_tokens([call.tokens for call in calls]), billing.api, billing.host, price)


# The shares by which these may differ from those on record.
STALE_TOKENS = 0.1
STALE_SECONDS = 0.2


class Update(NamedTuple):
    """What an update that isn't refused does."""

    baseline: Baseline | None  # None leaves the old one as it is
    changes: list[Change]
    kept_pass_rates: bool = False  # the old ones, although it measured new ones


def cases_to_measure(
    old: Baseline | None, cases: Mapping[str, CaseInfo], policy: Policy, reason: str = ""
) -> tuple[str, ...]:
    """After an edit, only new and edited cases: measuring the others again could record a regression unnoticed."""
    if old is None or policy.samples > old.policy.samples or not _is_for_an_edit(old, cases, policy, reason):
        return tuple(cases)
    touched: set[str] = set()
    for change in case_changes(old.cases, cases):
        touched.update(change.cases)
    return tuple(name for name in cases if name in touched)


def _is_for_an_edit(old: Baseline, cases: Mapping[str, CaseInfo], policy: Policy, reason: str) -> bool:
    if case_changes(old.cases, cases):
        return True
    if reason:  # a tighter policy needs none, so the reason is about the app
        return any(change.lowers_bar for change in policy_changes(old.policy, policy, cases))
    return old.policy != policy


def reason_is_about_the_app(plan: RunPlan) -> bool:
    """A reason that comes with an edit is for that edit, and excuses no other case's score or cost."""
    if not plan.accept:
        return False
    return plan.baseline is None or not _is_for_an_edit(plan.baseline, plan.cases, plan.policy, plan.accept)


def clears_cache(plan: RunPlan) -> bool:
    """Whether this update's reason empties the response cache, so that the app's answers are asked for again."""
    raises_samples = plan.policy.samples > plan.baseline_samples
    return reason_is_about_the_app(plan) and not raises_samples


def plan_update(evidence: Evidence) -> Update:
    plan = evidence.plan
    old = plan.baseline
    new = _with_settled_seconds(plan, measured_baseline(evidence))
    if old and plan.policy.max_cost_rise is not None and not reason_is_about_the_app(plan):
        new = _at_no_higher_cost(plan, old, new)

    if old is None:
        changes = [Change("added", lowers_bar=False, cases=plan.selected), *new_crashes({}, new.cases)]
    elif not plan.is_whole_suite:
        new = _with_figures_kept_from(old, new)
        changes = baseline_changes(old, new)
    elif reason_is_about_the_app(plan) or not plan.recorded or may_replace(old, new):
        changes = baseline_changes(old, new)
    else:
        return _keep_pass_rates(plan, old, new)

    if plan.accept:
        new = _with_reason(plan, new, changes)
    return Update(new, changes)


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


def _with_reason(plan: RunPlan, new: Baseline, changes: Sequence[Change]) -> Baseline:
    waived = waived_text([*changes, *unexcused_since_base(plan, new)])
    if clears_cache(plan):
        waived.append(CACHE_CLEARED)
    acceptance = Acceptance(plan.accept, plan.date, tuple(unique(waived)))
    return replace(new, accepted=(*new.accepted, acceptance))


def _keep_pass_rates(plan: RunPlan, old: Baseline, measured: Baseline) -> Update:
    """The old pass rates stay. Edits are still recorded, and so are calls that are no longer as on record."""
    policy = replace(plan.policy, samples=old.policy.samples)
    if _calls_are_stale(old, measured) and not has_fallen(old, measured):
        cases = dict(measured.cases)
        for name, recorded in plan.recorded.items():
            cases[name] = _with_pass_rate_of(recorded, cases[name])
        new = replace(measured, policy=policy, cases=cases, commit=old.commit)
    else:
        new = replace(old, policy=policy, cases=measured.cases | plan.recorded)

    if new == old:
        return Update(None, list(score_changes(old, measured)), kept_pass_rates=True)
    changes = baseline_changes(old, new)
    if plan.accept:
        new = _with_reason(plan, new, changes)
    return Update(new, changes, kept_pass_rates=True)


def _calls_are_stale(old: Baseline, new: Baseline) -> bool:
    tokens_before = sum(case.tokens + case.judge_tokens for case in old.cases.values())
    tokens_now = sum(case.tokens + case.judge_tokens for case in new.cases.values())
    has_other_cost = abs(tokens_now - tokens_before) > STALE_TOKENS * tokens_before
    return has_other_cost or old.has_format_1_scores or old.models.keys() != new.models.keys()


def _with_pass_rate_of(old: CaseBaseline, new: CaseBaseline) -> CaseBaseline:
    return replace(new, attempts=old.attempts, passes=old.passes, per_round=old.per_round, samples=old.samples)


def _with_figures_kept_from(old: Baseline, new: Baseline) -> Baseline:
    """Keep the old commit and models, for an update that measured only a few cases."""
    return replace(
        new,
        commit=old.commit,
        models=old.models or new.models,
        requested_models=tuple(sorted({*old.requested_models, *new.requested_models})),
        has_format_1_scores=old.has_format_1_scores,
    )
