"""The second pytest process, which makes attempts for blame and coverage, and the command that starts it.

It is a whole pytest run, so that the project's conftest files, options and fixtures work as usual. It runs no test and
writes no report.
"""

import importlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from pydantic import TypeAdapter
from pydantic_core import to_json

from pytest_evalgate.explain.app_process import Command, Message, Request
from pytest_evalgate.explain.scratch import ScratchCopy
from pytest_evalgate.gate.attempt import Call
from pytest_evalgate.project.digest import fingerprint
from pytest_evalgate.project.project import Project
from pytest_evalgate.pytest_plugin.arguments import path_of, without_assertion_rewriting
from pytest_evalgate.pytest_plugin.collection import CaseCollector
from pytest_evalgate.pytest_plugin.target import target_in_this_process
from pytest_evalgate.pytest_plugin.variant_start import (
    GUARD_VARIABLE,
    OUR_FOLDER,
    SERVER_OPTION,
    SERVER_START,
    SURROUNDINGS,
    outside_libraries,
    surroundings,
)
from pytest_evalgate.runner.attempt import AttemptResult
from pytest_evalgate.runner.context import open_run
from pytest_evalgate.runner.judge import JudgingExecutor
from pytest_evalgate.util import second_process
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.masking import excerpt, known_secrets, learn_secret


def command_in_copy(config: pytest.Config, copy: ScratchCopy) -> Command:
    """The same options are passed on, since a fixture may read them."""
    in_copy = copy.in_copy
    original = copy.original
    environment, import_path = config.stash.get(SURROUNDINGS, None) or surroundings()
    # An editable install points at the original folder.
    folders = [Path(entry) for entry in outside_libraries(import_path) if Path(entry) != OUR_FOLDER.parent]
    in_the_project = [str(in_copy(folder)) for folder in folders if in_copy(folder) != folder]
    guard = {"protected": original.protected, "unprotected": original.unprotected, "read_only": original.read_only}
    changes = {
        "PYTHONPATH": os.pathsep.join(filter(None, [*in_the_project, environment.get("PYTHONPATH")])),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONBREAKPOINT": "0",
        "PWD": str(in_copy(config.invocation_params.dir)),
        GUARD_VARIABLE: json.dumps(guard, default=str),
    }
    node_modules = [str(folder) for folder in original.package_folders if folder.name == "node_modules"]
    if node_modules:
        changes["NODE_PATH"] = os.pathsep.join(filter(None, [*node_modules, environment.get("NODE_PATH")]))
    arguments = [sys.executable, "-P", "-m", "pytest", *_arguments(config, in_copy)]
    return Command(arguments, in_copy(config.invocation_params.dir), environment | changes)


def _arguments(config: pytest.Config, in_copy: Callable[[Path], Path]) -> Iterator[str]:
    for argument in map(str, config.invocation_params.args):
        if argument in config.option.file_or_dir:
            yield str(in_copy(path_of(config, argument)))
        elif argument != "--" and argument.partition("=")[0] != "--debug":
            yield argument

    yield from (SERVER_OPTION, "--capture=no", f"--rootdir={in_copy(config.rootpath)}")
    if config.inipath:
        yield from ("-c", str(in_copy(config.inipath)))
    if config.getoption("log_file", None):
        yield f"--log-file={os.devnull}"
    yield "--basetemp=evalgate-temp"  # inside the copy, so that it goes with it
    if hasattr(config.option, "numprocesses"):
        yield "--numprocesses=0"
    if hasattr(config.option, "no_cov"):
        yield "--no-cov"


# Slow to import, and the same whenever that happens. Other libraries may depend on what the app sets up first.
PRELOADABLE = ("anthropic", "openai", "httpx", "httpx2")


class VariantServer:
    """The plugin for the second process."""

    def __init__(self, config: pytest.Config, collector: CaseCollector) -> None:
        self._config = config
        self._collector = collector
        self._requests, self._messages, self._opened, self._first_modules = config.stash[SERVER_START]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        try:
            self._serve()
        finally:
            with suppress(Exception):
                self._config.hook.pytest_unconfigure(config=self._config)
            second_process.clean_up_and_exit(self._first_modules)

    def _serve(self) -> None:
        parse_request = TypeAdapter(Request).validate_json
        self._send(Message(opened=self._opened.take_new(), is_last=True, takes_more=True))
        for line in self._requests:
            request = parse_request(line)
            if not second_process.can_fork():
                self._answer(request)
                self._send(Message(is_last=True))
                break
            with without_assertion_rewriting():
                for library in request.preload:
                    importlib.import_module(library)
            self._opened.take_new()
            second_process.run_in_a_fork(partial(self._answer, request))
            self._send(Message(is_last=True, takes_more=True))

    def _answer(self, request: Request) -> None:
        for secret in request.secrets:
            learn_secret(secret)
        importlib.invalidate_caches()  # the variant may have added a module
        try:
            project = self._collector.whole_project()
            message = self._make_attempts(project, request) if request.jobs else _describe_checks(project)
        except UsageError as error:  # the target can't be loaded
            message = Message(problem=excerpt(str(error), 1000))
        imported = tuple(library for library in PRELOADABLE if library in sys.modules)
        self._send(replace(message, opened=self._opened.take_new(), imported=imported, secrets=tuple(known_secrets())))

    def _make_attempts(self, project: Project, request: Request) -> Message:
        judge_calls: list[Call] = []
        with open_run(project, request.options) as context:
            with target_in_this_process(self._collector).start(context) as started:
                self._send(Message(has_loaded=True))
                executor = started
                if request.options.asks_the_judge:
                    executor = JudgingExecutor(started, context, lambda _, calls: judge_calls.extend(calls))
                with closing(executor.run(request.jobs)) as arrivals:
                    self._pass_on(arrivals)
            summary = context.summary()
        problem = "; ".join(summary.stopped)
        return Message(
            other_calls=(*summary.other_calls, *judge_calls), problem=problem, is_over_budget=summary.budget_spent
        )

    def _pass_on(self, arrivals: Iterator[list[AttemptResult]]) -> None:
        for results in filter(None, arrivals):
            attempts = tuple(result.attempt for result in results)
            self._send(Message(attempts=attempts))
            if any(attempt.timed_out for attempt in attempts):  # the rest might each take as long
                self._send(Message(problem="it was left out, as another attempt timed out"))
                return

    def _send(self, message: Message) -> None:
        self._messages.write(b"\n" + to_json(message) + b"\n")  # a fork that crashed may have left half a line
        self._messages.flush()


def _describe_checks(project: Project) -> Message:
    return Message(custom_checks=fingerprint(project.describe_checks()))
