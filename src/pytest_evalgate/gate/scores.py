"""Where the suite and each category stand against their limits."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import sqrt
from typing import NamedTuple

from pytest_evalgate.gate.baseline import Baseline, CaseBaseline, PassCount, mean_score
from pytest_evalgate.gate.evidence import Evidence, Tally
from pytest_evalgate.gate.policy import exact

Z_95 = 1.96  # standard errors on each side of a 95% interval


@dataclass(frozen=True)
class GroupScore:
    """The score of the whole suite or of one category. All figures are in points."""

    category: str | None  # None for the whole suite
    cases: Sequence[str]
    score: Fraction | None  # of the attempts that passed or failed
    best_case: Fraction  # with errors and missing attempts scored as passes, so that they never break a limit
    baseline: Fraction | None
    max_drop: Fraction
    min_score: Fraction
    standard_error: float  # of the drop

    @property
    def label(self) -> str:
        return self.category or "overall"

    @property
    def headroom(self) -> Fraction:
        """How far the best case is above the nearer limit. Negative if that limit is broken."""
        lowest_allowed = max(self.min_score, (self.baseline or 0) - self.max_drop)
        return self.best_case - lowest_allowed

    @property
    def margin(self) -> float:
        """Half the width of the drop's 95% interval."""
        return Z_95 * self.standard_error


class _CaseScore(NamedTuple):
    """One case's part in a group's score."""

    measured: PassCount | None
    best_case: PassCount
    baseline: PassCount | None
    variance: float


def group_scores(evidence: Evidence) -> list[GroupScore]:
    """The whole suite first, then the critical categories, then the others."""
    plan = evidence.plan
    names = list(plan.selected)
    if plan.mode.is_share:  # the other shards' cases count as missing
        names = list(plan.cases)
    noisy = _is_noisy(evidence)
    scores = {name: _case_score(evidence, name, noisy) for name in names}

    by_category = defaultdict(list)
    for name in names:
        by_category[plan.cases[name].category].append(name)
    categories = sorted(by_category, key=lambda category: (category not in plan.policy.critical, category))

    groups = [_group_score(None, names, scores, max_drop=exact(plan.policy.max_overall_drop), min_score=Fraction(0))]
    for category in categories:
        members = by_category[category]
        max_drop = plan.policy.max_drop(category, len(members))
        groups.append(_group_score(category, members, scores, max_drop, plan.policy.min_score(category)))
    return groups


def _is_noisy(evidence: Evidence) -> bool:
    plan = evidence.plan
    if plan.baseline and plan.baseline.has_flaky_cases:
        return True
    return any(tally.is_flaky and not plan.cases[name].critical for name, tally in evidence.tallies.items())


def _case_score(evidence: Evidence, name: str, noisy: bool) -> _CaseScore:
    plan = evidence.plan
    tally = evidence.tallies.get(name) or Tally()
    recorded = plan.recorded.get(name)
    due = max(tally.attempts, plan.first_round(name))

    measured = None
    variance = 0.0
    if tally.passes or tally.failures:
        measured = (tally.passes, tally.passes + tally.failures)
        if noisy and not plan.cases[name].critical:
            variance = _variance(measured, recorded)
    baseline = recorded.pass_count if recorded else None
    return _CaseScore(measured, (due - tally.failures, due), baseline, variance)


def _group_score(
    category: str | None, names: list[str], scores: dict[str, _CaseScore], max_drop: Fraction, min_score: Fraction
) -> GroupScore:
    if not names:
        return GroupScore(category, names, None, Fraction(100), None, max_drop, min_score, standard_error=0.0)
    cases = [scores[name] for name in names]
    measured = [case.measured for case in cases if case.measured]
    recorded = [case.baseline for case in cases if case.baseline]
    return GroupScore(
        category,
        names,
        score=mean_score(measured) if measured else None,
        best_case=mean_score(case.best_case for case in cases),
        baseline=mean_score(recorded) if len(recorded) == len(cases) else None,
        max_drop=max_drop,
        min_score=min_score,
        standard_error=100 * sqrt(sum(case.variance for case in cases)) / len(cases),
    )


def smallest_standard_error(baseline: Baseline) -> float:
    """The standard error of the overall drop that is left once a gate run has taken every round."""
    variance = sum(_variance(case.pass_count, case) for case in baseline.cases.values())
    return 100 * sqrt(variance) / len(baseline.cases)


def _variance(measured: PassCount, recorded: CaseBaseline | None) -> float:
    """The variance of one case's drop, if its pass rate were the same on both sides."""
    passes, attempts = measured
    if recorded is None:
        return passes * (attempts - passes) / attempts**3
    rate = (passes + recorded.passes) / (attempts + recorded.attempts)
    return rate * (1 - rate) * (1 / attempts + 1 / recorded.attempts)
