"""Make cases of the test functions that pytest collected.

A test's fields come from its `evalgate` markers, and its meaning from its code. So nothing about it is known before
collection, unlike a case in a data file.
"""

import reprlib
import unittest
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from pytest_evalgate.project.code_digest import Describer
from pytest_evalgate.project.loader import Entry, entry_for_a_test
from pytest_evalgate.project.locate import relative_name
from pytest_evalgate.project.names import category_of_a_file
from pytest_evalgate.project.project import Project
from pytest_evalgate.project.validation import as_tuple
from pytest_evalgate.pytest_plugin import internals
from pytest_evalgate.pytest_plugin.which_tests import MARKER
from pytest_evalgate.util.errors import UsageError, did_you_mean
from pytest_evalgate.util.user_code import is_in_a_library

FIELDS = ("category", "critical", "tags", "quarantine", "rubric", "reference", "concurrent")

# Texts stay long, so that masking sees a whole secret.
_short = reprlib.Repr(maxstring=10_000, maxother=10_000, maxdict=30, maxlist=30, maxtuple=30)


class FunctionCase(NamedTuple):
    """A case, and the test that is copied for each of its attempts."""

    entry: Entry
    test: pytest.Function
    is_concurrent: bool


class FunctionCaseReader:
    """Reads one project's test functions."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._describer = Describer(project.eval_code)
        self._file_names: dict[Path, str] = {}

    def id_of(self, test: pytest.Function) -> str:
        """Like pytest's, but from the project's folder, wherever pytest's root is."""
        if test.path not in self._file_names:
            self._file_names[test.path] = relative_name(test.path, self._project.root)
        classes = [node.name for node in test.listchain() if isinstance(node, pytest.Class)]
        return "::".join([self._file_names[test.path], *classes, test.name])

    def read(self, test: pytest.Function) -> FunctionCase:
        name = self.id_of(test)
        fields = _marked_fields(test, name)
        is_concurrent = fields.pop("concurrent", False)
        if not isinstance(is_concurrent, bool):
            raise UsageError(f"{name}: concurrent must be True or False.")
        for obstacle in _obstacles_to_concurrency(test) if is_concurrent else ():
            raise UsageError(
                f"{name}: concurrent=True runs the bare function beside others, so it can't have {obstacle}. "
                "Take concurrent=True off, and use -n to go faster."
            )
        row = internals.row_of(test)
        fields["input"] = ", ".join(f"{parameter}={_short.repr(value)}" for parameter, value in row.items())
        fixtures = [fixture.func for fixture in internals.fixtures_of(test)]
        code = partial(self._describer.test, test.function, test.cls, fixtures, row)
        line = (test.location[1] or 0) + 1
        entry = entry_for_a_test(name, fields, line, code, self._project.settings, self._project.today)
        return FunctionCase(entry, test, is_concurrent)


def _marked_fields(test: pytest.Function, name: str) -> dict[str, Any]:
    """A row's marker beats its test's, and that beats its class's and its module's. Tags add up."""
    fields: dict[str, Any] = {"category": category_of_a_file(test.path.stem)}
    tags: list[Any] = []
    for node in test.listchain():
        for mark in node.own_markers:
            if mark.name != MARKER:
                continue
            if mark.args:
                raise UsageError(f'{name}: @pytest.mark.{MARKER} takes only named values, such as category="menu".')
            for unknown in sorted(mark.kwargs.keys() - FIELDS):
                hint = did_you_mean(unknown, FIELDS) or f" It takes {', '.join(FIELDS)}."
                raise UsageError(f"{name}: @pytest.mark.{MARKER} has no '{unknown}'.{hint}")
            fields |= mark.kwargs
            tags += as_tuple(mark.kwargs.get("tags") or ())
    return fields | {"tags": tags}


def _obstacles_to_concurrency(test: pytest.Function) -> Iterator[str]:
    """What the test would lack or leak. The fixtures that plugins add to every test are no obstacle."""
    if test.cls and issubclass(test.cls, unittest.TestCase):
        yield "a TestCase's setUp"
    if hasattr(test.function, "patchings"):
        yield "a mock.patch"
    asked_for = set(internals.parameter_names(test))
    for mark in test.iter_markers("usefixtures"):
        asked_for.update(mark.args)
    for fixture in internals.fixtures_of(test):
        is_the_projects = not is_in_a_library(fixture.func.__code__.co_filename) or "xunit" in fixture.argname
        if fixture.scope == "function" and (is_the_projects or fixture.argname in asked_for):
            yield f"the function fixture '{fixture.argname}'"
