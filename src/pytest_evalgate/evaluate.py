"""The core: call the app as the plan says, and return the evidence.

It knows nothing of pytest, writes no report or history, and can run many times in one process. It is internal.
"""

from collections.abc import Sequence
from contextlib import closing

from pytest_evalgate.errors import UsageError
from pytest_evalgate.gate.attempt import Attempt, Call, Outcome
from pytest_evalgate.gate.estimate import own_budget
from pytest_evalgate.gate.evidence import Evidence, RunSummary, combine
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.rules.preflight import needs_attempts
from pytest_evalgate.gate.sampling import Job, first_jobs, next_batch
from pytest_evalgate.listener import Listener
from pytest_evalgate.masking import excerpt
from pytest_evalgate.planning import cache_epoch
from pytest_evalgate.project import Project
from pytest_evalgate.runner.context import RunContext, RunOptions, open_run
from pytest_evalgate.runner.targets import AttemptExecutor, Target

INTERRUPTED = "the run was interrupted"


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the evidence up to that moment."""

    def __init__(self, evidence: Evidence) -> None:
        super().__init__()
        self.evidence = evidence


def evaluate(project: Project, plan: RunPlan, target: Target, listener: Listener) -> Evidence:
    if not needs_attempts(plan):
        return Evidence(plan, attempts=(), summary=RunSummary())
    options = RunOptions(
        budget=own_budget(plan),
        replays=plan.mode.replays and not plan.fresh,
        cache_epoch=cache_epoch(plan),
    )
    with open_run(project, options) as context:
        evaluation = _Evaluation(plan, context, listener)
        evaluation.run(target)
        return evaluation.evidence()


class _Evaluation:
    """The attempts of one run, as they are made."""

    def __init__(self, plan: RunPlan, context: RunContext, listener: Listener) -> None:
        self._plan = plan
        self._context = context
        self._listener = listener
        self._attempts: list[Attempt] = []
        self._problems: list[str] = []
        self._judge_calls: dict[str, tuple[Call, ...]] = {}
        self._summary_before_judge: RunSummary | None = None

    def run(self, target: Target) -> None:
        try:
            with target.start(self._context) as executor:
                self._sample(executor)
                # Last of all, so that the judge never spends budget that the verdict needed.
                if not self._context.stop.reason:
                    self._summary_before_judge = self._context.summary()  # what happens to the judge must not count
                    self._ask_judge()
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

    def _make_attempts(self, executor: AttemptExecutor, jobs: Sequence[Job]) -> None:
        remaining = len(jobs)
        self._listener.batch_started(remaining)
        with closing(executor.run(jobs)) as arrivals:
            for results in arrivals:
                self._attempts += [result.attempt for result in results]
                self._listener.attempts_finished(results)
                remaining -= len(results)
                reason = self._listener.reason_to_stop()
                if reason and remaining:
                    self._context.stop.set(reason)
                    return

    def _ask_judge(self) -> None:
        first_replies = {}
        for attempt in self._attempts:
            if self._plan.cases[attempt.case].judged and attempt.number == 0 and attempt.outcome != Outcome.ERROR:
                first_replies[attempt.case] = attempt.reply
        if not first_replies:
            return
        from pytest_evalgate.runner.judge import ask_judge  # it imports anthropic, which takes a second

        self._listener.judging_started(len(first_replies))
        for rulings in ask_judge(first_replies, self._context):
            for ruling in rulings:
                self._judge_calls[ruling.opinion.case] = ruling.calls
            self._listener.opinions_given([ruling.opinion for ruling in rulings])
