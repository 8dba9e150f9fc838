"""Which attempts to make next, and how shards divide them.

A gate round is one attempt of each steady case and three of each flaky one. A round goes to every case of a score that
is in doubt, because picking only the cases that failed would be retrying until green.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pytest_evalgate.gate.attempt import Attempt, total_tokens
from pytest_evalgate.gate.baseline import suite_hash
from pytest_evalgate.gate.evidence import Evidence, RunSummary, combine
from pytest_evalgate.gate.plan import CaseInfo, Debt, RunPlan, estimate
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
    if evidence.cases_with_errors or evidence.failed_critical_cases:
        return Batch()  # more samples can't save this run
    confirming = _jobs_to_reach({name: evidence.attempts_due(name) for name in evidence.lone_failures}, evidence)
    if confirming:
        return Batch(confirming)
    if evidence.has_gaps or not evidence.plan.mode.samples_further:
        return Batch()
    if evidence.plan.mode.writes_baseline:
        return _next_for_update(evidence)
    return _next_for_gate(evidence)


def _next_for_gate(evidence: Evidence) -> Batch:
    """One more round for every case in a score that is in doubt."""
    plan = evidence.plan
    if not plan.policy.category and not plan.has_scores and not _has_an_unexpected_failure(evidence):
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
    """`samples` attempts of each case, or as many as fit the budget."""
    unfinished = [name for name, tally in evidence.tallies.items() if tally.attempts < evidence.most_attempts(name)]
    for attempts in range(evidence.plan.samples, 1, -1):
        jobs = _jobs_to_reach(dict.fromkeys(unfinished, attempts), evidence)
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
    # A judge that counts has ruled on every attempt so far. One that advises is asked at the end.
    judge_calls = evidence.summary_so_far.judge_calls if plan.policy.judge else {}
    mean_cost = {}
    for name, attempts in evidence.by_case.items():
        tokens = sum(attempt.tokens for attempt in attempts) + total_tokens(judge_calls.get(name, ()))
        mean_cost[name] = tokens / len(attempts)
    committed = total_tokens(evidence.all_calls)
    if not plan.policy.judge:
        committed = total_tokens(evidence.app_calls) + estimate(plan, plan.selected).judge_tokens
    return committed + sum(mean_cost[job.case] for job in jobs) <= plan.budget


def share(cases: Mapping[str, CaseInfo], shard: tuple[int, int]) -> tuple[str, ...]:
    """Dealt out like cards, the critical cases first, so that the shares cost about the same."""
    index, total = shard
    deck = sorted(cases, key=lambda name: (not cases[name].critical, name))
    dealt = set(deck[index - 1 :: total])
    return tuple(name for name in cases if name in dealt)


def merge(plan: RunPlan, evidence_by_file: Mapping[str, Evidence]) -> Evidence:
    """One run's evidence from that of its shards."""
    problems = []
    found = []
    by_shard = {}
    for file, evidence in evidence_by_file.items():
        problem = _why_unusable(evidence, plan)
        if problem:
            problems.append(f"{file} {problem}")
        elif evidence.plan.shard:
            found.append(evidence.plan.shard)
            by_shard[evidence.plan.shard] = evidence
    problems += _missing_or_doubled(found)
    if len({total for _, total in found}) > 1:  # shares of different splits overlap
        by_shard.clear()

    attempts: list[Attempt] = []
    summaries = [RunSummary(stopped=tuple(problems))]
    earlier = list(plan.earlier)
    debts: dict[str, Debt] = {}
    for evidence in by_shard.values():
        # As each shard counted them: the calls that one intercepted must not vouch for another that had none.
        for case_attempts in evidence.by_case.values():
            attempts += case_attempts
        summaries.append(evidence.summary_so_far)
        earlier += evidence.plan.earlier
        debts |= {name: evidence.plan.debt_of(name) for name in evidence.plan.selected if name in evidence.plan.debts}
    return Evidence(replace(plan, earlier=tuple(earlier), debts=debts), tuple(attempts), combine(summaries))


def _why_unusable(evidence: Evidence, merge_plan: RunPlan) -> str | None:
    if not evidence.plan.mode.is_share:
        return "is not from a shard"
    if not evidence.is_finished:
        return "is from a shard that never finished"
    expected = _what_shards_share(merge_plan)
    for what, actual in _what_shards_share(evidence.plan).items():
        if actual != expected[what]:
            return f"is from another {what}"
    return None


def _what_shards_share(plan: RunPlan) -> dict[str, object]:
    critical_cases = {name for name, case in plan.cases.items() if case.critical}
    return {
        "commit": plan.commit,
        "suite": (suite_hash(plan.cases), critical_cases),
        "baseline": plan.baseline,
        "policy": (plan.policy, plan.repeat),
        "target": plan.target,
        "version of the tracked files": plan.state,
    }


def _missing_or_doubled(found: Sequence[tuple[int, int]]) -> Iterator[str]:
    if not found:
        yield "no shard's evidence was found"
        return
    _, total = found[0]
    if any(other_total != total for _, other_total in found):
        yield "the shards disagree on how many there are"
        return
    times_found = Counter(index for index, _ in found)
    for index in range(1, total + 1):
        if times_found[index] == 0:
            yield f"shard {index}/{total} is missing"
        elif times_found[index] > 1:
            yield f"shard {index}/{total} is there more than once"
