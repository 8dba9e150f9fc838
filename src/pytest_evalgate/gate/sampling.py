"""Which attempts to make next.

A gate round is one attempt of each steady case and three of each flaky one. A round goes to every case of a score
that is in doubt. Picking the cases that failed would be retrying until green.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pytest_evalgate.gate.attempt import total_tokens
from pytest_evalgate.gate.estimate import estimate
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.scores import group_scores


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
        for number in range(plan.first_attempts(name)):
            jobs.append(Job(name, number))
    return jobs


def next_batch(evidence: Evidence) -> Batch:
    if not evidence.plan.mode.samples_further:
        return Batch()
    if evidence.has_gaps or evidence.failed_critical_cases:
        return Batch()  # more samples can't save this run
    if evidence.plan.mode.writes_baseline:
        return _next_for_update(evidence)
    return _next_for_gate(evidence)


def _next_for_gate(evidence: Evidence) -> Batch:
    """One more round for every case in a score that is in doubt."""
    if not evidence.plan.policy.category and not _has_an_unexpected_failure(evidence):
        return Batch()  # no score fell, and none has a floor, so there is no need to work them out
    groups = group_scores(evidence)
    if any(group.is_proven_broken for group in groups):
        return Batch()

    wanted = {}
    for group in groups:
        if group.is_proven_fine:
            continue
        for name in group.cases:
            after_a_round = evidence.tallies[name].attempts + evidence.plan.per_round(name)
            wanted[name] = min(after_a_round, evidence.most_attempts(name))

    jobs = _jobs_to_reach(wanted, evidence)
    if not _fits_budget(jobs, evidence):
        return Batch(cut_by_budget=True)
    return Batch(jobs)


def _has_an_unexpected_failure(evidence: Evidence) -> bool:
    recorded = evidence.plan.recorded
    failing = (name for name, tally in evidence.tallies.items() if tally.failures)
    return any(name not in recorded or recorded[name].passes for name in failing)


def _next_for_update(evidence: Evidence) -> Batch:
    """`samples` attempts of each case, or as many as fit the budget. Then as many again of those that were mixed."""
    plan = evidence.plan
    samples = plan.policy.samples
    unfinished = [name for name, tally in evidence.tallies.items() if tally.attempts < evidence.most_attempts(name)]
    short_of_samples = [name for name in unfinished if evidence.tallies[name].attempts < samples]
    if short_of_samples:
        choices = [dict.fromkeys(short_of_samples, attempts) for attempts in range(samples, 1, -1)]
    else:
        choices = [dict.fromkeys(unfinished, 2 * samples)]

    for wanted in choices:
        jobs = _jobs_to_reach(wanted, evidence)
        if jobs and _fits_budget(jobs, evidence):
            return Batch(jobs)
    return Batch(cut_by_budget=bool(unfinished))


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
