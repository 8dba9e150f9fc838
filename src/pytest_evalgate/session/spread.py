"""`concurrency = 1` with `-n N`: xdist's workers make the attempts, once their ordinary tests are over.

The controller still plans, budgets and decides. It talks to each worker (`worker.py`) over a channel of xdist's
own gateway, from a thread, since xdist holds the main thread until the workers have left.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any

from pydantic import TypeAdapter

from pytest_evalgate.calls.scope import Scope
from pytest_evalgate.gate.evidence import Attempt, Closing
from pytest_evalgate.gate.sampling import Job
from pytest_evalgate.runner.attempts import Result
from pytest_evalgate.runner.bench import Attempter, Bench
from pytest_evalgate.runner.engine import Engine
from pytest_evalgate.session.console import Console
from pytest_evalgate.session.remote import GONE, serve_turnstile
from pytest_evalgate.session.run import Run
from pytest_evalgate.session.worker import CHANNEL

CRASHED = "an xdist worker crashed or was interrupted"


class Spread:
    def __init__(self) -> None:
        self._channels: list[Any] = []
        self._free: SimpleQueue[Any] = SimpleQueue()
        self._results = TypeAdapter(Result)

    def enlist(self, node: Any) -> None:
        self._channels.append(node.gateway.newchannel())
        node.workerinput[CHANNEL] = self._channels[-1]

    @contextmanager
    def alongside(self, run: Run | None, console: Console) -> Iterator[None]:
        thread = threading.Thread(target=self._lead, args=(run, console), name="evalgate-spread", daemon=True)
        thread.start()
        try:
            yield
            thread.join()
        finally:
            self._dismiss()
            thread.join(1)

    def _lead(self, run: Run | None, console: Console) -> None:
        try:
            # Each worker's first word is how many of its tests failed.
            if run and run.measures and not any(channel.receive() for channel in self._channels):
                with console.measuring():
                    run.measure(lambda bench: self._attempter(bench, run))
        except Exception as error:
            if run:
                run.measurement.stopped.append(CRASHED if isinstance(error, GONE) else f"spreading failed: {error!r}")
        finally:
            self._dismiss()

    def _dismiss(self) -> None:
        for channel in self._channels:
            with suppress(*GONE):
                channel.close()

    @contextmanager
    def _attempter(self, bench: Bench, run: Run) -> Iterator[Attempter]:
        self._meter = bench.meter
        for channel in self._channels:
            calls = channel.gateway.newchannel()
            serve_turnstile(calls, bench.meter.turnstile)
            channel.send((bench.epoch, run.replays, calls))
            self._free.put(channel)
        bench.meter.pace.limit = len(self._channels)
        yield Engine(self, bench.meter, bench.settings.timeout).in_threads
        # In turn, since after -x a worker may still be in an attempt.
        for channel in (self._free.get() for _ in self._channels):
            try:
                channel.send(None)
                run.closings.append(TypeAdapter(Closing).validate_json(channel.receive()))
            except GONE:
                run.measurement.stopped.append(CRASHED)

    def scope(self, job: Job) -> Scope:
        return Scope()

    def do(self, job: Job, scope: Scope) -> Result:
        with scope.queued():  # the worker holds the deadline
            channel = self._free.get()
            try:
                channel.send(tuple(job))
                result, halt = channel.receive()
            except GONE:
                result, halt = None, CRASHED
            self._meter.halt = self._meter.halt or halt
            self._free.put(channel)
        return self._results.validate_json(result) if result else Result(Attempt(*job, "error", (halt,)), {})

    def timed_out(self, job: Job, scope: Scope) -> Result:
        return Result(Attempt(*job, "error", ("timed out",)), {})
