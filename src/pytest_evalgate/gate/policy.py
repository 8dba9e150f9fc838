"""The limits that a run is held to.

They are the settings that take a stated reason to loosen, so the baseline keeps a copy. A limit that the user wrote is
exact. One that was left out widens to the suite's noise.
"""

from dataclasses import dataclass, field
from fractions import Fraction
from math import ceil
from typing import Literal, NamedTuple

DEFAULT_OVERALL_DROP = 1  # points
DEFAULT_CATEGORY_DROP = 10
DEFAULT_SAMPLES = 6
FEWEST_SAMPLES = 5
CLEARING_ATTEMPTS = 20  # that must all pass, to clear a critical case that slipped
ROUNDS_PER_SAMPLE = Fraction(8, 5)


class Group(NamedTuple):
    """What a score is of: the passes of the whole suite or of a category, or the values of a named score."""

    kind: Literal["overall", "category", "score"]
    name: str = ""

    @property
    def label(self) -> str:
        """As reports show it."""
        if self == JUDGED:
            return "judged rate"
        return self.mention if self.kind == "score" else self.name or "overall"

    @property
    def mention(self) -> str:
        """As a reason names it."""
        return f"{self.kind}:{self.name}"


OVERALL = Group("overall")
JUDGED = Group("score", "judged")


def exact(points: float) -> Fraction:
    """The decimal number that the user wrote, not the float nearest to it."""
    return Fraction(str(points))


@dataclass(frozen=True)
class CategoryLimits:
    """The limits written for one category or named score, in points."""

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
    score: dict[str, CategoryLimits] = field(default_factory=dict)
    max_judged_drop: float | None = None
    judge: str = ""  # empty while it only advises

    def limits_of(self, group: Group) -> CategoryLimits:
        if group == OVERALL:
            return CategoryLimits(max_drop=self.max_overall_drop)
        if group == JUDGED:
            return CategoryLimits(max_drop=self.max_judged_drop)
        tables = self.category if group.kind == "category" else self.score
        return tables.get(group.name, CategoryLimits())

    def written_limit(self, group: Group) -> Fraction | None:
        """The points that the group may lose."""
        written = self.limits_of(group).max_drop
        if written is None and group.kind == "category":
            written = self.max_category_drop
        return None if written is None else exact(written)

    def limit(self, group: Group, cases: int, noise: Fraction = Fraction(0)) -> Fraction:
        """A written limit is exact, and a default one widens to the noise. No single ruling of the judge can block."""
        written = self.written_limit(group)
        if written is None:
            return max(default_limit(group, cases), noise)
        if group == JUDGED:
            return max(written, Fraction(100, cases), noise)
        return written

    def min_score(self, group: Group) -> Fraction:
        return exact(self.limits_of(group).min_score or 0)


def default_limit(group: Group, cases: int) -> Fraction:
    if group.kind != "category":
        return Fraction(DEFAULT_OVERALL_DROP)
    one_case = Fraction(100, cases)
    return max(Fraction(DEFAULT_CATEGORY_DROP), one_case)


def most_rounds(samples: int) -> int:
    return ceil(ROUNDS_PER_SAMPLE * samples)
