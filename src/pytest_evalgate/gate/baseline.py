"""The committed record of how the suite scored. It holds no replies."""

import datetime
import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from fractions import Fraction
from functools import cached_property
from typing import Protocol

from pytest_evalgate.gate.policy import Policy


def mean_score(shares: Iterable[tuple[int, int]]) -> Fraction:
    """The mean of (passes, attempts) shares, in points and exact."""
    counts = Counter(shares)
    return 100 * sum((n * Fraction(*share) for share, n in counts.items()), Fraction(0)) / counts.total()


class Identified(Protocol):
    @property
    def digest(self) -> str: ...
    @property
    def quarantine(self) -> datetime.date | None: ...


def suite_hash(cases: Mapping[str, Identified]) -> str:
    lines = sorted(f"{name}\t{case.digest}\t{case.quarantine}" for name, case in cases.items())
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


@dataclass(frozen=True, slots=True)
class Line:
    """One case in the baseline."""

    category: str
    digest: str
    attempts: int
    passes: int
    tokens: int  # per attempt
    judge_tokens: int = 0
    per_round: int = 1  # more for a case that the pilot found unsteady
    quarantine: datetime.date | None = None

    @property
    def share(self) -> tuple[int, int]:
        return self.passes, self.attempts


@dataclass(frozen=True, slots=True)
class Tokens:
    input: int = 0  # not counting the two cached kinds
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0

    @property
    def total(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.output

    @staticmethod
    def mean(calls: "Sequence[Tokens]") -> "Tokens":
        return Tokens(*(round(sum(getattr(call, kind.name) for call in calls) / len(calls)) for kind in fields(Tokens)))


@dataclass(frozen=True)
class ModelUse:
    """How the app used a model, to price a run before it starts."""

    calls: int
    mean: Tokens


@dataclass(frozen=True)
class Acceptance:
    reason: str
    date: datetime.date
    waived: tuple[str, ...]


@dataclass(frozen=True)
class Baseline:
    policy: Policy
    cases: dict[str, Line]
    commit: str | None = None
    models: dict[str, ModelUse] = field(default_factory=dict)
    accepted: tuple[Acceptance, ...] = ()

    @cached_property
    def score(self) -> Fraction:
        return mean_score(line.share for line in self.cases.values())

    @cached_property
    def noisy(self) -> bool:
        return any(line.per_round > 1 or 0 < line.passes < line.attempts for line in self.cases.values())
