"""An xdist worker. It runs no case, unless the controller sends it attempts to make (`spread.py`)."""

from collections.abc import Generator
from contextlib import ExitStack, closing, suppress
from typing import Any

import pytest
from pydantic_core import to_json

from pytest_evalgate.errors import Refusal
from pytest_evalgate.gate.sampling import Job
from pytest_evalgate.runner.bench import Bench
from pytest_evalgate.session.collection import Collection
from pytest_evalgate.session.remote import GONE, RemoteTurnstile
from pytest_evalgate.store.database import Database
from pytest_evalgate.store.folder import Folder
from pytest_evalgate.store.replies import Replies
from pytest_evalgate.text import excerpt

CHANNEL = "evalgate_channel"


class Worker:
    def __init__(self, project: Collection) -> None:
        self._project = project
        self._channel: Any = getattr(project.config, "workerinput", {}).get(CHANNEL)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        if self._channel is not None:
            with suppress(*GONE):  # the controller closes the channel when it has no work for us
                self._channel.send(session.testsfailed)
                self._serve(*self._channel.receive())
        return result

    def pytest_sessionfinish(self) -> None:
        if self._channel is not None:  # or the controller would wait for a worker that left early
            self._channel.close()

    def _serve(self, epoch: str, replays: bool, calls: Any) -> None:
        project, jobs = self._project, iter(self._channel.receive, None)
        with ExitStack() as stack:
            database = stack.enter_context(closing(Database(Folder(project.root).store))) if replays else None
            replies = Replies(database, project.settings.replay_days) if database else None
            bench = Bench(project.settings, None, replies, epoch)
            meter = bench.meter
            meter.turnstile = RemoteTurnstile(calls)
            try:
                with bench:
                    attempt = bench.attempter(project.app())
                    for job in jobs:
                        made = [to_json(result) for results in attempt([Job(*job)]) for result in results]
                        self._channel.send((made[0] if made else None, meter.halt))
            except Refusal as refusal:
                meter.halt = excerpt(str(refusal), 1000)
                for _ in jobs:
                    self._channel.send((None, meter.halt))
        self._channel.send(to_json(bench.closing()))
