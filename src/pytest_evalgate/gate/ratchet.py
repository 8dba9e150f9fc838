"""Compare two measurements of the suite. Keeping each one that is no lower would keep the luckiest."""

from collections import defaultdict
from fractions import Fraction
from typing import NamedTuple

from pytest_evalgate.gate.baseline import Baseline
from pytest_evalgate.gate.noise import CaseMove, baseline_noise, movement, shuffle_noise
from pytest_evalgate.gate.pass_rate import mean_score


class ScoreShift(NamedTuple):
    """The suite or one category in two baselines, in points."""

    category: str | None
    cases: int
    before: Fraction
    after: Fraction
    noise: Fraction

    @property
    def drop(self) -> Fraction:
        return self.before - self.after


def compare(old: Baseline, new: Baseline) -> list[ScoreShift]:
    """The whole suite first. Only cases that both measured count, so that adding hard ones lowers nothing."""
    moves: dict[str | None, list[CaseMove]] = defaultdict(list)
    for name, case in new.cases.items():
        if name in old.cases and old.cases[name].digest == case.digest:
            move = CaseMove(old.cases[name].pass_count, case.pass_count, critical=new.is_critical(name))
            moves[None].append(move)
            moves[case.category].append(move)

    moved = {category: movement(members, old.policy.samples) for category, members in moves.items()}
    comparisons = []
    for category, members in moves.items():
        noise = baseline_noise(moved[category], is_category=category is not None)
        if category:
            noise = max(noise, shuffle_noise(moved[category], moved[None]))
        before = mean_score(move.before for move in members)
        after = mean_score(move.now for move in members)
        comparisons.append(ScoreShift(category, len(members), before, after, noise))
    return comparisons


def own_noise(baseline: Baseline) -> list[ScoreShift]:
    """Each score of one baseline, with its noise."""
    return compare(baseline, baseline)


def has_fallen(old: Baseline, new: Baseline) -> bool:
    """Whether some score is lower than chance explains."""
    return any(comparison.drop > comparison.noise for comparison in compare(old, new))


def may_replace(old: Baseline, new: Baseline) -> bool:
    """Whether the new pass rates may take the old ones' place with no reason given."""
    if has_fallen(old, new):
        return False
    if new.policy.samples > old.policy.samples:
        return True
    overall = compare(old, new)[0]
    if old.has_flaky_cases or new.has_flaky_cases:
        return -overall.drop > overall.noise
    return overall.drop <= 0
