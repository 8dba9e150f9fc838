"""Do jobs concurrently or one at a time, each within the timeout.

The first job of a run starts alone, for two reasons. Apps set things up on first use, and some, such as Chroma, break
if several threads do that at once. And a provider's prompt cache can be read only after one call has filled it. The
others wait before they start, never inside a call, where the wait would use up the app's own deadlines.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from queue import Empty, SimpleQueue
from typing import NamedTuple, Protocol

from pytest_evalgate.gate.sampling import Job
from pytest_evalgate.llm.attempt import AttemptState, working_for
from pytest_evalgate.llm.limiter import AdaptiveConcurrency
from pytest_evalgate.runner.context import RunContext
from pytest_evalgate.util import process

MAX_SET_UP_SECONDS = 5.0
MAX_SECONDS = 15.0
LOOK_EVERY = 0.005  # seconds
IDLE_SECONDS = 0.05  # an attempt that used hardly any CPU for this long is only waiting


def wait_for_first_attempt(
    state: AttemptState, has_ended: Callable[[], bool], calls_to_watch: float, timeout: float
) -> None:
    """`calls_to_watch` is how many of the attempt's first model calls could be the one that fills the prompt cache."""
    began = time.monotonic()
    activity = _Activity()
    while not has_ended():
        seconds = time.monotonic() - began
        is_setting_up = seconds < MAX_SET_UP_SECONDS and not state.log.calls and not activity.has_paused()
        if seconds > min(MAX_SECONDS, timeout) or not (is_setting_up or _may_fill_the_cache(state, calls_to_watch)):
            return
        time.sleep(LOOK_EVERY)


def _may_fill_the_cache(state: AttemptState, calls_to_watch: float) -> bool:
    stages = [call.prompt_cache for call in state.log.calls if not call.record.auxiliary]
    if "filled" in stages:
        return False
    return len(stages) < calls_to_watch or "filling" in stages or "unknown" in stages


class _Activity:
    """Tells work from waiting, by the process's use of the CPU."""

    def __init__(self) -> None:
        self._has_paused = False
        self._start_measuring()

    def _start_measuring(self) -> None:
        self._since = time.monotonic()
        self._cpu_seconds = time.process_time()

    def has_paused(self) -> bool:
        if not self._has_paused and time.monotonic() - self._since >= IDLE_SECONDS:
            self._has_paused = time.process_time() - self._cpu_seconds < IDLE_SECONDS / 10
            self._start_measuring()
        return self._has_paused


TICK = 0.05  # seconds between two looks at the timeouts


class TimeoutInterrupt(BaseException):
    """Raised inside a target on the main thread. No `except Exception` swallows it."""


class JobRunner[Result](Protocol):
    """Knows how to do one job: make an attempt, or ask the judge."""

    def new_state(self, job: Job) -> AttemptState: ...

    def run(self, job: Job, state: AttemptState) -> Result: ...

    def timed_out(self, job: Job, state: AttemptState) -> Result: ...


class Executor[Result](Protocol):
    """Decides where and when jobs run."""

    def run(self, jobs: Iterable[Job]) -> Generator[list[Result]]:
        """Yield results as they come; a list may be empty. No job starts after the stop signal, or after `close()`."""


def _run_job[Result](runner: JobRunner[Result], job: Job, state: AttemptState, context: RunContext) -> Result:
    # An attempt that began during a rate limit would spend the app's own deadlines on waiting.
    while context.backoff.seconds_left and not context.stop.reason:
        with state.timer.paused():
            time.sleep(TICK)
    context.running.add(state)
    try:
        with working_for(state):
            return runner.run(job, state)
    finally:
        context.running.discard(state)
        state.log.close()


class MainThreadExecutor[Result]:
    """One job at a time, on the caller's thread. An alarm enforces the timeout, where the platform has one."""

    def __init__(
        self, runner: JobRunner[Result], context: RunContext, interrupt: type[TimeoutInterrupt] = TimeoutInterrupt
    ) -> None:
        self._interrupt = interrupt
        self._runner = runner
        self._context = context
        self._timeout = context.project.settings.timeout

    def run(self, jobs: Iterable[Job]) -> Generator[list[Result]]:
        for job in jobs:
            if self._context.stop.reason:
                return
            yield [self._run_within_timeout(job)]

    def _run_within_timeout(self, job: Job) -> Result:
        state = self._runner.new_state(job)
        threads_before = set(threading.enumerate())

        def interrupt_if_late() -> None:
            self._context.release_hung_calls()
            if state in self._context.running and self._context.is_late(state) and not state.timer.is_paused:
                raise self._interrupt

        try:
            with process.repeating_alarm(interrupt_if_late, after=self._timeout, every=TICK):
                result = _run_job(self._runner, job, state, self._context)
            if not self._context.is_late(state):
                return result
        except TimeoutInterrupt:
            pass
        except KeyboardInterrupt:
            self._abandon(state, threads_before)
            raise
        self._abandon(state, threads_before)
        return self._runner.timed_out(job, state)

    def _abandon(self, state: AttemptState, threads_before: set[threading.Thread]) -> None:
        for thread in set(threading.enumerate()) - threads_before:  # the target may have been waiting for it
            if not thread.daemon:
                state.threads.append(thread)
        self._context.abandon(state)


