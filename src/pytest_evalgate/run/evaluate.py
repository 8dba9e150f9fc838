"""Call the app as the plan says, and return the evidence.

It knows nothing of pytest, writes no report or history, and can run many times in one process. Listeners hear of each
attempt as it ends.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property

from pytest_evalgate.gate.attempt import Attempt, Billing, Call, Outcome, Price
from pytest_evalgate.gate.blocking_rules import needs_attempts
from pytest_evalgate.gate.evidence import Evidence, RunSummary, combine
from pytest_evalgate.gate.judged import Opinion
from pytest_evalgate.gate.plan import RunPlan, own_budget
from pytest_evalgate.gate.policy import JUDGED
from pytest_evalgate.gate.sampling import Job, first_jobs, next_batch
from pytest_evalgate.llm.prices import price_per_token
from pytest_evalgate.project.project import Project
from pytest_evalgate.run.plan import comparable_rulings
from pytest_evalgate.runner.attempt import AttemptResult
from pytest_evalgate.runner.context import RunContext, RunOptions, cache_epoch, cache_file, open_run
from pytest_evalgate.runner.targets import AttemptExecutor, Target
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.masking import excerpt
from pytest_evalgate.util.stopping import Stop
lazy from pytest_evalgate.runner.judge import JudgingExecutor, ask_judge


class Listener:
    """Hears about a run, on the thread that called `evaluate`. Each method does nothing until it is overridden."""

    def batch_started(self, attempts: int) -> None:
        """This many attempts are about to be made: the first round, or further samples."""

    def attempts_finished(self, results: Sequence[AttemptResult]) -> None:
        """Called several times a second, even if nothing has finished."""

    def judging_started(self, cases: int) -> None:
        """The attempts are over, and the judge is about to be asked."""

    def opinions_given(self, opinions: Sequence[Opinion]) -> None:
        """Called several times a second, even if the judge has said nothing."""

    def reason_to_stop(self) -> Stop | None:
        """Asked while attempts remain. A reason ends the run without waiting for them."""
        return None


INTERRUPTED = "the run was interrupted"


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the evidence up to that moment."""

    def __init__(self, evidence: Evidence) -> None:
        super().__init__()
        self.evidence = evidence


def evaluate(project: Project, plan: RunPlan, target: Target, listeners: Sequence[Listener] = ()) -> Evidence:
    if not needs_attempts(plan):
        return Evidence(plan, attempts=(), summary=RunSummary())
    options = RunOptions(
        budget=own_budget(plan),
        cache_file=cache_file(project, plan) if plan.mode.replays else "",
        cache_epoch=cache_epoch(plan),
        has_several_attempts=len(plan.selected) > 1 or plan.mode.writes_baseline or len(first_jobs(plan)) > 1,
        calls_per_attempt=plan.calls_per_attempt,
        generations={name: debt.generation for name, debt in plan.debts.items() if debt.generation},
    )
    with open_run(project, options) as context:
        evaluation = _Evaluation(plan, context, listeners)
        evaluation.run(target)
        evidence = evaluation.evidence()
    return replace(evidence, summary=replace(evidence.summary_so_far, prices=_prices(evidence)))


def _prices(evidence: Evidence) -> dict[str, Price]:
    """The baseline's prices stand until a reason replaces them, so that a newer price list can't change a verdict."""
    plan = evidence.plan
    billings = {model: Billing(use.api, use.host) for model, use in plan.baseline_models.items()}
    for call in evidence.served_calls:
        billings[call.model] = call.billing or Billing()
    prices = {}
    if plan.baseline and not (plan.accept and plan.is_whole_suite):
        prices = plan.baseline.prices
    for model in billings.keys() - prices.keys():
        found = price_per_token(model, billings[model])
        if found:
            prices[model] = found
    return prices


