"""What is known about a run before its first call: its kind, its cases, and what they will be judged against.

The plan is the first line of the evidence, so a verdict needs nothing else. Its field names are keys there. `MODES`
says what each kind of run does, and no other module asks which kind a run is.
"""

import datetime
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from pytest_evalgate.gate.accepted_reasons import unexcused
from pytest_evalgate.gate.baseline import Baseline, CaseBaseline, ModelUse
from pytest_evalgate.gate.changes import baseline_changes
from pytest_evalgate.gate.edits import Change, edits, policy_changes
from pytest_evalgate.gate.policy import CLEARING_ATTEMPTS, JUDGED, Policy, most_rounds
from pytest_evalgate.util.wording import shell_word, unique

Kind = Literal["gate", "update", "focused", "shard", "merge"]
CACHED_PROMPT = 200  # tokens that a model's mean call reads from the prompt cache, if some of its calls are marked


@dataclass(frozen=True)
class Mode:
    """The behaviour of one kind of run."""

    calls_the_app: bool = False
    replays: bool = False  # it reads and writes the response cache
    samples_further: bool = False  # it may take more than one round of attempts
    # The cases and the policy must match the baseline's, and a non-critical case may fail within the limits.
    # Without this, every attempt must pass.
    uses_baseline: bool = False
    # It judges a commit: it is held to the base ref, and a failed verdict is remembered.
    judges_commit: bool = False
    can_allow_merge: bool = False  # its verdict can be `pass`
    writes_baseline: bool = False
    is_share: bool = False  # it measures part of the suite, but is held to the whole suite's limits


MODES: dict[Kind, Mode] = {
    "gate": Mode(
        calls_the_app=True,
        replays=True,
        samples_further=True,
        uses_baseline=True,
        judges_commit=True,
        can_allow_merge=True,
    ),
    "update": Mode(calls_the_app=True, replays=True, samples_further=True, uses_baseline=True, writes_baseline=True),
    "focused": Mode(calls_the_app=True),
    "shard": Mode(calls_the_app=True, replays=True, uses_baseline=True, judges_commit=True, is_share=True),
    "merge": Mode(uses_baseline=True, judges_commit=True, can_allow_merge=True),
}


@dataclass(frozen=True, slots=True)
class CaseInfo:
    """What the gate and the reports need to know about a case."""

    category: str
    digest: str
    critical: bool = False  # on the run's date: a quarantined case is not
    file: str = ""
    line: int = 0
    question: str = ""
    judged: bool = False  # it has a rubric, and there is a judge
    has_checks: bool = True  # without any, it is in no pass rate
    scores: tuple[str, ...] = ()  # the names of those that it gives, with the judged rate if that counts
    quarantine: datetime.date | None = None
    quarantine_reason: str = ""
    marked_critical: bool = False  # by its own `critical` field
    turns: tuple[str, ...] = ()  # of a conversation
    content: str = ""  # of a critical case: its digest without its id and category
    is_a_test: bool = False  # a test function, whose `scores` are those that the baseline has
    gives_its_own_ruling: bool = False  # as it did when the baseline was recorded


@dataclass(frozen=True)
class BaseRef:
    """The baseline and the policy as they are committed at another git ref."""

    ref: str
    baseline: Baseline | None  # None if it has one that can't be read
    policy: Policy
    commit: str = ""
    fault: str = ""  # why it can't be read
    faulty_version: str = ""  # so that a reason excuses this fault, and no later one

    @property
    def name_in_any_checkout(self) -> str:
        is_relative = self.ref.startswith(("HEAD", "@"))
        return self.commit if is_relative and self.commit else self.ref


@dataclass(frozen=True)
class EarlierFailure:
    """A failed verdict that the same files got before."""

    verdict: str
    cases: tuple[str, ...] = ()  # those that failed
    models: tuple[str, ...] = ()  # that those cases asked for


@dataclass(frozen=True)
class Debt:
    """What an earlier slip of a critical case means for this run."""

    generation: int = 0  # part of its keys in the response cache: each payment asks the model afresh
    is_due: bool = False  # so it takes the attempts that clear it
    can_be_paid: bool = False  # unlike in a re-run on the files where it failed


NO_DEBT = Debt()


@dataclass(frozen=True)
class UnrecordedGain:
    """An ancestor's run that was clearly better than the baseline."""

    commit: str
    label: str  # of the suite or of a named score
    score: float


