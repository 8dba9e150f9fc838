"""Where the suite, each category and each named score stand against their limits.

A score is proven fine, proven broken or still in doubt. Sampling goes on while one is in doubt, and the verdict reads
the same figures.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import sqrt
from typing import NamedTuple

from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.policy import OVERALL, Group
from pytest_evalgate.gate.statistics import (
    CLEAR_CHANGE,
    CLEAR_PASS,
    CaseMove,
    Movement,
    Tally,
    Values,
    baseline_noise,
    mean_score,
    movement,
    passes_as_values,
    shuffle_noise,
    summarised,
)

Z_95 = 1.96  # standard errors on each side of a 95% interval


@dataclass(frozen=True)
class GroupScore:
    """One score in this run. All figures are in points."""

    group: Group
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
    moves: Mapping[str, CaseMove]  # of the cases that the baseline has

    @property
    def label(self) -> str:
        return self.group.label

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
    """The whole suite first, then the critical categories, the other categories, and the named scores."""
    plan = evidence.plan
    names = list(plan.selected)
    if plan.mode.is_share:  # the other shards' cases count as missing
        names = list(plan.cases)
    checked = [name for name in names if plan.cases[name].has_checks]
    by_category = defaultdict(list)
    for name in checked:
        by_category[plan.cases[name].category].append(name)
    by_score = defaultdict(list)
    for name in names:
        for score in evidence.scores_of(name):
            by_score[score].append(name)

    passes = _Scorer(evidence, {name: _passes_of(evidence, name) for name in checked})
    groups = [passes.score(OVERALL, checked)]
    for category in sorted(by_category, key=lambda category: (category not in plan.policy.critical, category)):
        groups.append(passes.score(Group("category", category), by_category[category]))
    for score, members in sorted(by_score.items()):
        scorer = _Scorer(evidence, {name: _values_of(evidence, name, score) for name in members})
        groups.append(scorer.score(Group("score", score), members))
    return groups


class _CaseValues(NamedTuple):
    """What one case gave one score."""

    measured: Values | None
    best_case: Values  # with 1 for each error and each missing attempt
    recorded: Values | None
    must_pass: bool = False
    noise_weight: float = 1


def _passes_of(evidence: Evidence, name: str) -> _CaseValues:
    plan = evidence.plan
    tally = evidence.tallies.get(name) or Tally()
    due = max(tally.attempts, plan.first_attempts(name))
    line = plan.recorded.get(name)
    recorded = passes_as_values(line.passes, line.attempts) if line else None
    if recorded and recorded.attempts < plan.baseline_samples:  # format 1 kept one attempt of a steady case
        recorded = recorded._replace(attempts=plan.baseline_samples)
    return _CaseValues(
        measured=passes_as_values(tally.passes, tally.graded) if tally.graded else None,
        best_case=passes_as_values(due - tally.failures, due),
        recorded=recorded,
        must_pass=plan.cases[name].critical,
    )


def _values_of(evidence: Evidence, name: str, score: str) -> _CaseValues:
    plan = evidence.plan
    values = evidence.values_of(name, score)
    due = max(len(evidence.by_case.get(name, ())), plan.first_attempts(name))
    line = plan.recorded.get(name)
    return _CaseValues(
        measured=summarised(values) if values else None,
        best_case=summarised(values + [1.0] * (due - len(values))),
        recorded=dict(line.values()).get(Group("score", score)) if line else None,
        # A critical case has only its repeats, in the baseline and in the run alike.
        noise_weight=max(1, plan.baseline_samples / plan.policy.repeat) ** 2 if plan.cases[name].critical else 1,
    )


class _Scorer:
    """Scores groups of these cases. Each case is counted once, for the suite and for its category."""

    def __init__(self, evidence: Evidence, cases: Mapping[str, _CaseValues]) -> None:
        self._evidence = evidence
        self._plan = plan = evidence.plan
        self._cases = cases
        self._samples = plan.baseline.effective_samples if plan.baseline else plan.policy.samples
        self._moves = {}
        for name, case in cases.items():
            if case.recorded:
                per_round = plan.per_round(name)
                self._moves[name] = CaseMove(
                    case.recorded, case.best_case, case.must_pass, per_round, case.noise_weight
                )
        self._all = movement(self._moves.values(), self._samples)

    def score(self, group: Group, names: Sequence[str]) -> GroupScore:
        policy = self._plan.policy
        moves = {name: self._moves[name] for name in names if name in self._moves}
        moved = movement(moves.values(), self._samples, self._all.step) if group.kind == "category" else self._all
        measured = [values for name in names if (values := self._cases[name].measured)]
        has_a_baseline = bool(names) and len(moves) == len(names)
        return GroupScore(
            group,
            names,
            score=mean_score(measured) if measured else None,
            best_case=mean_score(self._cases[name].best_case for name in names) if names else Fraction(100),
            baseline=mean_score(move.before for move in moves.values()) if has_a_baseline else None,
            drop=moved.in_points(moved.drop),
            limit=policy.limit(group, len(names), self._noise(group, moved)),
            stated_limit=policy.limit(group, len(names)),
            min_score=policy.min_score(group),
            standard_error=float(moved.in_points(moved.standard_error)) if moves else _standard_error_alone(measured),
            is_fully_sampled=self._is_fully_sampled(names),
            moves=moves,
        )

    def _noise(self, group: Group, moved: Movement) -> Fraction:
        noise = baseline_noise(moved, group) if moved.cases else Fraction(0)
        if group.kind != "category":
            return noise
        has_gaps = self._plan.mode.is_share or self._evidence.has_gaps
        return max(noise, shuffle_noise(moved, self._all, has_gaps))

    def _is_fully_sampled(self, names: Sequence[str]) -> bool:
        evidence = self._evidence
        if not self._plan.mode.samples_further:
            return True
        return all(evidence.tallies[name].attempts >= evidence.most_attempts(name) for name in names)


def _standard_error_alone(measured: Sequence[Values]) -> float:
    """The standard error of a score that has no baseline to be compared with."""
    if not measured:
        return 0.0
    return 100 * sqrt(sum(values.variance / values.attempts for values in measured)) / len(measured)