class ThreadExecutor[Result]:
    """As many jobs at once as the concurrency limit allows."""

    def __init__(
        self,
        runner: JobRunner[Result],
        context: RunContext,
        concurrency: AdaptiveConcurrency | None = None,
        calls_to_watch: float = 0,
    ) -> None:
        """`calls_to_watch` is for the first job's head start."""
        self._runner = runner
        self._context = context
        self._concurrency = concurrency or context.concurrency
        self._calls_to_watch = calls_to_watch
        self._has_run = False

    def run(self, jobs: Iterable[Job]) -> Generator[list[Result]]:
        pool = _Pool(self._runner, self._context, self._concurrency, jobs)
        try:
            if not self._has_run:
                self._has_run = True
                pool.give_one_job_a_head_start(self._calls_to_watch)
            while pool.has_work():
                pool.start_threads()
                self._context.release_hung_calls()
                yield pool.collect_results() + pool.time_out_late_jobs()
        finally:
            pool.abandon_everything()


class _RunningJob(NamedTuple):
    """A job, and the thread that is doing it."""

    job: Job
    thread: threading.Thread


class _Pool[Result]:
    """The threads of one batch. They are daemons, since the standard pool waits at exit for a thread that hangs."""

    def __init__(
        self, runner: JobRunner[Result], context: RunContext, concurrency: AdaptiveConcurrency, jobs: Iterable[Job]
    ) -> None:
        self._runner = runner
        self._context = context
        self._concurrency = concurrency
        self._todo = deque(jobs)
        self._threads: set[threading.Thread] = set()
        # Whoever takes a job out of this reports it: its thread, or the timeout.
        self._running: dict[AttemptState, _RunningJob] = {}
        # A result, a bug of ours, or None for a thread that has ended.
        self._done: SimpleQueue[Result | BaseException | None] = SimpleQueue()

    def has_work(self) -> bool:
        return bool(self._threads) or not self._done.empty() or self._may_start_a_job()

    def _may_start_a_job(self) -> bool:
        return bool(self._todo) and not self._context.stop.reason

    def start_threads(self) -> None:
        while self._may_start_a_job() and len(self._threads) < self._concurrency.limit:
            self._start_a_thread()

    def give_one_job_a_head_start(self, calls_to_watch: float) -> None:
        if len(self._todo) < 2 or not self._may_start_a_job():
            return
        job = self._todo.popleft()
        state = self._runner.new_state(job)
        self._start_a_thread(first=(job, state))
        timeout = self._context.project.settings.timeout
        wait_for_first_attempt(state, lambda: not self._done.empty(), calls_to_watch, timeout)

    def _start_a_thread(self, first: tuple[Job, AttemptState] | None = None) -> None:
        thread = threading.Thread(target=self._work, args=[first], name="evalgate-attempt", daemon=True)
        self._threads.add(thread)
        thread.start()

    def _work(self, first: tuple[Job, AttemptState] | None) -> None:
        try:
            is_wanted = self._do(*first) if first else True
            while is_wanted and len(self._threads) <= self._concurrency.limit:
                job = self._next_job()
                if job is None:
                    break
                is_wanted = self._do(job, self._runner.new_state(job))
        except BaseException as error:
            self._done.put(error)
        self._threads.discard(threading.current_thread())
        self._done.put(None)

    def _do(self, job: Job, state: AttemptState) -> bool:
        """Returns False if the job timed out, as another thread has then taken this one's place."""
        self._running[state] = _RunningJob(job, threading.current_thread())
        result = _run_job(self._runner, job, state, self._context)
        if self._running.pop(state, None) is None:
            return False
        self._done.put(result)
        return True

    def _next_job(self) -> Job | None:
        if self._context.stop.reason:
            return None
        try:
            return self._todo.popleft()
        except IndexError:
            return None

    def collect_results(self) -> list[Result]:
        """Wait one tick at most for the first, then take all that are ready."""
        results: list[Result] = []
        try:
            item = self._done.get(timeout=TICK)
            while True:
                if isinstance(item, BaseException):
                    raise item
                if item is not None:
                    results.append(item)
                item = self._done.get_nowait()
        except Empty:
            return results

    def time_out_late_jobs(self) -> list[Result]:
        results = []
        for state in self._running.copy():
            if not self._context.is_late(state):
                continue
            late = self._running.pop(state, None)
            if late:
                self._threads.discard(late.thread)
                self._context.abandon(state)
                results.append(self._runner.timed_out(late.job, state))
        return results

    def abandon_everything(self) -> None:
        self._todo.clear()
        for state in self._running.copy():
            self._context.abandon(state)
