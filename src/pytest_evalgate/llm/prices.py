"""Estimated cost in US dollars, from the prices bundled with genai-prices."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from pytest_evalgate.gate.tokens import Tokens, mean_tokens

SIZE_BAND = 4000  # input tokens


class Cost(NamedTuple):
    """What some calls cost."""

    dollars: float
    unpriced: list[str]  # the models that `dollars` leaves out

    def __str__(self) -> str:
        decimals = 2 if self.dollars >= 0.1 else 4
        amount = f"about ${self.dollars:,.{decimals}f}"
        if not self.unpriced:
            return amount
        unpriced = f"{', '.join(self.unpriced)} unpriced"
        if self.dollars == 0:
            return unpriced
        return f"{amount} plus {unpriced}"


def price(model: str, tokens: Tokens) -> float | None:
    """One call's price, or None for a model that has none."""
    from genai_prices import Usage, calc_price  # half a second, with its first look-up

    usage = Usage(
        input_tokens=tokens.all_input,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        output_tokens=tokens.output,
    )
    try:
        return float(calc_price(usage, model).total_price) or None
    except (LookupError, ValueError):
        return None


def total_cost(calls: Iterable[tuple[str, Tokens]]) -> Cost:
    """`calls` holds each call's model and tokens."""
    # Looking up every call is slow. Some prices rise with a request's size, so only calls of one size are averaged.
    groups = defaultdict(list)
    for model, tokens in calls:
        groups[model, tokens.all_input // SIZE_BAND].append(tokens)

    dollars = 0.0
    unpriced = set()
    for (model, _), group in groups.items():
        each = price(model, mean_tokens(group))
        if each is None:
            unpriced.add(model)
        else:
            dollars += each * len(group)
    return Cost(dollars, sorted(unpriced))
