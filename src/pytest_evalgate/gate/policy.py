"""The limits that a run is held to."""

from dataclasses import dataclass, field
from fractions import Fraction


def exact(points: float) -> Fraction:
    """The decimal number that the user wrote, not the float nearest to it."""
    return Fraction(str(points))


@dataclass(frozen=True)
class CategoryLimits:
    min_score: float | None = None
    max_drop: float | None = None


@dataclass(frozen=True)
class Policy:
    critical: tuple[str, ...]
    repeat: int
    max_overall_drop: float
    max_category_drop: float
    category: dict[str, CategoryLimits] = field(default_factory=dict)

    def drop_limit(self, category: str, cases: int) -> Fraction:
        """The points that a category of this size may lose."""
        own = self.category.get(category, CategoryLimits()).max_drop
        if own is not None:
            return exact(own)
        if self.max_category_drop == 0:
            return Fraction(0)
        return max(exact(self.max_category_drop), Fraction(100, cases))

    def floor(self, category: str) -> Fraction:
        return exact(self.category.get(category, CategoryLimits()).min_score or 0)
