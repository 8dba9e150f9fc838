"""What a model call is billed for."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Tokens:
    """The tokens of one call, by kind."""

    input: int = 0  # not counting the two cached kinds
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0

    @property
    def all_input(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @property
    def total(self) -> int:
        return self.all_input + self.output


@dataclass(frozen=True, slots=True)
class Billing:
    """What a call's price depends on, besides its model and its tokens."""

    api: str = ""  # the wire format's name
    host: str = ""
    usage: str = ""  # the provider's own figures, as JSON


@dataclass(frozen=True, slots=True)
class Price:
    """A model's dollars per million tokens. It has no cache discount, so it doesn't depend on what ran before."""

    input: float
    output: float

    def of(self, tokens: Tokens) -> float:
        return (tokens.all_input * self.input + tokens.output * self.output) / 1_000_000


def mean_tokens(calls: Sequence[Tokens]) -> Tokens:
    return Tokens(
        input=round(sum(call.input for call in calls) / len(calls)),
        cache_read=round(sum(call.cache_read for call in calls) / len(calls)),
        cache_write=round(sum(call.cache_write for call in calls) / len(calls)),
        output=round(sum(call.output for call in calls) / len(calls)),
    )
