"""What an update measures and records. The bar rises by itself, and falls only with a stated reason."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pytest_evalgate.gate.attempt import Attempt, Call, model_calls, total_tokens
from pytest_evalgate.gate.baseline import Acceptance, Baseline, CaseBaseline, ModelUse
from pytest_evalgate.gate.changes import Change, baseline_changes, case_changes, new_crashes
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.plan import CaseInfo
from pytest_evalgate.gate.policy import Policy
from pytest_evalgate.gate.sampling import attempts_per_round, has_both_outcomes
from pytest_evalgate.gate.tokens import Billing, mean_tokens

CACHE_CLEARED = "stored replies"  # how the baseline file lists it among the things that a reason waived


class Update(NamedTuple):
    """What an update that isn't refused does."""

    baseline: Baseline | None  # None leaves the old one as it is
    changes: list[Change]


def cases_to_measure(old: Baseline | None, cases: Mapping[str, CaseInfo], policy: Policy) -> tuple[str, ...]:
    """After an edit, only new and edited cases: measuring the others again could record a regression unnoticed."""
    if old is None or not _suite_or_policy_changed(old, cases, policy):
        return tuple(cases)
    touched: set[str] = set()
    for change in case_changes(old.cases, cases):
        touched.update(change.cases)
    return tuple(name for name in cases if name in touched)


def _suite_or_policy_changed(old: Baseline, cases: Mapping[str, CaseInfo], policy: Policy) -> bool:
    return old.policy != policy or bool(case_changes(old.cases, cases))


def plan_update(evidence: Evidence) -> Update:
    plan = evidence.plan
    old = plan.baseline
    new = Baseline(
        policy=plan.policy,
        cases=plan.recorded | _measured_cases(evidence),
        commit=plan.commit,
        models=_model_use(evidence),
        requested_models=tuple(sorted({call.asked_for for call in model_calls(evidence.app_calls)})),
    )

    if old is None:
        changes = [Change("added", lowers_bar=False, cases=plan.selected), *new_crashes({}, new.cases)]
    else:
        new = replace(new, accepted=old.accepted)
        after_an_edit = _suite_or_policy_changed(old, plan.cases, plan.policy)
        if after_an_edit and not plan.is_whole_suite:
            new = _with_figures_kept_from(old, new)
        changes = baseline_changes(old, new)
        if new.score < old.score and not after_an_edit and not plan.accept:
            return Update(None, changes)  # or small drops would pile up

    if plan.accept:
        waived = [change.describe(limit=1000) for change in changes if change.lowers_bar]
        acceptance = Acceptance(plan.accept, plan.date, (*waived, CACHE_CLEARED))
        new = replace(new, accepted=(*new.accepted, acceptance))
    return Update(new, changes)


def _with_figures_kept_from(old: Baseline, new: Baseline) -> Baseline:
    """For an update that left most cases as they were."""
    return replace(
        new,
        commit=old.commit,
        models=old.models or new.models,
        requested_models=tuple(sorted({*old.requested_models, *new.requested_models})),
        has_format_1_scores=old.has_format_1_scores,
    )


def _measured_cases(evidence: Evidence) -> dict[str, CaseBaseline]:
    summary = evidence.summary_so_far
    planned_per_round = attempts_per_round(evidence)
    # Calls from the app's own threads belong to no attempt, but the next estimate must cover them.
    shared_tokens = total_tokens(summary.other_calls) / max(len(evidence.attempts), 1)

    measured = {}
    for name, tally in evidence.tallies.items():
        case = evidence.plan.cases[name]
        attempts = evidence.by_case[name]
        own_tokens = sum(attempt.tokens for attempt in attempts) / len(attempts)
        per_round = 1
        if has_both_outcomes(attempts):
            per_round = planned_per_round.get(name, 1)
        measured[name] = CaseBaseline(
            category=case.category,
            digest=case.digest,
            attempts=tally.attempts,
            passes=tally.passes,
            tokens=round(own_tokens + shared_tokens),
            judge_tokens=total_tokens(summary.judge_calls.get(name, ())),
            per_round=per_round,
            quarantine=case.quarantine,
            answers=_fewest_answers(attempts, has_unowned_calls=bool(model_calls(summary.other_calls))),
            always_asked=tuple(sorted(set.intersection(*(attempt.models_needed for attempt in attempts)))),
            crashes=all(attempt.crashed for attempt in attempts),
        )
    return measured


def _fewest_answers(attempts: Sequence[Attempt], has_unowned_calls: bool) -> int | None:
    fewest = min(attempt.answers for attempt in attempts)
    if fewest == 0 and has_unowned_calls:  # any of those may have been for this case
        return None
    return fewest


def _model_use(evidence: Evidence) -> dict[str, ModelUse]:
    calls_by_model = defaultdict(list)
    for call in evidence.served_calls:
        calls_by_model[call.model].append(call)
    return {model: _use_of(calls) for model, calls in sorted(calls_by_model.items())}


def _use_of(calls: Sequence[Call]) -> ModelUse:
    billing = calls[0].billing or Billing()
    return ModelUse(len(calls), mean_tokens([call.tokens for call in calls]), billing.api, billing.host)