@dataclass(frozen=True)
class RunPlan:
    """Which cases to measure, and everything that they will be judged against."""

    kind: Kind
    date: datetime.date
    policy: Policy
    repeat: int  # attempts per critical case; in a flake hunt, per case
    cases: dict[str, CaseInfo]  # the whole suite, by id
    selected: tuple[str, ...]  # the cases to measure
    keeps_samples: bool = False  # `samples` isn't written, so an update after an edit takes as many as the baseline did
    only_for_the_judge: tuple[str, ...] = ()  # other cases, whose rulings an update is to fill in
    baseline: Baseline | None = None
    baseline_fault: str = ""  # why a file that exists can't be read
    base: BaseRef | None = None
    base_fault: str = ""  # why the base that this run must be held to can't be read
    accept: str = ""  # the reason given with --evalgate-accept
    hunt: bool = False  # a flake hunt
    fresh: bool = False  # the cache and the history are neither read nor written
    needs_whole_suite: bool = False  # --evalgate in CI
    budget: int | None = None
    estimated_tokens: int | None = None
    shard: tuple[int, int] | None = None  # which share, of how many
    commit: str | None = None
    tree: str | None = None  # git's hash of the tracked files, with any that are modified
    state: str | None = None  # a hash of the tracked files and the target; None outside git
    target: str = ""
    target_is_overridden: bool = False  # on the command line
    earlier: tuple[EarlierFailure, ...] = ()  # of this state
    debts: dict[str, Debt] = field(default_factory=dict)  # by case
    unrecorded_gains: tuple[UnrecordedGain, ...] = ()  # the latest first
    has_modified_files: bool = False
    command_folder: str = ""  # the project, from where pytest was started
    command_options: tuple[str, ...] = ()  # those that choose its baseline and its target
    folder: str = ""  # the project's root, from the top of the repository
    notes: tuple[str, ...] = ()
    has_every_case: bool = True  # not if pytest was told to collect only some of the test functions

    @cached_property
    def mode(self) -> Mode:
        return MODES[self.kind]

    @property
    def command(self) -> str:
        """The start of a command that reaches the same project, baseline and target."""
        folder = [self.command_folder] if self.command_folder else []
        return " ".join(map(shell_word, ["pytest", *folder, *self.command_options]))

    @property
    def is_whole_suite(self) -> bool:
        return self.has_every_case and len(self.selected) == len(self.cases)

    @property
    def baseline_models(self) -> dict[str, ModelUse]:
        """Empty if there is no baseline, or no model call was intercepted when it was recorded."""
        if self.baseline is None:
            return {}
        return self.baseline.models

    @property
    def baseline_needs_a_model(self) -> bool:
        return self.baseline is not None and self.baseline.needs_a_model

    @cached_property
    def calls_per_attempt(self) -> int | None:
        """How many of an attempt's calls could be the one that fills the prompt cache. None is any number."""
        if self.baseline is None:
            return None
        may_be_marked = [use for use in self.baseline.models.values() if use.api.startswith(("anthropic", "openai"))]
        if any(use.mean.cache_read > CACHED_PROMPT for use in may_be_marked):
            return None  # there is such a call, and a change may have put others before it
        answers = {case.answers for case in self.baseline.cases.values()}
        if None in answers:
            return None
        return max(count or 0 for count in answers)

    @cached_property
    def recorded(self) -> dict[str, CaseBaseline]:
        """The baseline's entries for the cases that haven't changed since."""
        if self.baseline is None:
            return {}
        unchanged = {}
        for name, case in self.cases.items():
            entry = self.baseline.cases.get(name)
            if entry is None or entry.digest != case.digest:
                continue
            if entry.quarantine == case.quarantine and entry.marked_critical == case.marked_critical:
                unchanged[name] = entry if self.baseline.policy.judge == self.policy.judge else entry.without_rulings()
        return unchanged

    @cached_property
    def edits(self) -> list[Change]:
        """How the cases and the policy differ from the baseline's."""
        return edits(self.baseline, self.cases, self.policy) if self.baseline else []

    @cached_property
    def changes_since_base(self) -> list[Change]:
        return self.compare_with_base(self.baseline)

    @cached_property
    def unexcused_since_base(self) -> list[Change]:
        """The ways in which the baseline is weaker than the base's, and that no new reason was given for."""
        if self.base is None or self.baseline is None:
            return []
        return unexcused(self.changes_since_base, self.baseline.waivers_since(self.base.baseline))

    def compare_with_base(self, baseline: Baseline | None) -> list[Change]:
        if self.base is None or baseline is None:
            return []
        if self.base.baseline is None:
            return [Change(self.base.fault, "base", subject=self.base.faulty_version)]
        # The base's settings may be stricter than its baseline records.
        settings = policy_changes(self.base.policy, self.policy, self.cases)
        return unique([*baseline_changes(self.base.baseline, baseline), *settings])

    def debt_of(self, name: str) -> Debt:
        return self.debts.get(name, NO_DEBT)

    def may_confirm(self, name: str) -> bool:
        """Whether one failure of this case is tried further in the same run, instead of blocking."""
        is_allowed = self.policy.confirm_failures and self.mode.uses_baseline
        return is_allowed and self.cases[name].critical and not self.debt_of(name).is_due

    def must_pass(self, name: str) -> bool:
        """Whether one failed attempt of this case fails the run."""
        return self.cases[name].critical or not self.mode.uses_baseline

    @cached_property
    def baseline_samples(self) -> int:
        """A gate run samples to match the baseline, even if `samples` has been raised since."""
        return (self.baseline or self).policy.samples

    @cached_property
    def fixed_rounds(self) -> int:
        """Shards can't see each other's scores, so on a noisy suite they take their rounds whatever happens."""
        is_sharded = self.mode.judges_commit and not self.mode.samples_further
        if is_sharded and self.baseline and self.baseline.is_noisy:
            return most_rounds(self.baseline_samples)
        return 1

    def per_round(self, name: str) -> int:
        if self.mode.judges_commit and name in self.recorded:
            return self.recorded[name].per_round
        return 1

    def first_attempts(self, name: str) -> int:
        """How many attempts the case gets whatever happens."""
        if self.debt_of(name).is_due:
            return max(CLEARING_ATTEMPTS, self.repeat)
        if self.hunt or self.cases[name].critical:
            return self.repeat
        return self.fixed_rounds * self.per_round(name)

    @property
    def samples(self) -> int:
        """The attempts that an update makes of each case that isn't critical."""
        return min(self.baseline_samples, self.policy.samples) if self.keeps_samples else self.policy.samples

    @cached_property
    def has_scores(self) -> bool:
        return any(case.scores for case in self.cases.values())


