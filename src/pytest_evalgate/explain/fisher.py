"""Whether one variant passes less often than another."""

from fractions import Fraction
from math import comb
from typing import NamedTuple


class Samples(NamedTuple):
    """Attempts that passed or failed. An error is neither."""

    passes: int = 0
    failures: int = 0

    @property
    def total(self) -> int:
        return self.passes + self.failures

    def plus(self, other: "Samples") -> "Samples":
        return Samples(self.passes + other.passes, self.failures + other.failures)


def p_value(better: Samples, worse: Samples) -> Fraction:
    """Fisher's exact test, one-sided: the chance of so wide a gap, if both passed equally often."""
    both = better.plus(worse)
    ways = 0
    for passes in range(worse.passes + 1):
        ways += comb(both.passes, passes) * comb(both.failures, worse.total - passes)
    return Fraction(ways, comb(both.total, worse.total))
