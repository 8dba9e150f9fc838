"""Spread attempts over xdist's workers, for test functions and at `concurrency = 1`.

The controller keeps the plan, the budget and the verdict, and talks to each worker over a channel of its own. The
worker sends how many of its ordinary tests failed. The controller sends the `RunOptions` and a second channel for the
limiter, or else closes the channel. Then each `Job` is answered with a `JobReply`, and a final None with the worker's
`RunSummary`.
"""

import itertools
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

import pytest
from pydantic import TypeAdapter
from pydantic_core import to_json

from pytest_evalgate.gate.attempt import Attempt, Outcome
from pytest_evalgate.gate.evidence import RunSummary
from pytest_evalgate.gate.sampling import Job
from pytest_evalgate.llm.attempt import AttemptState
from pytest_evalgate.llm.limiter import AdaptiveConcurrency, Limiter, Ticket
from pytest_evalgate.llm.request import CallSize
from pytest_evalgate.pytest_plugin.collection import CaseCollector
from pytest_evalgate.pytest_plugin.target import target_in_this_process
from pytest_evalgate.runner.attempt import AttemptResult
from pytest_evalgate.runner.context import RunContext, RunOptions, open_run
from pytest_evalgate.runner.executors import ThreadExecutor
from pytest_evalgate.runner.targets import AttemptExecutor, Target
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.masking import excerpt
from pytest_evalgate.util.stopping import Stop

Channel = Any  # execnet's
WORKER_INPUT_KEY = "evalgate_channel"
CHANNEL_CLOSED = (EOFError, OSError)  # what a channel raises once its other end is gone


class JobReply(NamedTuple):
    """The attempt, if the worker made it, and the worker's stop signal."""

    result: AttemptResult | None
    stop: Stop | None


class RemoteLimiter:
    """The worker's end. Tickets cross the channel as numbers."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._next_number = itertools.count()
        self._numbers: dict[Ticket, int] = {}
        self._undecided: dict[int, Ticket] = {}
        channel.setcallback(self._receive, endmarker=None)

    def enter(self, size: CallSize, owner: object, may_wait: bool) -> Ticket:
        ticket = Ticket(size, owner)
        number = next(self._next_number)
        self._numbers[ticket] = number
        self._undecided[number] = ticket
        self._channel.send({"enter": number, "size": tuple(size), "may_wait": may_wait})
        return ticket

    def leave(self, ticket: Ticket, tokens: int = 0, overloaded: bool = False) -> None:
        number = self._numbers.pop(ticket, None)
        if number is not None:
            with suppress(*CHANNEL_CLOSED):
                self._channel.send({"leave": number, "tokens": tokens})

    def release_all(self, owner: object) -> None:
        for ticket in self._numbers.copy():
            if ticket.owner is owner:
                self.leave(ticket)

    def _receive(self, message: tuple[int, bool] | None) -> None:
        if message is None:  # the controller is gone
            for number in self._undecided.copy():
                self._receive((number, False))
            return
        number, admitted = message
        self._undecided.pop(number).admitted.set_result(admitted)


class LimiterServer:
    """The controller's end, for one worker."""

    def __init__(self, channel: Channel, limiter: Limiter) -> None:
        self._channel = channel
        self._limiter = limiter
        self._tickets: dict[int, Ticket] = {}

    def start(self) -> None:
        self._channel.setcallback(self._receive, endmarker=None)

    def _receive(self, message: dict[str, Any] | None) -> None:
        if message is None:  # the worker is gone
            for ticket in self._tickets.values():
                self._limiter.leave(ticket)
        elif "leave" in message:
            self._limiter.leave(self._tickets.pop(message["leave"]), message["tokens"])
        else:
            number = message["enter"]
            ticket = self._limiter.enter(CallSize(*message["size"]), self, message["may_wait"])
            self._tickets[number] = ticket
            ticket.admitted.add_done_callback(lambda admitted: self._send_decision(number, admitted.result()))

    def _send_decision(self, number: int, admitted: bool) -> None:
        with suppress(*CHANNEL_CLOSED):
            self._channel.send((number, admitted))


WORKER_CRASHED = Stop("an xdist worker crashed or was interrupted")


