"""The limits that a run is held to."""

from dataclasses import dataclass, field
from fractions import Fraction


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
    """The settings that take a stated reason to loosen."""

    critical: tuple[str, ...]
    repeat: int
    max_overall_drop: float
    max_category_drop: float
    category: dict[str, CategoryLimits] = field(default_factory=dict)

    def max_drop(self, category: str, cases: int) -> Fraction:
        """The points that a category of this many cases may lose."""
        written = self.category.get(category, CategoryLimits()).max_drop
        if written is not None:
            return exact(written)
        if self.max_category_drop == 0:
            return Fraction(0)
        one_case = Fraction(100, cases)
        return max(exact(self.max_category_drop), one_case)

    def min_score(self, category: str) -> Fraction:
        written = self.category.get(category, CategoryLimits()).min_score
        return exact(written or 0)
