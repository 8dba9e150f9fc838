"""What a run's model calls cost."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from pytest_evalgate.gate.attempt import Call, total_tokens
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.tokens import Billing, Tokens
from pytest_evalgate.llm.prices import BilledCall, Cost, total_cost
from pytest_evalgate.wording import count


class Usage(NamedTuple):
    """The app's calls and the judge's. Tokens, cost and latency are of the live ones."""

    live_calls: int
    replayed_calls: int
    tokens: int
    cost: Cost
    median_latency: float | None  # seconds
    cached_tokens: int  # read from the provider's prompt cache
    saved_dollars: float  # by that cache, less what its writes cost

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
        cached_tokens=sum(call.tokens.cache_read for call in live),
        saved_dollars=_saved_by_prompt_caching(live),
        median_latency=median(call.seconds for call in live) if live else None,
    )


def _saved_by_prompt_caching(calls: Sequence[Call]) -> float:
    """Both sides are priced from our own counts, so that nothing else differs between them."""
    cached = []
    uncached = []
    for call in calls:
        if call.tokens.cache_read or call.tokens.cache_write:
            billing = Billing(call.billing.api, call.billing.host) if call.billing else None
            cached.append(BilledCall(call.model, call.tokens, billing))
            uncached.append(BilledCall(call.model, Tokens(call.tokens.all_input, output=call.tokens.output), billing))
    return total_cost(uncached).dollars - total_cost(cached).dollars


def _describe_saving(usage: Usage) -> str:
    if usage.saved_dollars > 0:
        share = usage.saved_dollars / (usage.saved_dollars + usage.cost.dollars)
        return f" Prompt caching saved {Cost(usage.saved_dollars, [])} ({share:.0%})."
    if usage.cached_tokens:
        return f" {usage.cached_tokens:,} of the tokens came from the provider's prompt cache."
    return ""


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
    latency = f"median latency {usage.median_latency:.2f} s"
    return f"{attempts}, {calls}, {tokens} ({usage.cost}), {latency}.{_describe_saving(usage)}"
