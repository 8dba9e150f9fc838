"""The committed record of how the suite scored.

It holds counts and hashes but no replies, since it is kept in git. Its field names are keys in the baseline file.
"""

import datetime
import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

from pytest_evalgate.gate.attempt import Price, Tokens
from pytest_evalgate.gate.policy import JUDGED, OVERALL, Group, Policy, exact
from pytest_evalgate.gate.statistics import Tally, Values, mean_score, passes_as_values

FLAKY_PER_ROUND = 3  # attempts of a flaky case in each round of a gate run
DOUBLING_IS_WORTH = 6 / 5
MAX_PER_ROUND = 4  # format 1 gave some cases that many


class CaseIdentity(Protocol):
    """What the baseline and a run's plan both know about a case."""

    @property
    def category(self) -> str: ...
    @property
    def digest(self) -> str: ...
    @property
    def quarantine(self) -> datetime.date | None: ...
    @property
    def marked_critical(self) -> bool: ...
    @property
    def scores(self) -> Collection[str] | None: ...


def suite_hash(cases: Mapping[str, CaseIdentity]) -> str:
    lines = []
    for name, case in cases.items():
        mark = "\tcritical" if case.marked_critical else ""
        lines.append(f"{name}\t{case.digest}\t{case.quarantine}{mark}")
    return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()[:16]


@dataclass(frozen=True, slots=True)
class Cost:
    """What an attempt costs, as the mean over some attempts. None is not known."""

    tokens: float = 0.0  # 0 if no model call was intercepted
    dollars: float | None = None
    seconds: float | None = None
    spread: float | None = None  # the standard deviation of the attempts' cost, as a share of their mean


@dataclass(frozen=True, slots=True)
class RecordedScore:
    """What a case's attempts gave one named score."""

    attempts: int
    mean: float
    variance: float = 0.0


class CaseName(NamedTuple):
    """The two parts of a case that may change without making it another case."""

    id: str
    category: str


@dataclass(frozen=True, slots=True)
class CaseBaseline:
    """How one case did when it was recorded."""

    category: str
    digest: str
    attempts: int
    passes: int
    tokens: int  # per attempt, for the budget: with its share of the calls that a run makes once
    judge_tokens: int = 0
    per_round: int = 1  # attempts in each round of a gate run: more for a flaky case
    quarantine: datetime.date | None = None
    answers: int | None = 0  # the fewest answered model calls in any attempt; None if they couldn't be counted
    always_asked: tuple[str, ...] = ()  # the models that every attempt asked for
    crashes: bool = False  # in every attempt
    marked_critical: bool = False  # by its own `critical` field
    cost: Cost | None = None  # None if it made no call and took no time, and in format 1
    has_checks: bool = True  # without any, it is in no pass rate
    scores: dict[str, RecordedScore] | None = None  # by name, with the judge's rulings if those count
    renamed_from: CaseName | None = None  # what the file still calls it

    @property
    def tally(self) -> Tally:
        return Tally(self.passes, self.attempts - self.passes)

    def values(self) -> Iterator[tuple[Group, Values]]:
        """Each score that the case counts in."""
        if self.has_checks:
            passes = passes_as_values(self.passes, self.attempts)
            yield OVERALL, passes
            yield Group("category", self.category), passes
        for name, score in (self.scores or {}).items():
            yield Group("score", name), Values(score.attempts, exact(score.mean), score.variance)

    def without_rulings(self) -> CaseBaseline:
        scores = {name: score for name, score in (self.scores or {}).items() if name != JUDGED.name}
        return replace(self, scores=scores or None)

    @property
    def is_flaky(self) -> bool:
        return self.per_round > 1 or 0 < self.passes < self.attempts


@dataclass(frozen=True)
class ModelUse:
    """How the app used a model, to price a run before it starts."""

    calls: int
    mean: Tokens
    api: str = ""
    host: str = ""
    price: Price | None = None


WaiverKind = Literal[
    # These are about one case.
    "edited", "removed", "quarantined", "not-critical", "looser-limit", "no-calls", "crashes", "named",
    # These have a subject, and some have figures.
    "setting", "score", "cost", "model", "base",
    "cache",  # the reason cleared the response cache
    "nothing",  # no change needed the reason
]  # fmt: skip


@dataclass(frozen=True)
class Waiver:
    """One thing that a reason, given with `--evalgate-accept`, excused."""

    kind: WaiverKind
    reason: str
    date: datetime.date
    case: str = ""
    subject: str = ""  # a setting, a score, a unit of cost, a model, or the version of a base that can't be read
    before: float | None = None
    after: float | None = None
    size: int = 0  # the cases that a score is of; format 1 didn't say
    number: int = 1  # a case keeps only its latest waiver of each kind, and this tells two alike apart


@dataclass(frozen=True)
class Baseline:
    """The contents of the baseline file."""

    policy: Policy
    cases: dict[str, CaseBaseline]
    commit: str | None = None
    models: dict[str, ModelUse] = field(default_factory=dict)
    accepted: tuple[Waiver, ...] = ()
    requested_models: tuple[str, ...] = ()  # as the requests name them; `models` has the responses' names
    has_format_1_scores: bool = False  # until an update measures everything
    has_doubled_samples: bool = False  # formats 1 and 2 tried a flaky case twice as often

    def is_critical(self, name: str) -> bool:
        case = self.cases[name]
        return (case.marked_critical or case.category in self.policy.critical) and case.quarantine is None

    def waivers_since(self, old: Baseline | None) -> list[Waiver]:
        return list((Counter(self.accepted) - Counter(old.accepted if old else ())).elements())

    @property
    def cache_reasons(self) -> list[str]:
        return [waiver.reason for waiver in self.accepted if waiver.kind == "cache"]

    @cached_property
    def values(self) -> dict[Group, dict[str, Values]]:
        """By group, and then by case."""
        values: dict[Group, dict[str, Values]] = defaultdict(dict)
        for name, case in self.cases.items():
            for group, of_the_case in case.values():
                values[group][name] = of_the_case
        return dict(values)

    @cached_property
    def score(self) -> Fraction | None:
        """The suite's pass rate, in points."""
        return mean_score(self.values[OVERALL].values()) if OVERALL in self.values else None

    @property
    def effective_samples(self) -> float:
        """The attempts of a case that its noise is as low as."""
        return self.policy.samples * (DOUBLING_IS_WORTH if self.has_doubled_samples else 1)

    def varies_in(self, group: Group) -> bool:
        if group.kind != "score":
            return self.has_flaky_cases
        return any(values.variance for values in self.values.get(group, {}).values())

    @cached_property
    def is_noisy(self) -> bool:
        return any(map(self.varies_in, self.values))

    @property
    def prices(self) -> dict[str, Price]:
        return {model: use.price for model, use in self.models.items() if use.price}

    @cached_property
    def needs_a_model(self) -> bool:
        return any(case.answers != 0 for case in self.cases.values())

    @cached_property
    def has_flaky_cases(self) -> bool:
        return any(case.is_flaky for case in self.cases.values())
