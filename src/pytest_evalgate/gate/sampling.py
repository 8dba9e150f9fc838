"""Which attempts to make next.

A round is one attempt of each steady case and several of each flaky one. An update finds the flaky cases with a
pilot that it then sets aside: scoring the samples that picked them would bias the baseline.
No round picks cases by whether they failed, which would be retrying until green.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pytest_evalgate.gate.attempt import Attempt, Outcome, total_tokens
from pytest_evalgate.gate.estimate import estimate
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.scores import GroupScore, group_scores

PILOT_ATTEMPTS = 5
MAX_ROUNDS = 5
MAX_UPDATE_PASSES = 12  # over the non-critical cases
MAX_PER_ROUND = 4
# In standard errors. Stopping to block needs the wider gap, since a wrong block is remembered for the commit.
CLEAR_PASS = 1.3
CLEAR_BLOCK = 3.5


class Job(NamedTuple):
    """An attempt that is yet to be made."""

    case: str
    number: int


class Batch(NamedTuple):
    """The jobs to do next. There are none once sampling is over."""

    jobs: Sequence[Job] = ()
    cut_by_budget: bool = False


def first_jobs(plan: RunPlan) -> list[Job]:
    jobs = []
    for name in plan.selected:
        for number in range(plan.first_round(name)):
            jobs.append(Job(name, number))
    return jobs


def next_batch(evidence: Evidence) -> Batch:
    if not evidence.plan.mode.samples_further:
        return Batch()
    if evidence.cases_with_errors or evidence.unmeasured_cases or evidence.failed_critical_cases:
        return Batch()  # more samples can't save this run
    if evidence.plan.mode.writes_baseline:
        return _next_for_update(evidence)
    return _next_for_gate(evidence)


def is_clearly_broken(group: GroupScore) -> bool:
    return group.headroom < -CLEAR_BLOCK * group.standard_error


def is_too_close_to_call(group: GroupScore) -> bool:
    if group.standard_error == 0 or is_clearly_broken(group):
        return False
    return group.headroom < CLEAR_PASS * group.standard_error


def _next_for_gate(evidence: Evidence) -> Batch:
    """One more round for every case in a score that is too close to call."""
    plan = evidence.plan
    if not plan.baseline or not plan.baseline.has_flaky_cases:
        return Batch()
    groups = group_scores(evidence)
    if any(is_clearly_broken(group) for group in groups):
        return Batch()

    in_doubt: set[str] = set()
    for group in groups:
        if is_too_close_to_call(group):
            in_doubt.update(group.cases)
    wanted = {}
    for name in _non_critical(plan):
        if name in in_doubt:
            per_round = plan.first_round(name)
            wanted[name] = min(evidence.tallies[name].attempts + per_round, MAX_ROUNDS * per_round)

    jobs = _jobs_to_reach(wanted, evidence)
    if not _fits_budget(jobs, evidence):
        return Batch(cut_by_budget=True)
    return Batch(jobs)


def _next_for_update(evidence: Evidence) -> Batch:
    """The pilot, and then as many rounds as fit the budget, unless nothing is flaky."""
    plan = evidence.plan
    names = _non_critical(plan)
    pilot_is_done = any(attempt.is_pilot for attempt in evidence.attempts)
    after_first_round = not pilot_is_done and all(evidence.tallies[name].attempts == 1 for name in names)

    if after_first_round:
        if _gate_would_block(evidence):
            return Batch()
        pilot = _pilot_jobs(names)
        # A pilot scores nothing, so it is taken only if the rounds after it fit too.
        later_rounds = _jobs_to_reach(dict.fromkeys(names, MAX_UPDATE_PASSES - PILOT_ATTEMPTS), evidence)
        if _fits_budget(pilot + later_rounds, evidence):
            return Batch(pilot)

    was_flaky = plan.baseline is not None and plan.baseline.has_flaky_cases
    is_flaky = any(has_both_outcomes(evidence.by_case.get(name, [])) for name in names)
    if pilot_is_done and not was_flaky and not is_flaky:
        return Batch()

    per_round = attempts_per_round(evidence)
    for rounds in range(MAX_ROUNDS, 0, -1):
        jobs = _jobs_to_reach({name: rounds * attempts for name, attempts in per_round.items()}, evidence)
        if _fits_budget(jobs, evidence):
            in_full = pilot_is_done and rounds == MAX_ROUNDS
            return Batch(jobs, cut_by_budget=bool(names) and not in_full)
    return Batch(cut_by_budget=True)


def _pilot_jobs(names: Sequence[str]) -> list[Job]:
    jobs = []
    for number in range(1, PILOT_ATTEMPTS + 1):
        jobs += [Job(name, -number) for name in names]
    return jobs


def _gate_would_block(evidence: Evidence) -> bool:
    """Against a steady baseline a gate run sees only this first round, so the update must not pass on later ones."""
    plan = evidence.plan
    if not plan.baseline or plan.baseline.has_flaky_cases or plan.accept or not plan.is_whole_suite:
        return False
    return any(group.headroom < 0 for group in group_scores(evidence))


def attempts_per_round(evidence: Evidence) -> dict[str, int]:
    """For each non-critical case of an update. Spare attempts are shared out among the newly flaky cases."""
    plan = evidence.plan
    per_round = {}
    newly_flaky = []
    for name in _non_critical(plan):
        # The old baseline may stay, and then the next gate run asks for the attempts that it planned.
        per_round[name] = plan.recorded[name].per_round if name in plan.recorded else 1
        pilot = [attempt for attempt in evidence.by_case.get(name, []) if attempt.is_pilot]
        if per_round[name] == 1 and has_both_outcomes(pilot):
            newly_flaky.append(name)

    round_size = (MAX_UPDATE_PASSES - PILOT_ATTEMPTS) * len(per_round) // MAX_ROUNDS
    spare = round_size - sum(per_round.values())
    for _ in range(MAX_PER_ROUND - 1):
        for name in newly_flaky:
            if spare > 0:
                per_round[name] += 1
                spare -= 1
    return per_round


def has_both_outcomes(attempts: Sequence[Attempt]) -> bool:
    outcomes = {attempt.outcome for attempt in attempts}
    return Outcome.PASS in outcomes and Outcome.FAIL in outcomes


def _non_critical(plan: RunPlan) -> list[str]:
    return [name for name in plan.selected if not plan.cases[name].critical]


def _jobs_to_reach(wanted_attempts: Mapping[str, int], evidence: Evidence) -> list[Job]:
    jobs = []
    for name, wanted in wanted_attempts.items():
        made = evidence.tallies[name].attempts
        jobs += [Job(name, number) for number in range(made, wanted)]
    return jobs


def _fits_budget(jobs: Sequence[Job], evidence: Evidence) -> bool:
    """Replayed calls count as if they were live, so that a re-run samples exactly as the first run did."""
    plan = evidence.plan
    if plan.budget is None or not jobs:
        return True
    mean_cost = {}
    for name, attempts in evidence.by_case.items():
        mean_cost[name] = sum(attempt.tokens for attempt in attempts) / len(attempts)
    committed = total_tokens(evidence.app_calls) + estimate(plan, plan.selected).judge_tokens
    return committed + sum(mean_cost[job.case] for job in jobs) <= plan.budget
