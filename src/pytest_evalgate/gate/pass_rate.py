"""From counts of passes to rates and scores, in exact arithmetic."""

from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from functools import cache
from math import comb

# Passes, attempts, and the `samples` of the update that made them, or 0 for a plain count.
PassCount = tuple[int, int, int]


@cache
def pass_rate(count: PassCount) -> Fraction:
    """An unbiased estimate of the case's chance to pass.

    An update doubles a case's attempts only if the first half were mixed, so the plain share would lean towards 1/2.
    Among the orders of outcomes that would have been doubled, this is the share that start with a pass.
    """
    passes, attempts, samples = count
    if attempts != 2 * samples or passes in (0, attempts):
        return Fraction(passes, attempts)
    first_half_all_pass = comb(samples, passes - samples) if passes >= samples else 0
    first_half_all_fail = comb(samples, passes)
    starting_with_a_pass = comb(attempts - 1, passes - 1) - first_half_all_pass
    return Fraction(starting_with_a_pass, comb(attempts, passes) - first_half_all_pass - first_half_all_fail)


def mean_score(cases: Iterable[PassCount]) -> Fraction:
    """The mean of the cases' pass rates, in points."""
    cases_by_count = Counter(cases)  # fractions are slow, and most cases have the same count
    total = Fraction(0)
    for count, number in cases_by_count.items():
        total += number * pass_rate(count)
    return 100 * total / cases_by_count.total()
