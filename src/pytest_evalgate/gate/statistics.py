"""From the values of attempts to scores, and how far chance alone could move a score. A pass is the value 1.

Scores are exact fractions, so that a drop of exactly the limit always passes. docs/sampling.md gives the formulas, and
benchmarks/noise.py measures what the constants lead to.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from math import sqrt
from typing import NamedTuple

from pytest_evalgate.gate.attempt import Attempt, Outcome
from pytest_evalgate.gate.policy import OVERALL, Group


class Tally(NamedTuple):
    """How some attempts of one case ended."""

    passes: int = 0
    failures: int = 0
    errors: int = 0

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

    def plus(self, other: Tally) -> Tally:
        return Tally(self.passes + other.passes, self.failures + other.failures, self.errors + other.errors)

    def __str__(self) -> str:
        return f"{self.passes}/{self.attempts}"


def tally_of(attempts: Iterable[Attempt]) -> Tally:
    outcomes = [attempt.outcome for attempt in attempts]
    return Tally(outcomes.count(Outcome.PASS), outcomes.count(Outcome.FAIL), outcomes.count(Outcome.ERROR))


class Values(NamedTuple):
    """What some attempts of one case gave one score, each from 0 to 1."""

    attempts: int
    mean: Fraction
    variance: float
    lowest: float = 0.0  # a baseline doesn't keep it


@cache
def passes_as_values(passes: int, attempts: int) -> Values:
    mean = Fraction(passes, attempts)
    return Values(attempts, mean, float(mean * (1 - mean)), lowest=float(passes == attempts))


PLACES = 4  # that values are rounded to


def summarised(values: Sequence[float]) -> Values:
    mean = Fraction(sum(round(value * 10**PLACES) for value in values), len(values) * 10**PLACES)
    variance = 0.0 if min(values) == max(values) else sum((value - float(mean)) ** 2 for value in values) / len(values)
    return Values(len(values), mean, variance, min(values))


def mean_score(cases: Iterable[Values]) -> Fraction:
    """The mean of the cases' means, in points."""
    cases_by_values = Counter(cases)  # fractions are slow, and most cases are alike
    total = sum((number * values.mean for values, number in cases_by_values.items()), Fraction(0))
    return 100 * total / cases_by_values.total()


# In standard deviations. There are many scores besides the suite's pass rate, so each gets fewer false alarms.
OVERALL_Z = 2.75
OTHER_Z = 4
SHUFFLE_Z = 3
# Cases that look steady may not be. So this much of the largest fall, squared, is added to the variance that was seen.
UNSEEN_VARIANCE = 0.5
# In standard errors. Stopping to block needs the wider gap, since a wrong block is remembered for the commit.
CLEAR_PASS = 2.75
CLEAR_CHANGE = 3.5


class CaseMove(NamedTuple):
    """One case in the baseline, and now."""

    before: Values
    now: Values
    must_pass: bool = False  # so it adds no noise to a pass rate
    per_round: int = 1
    noise_weight: float = 1  # more for a case that has fewer attempts than the others


@dataclass
class Movement:
    """Sums over a group's cases. The unit is one case's worth of score."""

    samples: float  # the baseline's
    cases: int = 0
    noisy_cases: int = 0
    drop: Fraction = Fraction(0)
    step: float = 0.0  # the most that any one attempt fell below its case's mean in the baseline
    baseline_variance: float = 0.0  # of one attempt of each case
    drop_variance: float = 0.0
    squared_rises: float = 0.0
    squared_falls: float = 0.0
    rounds: float = 0.0

    def in_points(self, cases_worth: float | Fraction) -> Fraction:
        return 100 * Fraction(cases_worth) / max(self.cases, 1)

    @property
    def unseen_variance(self) -> float:
        return UNSEEN_VARIANCE * self.step**2

    @property
    def standard_error(self) -> float:
        """The standard error of the drop."""
        if not self.noisy_cases:
            return 0.0
        mean_rounds = self.rounds / self.noisy_cases
        return sqrt(self.drop_variance + self.unseen_variance * (1 / mean_rounds + 1 / self.samples))


def movement(moves: Iterable[CaseMove], samples: float, least_step: float = 0.0) -> Movement:
    total = Movement(samples, step=least_step)
    for move, number in Counter(moves).items():  # most cases are alike
        drop = move.before.mean - move.now.mean
        total.cases += number
        total.drop += number * drop
        total.step = max(total.step, float(move.before.mean) - move.now.lowest)
        if move.must_pass:
            continue
        total.noisy_cases += number
        total.baseline_variance += number * move.noise_weight * move.before.variance
        total.drop_variance += number * _drop_variance(move)
        if drop > 0:
            total.squared_falls += number * float(drop) ** 2
        else:
            total.squared_rises += number * float(drop) ** 2
        total.rounds += number * move.now.attempts / move.per_round
    return total


def _drop_variance(move: CaseMove) -> float:
    """If the attempts on both sides came from one distribution."""
    before, now = move.before, move.now
    attempts = before.attempts + now.attempts
    within = (before.attempts * before.variance + now.attempts * now.variance) / attempts
    between = before.attempts * now.attempts * float(before.mean - now.mean) ** 2 / attempts**2
    return (within + between) * (1 / now.attempts + 1 / before.attempts)


def baseline_noise(moved: Movement, group: Group) -> Fraction:
    """How lucky the baseline may have been, in points.

    Only the baseline's own variance counts. If the run's did, an app that became flaky would widen its own limit.
    """
    # At OTHER_Z, the noise is more than any one case's fall. A score with one case could then never block.
    has_one_case = group.kind == "score" and moved.cases == 1
    z = OVERALL_Z if group == OVERALL or has_one_case else OTHER_Z
    return moved.in_points(z * sqrt((moved.baseline_variance + moved.unseen_variance) / moved.samples))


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
    return category.in_points(SHUFFLE_Z * sqrt(variance))
