"""From counts of passes to scores, and how far chance alone could move a score.

Scores are exact fractions, so that a drop of exactly the limit always passes. docs/sampling.md gives the formulas, and
benchmarks/noise.py measures what the constants lead to.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from math import comb, sqrt
from typing import NamedTuple

from pytest_evalgate.gate.attempt import Attempt, Outcome


class Tally(NamedTuple):
    """How some attempts of one case ended."""

    passes: int = 0
    failures: int = 0
    errors: int = 0
    doubled_after: int = 0  # an update took as many attempts again after this many, if those were mixed

    @property
    def attempts(self) -> int:
        return self.passes + self.failures + self.errors

    @property
    def graded(self) -> int:
        """The attempts that say something about the app, which an error doesn't."""
        return self.passes + self.failures

    @property
    def is_flaky(self) -> bool:
        return self.passes > 0 and self.failures > 0

    def plus(self, other: "Tally") -> "Tally":
        return Tally(self.passes + other.passes, self.failures + other.failures, self.errors + other.errors)

    def __str__(self) -> str:
        return f"{self.passes}/{self.attempts}"


def tally_of(attempts: Iterable[Attempt]) -> Tally:
    outcomes = [attempt.outcome for attempt in attempts]
    return Tally(outcomes.count(Outcome.PASS), outcomes.count(Outcome.FAIL), outcomes.count(Outcome.ERROR))


@cache
def pass_rate(tally: Tally) -> Fraction:
    """An unbiased estimate of the case's chance to pass.

    An update doubles a case's attempts only if the first half were mixed, so the plain share would lean towards 1/2.
    Among the orders of outcomes that would have been doubled, this is the share that start with a pass.
    """
    passes = tally.passes
    attempts = tally.graded
    samples = tally.doubled_after
    if attempts != 2 * samples or passes in (0, attempts):
        return Fraction(passes, attempts)
    first_half_all_pass = comb(samples, passes - samples) if passes >= samples else 0
    first_half_all_fail = comb(samples, passes)
    starting_with_a_pass = comb(attempts - 1, passes - 1) - first_half_all_pass
    return Fraction(starting_with_a_pass, comb(attempts, passes) - first_half_all_pass - first_half_all_fail)


def mean_score(cases: Iterable[Tally]) -> Fraction:
    """The mean of the cases' pass rates, in points."""
    cases_by_count = Counter(cases)  # fractions are slow, and most cases have the same count
    total = Fraction(0)
    for count, number in cases_by_count.items():
        total += number * pass_rate(count)
    return 100 * total / cases_by_count.total()


# In standard deviations. There are many categories, so each gets fewer false alarms.
OVERALL_Z = 2.5
CATEGORY_Z = 3
# The variance that is assumed on top of what was seen: cases that look steady may not be.
UNSEEN_VARIANCE = 0.5
# In standard errors. Stopping to block needs the wider gap, since a wrong block is remembered for the commit.
CLEAR_PASS = 2.75
CLEAR_CHANGE = 3.5


class CaseMove(NamedTuple):
    """One case in the baseline, and now."""

    before: Tally
    now: Tally
    critical: bool = False  # so it adds no noise
    per_round: int = 1


@dataclass
class Movement:
    """Sums over a group's cases. The unit is one case's worth of score."""

    samples: int  # the baseline's
    cases: int = 0
    noisy_cases: int = 0  # those that aren't critical
    drop: Fraction = Fraction(0)
    baseline_variance: float = 0.0  # of one attempt of each case
    drop_variance: float = 0.0
    squared_rises: float = 0.0
    squared_falls: float = 0.0
    rounds: float = 0.0

    def in_points(self, cases_worth: float | Fraction) -> Fraction:
        return 100 * Fraction(cases_worth) / max(self.cases, 1)

    @property
    def standard_error(self) -> float:
        """The standard error of the drop."""
        if not self.noisy_cases:
            return 0.0
        mean_rounds = self.rounds / self.noisy_cases
        return sqrt(self.drop_variance + UNSEEN_VARIANCE * (1 / mean_rounds + 1 / self.samples))


def movement(moves: Iterable[CaseMove], samples: int) -> Movement:
    total = Movement(samples)
    for move, number in Counter(moves).items():  # most cases are alike
        drop = pass_rate(move.before) - pass_rate(move.now)
        total.cases += number
        total.drop += number * drop
        if move.critical:
            continue
        total.noisy_cases += number
        rate = float(pass_rate(move.before))
        total.baseline_variance += number * rate * (1 - rate)
        total.drop_variance += number * _drop_variance(move, samples)
        if drop > 0:
            total.squared_falls += number * float(drop) ** 2
        else:
            total.squared_rises += number * float(drop) ** 2
        total.rounds += number * move.now.graded / move.per_round
    return total


def _drop_variance(move: CaseMove, samples: int) -> float:
    """If the case's chance to pass were the same on both sides."""
    weight = max(move.before.graded, samples)  # format 1 kept one attempt of a case that had proved steady
    attempts = move.now.graded
    rate = (move.now.passes + float(pass_rate(move.before)) * weight) / (attempts + weight)
    return rate * (1 - rate) * (1 / attempts + 1 / weight)


def baseline_noise(group: Movement, is_category: bool) -> Fraction:
    """How lucky the baseline may have been, in points.

    Only the baseline's own variance counts. If the run's did, an app that became flaky would widen its own limit.
    """
    z = CATEGORY_Z if is_category else OVERALL_Z
    return group.in_points(z * sqrt((group.baseline_variance + UNSEEN_VARIANCE) / group.samples))


def shuffle_noise(category: Movement, suite: Movement, has_gaps: bool = False) -> Fraction:
    """In points: a rewording that moves cases both ways outside a category will do so inside it too.

    With gaps in the evidence, any number of falls may be missing, so this is the most that it could come to.
    """
    cases_outside = suite.noisy_cases - category.noisy_cases
    if not cases_outside:
        return Fraction(0)
    rises = suite.squared_rises - category.squared_rises
    falls = suite.squared_falls - category.squared_falls
    both_ways = rises if has_gaps else min(rises, falls)
    variance = 2 * max(both_ways, 0) * category.noisy_cases / cases_outside
    return category.in_points(CATEGORY_Z * sqrt(variance))
