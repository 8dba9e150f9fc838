"""What attempts should cost, in tokens, before they are made."""

from collections.abc import Iterable
from dataclasses import dataclass

from pytest_evalgate.gate.plan import RunPlan


@dataclass(frozen=True)
class Estimate:
    """The expected size of the attempts that a run makes whatever happens."""

    attempts: int
    app_tokens: int
    judge_tokens: int
    unknown_cases: int  # with nothing to estimate from

    @property
    def tokens(self) -> int:
        return self.app_tokens + self.judge_tokens


def estimate(plan: RunPlan, names: Iterable[str]) -> Estimate:
    """The first attempts of these cases and their rubrics, summed."""
    typical = _typical_tokens(plan)
    attempts = app_tokens = judge_tokens = unknown_cases = 0
    for name in names:
        recorded = plan.recorded.get(name)
        first_attempts = plan.first_attempts(name)
        attempts += first_attempts

        if recorded and plan.baseline_models:
            app_tokens += first_attempts * recorded.tokens
        elif typical is not None:
            app_tokens += first_attempts * typical
        else:
            unknown_cases += 1

        if not plan.cases[name].judged:
            continue
        if recorded and recorded.judge_tokens:
            judge_tokens += recorded.judge_tokens
        elif typical is not None:
            judge_tokens += typical
    return Estimate(attempts, app_tokens, judge_tokens, unknown_cases)


def _typical_tokens(plan: RunPlan) -> int | None:
    """For an attempt that the baseline has no figure for."""
    if plan.estimated_tokens is not None:
        return plan.estimated_tokens
    if plan.baseline is None or not plan.baseline.models:
        return None
    cases = plan.baseline.cases.values()
    return sum(case.tokens for case in cases) // len(cases)


def own_budget(plan: RunPlan) -> int | None:
    """The tokens that this run may spend. Shards divide the budget as they divide the estimate."""
    if plan.budget is None or plan.shard is None:
        return plan.budget
    whole_suite = estimate(plan, plan.cases).tokens
    if whole_suite == 0:
        _, shards = plan.shard
        return plan.budget // shards
    return plan.budget * estimate(plan, plan.selected).tokens // whole_suite
