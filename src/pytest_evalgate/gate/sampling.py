"""Which attempts to make next.

A round is one attempt of each steady case and several of each unsteady one. An update finds the unsteady
cases with a pilot that it then sets aside: scoring the samples that picked them would bias the baseline.
No round picks cases by whether they missed, which would be retrying until green.
"""

from collections.abc import Mapping
from typing import NamedTuple

from pytest_evalgate.gate.estimate import estimate
from pytest_evalgate.gate.evidence import Evidence, Header, first_round
from pytest_evalgate.gate.scores import Standing, standings

PILOT = 5
ROUNDS = 5
MOST_PASSES = 12  # of an update, over the cases that aren't critical
MOST_PER_ROUND = 4
# In standard errors. Stopping to block needs the wider gap: a wrong block is remembered for the commit.
CLEAR_PASS = 1.3
CLEAR_BLOCK = 3.5


class Job(NamedTuple):
    case: str
    number: int


def first_jobs(header: Header) -> list[Job]:
    return [Job(name, number) for name in header.selected for number in range(first_round(header, name))]


def further_jobs(evidence: Evidence) -> tuple[list[Job], bool]:
    """The next batch, which is empty once sampling is over, and whether the budget cut it short."""
    if evidence.header.kind not in ("gate", "update"):
        return [], False
    if evidence.errors or evidence.unmeasured or evidence.critical_misses:
        return [], False
    return _for_update(evidence) if evidence.header.kind == "update" else _for_gate(evidence)


def clearly_broken(standing: Standing) -> bool:
    return standing.headroom < -CLEAR_BLOCK * standing.noise


def near_limit(standing: Standing) -> bool:
    return standing.noise > 0 and not clearly_broken(standing) and standing.headroom < CLEAR_PASS * standing.noise


def _for_gate(evidence: Evidence) -> tuple[list[Job], bool]:
    header = evidence.header
    if not header.baseline or not header.baseline.noisy:
        return [], False
    scopes = standings(evidence)
    if any(map(clearly_broken, scopes)):
        return [], False
    near = {name for standing in scopes if near_limit(standing) for name in standing.cases}
    per_round = {name: first_round(header, name) for name in _ordinary(header) if name in near}
    goal = {name: min(evidence.tallies[name].attempts + n, ROUNDS * n) for name, n in per_round.items()}
    jobs = _top_up(evidence, goal)
    return (jobs, False) if _fits(evidence, jobs) else ([], True)


def _for_update(evidence: Evidence) -> tuple[list[Job], bool]:
    header = evidence.header
    ordinary = _ordinary(header)
    piloted = any(attempt.number < 0 for attempt in evidence.attempts)
    if not piloted and all(evidence.tallies[name].attempts == 1 for name in ordinary):
        if _gate_would_block(evidence):
            return [], False
        pilot = [Job(name, -number) for number in range(1, PILOT + 1) for name in ordinary]
        # A pilot scores nothing, so it is taken only if the rounds after it fit too.
        if _fits(evidence, pilot + _top_up(evidence, dict.fromkeys(ordinary, MOST_PASSES - PILOT))):
            return pilot, False
    steady = not (header.baseline and header.baseline.noisy) and not any(flipped(evidence, name) for name in ordinary)
    if piloted and steady:
        return [], False
    weights = per_round(evidence)
    for rounds in range(ROUNDS, 0, -1):
        jobs = _top_up(evidence, {name: rounds * n for name, n in weights.items()})
        if _fits(evidence, jobs):
            return jobs, bool(ordinary) and (rounds < ROUNDS or not piloted)
    return [], True


def _gate_would_block(evidence: Evidence) -> bool:
    """Against a steady baseline a gate run sees only this first round, so the update must not pass on later ones."""
    header = evidence.header
    if not header.baseline or header.baseline.noisy or header.accept or not header.whole_suite:
        return False
    return any(standing.headroom < 0 for standing in standings(evidence))


def per_round(evidence: Evidence) -> dict[str, int]:
    """An update's attempts a round, for each case that isn't critical."""
    header = evidence.header
    # The old baseline may stay, and then the next gate run asks for the attempts that it planned.
    weights = {name: line.per_round if (line := header.lines.get(name)) else 1 for name in _ordinary(header)}
    unsteady = [
        name
        for name, weight in weights.items()
        if weight == 1 and len({a.outcome for a in evidence.by_case.get(name, ()) if a.number < 0}) > 1
    ]
    room = (MOST_PASSES - PILOT) * len(weights) // ROUNDS - sum(weights.values())
    for name in (unsteady * (MOST_PER_ROUND - 1))[: max(room, 0)]:
        weights[name] += 1
    return weights


def flipped(evidence: Evidence, name: str) -> bool:
    """Whether the case both passed and missed, the pilot included."""
    return {"pass", "miss"} <= {attempt.outcome for attempt in evidence.by_case.get(name, ())}


def _ordinary(header: Header) -> list[str]:
    return [name for name in header.selected if not header.cases[name].critical]


def _top_up(evidence: Evidence, goal: Mapping[str, int]) -> list[Job]:
    return [Job(name, number) for name, n in goal.items() for number in range(evidence.tallies[name].attempts, n)]


def _fits(evidence: Evidence, jobs: list[Job]) -> bool:
    """Replayed calls count as if they were live, so that a re-run samples exactly as the first run did."""
    header = evidence.header
    if header.budget is None or not jobs:
        return True
    each = {name: sum(a.tokens for a in group) / len(group) for name, group in evidence.by_case.items()}
    used = sum(call.tokens.total for call in evidence.app_calls) + estimate(header, header.selected).judge
    return used + sum(each[job.case] for job in jobs) <= header.budget
