"""The limits that a run is held to.

They are the settings that take a stated reason to loosen, so the baseline keeps a copy. A limit that the user wrote is
exact. One that was left out widens to the suite's noise.
"""

from dataclasses import dataclass, field
from fractions import Fraction
from math import ceil

DEFAULT_OVERALL_DROP = 1  # points
DEFAULT_CATEGORY_DROP = 10
DEFAULT_SAMPLES = 5
FEWEST_SAMPLES = 5
CLEARING_ATTEMPTS = 20  # that must all pass, to clear a critical case that slipped
GATE_ROUNDS = 8  # at the default `samples`


def exact(points: float) -> Fraction:
    """The decimal number that the user wrote, not the float nearest to it."""
    return Fraction(str(points))


@dataclass(frozen=True)
class CategoryLimits:
    """The limits written for one category, in points."""

    min_score: float | None = None
    max_drop: float | None = None


@dataclass(frozen=True)
class Policy:
    """The settings that take a stated reason to loosen. A limit is None unless the user wrote it."""

    critical: tuple[str, ...]
    repeat: int
    max_overall_drop: float | None = None
    max_category_drop: float | None = None
    category: dict[str, CategoryLimits] = field(default_factory=dict)
    samples: int = DEFAULT_SAMPLES
    max_cost_rise: float | None = None  # percent
    confirm_failures: bool = False

    def limits_of(self, category: str) -> CategoryLimits:
        return self.category.get(category, CategoryLimits())

    def written_limit(self, category: str | None) -> Fraction | None:
        """The points that a category, or the whole suite, may lose."""
        if category is None:
            written = self.max_overall_drop
        elif self.limits_of(category).max_drop is None:
            written = self.max_category_drop
        else:
            written = self.limits_of(category).max_drop
        return None if written is None else exact(written)

    def limit(self, category: str | None, cases: int, noise: Fraction = Fraction(0)) -> Fraction:
        """A written limit is exact. A default one widens to the noise."""
        written = self.written_limit(category)
        if written is not None:
            return written
        return max(default_limit(category, cases), noise)

    def min_score(self, category: str | None) -> Fraction:
        if category is None:
            return Fraction(0)
        return exact(self.limits_of(category).min_score or 0)


def default_limit(category: str | None, cases: int) -> Fraction:
    if category is None:
        return Fraction(DEFAULT_OVERALL_DROP)
    one_case = Fraction(100, cases)
    return max(Fraction(DEFAULT_CATEGORY_DROP), one_case)


def most_rounds(samples: int) -> int:
    return ceil(GATE_ROUNDS * samples / DEFAULT_SAMPLES)
