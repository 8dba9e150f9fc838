"""What each case cost in this run, and how that compares with the baseline.

It is apart from `cost.py` because it reads the evidence, which two baselines are compared without.
"""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean

from pytest_evalgate.gate.attempt import Attempt, Outcome, model_calls, total_tokens
from pytest_evalgate.gate.baseline import Cost
from pytest_evalgate.gate.cost import CostChange, Prices, cost_change, dollars_of, mean_if_known, recorded_costs
from pytest_evalgate.gate.evidence import Evidence


def run_costs(evidence: Evidence) -> dict[str, Cost]:
    """Each case's cost in this run. Replayed calls count as they were recorded, and errors don't count."""
    prices = evidence.summary_so_far.prices
    # Calls from the app's own threads are shared out. Embeddings among them may be an index that is built once.
    unowned = model_calls(evidence.summary_so_far.other_calls)
    share = 1 / max(len(evidence.attempts), 1)
    shared_dollars = dollars_of(unowned, prices)
    shared = Cost(share * total_tokens(unowned), None if shared_dollars is None else share * shared_dollars)

    costs = {}
    for name, attempts in evidence.by_case.items():
        counted = [attempt for attempt in attempts if attempt.outcome != Outcome.ERROR]
        if counted:
            costs[name] = _cost_of_case(counted, _seconds_of(counted), prices, shared)
    return costs


def _seconds_of(attempts: Sequence[Attempt]) -> float | None:
    """Only a case's first attempt is timed, since every kind of run makes that one under the same load.

    An update makes its further samples all at once, and they may then queue in the app's own pool of connections.
    """
    return attempts[0].live_seconds


def _cost_of_case(attempts: Sequence[Attempt], seconds: float | None, prices: Prices, shared: Cost) -> Cost:
    if not shared.tokens and not any(attempt.calls for attempt in attempts):
        return Cost(0, 0.0, seconds, spread=0.0)
    tokens = [float(attempt.tokens) for attempt in attempts]
    dollars = [dollars_of(attempt.calls, prices) for attempt in attempts]
    mean_dollars = mean_if_known(dollars)
    if mean_dollars is None or shared.dollars is None:
        return Cost(fmean(tokens) + shared.tokens, None, seconds, _spread(tokens))
    spread = _spread([each or 0.0 for each in dollars])
    return Cost(fmean(tokens) + shared.tokens, mean_dollars + shared.dollars, seconds, spread)


def _spread(values: Sequence[float]) -> float | None:
    if len(values) < 2:
        return None
    mean = fmean(values)
    if mean == 0:
        return 0.0
    return sqrt(sum((value - mean) ** 2 for value in values) / (len(values) - 1)) / mean


def change_in_run(evidence: Evidence) -> CostChange | None:
    plan = evidence.plan
    if plan.baseline is None:
        return None
    now = run_costs(evidence)
    attempts = {
        name: (plan.recorded[name].attempts, len(evidence.by_case[name])) for name in now if name in plan.recorded
    }
    return cost_change(recorded_costs(plan.baseline, evidence.summary_so_far.prices), now, attempts)