@dataclass(frozen=True)
class Estimate:
    """The expected size of the attempts that a run makes whatever happens."""

    attempts: int
    app_tokens: int
    judge_tokens: int
    unknown_cases: int  # with nothing to estimate from

    @property
    def tokens(self) -> int:
        return self.app_tokens + self.judge_tokens


def estimate(plan: RunPlan, names: Iterable[str]) -> Estimate:
    """The first attempts of these cases and their rubrics, summed."""
    typical = _typical_tokens(plan)
    attempts = app_tokens = judge_tokens = unknown_cases = 0
    for name in names:
        recorded = plan.recorded.get(name)
        first_attempts = plan.first_attempts(name)
        attempts += first_attempts

        if recorded and plan.baseline_models:
            app_tokens += first_attempts * recorded.tokens
        elif typical is not None:
            app_tokens += first_attempts * typical
        else:
            unknown_cases += 1

        if not plan.cases[name].judged:
            continue
        rulings = first_attempts if JUDGED.name in plan.cases[name].scores else 1
        if recorded and recorded.judge_tokens:
            judge_tokens += rulings * recorded.judge_tokens
        elif typical is not None:
            judge_tokens += rulings * typical
    return Estimate(attempts, app_tokens, judge_tokens, unknown_cases)


def _typical_tokens(plan: RunPlan) -> int | None:
    """The tokens to expect of an attempt that the baseline has no figure for."""
    if plan.estimated_tokens is not None:
        return plan.estimated_tokens
    if plan.baseline is None or not plan.baseline.models:
        return None
    cases = plan.baseline.cases.values()
    return sum(case.tokens for case in cases) // len(cases)


def own_budget(plan: RunPlan) -> int | None:
    """The tokens that this run may spend. Shards divide the budget as they divide the estimate."""
    if plan.budget is None or plan.shard is None:
        return plan.budget
    whole_suite = estimate(plan, plan.cases).tokens
    if whole_suite == 0:
        _, shards = plan.shard
        return plan.budget // shards
    return plan.budget * estimate(plan, plan.selected).tokens // whole_suite
