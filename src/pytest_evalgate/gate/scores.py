"""Where the suite and each category stand against their limits.

A score is proven fine, proven broken or still in doubt. Sampling goes on while one is in doubt, and the verdict reads
the same figures.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import sqrt

from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.statistics import (
    CLEAR_CHANGE,
    CLEAR_PASS,
    CaseMove,
    Movement,
    Tally,
    baseline_noise,
    mean_score,
    movement,
    shuffle_noise,
)

Z_95 = 1.96  # standard errors on each side of a 95% interval


@dataclass(frozen=True)
class GroupScore:
    """The score of the whole suite or of one category. All figures are in points."""

    category: str | None  # None for the whole suite
    cases: Sequence[str]
    score: Fraction | None  # of the attempts that passed or failed
    best_case: Fraction  # with errors and missing attempts scored as passes, so that they never break a limit
    baseline: Fraction | None
    drop: Fraction  # from the baseline to the best case, on the cases that the baseline has
    limit: Fraction  # on the drop
    stated_limit: Fraction  # before any noise widened it
    min_score: Fraction
    standard_error: float  # of the drop
    is_fully_sampled: bool  # so the limit alone decides

    @property
    def label(self) -> str:
        return self.category or "overall"

    @property
    def margin(self) -> float:
        """Half the width of the drop's 95% interval."""
        return Z_95 * self.standard_error

    @property
    def is_saved_by_noise(self) -> bool:
        return self.stated_limit < self.drop <= self.limit

    @property
    def is_past_a_limit(self) -> bool:
        return self.drop > self.limit or self.best_case < self.min_score

    @property
    def is_proven_broken(self) -> bool:
        no_change_is_ruled_out = self.drop > CLEAR_CHANGE * self.standard_error
        return self.is_past_a_limit and (self.is_fully_sampled or no_change_is_ruled_out)

    @property
    def is_proven_fine(self) -> bool:
        if self.is_past_a_limit:
            return False
        if self.is_fully_sampled or self.drop <= 0:
            return True
        allowed = self.limit
        if self.min_score and self.baseline is not None:
            allowed = min(allowed, self.baseline - self.min_score)
        return self.drop + CLEAR_PASS * self.standard_error < 2 * allowed

    @property
    def is_clearly_better(self) -> bool:
        return -self.drop > self.limit and -self.drop > CLEAR_CHANGE * self.standard_error


def group_scores(evidence: Evidence) -> list[GroupScore]:
    """The whole suite first, then the critical categories, then the others."""
    plan = evidence.plan
    names = list(plan.selected)
    if plan.mode.is_share:  # the other shards' cases count as missing
        names = list(plan.cases)
    by_category = defaultdict(list)
    for name in names:
        by_category[plan.cases[name].category].append(name)
    categories = sorted(by_category, key=lambda category: (category not in plan.policy.critical, category))

    scorer = _Scorer(evidence, names)
    return [scorer.score(None, names), *(scorer.score(category, by_category[category]) for category in categories)]


class _Scorer:
    """Counts each case once, for the suite and for its category."""

    def __init__(self, evidence: Evidence, names: Sequence[str]) -> None:
        self._evidence = evidence
        self._plan = evidence.plan
        self._measured: dict[str, Tally] = {}
        self._best_case: dict[str, Tally] = {}
        self._moves: dict[str, CaseMove] = {}
        for name in names:
            self._count(name)
        self._suite = self._movement(names)

    def _count(self, name: str) -> None:
        plan = self._plan
        tally = self._evidence.tallies.get(name) or Tally()
        samples = plan.samples_taken(name)
        if tally.passes or tally.failures:
            self._measured[name] = Tally(tally.passes, tally.failures, doubled_after=samples)
        due = max(tally.attempts, plan.first_attempts(name))
        self._best_case[name] = Tally(due - tally.failures, tally.failures, doubled_after=samples)
        recorded = plan.recorded.get(name)
        if recorded:
            critical = plan.cases[name].critical
            self._moves[name] = CaseMove(recorded.tally, self._best_case[name], critical, plan.per_round(name))

    def _movement(self, names: Sequence[str]) -> Movement:
        return movement((self._moves[name] for name in names if name in self._moves), self._plan.baseline_samples)

    def score(self, category: str | None, names: Sequence[str]) -> GroupScore:
        moved = self._movement(names) if category else self._suite
        measured = [self._measured[name] for name in names if name in self._measured]
        baseline = None
        standard_error = _standard_error_alone(measured)
        if names and moved.cases == len(names):
            baseline = mean_score(self._moves[name].before for name in names)
        if moved.cases:
            standard_error = float(moved.in_points(moved.standard_error))

        return GroupScore(
            category,
            names,
            score=mean_score(measured) if measured else None,
            best_case=mean_score(self._best_case[name] for name in names) if names else Fraction(100),
            baseline=baseline,
            drop=moved.in_points(moved.drop),
            limit=self._limit(category, len(names), moved),
            stated_limit=self._plan.policy.limit(category, len(names)),
            min_score=self._plan.policy.min_score(category),
            standard_error=standard_error,
            is_fully_sampled=self._is_fully_sampled(names),
        )

    def _limit(self, category: str | None, cases: int, moved: Movement) -> Fraction:
        plan = self._plan
        noise = Fraction(0)
        if moved.cases:
            noise = baseline_noise(moved, is_category=category is not None)
        if category:
            has_gaps = plan.mode.is_share or self._evidence.has_gaps
            noise = max(noise, shuffle_noise(moved, self._suite, has_gaps))
        return plan.policy.limit(category, cases, noise)

    def _is_fully_sampled(self, names: Sequence[str]) -> bool:
        evidence = self._evidence
        plan = self._plan
        if not plan.mode.samples_further:
            return True
        return all(evidence.tallies[name].attempts >= evidence.most_attempts(name) for name in names)


def _standard_error_alone(measured: Sequence[Tally]) -> float:
    """The standard error of a score that has no baseline to be compared with."""
    if not measured:
        return 0.0
    variance = sum(tally.passes * tally.failures / tally.graded**3 for tally in measured)
    return 100 * sqrt(variance) / len(measured)
