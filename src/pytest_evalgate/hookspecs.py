"""The hooks that a project's `conftest.py`, or another plugin, can implement.

They are public, so their names and arguments can't change without an upgrade step in the changelog.
"""

from collections.abc import Callable, Mapping
from typing import Any

import pluggy

hookspec = pluggy.HookspecMarker("pytest")


@hookspec
def pytest_evalgate_checks() -> Mapping[str, Callable[..., bool | None]] | None:
    """Return the project's custom checks by name, for cases to use as `"checks": {"name": argument}`.

    A check gets the `Reply` and the argument, and the case if it has a `case` parameter too.
    It returns True or False, or it asserts. It may run on any thread.
    Any other exception or result, or a call to a model makes the attempt an error.
    Its source is part of the suite hash, so editing it is editing the cases that use it.
    """


@hookspec
def pytest_evalgate_verdict(verdict: dict[str, Any]) -> None:
    """Receive the final verdict, to post it to a chat or a tracing service.

    `verdict` is a copy of what `verdict.json` holds. The hook is called once, after the reports are written.
    Nothing that it does changes the verdict or the exit status. An exception is printed.
    """
