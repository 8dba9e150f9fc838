"""Everything that a verdict depends on: the plan, the attempts and a closing summary.

Evidence with no summary is from a run that never finished, and can't pass. The field names are keys in the evidence
file.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from operator import attrgetter

from pytest_evalgate.gate.attempt import Attempt, Call, Outcome, Price
from pytest_evalgate.gate.hidden_errors import AttemptId, HiddenError, find_hidden_errors, scores_given
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.policy import CLEARING_ATTEMPTS, most_rounds
from pytest_evalgate.gate.statistics import Tally, tally_of
from pytest_evalgate.util.wording import unique


@dataclass(frozen=True)
class RunSummary:
    """What is known once the last call is over. Evidence without it is from a run that never finished."""

    attempts: int = 0
    tests_failed: int = 0  # the project's ordinary tests
    stopped: tuple[str, ...] = ()  # why the run ended early or can't be trusted
    budget_spent: bool = False  # a call was refused
    other_calls: tuple[Call, ...] = ()  # the app's calls that belong to no attempt
    judge_calls: dict[str, tuple[Call, ...]] = field(default_factory=dict)  # by case
    notes: tuple[str, ...] = ()
    prices: dict[str, Price] = field(default_factory=dict)  # of the run's models and the baseline's


def combine(summaries: Sequence[RunSummary]) -> RunSummary:
    """The summary of a run that several processes shared."""
    stopped: list[str] = []
    other_calls: list[Call] = []
    judge_calls: dict[str, tuple[Call, ...]] = {}
    notes: list[str] = []
    prices: dict[str, Price] = {}
    for summary in summaries:
        stopped += summary.stopped
        other_calls += summary.other_calls
        judge_calls |= summary.judge_calls
        notes += summary.notes
        prices |= summary.prices
    return RunSummary(
        attempts=sum(summary.attempts for summary in summaries),
        tests_failed=max(summary.tests_failed for summary in summaries),
        stopped=tuple(unique(stopped)),
        budget_spent=any(summary.budget_spent for summary in summaries),
        other_calls=tuple(other_calls),
        judge_calls=judge_calls,
        notes=tuple(unique(notes)),
        prices=prices,
    )


@dataclass(frozen=True)
class Evidence:
    """The plan of a run, and what happened in it."""

    plan: RunPlan
    attempts: tuple[Attempt, ...] = ()
    summary: RunSummary | None = None

    @property
    def is_finished(self) -> bool:
        return self.summary is not None and self.summary.attempts == len(self.attempts)

    @property
    def summary_so_far(self) -> RunSummary:
        """The summary, or an empty one for a run that never finished."""
        return self.summary or RunSummary()

    @cached_property
    def app_calls(self) -> list[Call]:
        calls: list[Call] = []
        for attempt in self.attempts:
            calls += attempt.calls
        return [*calls, *self.summary_so_far.other_calls]

    @property
    def all_calls(self) -> list[Call]:
        """The app's, and the judge's."""
        return [*self.app_calls, *chain.from_iterable(self.summary_so_far.judge_calls.values())]

    @cached_property
    def served_calls(self) -> list[Call]:
        """The app's calls that a model worked on."""
        return [call for call in self.app_calls if call.was_served]

    @cached_property
    def _as_made(self) -> dict[str, list[Attempt]]:
        grouped = defaultdict(list)
        for attempt in sorted(self.attempts, key=attrgetter("number")):
            grouped[attempt.case].append(attempt)
        return dict(grouped)

    @cached_property
    def hidden_errors(self) -> dict[AttemptId, HiddenError]:
        return find_hidden_errors(self.plan, self._as_made, self.app_calls)

    @cached_property
    def by_case(self) -> dict[str, list[Attempt]]:
        """Each case's attempts in order, with the outcomes that they count as."""
        if not self.hidden_errors:
            return self._as_made
        return {name: list(map(self._as_it_counts, attempts)) for name, attempts in self._as_made.items()}

    def _as_it_counts(self, attempt: Attempt) -> Attempt:
        hidden = self.hidden_errors.get((attempt.case, attempt.number))
        if hidden is None:
            return attempt
        return replace(attempt, outcome=Outcome.ERROR, problems=(hidden.message,), crashed=False)

    @cached_property
    def tallies_as_made(self) -> dict[str, Tally]:
        """One for every selected case."""
        return {name: tally_of(self.by_case.get(name, [])) for name in self.plan.selected}

    @cached_property
    def lone_failures(self) -> list[str]:
        """The critical cases whose one failure doesn't count, if the attempts that confirm it all pass."""
        if not self.plan.policy.confirm_failures:
            return []
        failed_once = [name for name, tally in self.tallies_as_made.items() if tally.failures == 1]
        return [name for name in failed_once if self.plan.may_confirm(name)]

    @cached_property
    def tallies(self) -> dict[str, Tally]:
        """The tallies that count."""
        tallies = self.tallies_as_made.copy()
        for name in self.lone_failures:
            tallies[name] = tallies[name]._replace(passes=tallies[name].passes + 1, failures=0)
        return tallies

    def scores_of(self, name: str) -> Sequence[str]:
        """The named scores that the case counts in. A gate run holds a test function to those in the baseline."""
        case = self.plan.cases[name]
        attempts = self.by_case.get(name)
        if not case.is_a_test or not attempts or self.plan.mode.judges_commit:
            return case.scores
        given = scores_given(self.plan, attempts)
        may_drop_some = self.plan.accept and any(attempt.outcome == Outcome.PASS for attempt in attempts)
        return sorted(given if may_drop_some else given.union(case.scores))

    def values_of(self, name: str, score: str) -> list[float]:
        """What the case's attempts gave a named score. An error gives nothing."""
        return [attempt.value_of(score) for attempt in self.by_case.get(name, ()) if attempt.outcome != Outcome.ERROR]

    def attempts_due(self, name: str) -> int:
        """How many attempts the case needs, whatever the scores are."""
        return self.plan.first_attempts(name) + (CLEARING_ATTEMPTS if name in self.lone_failures else 0)

    @cached_property
    def cases_with_errors(self) -> list[str]:
        return [name for name, tally in self.tallies.items() if tally.errors]

    @cached_property
    def unmeasured_cases(self) -> list[str]:
        """The cases that lack some of the attempts that are due."""
        return [name for name, tally in self.tallies.items() if tally.attempts < self.attempts_due(name)]

    @cached_property
    def failed_critical_cases(self) -> list[str]:
        return [name for name, tally in self.tallies.items() if tally.failures and self.plan.cases[name].critical]

    @property
    def has_gaps(self) -> bool:
        return bool(self.cases_with_errors or self.unmeasured_cases)

    def most_attempts(self, name: str) -> int:
        """How many attempts the case has had once a gate run or an update has sampled it in full."""
        plan = self.plan
        if plan.cases[name].critical:
            return self.attempts_due(name)
        if plan.mode.writes_baseline:
            return plan.samples
        return most_rounds(plan.baseline_samples) * plan.per_round(name)

    @property
    def scores_whole_suite(self) -> bool:
        """Whether the overall score can be compared with another run's."""
        return self.plan.is_whole_suite and not self.has_gaps
