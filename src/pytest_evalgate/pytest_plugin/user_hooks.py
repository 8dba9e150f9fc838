"""Call the two hooks that a project can implement.

What they return or raise is the user's code, so it is checked here, and can't change a verdict.
"""

import copy
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from pytest_evalgate.project.project import CustomChecks
from pytest_evalgate.report.model import Report
from pytest_evalgate.report.verdict_json import verdict_json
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
    """Call `pytest_evalgate_verdict`. Returns a message for each exception that it raised.

    pluggy would hand every implementation the same dict, and skip the rest once one raises. So pluggy calls only the
    wrappers, around one function of ours that calls each plain implementation.
    """
    implementations = config.hook.pytest_evalgate_verdict.get_hookimpls()
    plain = [each for each in reversed(implementations) if not each.wrapper and not each.hookwrapper]
    problems: list[str] = []
    if not implementations:
        return problems

    def call_each(verdict: dict[str, Any]) -> None:
        for implementation in plain:
            with _noting_exceptions(problems):
                implementation.function(*(copy.deepcopy(verdict) for _ in implementation.argnames))

    wrappers = config.pluginmanager.subset_hook_caller("pytest_evalgate_verdict", [each.plugin for each in plain])
    unshared = json.loads(json.dumps(verdict_json(report)))  # cases that are alike share one dict in the original
    with _noting_exceptions(problems):
        wrappers.call_extra([call_each], {"verdict": unshared})
    return problems


@contextmanager
def _noting_exceptions(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit, pytest.fail.Exception, pytest.skip.Exception) as error:
        problems.append(mask(f"a pytest_evalgate_verdict hook raised {type(error).__name__}: {error}"))