class _Evaluation:
    """The attempts of one run, as they are made."""

    def __init__(self, plan: RunPlan, context: RunContext, listeners: Sequence[Listener]) -> None:
        self._plan = plan
        self._context = context
        self._listeners = listeners
        self._attempts: list[Attempt] = []
        self._problems: list[str] = []
        self._judge_calls: dict[str, tuple[Call, ...]] = {}
        self._opinions: dict[str, Opinion] = {}
        self._summary_before_judge: RunSummary | None = None

    def run(self, target: Target) -> None:
        try:
            with target.start(self._context) as executor:
                if self._plan.policy.judge:
                    self._sample_with_rulings(executor)
                    return
                self._sample(executor)
                self._give_opinions(self._own_rulings())
                # Last of all, so that the judge never spends budget that the verdict needed.
                if not self._context.stop.reason:
                    self._summary_before_judge = self._context.summary()  # what happens to the judge must not count
                    self._ask_judge([*self._attempts, *self._attempts_only_for_the_judge(executor)])
        except UsageError as error:  # the target can't be loaded, or its fixture failed
            self._problems.append(excerpt(str(error), 1000))
        except KeyboardInterrupt:
            self._problems.append(INTERRUPTED)
            raise Interrupted(self.evidence()) from None

    def evidence(self) -> Evidence:
        own = RunSummary(len(self._attempts), stopped=tuple(self._problems), judge_calls=self._judge_calls)
        from_context = self._summary_before_judge or self._context.summary()
        summary = combine([own, from_context, *self._context.worker_summaries])
        return Evidence(self._plan, tuple(self._attempts), summary)

    def _sample(self, executor: AttemptExecutor) -> None:
        jobs: Sequence[Job] = first_jobs(self._plan)
        while jobs and not self._context.stop.reason:
            self._make_attempts(executor, jobs)
            jobs = next_batch(self.evidence()).jobs

    def _sample_with_rulings(self, executor: AttemptExecutor) -> None:
        judging = JudgingExecutor(executor, self._context, self._note_ruling)
        self._sample(judging if self._context.project.settings.judge else executor)
        self._give_opinions([*self._opinions.values(), *self._own_rulings()])

    def _own_rulings(self) -> list[Opinion]:
        """What test functions gave `evalgate.ruling` in their first attempts."""
        opinions = []
        for attempt in self._attempts:
            ruling = attempt.scores.get(JUDGED.name) if attempt.scores else None
            if ruling is not None and attempt.number == 0 and not self._plan.cases[attempt.case].judged:
                opinions.append(Opinion(attempt.case, "", ruling == 1, "the test's own ruling"))
        return opinions

    def _give_opinions(self, opinions: Sequence[Opinion]) -> None:
        """Hand them to the listeners, each with what the baseline has from a judge that only advised."""
        before = self._comparable_rulings if opinions else {}
        compared = [replace(opinion, baseline=before.get(opinion.case)) for opinion in opinions]
        for listener in self._listeners:
            listener.opinions_given(compared)

    @cached_property
    def _comparable_rulings(self) -> dict[str, bool]:
        return comparable_rulings(self._context.project, self._plan)

    def _note_ruling(self, opinion: Opinion, calls: Sequence[Call]) -> None:
        """Reports show one opinion for each case: an objection, if there was any."""
        self._judge_calls[opinion.case] = (*self._judge_calls.get(opinion.case, ()), *calls)
        if opinion.case not in self._opinions or opinion.passed is False:
            self._opinions[opinion.case] = opinion

    def _make_attempts(self, executor: AttemptExecutor, jobs: Sequence[Job]) -> None:
        if self._context.project.suite.has_tests:  # in pytest's order, which spares their fixtures
            place = {name: index for index, name in enumerate(self._plan.selected)}
            jobs = sorted(jobs, key=lambda job: place[job.case])
        remaining = len(jobs)
        for listener in self._listeners:
            listener.batch_started(remaining)
        with closing(executor.run(jobs)) as arrivals:
            for results in arrivals:
                self._attempts += [result.attempt for result in results]
                for listener in self._listeners:
                    listener.attempts_finished(results)
                remaining -= len(results)
                reason = next(filter(None, (listener.reason_to_stop() for listener in self._listeners)), None)
                if reason and remaining:
                    self._context.stop.set(reason)
                    return

    def _attempts_only_for_the_judge(self, executor: AttemptExecutor) -> list[Attempt]:
        """Get a reply to each case that only lacks a ruling. These are no evidence, and count as the judge's cost."""
        attempts: list[Attempt] = []
        for results in executor.run(Job(name, 0) for name in self._plan.only_for_the_judge):
            attempts += [result.attempt for result in results]
        self._judge_calls |= {attempt.case: attempt.calls for attempt in attempts}
        return attempts

    def _ask_judge(self, attempts: Sequence[Attempt]) -> None:
        first_attempts = {}
        for attempt in attempts:
            if self._plan.cases[attempt.case].judged and attempt.number == 0 and attempt.outcome != Outcome.ERROR:
                first_attempts[attempt.case] = attempt
        if not first_attempts:
            return
        for listener in self._listeners:
            listener.judging_started(len(first_attempts))
        for results in ask_judge(list(first_attempts.values()), self._context):
            for _, opinion, calls in results:
                self._note_ruling(opinion, calls)
            self._give_opinions([result.opinion for result in results])
