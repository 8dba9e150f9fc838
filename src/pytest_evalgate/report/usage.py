"""What a run's model calls cost."""

from statistics import median
from typing import NamedTuple

from pytest_evalgate.gate.attempt import total_tokens
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.llm.prices import BilledCall, Cost, total_cost
from pytest_evalgate.wording import count


class Usage(NamedTuple):
    """The app's calls and the judge's. Tokens, cost and latency are of the live ones."""

    live_calls: int
    replayed_calls: int
    tokens: int
    cost: Cost
    median_latency: float | None  # seconds

    @property
    def dollars(self) -> float | None:
        """None where it isn't known. A run with no intercepted call may well have spent money."""
        if self.cost.unpriced or not (self.live_calls or self.replayed_calls):
            return None
        return self.cost.dollars


def measure_usage(evidence: Evidence) -> Usage:
    calls = [call for call in evidence.all_calls if call.was_served]
    live = [call for call in calls if not call.replayed]
    return Usage(
        live_calls=len(live),
        replayed_calls=len(calls) - len(live),
        tokens=total_tokens(live),
        cost=total_cost(BilledCall(call.model, call.tokens, call.billing) for call in live),
        median_latency=median(call.seconds for call in live) if live else None,
    )


def describe_usage(evidence: Evidence, usage: Usage) -> str:
    attempts = count(len(evidence.attempts), "attempt")
    if not usage.live_calls and not usage.replayed_calls:
        if not evidence.attempts or evidence.cases_with_errors:
            return f"{attempts}."
        return f"{attempts}. No model call was intercepted, so budget and replay did not apply."
    calls = f"{count(usage.live_calls, 'live call')}, {usage.replayed_calls:,} replayed"
    tokens = count(usage.tokens, "token")
    if not usage.live_calls:
        return f"{attempts}, {calls}, {tokens}."
    return f"{attempts}, {calls}, {tokens} ({usage.cost}), median latency {usage.median_latency:.2f} s."
