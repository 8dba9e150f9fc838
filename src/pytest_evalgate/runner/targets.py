"""What `evaluate` calls: a function, or whatever the `target` setting names.

Starting a target gives an executor, so pytest can supply a fixture or xdist's workers in the same way.
"""

import pkgutil
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pytest_evalgate.project.locate import relative_name
from pytest_evalgate.project.project import Project
from pytest_evalgate.project.settings import ModelTarget, UrlTarget
from pytest_evalgate.runner.app import App, AppFunction
from pytest_evalgate.runner.attempt import AttemptResult, AttemptRunner
from pytest_evalgate.runner.capture import capturing_output
from pytest_evalgate.runner.context import RunContext
from pytest_evalgate.runner.executors import Executor, MainThreadExecutor, ThreadExecutor
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.masking import learn_environment
from pytest_evalgate.util.user_code import is_in_a_library
lazy from pytest_evalgate.runner.claude import PromptedModel
lazy from pytest_evalgate.runner.url_target import Service

AttemptExecutor = Executor[AttemptResult]

NO_TARGET = (
    'there is no target. Set target = "package.module:function" in [tool.evalgate], '
    "or define a session-scoped evalgate_target fixture in the conftest.py beside pyproject.toml."
)


class Target(Protocol):
    """The app under test."""

    def start(self, context: RunContext) -> AbstractContextManager[AttemptExecutor]:
        """Get the app ready, and give what makes its attempts. A `UsageError` says why that failed."""


@dataclass(frozen=True)
class FunctionTarget:
    """A function that the caller already has."""

    function: AppFunction
    capture_output: bool = True

    @contextmanager
    def start(self, context: RunContext) -> Iterator[AttemptExecutor]:
        learn_environment()
        with capturing(self.capture_output), closing(App(self.function, context)) as app:
            runner = AttemptRunner(app, context)
            if context.project.settings.concurrency == 1:
                yield MainThreadExecutor(runner, context)
            else:
                yield ThreadExecutor(runner, context, calls_to_watch=context.calls_to_watch)


@dataclass(frozen=True)
class ConfiguredTarget:
    """The function, model or URL that the `target` setting names."""

    capture_output: bool = True

    @contextmanager
    def start(self, context: RunContext) -> Iterator[AttemptExecutor]:
        with ExitStack() as stack:
            # Before the import, since the app may hand sys.stderr to a log handler as it loads.
            stack.enter_context(capturing(self.capture_output))
            function = _load_or_explain(context.project, stack)
            yield stack.enter_context(FunctionTarget(function, capture_output=False).start(context))


def capturing(wanted: bool) -> AbstractContextManager[None]:
    return capturing_output() if wanted else nullcontext()


def _load_or_explain(project: Project, stack: ExitStack) -> AppFunction:
    try:
        return _load(project, stack)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        name = project.settings.describe_target()
        problem = f"the target '{name}' can't be loaded ({type(error).__name__}: {error})."
        places = _places_in_the_project(error, project.root)
        if places:
            problem += f" It was raised through {', '.join(places)}."
        elif isinstance(project.settings.target, str):
            problem += ' It is "package.module:function", relative to pyproject.toml.'
        raise UsageError(problem) from None


def _places_in_the_project(error: BaseException, root: Path) -> list[str]:
    places = []
    for frame in traceback.extract_tb(error.__traceback__):
        path = Path(frame.filename)
        if path.is_relative_to(root) and not is_in_a_library(frame.filename):
            places.append(f"{relative_name(path, root)}:{frame.lineno}")
    return places[-5:]


def _load(project: Project, stack: ExitStack) -> AppFunction:
    setting = project.settings.target
    if setting is None:
        raise UsageError(NO_TARGET)
    # Each of these two imports a client library, which a function target may not need.
    if isinstance(setting, UrlTarget):
        return stack.enter_context(closing(Service(setting, project.settings.timeout)))
    if isinstance(setting, ModelTarget):
        return stack.enter_context(closing(PromptedModel(setting, project.root)))
    function: object = pkgutil.resolve_name(setting)
    if not callable(function):
        raise UsageError(f"the target '{setting}' is not a function. Write it as \"package.module:function\".")
    return function
