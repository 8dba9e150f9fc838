"""Where the suite and each category stand against their limits."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import sqrt

from pytest_evalgate.gate.baseline import Baseline, Line, mean_score
from pytest_evalgate.gate.evidence import Evidence, Tally, first_round
from pytest_evalgate.gate.policy import exact


@dataclass(frozen=True)
class Standing:
    """All figures are in points."""

    category: str | None  # None for the whole suite
    cases: Sequence[str]
    score: Fraction | None  # of the attempts that passed or missed
    best: Fraction  # with errored and missing attempts scored as passes, so that they never break a limit
    baseline: Fraction | None
    max_drop: Fraction
    floor: Fraction
    noise: float  # the standard error of the drop

    @property
    def headroom(self) -> Fraction:
        """How far `best` is above the nearer limit; negative if that limit is broken."""
        return self.best - max(self.floor, (self.baseline or 0) - self.max_drop)

    @property
    def margin(self) -> float:
        """Half the width of the drop's 95% interval."""
        return 1.96 * self.noise


def standings(evidence: Evidence) -> list[Standing]:
    """The whole suite first, then each category."""
    header, policy = evidence.header, evidence.header.policy
    # A shard is held to the whole suite's limits, with the other shards' cases as missing.
    names = list(header.cases if header.kind == "shard" else header.selected)
    members = defaultdict(list)
    for name in names:
        members[header.cases[name].category].append(name)
    noisy = bool(header.baseline and header.baseline.noisy) or any(
        tally.flips and not header.cases[name].critical for name, tally in evidence.tallies.items()
    )

    measured, best, variance = {}, {}, {}
    for name in names:
        tally = evidence.tallies.get(name, Tally())
        due = max(tally.attempts, first_round(header, name))
        best[name] = (due - tally.misses, due)
        if tally.passes or tally.misses:
            measured[name] = (tally.passes, tally.passes + tally.misses)
            if noisy and not header.cases[name].critical:
                variance[name] = _variance(tally, header.lines.get(name))

    def standing(category: str | None, cases: list[str], max_drop: Fraction, floor: Fraction) -> Standing:
        shares = [measured[name] for name in cases if name in measured]
        before = [header.lines[name].share for name in cases if name in header.lines]
        return Standing(
            category,
            cases,
            score=mean_score(shares) if shares else None,
            best=mean_score(best[name] for name in cases) if cases else Fraction(100),
            baseline=mean_score(before) if cases and len(before) == len(cases) else None,
            max_drop=max_drop,
            floor=floor,
            noise=100 * sqrt(sum(variance.get(name, 0.0) for name in cases)) / max(len(cases), 1),
        )

    return [
        standing(None, names, exact(policy.max_overall_drop), Fraction(0)),
        *(
            standing(category, cases, policy.drop_limit(category, len(cases)), policy.floor(category))
            for category, cases in sorted(members.items(), key=lambda item: (item[0] not in policy.critical, item[0]))
        ),
    ]


def settled_noise(baseline: Baseline) -> float:
    """The standard error of the overall drop that is left once a gate run has taken every round."""
    lines = baseline.cases.values()
    return (
        100 * sqrt(sum(_variance(Tally(line.passes, line.attempts - line.passes), line) for line in lines)) / len(lines)
    )


def _variance(tally: Tally, line: Line | None) -> float:
    """The variance of one case's drop, if its pass rate were the same on both sides."""
    now = tally.passes + tally.misses
    if line is None:
        return tally.passes * tally.misses / now**3
    rate = (tally.passes + line.passes) / (now + line.attempts)
    return rate * (1 - rate) * (1 / now + 1 / line.attempts)
