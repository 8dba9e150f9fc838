"""Everything that a verdict depends on. A judge's opinion has no place in these types."""

import datetime
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from pytest_evalgate.gate.baseline import Baseline, Line, ModelUse, Tokens
from pytest_evalgate.gate.policy import Policy

Kind = Literal["gate", "update", "focused", "shard", "merge"]
Outcome = Literal["pass", "miss", "error"]

NO_CALL_SEEN = "no model call was seen, but the baseline saw them"


@dataclass(frozen=True, slots=True)
class CaseInfo:
    category: str
    digest: str
    critical: bool = False  # on the run's date: a quarantined case is not
    file: str = ""
    line: int = 0
    question: str = ""
    judged: bool = False
    quarantine: datetime.date | None = None
    quarantine_reason: str = ""


@dataclass(frozen=True, slots=True)
class Call:
    """One answered model call."""

    model: str
    tokens: Tokens
    seconds: float = 0.0
    replayed: bool = False
    guessed: bool = False  # the provider gave no usage, so the tokens come from the text's length
    changed: bool = False  # an answer was stored for this attempt, but to another request


@dataclass(frozen=True, slots=True)
class Attempt:
    case: str
    number: int  # from 0; below 0 for the pilot, which is never scored
    outcome: Outcome
    problems: tuple[str, ...] = ()
    reply: str = ""
    seconds: float = 0.0
    calls: tuple[Call, ...] = ()

    @property
    def tokens(self) -> int:
        """What the attempt costs when it is live."""
        return sum(call.tokens.total for call in self.calls)


@dataclass(frozen=True)
class Base:
    """The yardstick as committed at another git ref."""

    ref: str
    baseline: Baseline
    policy: Policy


@dataclass(frozen=True)
class Header:
    """What is known before the first call."""

    kind: Kind
    date: datetime.date
    policy: Policy
    repeat: int  # attempts per critical case; in a flake hunt, per case
    cases: dict[str, CaseInfo]  # the whole suite
    selected: tuple[str, ...]  # the cases to measure
    baseline: Baseline | None = None
    baseline_fault: str = ""  # why a file that exists can't be read
    base: Base | None = None
    accept: str = ""
    hunt: bool = False
    needs_whole_suite: bool = False  # --evalgate in CI
    budget: int | None = None
    estimated_tokens: int | None = None
    shard: tuple[int, int] | None = None
    commit: str | None = None
    state: str | None = None  # names the git tree and the target; None if a tracked file is modified
    target: str = ""
    earlier: tuple[str, ...] = ()  # the red verdicts that this state got before
    command: str = "pytest"  # how to reach this project, for advice on what to run next
    folder: str = ""  # the project's root, from the top of the repository

    @property
    def whole_suite(self) -> bool:
        return len(self.selected) == len(self.cases)

    @property
    def baseline_models(self) -> dict[str, ModelUse]:
        """Empty if there is no baseline, or it saw no model call."""
        return self.baseline.models if self.baseline else {}

    @cached_property
    def lines(self) -> dict[str, Line]:
        """The baseline's lines for cases that haven't changed since."""
        lines = self.baseline.cases if self.baseline else {}
        return {
            name: line
            for name, case in self.cases.items()
            if (line := lines.get(name)) and (line.digest, line.quarantine) == (case.digest, case.quarantine)
        }


@dataclass(frozen=True)
class Closing:
    """What is known once the last call is over. Evidence without it is from a run that never finished."""

    attempts: int
    tests_failed: int = 0
    stopped: tuple[str, ...] = ()  # why the run ended early or can't be trusted
    budget_spent: bool = False  # a call was refused
    other_calls: tuple[Call, ...] = ()  # the app's calls that belong to no attempt
    judge_calls: dict[str, tuple[Call, ...]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def combine(closings: Sequence[Closing]) -> Closing:
    """The closing of a run that several processes shared."""
    return Closing(
        attempts=sum(closing.attempts for closing in closings),
        tests_failed=max(closing.tests_failed for closing in closings),
        stopped=tuple(dict.fromkeys(why for closing in closings for why in closing.stopped)),
        budget_spent=any(closing.budget_spent for closing in closings),
        other_calls=tuple(call for closing in closings for call in closing.other_calls),
        judge_calls={name: calls for closing in closings for name, calls in closing.judge_calls.items()},
        notes=tuple(dict.fromkeys(note for closing in closings for note in closing.notes)),
    )


class Tally(NamedTuple):
    passes: int = 0
    misses: int = 0
    errors: int = 0

    @property
    def attempts(self) -> int:
        return self.passes + self.misses + self.errors

    @property
    def flips(self) -> bool:
        return bool(self.passes and self.misses)


@dataclass(frozen=True)
class Evidence:
    header: Header
    attempts: tuple[Attempt, ...] = ()
    closing: Closing | None = None

    @cached_property
    def app_calls(self) -> list[Call]:
        others = self.closing.other_calls if self.closing else ()
        return [*(call for attempt in self.attempts for call in attempt.calls), *others]

    @cached_property
    def blind(self) -> bool:
        """No model call was seen where the baseline saw them: the app may be hiding a missing key."""
        header = self.header
        if header.kind == "focused" or not header.baseline or not header.baseline.models or self.app_calls:
            return False
        lines = (header.baseline.cases.get(a.case) for a in self.attempts if a.outcome != "error")
        return any(line.tokens if line else not header.accept for line in lines)  # a new case may need no model

    @cached_property
    def by_case(self) -> dict[str, list[Attempt]]:
        """Each case's attempts, as they count."""
        grouped = defaultdict(list)
        for attempt in sorted(self.attempts, key=lambda attempt: attempt.number):
            hidden = self.blind and attempt.outcome != "error"
            grouped[attempt.case].append(
                replace(attempt, outcome="error", problems=(NO_CALL_SEEN,)) if hidden else attempt
            )
        return dict(grouped)

    @cached_property
    def tallies(self) -> dict[str, Tally]:
        """The scored attempts of every selected case. An error counts even in the pilot."""
        counts = Counter(
            (a.case, a.outcome)
            for group in self.by_case.values()
            for a in group
            if a.number >= 0 or a.outcome == "error"
        ).get
        return {
            name: Tally(counts((name, "pass"), 0), counts((name, "miss"), 0), counts((name, "error"), 0))
            for name in self.header.selected
        }

    @cached_property
    def errors(self) -> list[str]:
        return [name for name, tally in self.tallies.items() if tally.errors]

    @cached_property
    def unmeasured(self) -> list[str]:
        """The cases that lack part of their first round."""
        return [name for name, tally in self.tallies.items() if tally.attempts < first_round(self.header, name)]

    @property
    def scores_whole_suite(self) -> bool:
        """Whether the overall score can be compared with another run's."""
        return self.header.whole_suite and not self.errors and not self.unmeasured

    @cached_property
    def critical_misses(self) -> list[str]:
        return [name for name, tally in self.tallies.items() if tally.misses and self.header.cases[name].critical]


def first_round(header: Header, name: str) -> int:
    """The attempts that a case gets whatever happens."""
    if header.hunt or header.cases[name].critical:
        return header.repeat
    line = header.lines.get(name)
    return line.per_round if line and header.kind not in ("focused", "update") else 1
