"""What an attempt costs and how long it takes, in the baseline and now.

Replayed calls count as they did when they were live, and cache discounts don't count. So the figures describe the app,
and not what happened to run before it.
"""

from collections.abc import Iterable, Mapping, Sequence
from math import sqrt
from statistics import fmean, variance
from typing import NamedTuple

from pytest_evalgate.gate.attempt import Call, Price, total_tokens
from pytest_evalgate.gate.baseline import Baseline, Cost
from pytest_evalgate.gate.statistics import CLEAR_CHANGE

NOTICEABLE_SECONDS = 0.05
ROUNDING = 1e-4  # a share: the baseline keeps six digits

Prices = Mapping[str, Price]  # by model


class CostChange(NamedTuple):
    """On the cases that both sides have: in dollars if both are priced, and in tokens otherwise."""

    unit: str
    before: float
    after: float
    standard_error: float

    @property
    def percent(self) -> float:
        return 100 * (self.after / self.before - 1)

    def is_clearly_over(self, max_percent: float) -> bool:
        is_over = self.after > self.before * (1 + max_percent / 100 + ROUNDING)
        return is_over and self.after - self.before > CLEAR_CHANGE * self.standard_error

    def describe(self) -> str:
        return f"{self.unit} per attempt {self.before:.6g} -> {self.after:.6g}"


def dollars_of(calls: Iterable[Call], prices: Prices) -> float | None:
    dollars = 0.0
    for call in calls:
        if not call.tokens.total:
            continue
        if call.model not in prices:
            return None
        dollars += prices[call.model].of(call.tokens)
    return dollars


def mean_if_known(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known and len(known) == len(values) else None


def recorded_costs(baseline: Baseline, prices: Prices) -> dict[str, Cost]:
    """Each case's cost in the baseline. Format 1 kept only tokens, which are priced as its models' mean calls."""
    mean_calls: list[Call] = []
    if any(case.cost is None and case.tokens for case in baseline.cases.values()):
        for model, use in baseline.models.items():
            mean_calls += [Call(model, use.mean)] * use.calls
    dollars = dollars_of(mean_calls, prices)
    tokens = total_tokens(mean_calls)

    costs = {}
    for name, case in baseline.cases.items():
        if case.cost:
            costs[name] = case.cost
        elif case.tokens:
            costs[name] = Cost(case.tokens, case.tokens * dollars / tokens if dollars and tokens else None)
        else:  # it took no time worth a figure, unless format 1 only didn't say
            costs[name] = Cost(0, 0.0, None if baseline.has_format_1_scores else 0.0, spread=0.0)
    return costs


def per_attempt(costs: Sequence[Cost]) -> Cost:
    seconds = mean_if_known([cost.seconds for cost in costs])
    if not any(cost.tokens for cost in costs):  # with no intercepted call, the cost isn't known
        return Cost(seconds=seconds)
    return Cost(fmean(cost.tokens for cost in costs), mean_if_known([cost.dollars for cost in costs]), seconds)


def cost_change(
    before: Mapping[str, Cost], after: Mapping[str, Cost], attempts: Mapping[str, tuple[int, int]]
) -> CostChange | None:
    """`attempts` names the cases to compare, with how many each had before and after."""
    pairs = [(before[name], after[name]) for name in attempts]
    if not any(old.tokens for old, _ in pairs):
        return None
    is_priced = all(old.dollars is not None and new.dollars is not None for old, new in pairs)
    olds = [(old.dollars or 0.0) if is_priced else old.tokens for old, _ in pairs]
    news = [(new.dollars or 0.0) if is_priced else new.tokens for _, new in pairs]

    # Where the attempts' own spread isn't on record, the differences between the cases stand in for it.
    differences = [new - old for old, new in zip(olds, news, strict=True)]
    stand_in = variance(differences) if len(differences) > 1 else 0.0
    total_variance = 0.0
    for (old, new), old_mean, new_mean, (tries_before, tries_now) in zip(
        pairs, olds, news, attempts.values(), strict=True
    ):
        if old.spread is None:
            total_variance += stand_in
            continue
        old_variance = (old.spread * old_mean) ** 2
        new_variance = max(old_variance, ((new.spread or 0) * new_mean) ** 2)
        total_variance += old_variance / tries_before + new_variance / tries_now
    return CostChange("dollars" if is_priced else "tokens", fmean(olds), fmean(news), sqrt(total_variance) / len(pairs))


def change_on_record(old: Baseline, new: Baseline) -> CostChange | None:
    attempts = {}
    for name, case in new.cases.items():
        if name in old.cases and old.cases[name].digest == case.digest:
            attempts[name] = (old.cases[name].attempts, case.attempts)
    prices = old.prices | new.prices
    return cost_change(recorded_costs(old, prices), recorded_costs(new, prices), attempts)
