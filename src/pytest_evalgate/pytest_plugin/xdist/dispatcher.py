"""The controller's side: a target whose attempts are made by the workers."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any

from pydantic import TypeAdapter

from pytest_evalgate.gate.attempt import Attempt, Outcome
from pytest_evalgate.gate.evidence import RunSummary
from pytest_evalgate.gate.sampling import Job
from pytest_evalgate.llm.attempt_state import AttemptState
from pytest_evalgate.llm.concurrency import AdaptiveConcurrency
from pytest_evalgate.pytest_plugin.console import Console
from pytest_evalgate.pytest_plugin.session_run import SessionRun
from pytest_evalgate.pytest_plugin.xdist.channel import CHANNEL_CLOSED, WORKER_INPUT_KEY, Channel, JobReply
from pytest_evalgate.pytest_plugin.xdist.remote_limiter import LimiterServer
from pytest_evalgate.runner.attempt import AttemptResult
from pytest_evalgate.runner.context import RunContext
from pytest_evalgate.runner.executors import ThreadExecutor
from pytest_evalgate.runner.targets import AttemptExecutor
from pytest_evalgate.stopping import Stop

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
    def evaluating_meanwhile(self, run: SessionRun, console: Console) -> Iterator[None]:
        """On a thread, since xdist holds the main one until the workers have left."""
        thread = threading.Thread(target=self._evaluate, args=(run, console), name="evalgate-dispatcher", daemon=True)
        thread.start()
        try:
            yield
            thread.join()
        finally:
            self.dismiss_workers()
            thread.join(timeout=1)

    def _evaluate(self, run: SessionRun, console: Console) -> None:
        try:
            any_test_failed = any(channel.receive() for channel in self._channels)
            if not any_test_failed:
                run.evaluate(self, console)
        except CHANNEL_CLOSED:
            self.problems = (WORKER_CRASHED.message,)
        except Exception as error:
            self.problems = (f"sending attempts to the workers failed: {error!r}",)
        finally:
            self.dismiss_workers()

    @contextmanager
    def start(self, context: RunContext) -> Iterator[AttemptExecutor]:
        """As a `Target`."""
        workers = _Workers(self._channels, context)
        one_each = AdaptiveConcurrency(ceiling=len(self._channels), timeout=context.project.settings.timeout)
        yield ThreadExecutor(workers, context, one_each, context.calls_to_watch)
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
