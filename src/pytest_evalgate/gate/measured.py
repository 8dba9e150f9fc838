"""The baseline that an update's attempts amount to, before any rule decides what of it is recorded.

Figures are rounded, so that a line changes only when its case does.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pytest_evalgate.gate.attempt import Attempt, Billing, Call, Price, mean_tokens, model_calls, total_tokens
from pytest_evalgate.gate.baseline import FLAKY_PER_ROUND, Baseline, CaseBaseline, Cost, ModelUse, RecordedScore
from pytest_evalgate.gate.cost import NOTICEABLE_SECONDS
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.policy import JUDGED
from pytest_evalgate.gate.run_cost import run_costs
from pytest_evalgate.gate.statistics import PLACES, summarised


def measured_baseline(evidence: Evidence) -> Baseline:
    """The cases that the update left out keep their lines."""
    plan = evidence.plan
    return Baseline(
        policy=replace(plan.policy, samples=plan.samples),
        cases=plan.recorded | _measured_cases(evidence),
        commit=plan.commit,
        models=_model_use(evidence),
        accepted=plan.baseline.accepted if plan.baseline else (),
        requested_models=tuple(sorted({call.asked_for for call in model_calls(evidence.app_calls)})),
    )


def _measured_cases(evidence: Evidence) -> dict[str, CaseBaseline]:
    summary = evidence.summary_so_far
    # Calls from the app's own threads belong to no attempt, but the next estimate must cover them.
    shared_tokens = total_tokens(summary.other_calls) / max(len(evidence.attempts), 1)

    costs = run_costs(evidence)
    measured = {}
    for name, tally in evidence.tallies.items():
        case = evidence.plan.cases[name]
        attempts = evidence.by_case[name]
        if case.critical:  # attempts that cleared a slip would only change its line
            tally = tally._replace(passes=min(tally.passes, evidence.plan.repeat))
        scores = evidence.scores_of(name)
        rulings = len(attempts) if JUDGED.name in scores else 1
        own_tokens = sum(attempt.tokens for attempt in attempts) / len(attempts)
        measured[name] = CaseBaseline(
            category=case.category,
            digest=case.digest,
            attempts=tally.attempts,
            passes=tally.passes,
            tokens=round(own_tokens + shared_tokens),
            judge_tokens=total_tokens(summary.judge_calls.get(name, ())) // rulings,
            per_round=FLAKY_PER_ROUND if tally.is_flaky else 1,
            quarantine=case.quarantine,
            answers=_fewest_answers(attempts, has_unowned_calls=bool(model_calls(summary.other_calls))),
            always_asked=tuple(sorted(set.intersection(*(attempt.models_needed for attempt in attempts)))),
            crashes=all(attempt.crashed for attempt in attempts),
            marked_critical=case.marked_critical,
            cost=_as_recorded(costs[name]),
            has_checks=case.has_checks,
            scores={score: _recorded_score(evidence.values_of(name, score)) for score in scores} or None,
        )
    return measured


def _recorded_score(values: Sequence[float]) -> RecordedScore:
    summary = summarised(values)
    return RecordedScore(summary.attempts, float(round(summary.mean, PLACES)), round(summary.variance, 2 * PLACES))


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
