"""Do jobs at the provider's pace, each within its deadline."""

import signal
import threading
from collections import deque
from collections.abc import Generator, Iterable
from queue import Empty, SimpleQueue
from typing import Generic, Protocol, TypeVar

from pytest_evalgate.calls.meter import Meter
from pytest_evalgate.calls.scope import Scope, current
from pytest_evalgate.gate.sampling import Job
from pytest_evalgate.patching import setting

TICK = 0.05  # seconds between looks at the deadlines

R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class Overdue(BaseException):
    """Raised into a target on the main thread. No `except Exception` swallows it."""


class Work(Protocol[R_co]):
    def scope(self, job: Job) -> Scope: ...
    def do(self, job: Job, scope: Scope) -> R_co: ...
    def timed_out(self, job: Job, scope: Scope) -> R_co: ...


class Engine(Generic[R]):
    """Both ways to run yield results as they come, and stop starting jobs once the meter halts or they are closed."""

    def __init__(self, work: Work[R], meter: Meter, timeout: float) -> None:
        self._work, self._meter, self._timeout = work, meter, timeout

    def in_threads(self, jobs: Iterable[Job]) -> Generator[list[R]]:
        """Daemon threads, since the standard executor waits at exit for one that hangs. A list may be empty."""
        meter, todo = self._meter, deque(jobs)
        done: SimpleQueue[R | BaseException | None] = SimpleQueue()
        running: dict[Scope, tuple[Job, threading.Thread]] = {}
        threads: set[threading.Thread] = set()

        def serve() -> None:
            me = threading.current_thread()
            try:
                while not meter.halt and len(threads) <= meter.pace.limit:
                    try:
                        job = todo.popleft()
                    except IndexError:
                        break
                    scope = self._work.scope(job)
                    running[scope] = job, me
                    result = self._do(job, scope)
                    if not running.pop(scope, None):  # whoever takes it out reports it
                        break
                    done.put(result)
            except BaseException as error:
                done.put(error)
            threads.discard(me)
            done.put(None)

        try:
            while threads or not done.empty() or (todo and not meter.halt):
                while todo and not meter.halt and len(threads) < meter.pace.limit:
                    thread = threading.Thread(target=serve, name="evalgate-attempt", daemon=True)
                    threads.add(thread)
                    thread.start()
                results = _drain(done)
                for scope in running.copy():
                    if scope.overdue(self._timeout) and (entry := running.pop(scope, None)):
                        threads.discard(entry[1])
                        self._abandon(scope)
                        results.append(self._work.timed_out(entry[0], scope))
                yield results
        finally:
            todo.clear()
            for scope in running.copy():
                self._abandon(scope)

    def on_main_thread(self, jobs: Iterable[Job]) -> Generator[list[R]]:
        """One at a time. An alarm holds the deadline, where the platform has one."""
        scope: Scope | None = None

        def ring(*_: object) -> None:
            if scope and scope in self._meter.running and scope.overdue(self._timeout):
                raise Overdue

        alarm = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
        previous = signal.signal(signal.SIGALRM, ring) if alarm else None
        try:
            for job in jobs:
                if self._meter.halt:
                    break
                scope = self._work.scope(job)
                try:
                    if alarm:
                        signal.setitimer(signal.ITIMER_REAL, self._timeout, TICK)
                    results = [self._do(job, scope)]
                except Overdue:
                    results = []
                if not results or scope.overdue(self._timeout):
                    self._abandon(scope)
                    results = [self._work.timed_out(job, scope)]
                yield results
        finally:
            if alarm:
                signal.setitimer(signal.ITIMER_REAL, 0)
                signal.signal(signal.SIGALRM, previous)

    def _do(self, job: Job, scope: Scope) -> R:
        self._meter.running.add(scope)
        try:
            with setting(current, scope):
                return self._work.do(job, scope)
        finally:
            self._meter.running.discard(scope)
            scope.closed = True

    def _abandon(self, scope: Scope) -> None:
        self._meter.abandoned = scope.abandoned = scope.closed = True
        self._meter.running.discard(scope)
        self._meter.turnstile.write_off(scope)
        if scope.cancel:
            scope.cancel()


def _drain(done: "SimpleQueue[R | BaseException | None]") -> list[R]:
    results: list[R] = []
    try:
        item = done.get(timeout=TICK)
        while True:
            if isinstance(item, BaseException):
                raise item
            if item is not None:
                results.append(item)
            item = done.get_nowait()
    except Empty:
        return results
