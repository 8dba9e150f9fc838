"""Split a gate run into shares, and put their evidence together again."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from pytest_evalgate.gate.attempt import Attempt
from pytest_evalgate.gate.baseline import suite_hash
from pytest_evalgate.gate.evidence import Evidence, RunSummary, combine
from pytest_evalgate.gate.plan import CaseInfo, RunPlan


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
    for evidence in by_shard.values():
        # As each shard counted them: the calls that one intercepted must not vouch for another that had none.
        for case_attempts in evidence.by_case.values():
            attempts += case_attempts
        summaries.append(evidence.summary_so_far)
        earlier += evidence.plan.earlier
    return Evidence(replace(plan, earlier=tuple(earlier)), tuple(attempts), combine(summaries))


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
