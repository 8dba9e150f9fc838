"""The worker's side. It runs no case unless the controller sends it attempts to make."""

from collections.abc import Generator, Iterator
from contextlib import suppress

import pytest
from pydantic_core import to_json

from pytest_evalgate.errors import UsageError
from pytest_evalgate.gate.sampling import Job
from pytest_evalgate.masking import excerpt
from pytest_evalgate.pytest_plugin import user_hooks
from pytest_evalgate.pytest_plugin.collection import CaseCollector
from pytest_evalgate.pytest_plugin.target import PytestTarget
from pytest_evalgate.pytest_plugin.xdist.channel import CHANNEL_CLOSED, WORKER_INPUT_KEY, Channel, JobReply
from pytest_evalgate.pytest_plugin.xdist.remote_limiter import RemoteLimiter
from pytest_evalgate.runner.context import RunContext, RunOptions, open_run
from pytest_evalgate.stopping import Stop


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
        if self._channel is not None:  # or the controller would wait for a worker that left early
            self._channel.close()

    def _serve(self) -> None:
        options, limiter_channel = self._channel.receive()
        project = self._collector.project.with_custom_checks(user_hooks.custom_checks(self._config))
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
        with PytestTarget(self._collector.files[0]).start(context) as executor:
            for job in jobs:
                result = None  # once the run is stopped, the executor makes no attempt
                for results in executor.run([job]):
                    result = results[0]
                self._channel.send(to_json(JobReply(result, context.stop.reason)))
