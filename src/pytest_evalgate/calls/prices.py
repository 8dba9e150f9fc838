"""Estimated cost in US dollars, from the prices bundled with genai-prices."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from pytest_evalgate.gate.baseline import Tokens


class Cost(NamedTuple):
    dollars: float
    unpriced: list[str]  # models that `dollars` leaves out

    def __str__(self) -> str:
        unpriced = [f"{', '.join(self.unpriced)} unpriced"] if self.unpriced else []
        amount = f"about ${self.dollars:,.2f}" if self.dollars >= 0.1 else f"about ${self.dollars:.4f}"
        return " plus ".join([amount] * (self.dollars > 0 or not unpriced) + unpriced)


def price(model: str, tokens: Tokens) -> float | None:
    """One call's price; None for a model that has none."""
    from genai_prices import Usage, calc_price  # half a second, with its first look-up

    usage = Usage(
        input_tokens=tokens.total - tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        output_tokens=tokens.output,
    )
    try:
        return float(calc_price(usage, model).total_price) or None
    except (LookupError, ValueError):
        return None


def cost(calls: Iterable[tuple[str, Tokens]], times: float = 1) -> Cost:
    # Some prices rise with the size of the request, so only calls of about one size are averaged.
    groups = defaultdict(list)
    for model, tokens in calls:
        groups[model, (tokens.total - tokens.output) // 4000].append(tokens)
    prices = [(model, price(model, Tokens.mean(group)), len(group)) for (model, _), group in groups.items()]
    unpriced = sorted({model for model, each, _ in prices if each is None})
    return Cost(times * sum((each or 0) * number for _, each, number in prices), unpriced)
