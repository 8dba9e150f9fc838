"""Call the two hooks that a project can implement."""

import copy
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pytest

from pytest_evalgate.project.project import CustomChecks
from pytest_evalgate.report.model import Report
from pytest_evalgate.report.verdict_json import verdict_json
from pytest_evalgate.util import process
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.masking import mask


def custom_checks(config: pytest.Config) -> CustomChecks:
    """Call this after collection, which loads the conftest files."""
    checks: dict[str, Any] = {}
    for returned in config.hook.pytest_evalgate_checks():
        if not isinstance(returned, dict) or not all(map(callable, returned.values())):
            raise UsageError("pytest_evalgate_checks must return {name: function(reply, argument)}.")
        for name, check in returned.items():
            if name in checks and checks[name] is not check:
                raise UsageError(f"two pytest_evalgate_checks hooks define '{name}'. Rename one.")
            checks[name] = check
    return checks


def announce_verdict(config: pytest.Config, report: Report) -> list[str]:
    """Call `pytest_evalgate_verdict`. Returns a message for each exception that it raised."""
    hook = config.hook.pytest_evalgate_verdict
    problems: list[str] = []
    if not hook.get_hookimpls():
        return problems
    with ExitStack() as stack:
        for implementation in hook.get_hookimpls():
            if not implementation.wrapper and not implementation.hookwrapper:
                isolated = _isolated(implementation.function, problems)
                stack.enter_context(process.patched(implementation, "function", isolated))
        with _noting_exceptions(problems):
            hook(verdict=json.loads(json.dumps(verdict_json(report))))  # with no value shared between cases
    return problems


def _isolated(function: Callable[..., object], problems: list[str]) -> Callable[..., None]:
    """pluggy would hand every implementation the same dict, and skip the rest once one raises."""

    def call(*arguments: object) -> None:
        with _noting_exceptions(problems):
            function(*copy.deepcopy(arguments))

    return call


@contextmanager
def _noting_exceptions(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit, pytest.fail.Exception, pytest.skip.Exception) as error:
        problems.append(mask(f"a pytest_evalgate_verdict hook raised {type(error).__name__}: {error}"))
