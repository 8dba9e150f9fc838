"""What attempts should cost, in tokens, before they are made."""

from collections.abc import Iterable
from dataclasses import dataclass

from pytest_evalgate.gate.evidence import Header, first_round


@dataclass(frozen=True)
class Estimate:
    attempts: int
    app: int
    judge: int
    unknown: int  # cases with nothing to estimate from

    @property
    def tokens(self) -> int:
        return self.app + self.judge


def estimate(header: Header, names: Iterable[str]) -> Estimate:
    """The first round of these cases and their rubrics, summed."""
    baseline = header.baseline
    measured = baseline.cases if baseline and baseline.models else {}
    fallback = header.estimated_tokens
    if fallback is None and measured:
        fallback = sum(line.tokens for line in measured.values()) // len(measured)
    attempts = app = judge = unknown = 0
    for name in names:
        line, due = header.lines.get(name), first_round(header, name)
        each = line.tokens if line and measured else fallback
        attempts += due
        app += due * (each or 0)
        unknown += each is None
        if header.cases[name].judged:
            judge += (line and line.judge_tokens) or fallback or 0
    return Estimate(attempts, app, judge, unknown)


def own_budget(header: Header) -> int | None:
    """The tokens that this run may spend. Shards divide the budget as they divide the estimate."""
    if header.budget is None or header.shard is None:
        return header.budget
    whole = estimate(header, header.cases).tokens
    if not whole:
        return header.budget // header.shard[1]
    return header.budget * estimate(header, header.selected).tokens // whole