class XdistDispatcher:
    """Holds a channel to each worker."""

    def __init__(self) -> None:
        self.problems: tuple[str, ...] = ()  # what kept the run from being evaluated
        self._channels: list[Channel] = []

    def add_worker(self, node: Any) -> None:
        channel = node.gateway.newchannel()
        node.workerinput[WORKER_INPUT_KEY] = channel
        self._channels.append(channel)

    def dismiss_workers(self) -> None:
        for channel in self._channels:
            with suppress(*CHANNEL_CLOSED):
                channel.close()

    @contextmanager
    def evaluating_meanwhile(self, evaluate: Callable[[Target], None]) -> Iterator[None]:
        """Evaluate on another thread, since xdist holds the main one until the workers have left."""
        thread = threading.Thread(target=self._evaluate, args=[evaluate], name="evalgate-dispatcher", daemon=True)
        thread.start()
        try:
            yield
            thread.join()
        finally:
            self.dismiss_workers()
            thread.join(timeout=1)

    def _evaluate(self, evaluate: Callable[[Target], None]) -> None:
        try:
            any_test_failed = any(channel.receive() for channel in self._channels)
            if not any_test_failed:
                evaluate(self)
        except CHANNEL_CLOSED:
            self.problems = (WORKER_CRASHED.message,)
        except Exception as error:
            self.problems = (f"sending attempts to the workers failed: {error!r}",)
        finally:
            self.dismiss_workers()

    @contextmanager
    def start(self, context: RunContext) -> Iterator[AttemptExecutor]:
        """Make the dispatcher a `Target`, whose attempts are made by the workers."""
        workers = _Workers(self._channels, context)
        one_each = AdaptiveConcurrency(ceiling=len(self._channels), timeout=context.project.settings.timeout)
        # We can't see a worker's calls, so its head start lasts a whole attempt. That pays only with a prompt to cache.
        may_fill_the_cache = context.options.calls_per_attempt is None
        yield ThreadExecutor(workers, context, one_each, context.calls_to_watch if may_fill_the_cache else 0)
        workers.collect_summaries()


class _Workers:
    """A `JobRunner` that hands each job to the next free worker."""

    def __init__(self, channels: list[Channel], context: RunContext) -> None:
        self._context = context
        self._count = len(channels)
        self._free: SimpleQueue[Channel] = SimpleQueue()
        self._parse_reply = TypeAdapter(JobReply).validate_json
        for channel in channels:
            limiter_channel = channel.gateway.newchannel()
            LimiterServer(limiter_channel, context.limiter).start()
            channel.send((tuple(context.options), limiter_channel))
            self._free.put(channel)

    def new_state(self, job: Job) -> AttemptState:
        return AttemptState()

    def run(self, job: Job, state: AttemptState) -> AttemptResult:
        with state.timer.paused():  # the worker enforces the timeout
            reply = self._ask_a_worker(job)
        if reply.stop:
            self._context.stop.set(reply.stop)
        return reply.result or _error(job, (reply.stop or WORKER_CRASHED).message)

    def timed_out(self, job: Job, state: AttemptState) -> AttemptResult:
        return _error(job, "timed out")

    def _ask_a_worker(self, job: Job) -> JobReply:
        channel = self._free.get()
        try:
            channel.send(tuple(job))
            return self._parse_reply(channel.receive())
        except CHANNEL_CLOSED:
            return JobReply(None, WORKER_CRASHED)
        finally:
            self._free.put(channel)

    def collect_summaries(self) -> None:
        for _ in range(self._count):
            channel = self._free.get()  # after -x, a worker may still be in an attempt
            try:
                channel.send(None)
                summary = TypeAdapter(RunSummary).validate_json(channel.receive())
            except CHANNEL_CLOSED:
                summary = RunSummary(stopped=(WORKER_CRASHED.message,))
            self._context.worker_summaries.append(summary)


def _error(job: Job, problem: str) -> AttemptResult:
    return AttemptResult(Attempt(job.case, job.number, Outcome.ERROR, (problem,)), output={})


class XdistWorker:
    """The plugin for a worker's process."""

    def __init__(self, config: pytest.Config, collector: CaseCollector) -> None:
        self._config = config
        self._collector = collector
        self._channel: Channel = getattr(config, "workerinput", {}).get(WORKER_INPUT_KEY)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        if self._channel is not None:
            with suppress(*CHANNEL_CLOSED):  # the controller closes the channel when it has no work for us
                self._channel.send(session.testsfailed)
                self._serve()
        return result

    def pytest_sessionfinish(self) -> None:
        if self._channel is not None:  # the controller must not wait for a worker that left early
            self._channel.close()

    def _serve(self) -> None:
        options, limiter_channel = self._channel.receive()
        project = self._collector.whole_project()
        jobs = self._jobs()
        with open_run(project, RunOptions(*options), RemoteLimiter(limiter_channel)) as context:
            try:
                self._make_attempts(jobs, context)
            except UsageError as error:  # the target can't be loaded
                context.stop.set(Stop(excerpt(str(error), 1000)))
                for _ in jobs:
                    self._channel.send(to_json(JobReply(None, context.stop.reason)))
        self._channel.send(to_json(context.summary()))

    def _jobs(self) -> Iterator[Job]:
        for message in iter(self._channel.receive, None):
            yield Job(*message)

    def _make_attempts(self, jobs: Iterator[Job], context: RunContext) -> None:
        with target_in_this_process(self._collector).start(context) as executor:
            for job in jobs:
                result = None  # once the run is stopped, the executor makes no attempt
                for results in executor.run([job]):
                    result = results[0]
                self._channel.send(to_json(JobReply(result, context.stop.reason)))
