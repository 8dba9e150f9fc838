"""What the attempts of one run share, set up and taken down together.

Every process that makes attempts opens one: the run's own, an xdist worker, and each variant's.
"""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from pytest_evalgate.gate.attempt import Call
from pytest_evalgate.gate.evidence import RunSummary
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.update import reason_is_about_the_app
from pytest_evalgate.gate.verdict import EXIT_TRY_AGAIN
from pytest_evalgate.llm.attempt import AttemptState, Clock
from pytest_evalgate.llm.interceptor import CallInterceptor
from pytest_evalgate.llm.limiter import AdaptiveConcurrency, CallLimiter, Limiter
from pytest_evalgate.llm.prompt_cache import PromptCache
from pytest_evalgate.llm.replay import Replay
from pytest_evalgate.llm.retries import Backoff
from pytest_evalgate.llm.sending import CallSender
from pytest_evalgate.llm.transports.registry import intercepting
from pytest_evalgate.project.digest import fingerprint
from pytest_evalgate.project.project import Project
from pytest_evalgate.project.settings import UrlTarget
from pytest_evalgate.store.database import Database, ResponseCache
from pytest_evalgate.util import process
from pytest_evalgate.util.stopping import StopSignal

DSPY_NOTE = (
    "DSPy has its own cache and its own transport, so its calls can't be metered or replayed. "
    'While evals run, use dspy.LM(..., cache=False, engine="litellm").'
)


class RunOptions(NamedTuple):
    """The part of a run's plan that matters to every process that makes attempts."""

    budget: int | None = None
    cache_file: str = ""  # empty if nothing is replayed
    cache_epoch: str = ""
    has_several_attempts: bool = False  # so that they may share a prompt
    calls_per_attempt: int | None = None  # the most model calls that a case needs, if the baseline knows
    generations: dict[str, int] | None = None  # of the cases whose cached responses were replaced after a slip
    asks_the_judge: bool = False  # a variant's process, when blame looks into the judged rate

    def cache_epoch_of(self, case: str) -> str:
        generation = (self.generations or {}).get(case)
        return f"{self.cache_epoch} generation {generation}" if generation else self.cache_epoch


class RunContext:
    """The project, the stop signal, and the machinery for the app's model calls."""

    def __init__(
        self,
        project: Project,
        options: RunOptions,
        database: Database | None = None,
        limiter: Limiter | None = None,
        clock: Clock = time.monotonic,
    ) -> None:
        settings = project.settings
        ceiling = None if settings.concurrency == "auto" else settings.concurrency
        cache = ResponseCache(database, settings.replay_days) if database else None
        self.project = project
        self.options = options
        self.clock = clock
        self.stop = StopSignal()
        self.running: set[AttemptState] = set()  # copy it to go through it
        self.backoff = Backoff(clock)
        self.concurrency = AdaptiveConcurrency(ceiling, settings.timeout)
        self.limiter = limiter or CallLimiter(self.concurrency, options.budget)
        self.on_exception: Callable[[BaseException], None] = lambda error: None  # in the target or in a check
        self._open_debuggers = 0
        self._database = database
        self._cache = cache
        self._replay = Replay(cache, options.cache_epoch, settings.replay_hosts)
        self._prompt_cache = PromptCache(settings.prompt_cache and options.has_several_attempts, settings.replay_hosts)
        self.fixture_calls: list[Call] = []  # from the fixtures that outlive an attempt
        self.worker_summaries: list[RunSummary] = []  # from the other processes that made attempts
        sender = CallSender(
            self.stop,
            self.concurrency,
            self.limiter,
            self._replay,
            self._prompt_cache,
            self.backoff,
            settings.timeout,
            clock,
        )
        self.interceptor = CallInterceptor(sender, self.running)

    @property
    def calls_to_watch(self) -> float:
        """How many of the first attempt's model calls could be the one that fills the provider's prompt cache."""
        settings = self.project.settings
        if not settings.prompt_cache or isinstance(settings.target, UrlTarget):
            return 0
        return math.inf if self.options.calls_per_attempt is None else self.options.calls_per_attempt

    def forget_responses(self, state: AttemptState) -> None:
        if self._cache and state.cache_key:
            self._cache.delete_attempt(state.cache_key)

    def release_hung_calls(self) -> None:
        if isinstance(self.limiter, CallLimiter):  # a worker's calls are released by the process that leads the run
            self.limiter.release_older_than(self.project.settings.timeout)

    def is_late(self, state: AttemptState) -> bool:
        return not self._open_debuggers and state.timer.is_past(self.project.settings.timeout)

    @contextmanager
    def timeouts_paused(self) -> Iterator[None]:
        """Stop the clock of every attempt, since the others may be waiting for the one that is being debugged."""
        began = self.clock()
        self._open_debuggers += 1
        try:
            yield
        finally:
            for state in self.running.copy():
                state.timer.excuse_since(began)
            self._open_debuggers -= 1

    def abandon(self, state: AttemptState) -> None:
        """Stop waiting for an attempt. Its threads can't be killed, so they may go on."""
        state.abandon()
        self.running.discard(state)
        self.limiter.release_all(state)
        process.watch_for_stuck_threads(state.has_live_threads)

    def summary(self) -> RunSummary:
        """What this process knows about the run besides its attempts."""
        reason = self.stop.reason
        return RunSummary(
            stopped=self._why_stopped(),
            budget_spent=reason is not None and reason.over_budget,
            other_calls=(*self.interceptor.unowned.records, *self.fixture_calls),
            notes=tuple(self._notes()),
        )

    def _why_stopped(self) -> tuple[str, ...]:
        reason = self.stop.reason
        if reason and reason.over_budget:
            return ()
        if reason:
            return (reason.message,)
        fault = self.interceptor.unexcused_fault_of_no_attempt()
        if fault:
            return (f"{fault.message}, on a thread or task of the app's own",)
        return ()

    def _notes(self) -> Iterator[str]:
        if "dspy" in sys.modules and not self.interceptor.has_seen_a_call:
            yield DSPY_NOTE
        yield from self._replay.notes()
        yield from self._prompt_cache.notes()
        if self._database:
            yield from self._database.notes


@contextmanager
def open_run(project: Project, options: RunOptions, limiter: Limiter | None = None) -> Iterator[RunContext]:
    """While this is open, the app can be imported and its model calls are intercepted."""
    with ExitStack() as stack:
        database = None
        if options.cache_file and project.settings.replay_days:
            database = stack.enter_context(Database(Path(options.cache_file), check_integrity=False))
        context = RunContext(project, options, database, limiter)
        stack.enter_context(project.importable())
        stack.enter_context(intercepting(context.interceptor))
        stack.enter_context(process.hard_exit_never_zero(status_instead=EXIT_TRY_AGAIN))
        yield context


def cache_file(project: Project, plan: RunPlan) -> str:
    """Where the response cache is, if this run may use it."""
    if plan.fresh:
        return ""
    project.output.create()
    return str(project.output.database)


def cache_epoch(plan: RunPlan) -> str:
    """Part of every key in the response cache, so that a reason which changes it clears the cache."""
    reasons = plan.baseline.cache_reasons if plan.baseline else []
    if reason_is_about_the_app(plan):
        reasons.append(plan.accept)
    return fingerprint(reasons)
