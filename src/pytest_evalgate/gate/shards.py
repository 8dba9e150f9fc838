"""Split a gate run into shares, and put their evidence together again."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from pytest_evalgate.gate.baseline import suite_hash
from pytest_evalgate.gate.evidence import CaseInfo, Closing, Evidence, Header, combine


def share(cases: Mapping[str, CaseInfo], shard: tuple[int, int]) -> tuple[str, ...]:
    """Dealt out like cards, the critical cases first, so that shares cost about the same."""
    index, total = shard
    dealt = set(sorted(cases, key=lambda name: (not cases[name].critical, name))[index - 1 :: total])
    return tuple(name for name in cases if name in dealt)


def merge(header: Header, shards: Mapping[str, Evidence]) -> Evidence:
    """One run's evidence from the shards', which are keyed by where they were found."""
    faults = {where: fault for where, shard in shards.items() if (fault := _fault(header, shard))}
    usable = [shard for where, shard in shards.items() if where not in faults]
    numbers = [shard.header.shard for shard in usable if shard.header.shard]
    stopped = [*(f"{where} {fault}" for where, fault in faults.items()), *_count_faults(numbers)]
    usable = list({shard.header.shard: shard for shard in usable}.values()) if len({n for _, n in numbers}) < 2 else []

    # As each shard counted them: the calls that one saw must not vouch for another that saw none.
    attempts = tuple(attempt for shard in usable for group in shard.by_case.values() for attempt in group)
    closing = combine([Closing(0, stopped=tuple(stopped)), *(shard.closing for shard in usable if shard.closing)])
    earlier = (*header.earlier, *(verdict for shard in usable for verdict in shard.header.earlier))
    return Evidence(replace(header, earlier=earlier), attempts, closing)


def _fault(header: Header, shard: Evidence) -> str:
    theirs = shard.header
    if theirs.kind != "shard":
        return "is not from a shard"
    if shard.closing is None or shard.closing.attempts != len(shard.attempts):
        return "is from a shard that never finished"
    comparisons: dict[str, Callable[[Header], object]] = {
        "commit": lambda h: (h.commit, h.state is None),
        "suite": lambda h: (suite_hash(h.cases), {name for name, case in h.cases.items() if case.critical}),
        "baseline": lambda h: h.baseline,
        "policy": lambda h: (h.policy, h.repeat),
        "target": lambda h: h.target,
    }
    return next((f"is from another {what}" for what, of in comparisons.items() if of(theirs) != of(header)), "")


def _count_faults(numbers: list[tuple[int, int]]) -> Iterator[str]:
    totals = {total for _, total in numbers}
    if len(totals) != 1:
        yield "the shards disagree on how many there are" if totals else "no shard's evidence was found"
        return
    found, total = Counter(index for index, _ in numbers), totals.pop()
    for index in range(1, total + 1):
        if found[index] != 1:
            yield f"shard {index}/{total} is {'there more than once' if found[index] else 'missing'}"
