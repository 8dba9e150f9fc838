"""Everything that one process needs to make attempts, set up and taken down together."""

import os
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack
from itertools import islice
from pathlib import Path
from typing import NamedTuple, NoReturn, Self

from pytest_evalgate.calls.hook import intercepting
from pytest_evalgate.calls.meter import BUDGET_SPENT, Meter
from pytest_evalgate.calls.pace import Pace
from pytest_evalgate.gate.evidence import Closing
from pytest_evalgate.gate.sampling import Job
from pytest_evalgate.gate.verdict import TRY_AGAIN
from pytest_evalgate.patching import swapped
from pytest_evalgate.runner.attempts import Attempts, Result
from pytest_evalgate.runner.capture import capturing
from pytest_evalgate.runner.engine import Engine
from pytest_evalgate.runner.targets import Target, load_target
from pytest_evalgate.store.replies import Replies
from pytest_evalgate.suite.checks import OwnChecks
from pytest_evalgate.suite.loader import Entry
from pytest_evalgate.suite.settings import Settings
from pytest_evalgate.text import learn_secrets

Attempter = Callable[[Iterable[Job]], Generator[list[Result]]]


class App(NamedTuple):
    """What pytest found out about the project."""

    root: Path
    entries: Mapping[str, Entry]
    own_checks: OwnChecks
    fixture: Callable[[], AbstractContextManager[Target]]
    capture: bool


class Bench(ExitStack):
    """While it is open, model calls are metered and printed output is routed."""

    def __init__(self, settings: Settings, budget: int | None, replies: Replies | None, epoch: str) -> None:
        super().__init__()
        self.settings, self.epoch = settings, epoch
        pace = Pace(None if settings.concurrency == "auto" else settings.concurrency, settings.timeout)
        self.meter = Meter(pace, budget, replies, settings.replay_hosts)

    def __enter__(self) -> Self:
        self.enter_context(intercepting(self.meter))
        self.enter_context(swapped(os, "_exit", _never_zero(os._exit)))
        return self

    def attempter(self, app: App) -> Attempter:
        """Load the target. A `Refusal` says why that failed."""
        settings = self.settings
        if settings.target is None:  # before output is routed, since pytest swaps the streams around a fixture
            target = self.enter_context(app.fixture())
        if app.capture:
            self.enter_context(capturing())
        if settings.target is not None:
            target = load_target(settings.target, app.root, self)
        learn_secrets()
        attempts = Attempts(target, app.entries, app.own_checks, settings, self.meter, self.epoch)
        self.callback(attempts.close)
        engine = Engine(attempts, self.meter, settings.timeout)
        return engine.on_main_thread if settings.concurrency == 1 else engine.in_threads

    def closing(self) -> Closing:
        """What the meter knows beyond the attempts."""
        meter = self.meter
        stray = (
            f"{fault.message}, on a thread or task of the app's own" for fault in meter.stray.faults.copy().values()
        )
        stopped = () if meter.halt == BUDGET_SPENT else (meter.halt,) if meter.halt else tuple(islice(stray, 1))
        notes = [
            f"Calls to {host} were metered but not replayed. If no prompt lives behind it, add it to replay_hosts."
            for host in sorted(meter.unreplayed)
        ]
        return Closing(0, 0, stopped, meter.halt == BUDGET_SPENT, tuple(meter.stray.calls), notes=tuple(notes))


def _never_zero(leave: Callable[[int], NoReturn]) -> Callable[[int], NoReturn]:
    """A target that calls `os._exit(0)` would end the run green, with no verdict."""
    this_process = os.getpid()
    return lambda status: leave(TRY_AGAIN if status == 0 and os.getpid() == this_process else status)
