"""Which test functions are cases, as every pytest run must know.

A run that didn't ask for evals skips them, so that plain `pytest` spends nothing. Their ids are the same in any run, so
that an editor's list of tests selects them. Imports nothing heavy.
"""

import hashlib
import re
from collections.abc import Generator
from contextlib import suppress
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from pytest_evalgate.project import locate
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.wording import count
lazy from pytest_evalgate.project.code_digest import Describer
lazy from pytest_evalgate.project.eval_code import EvalCode
lazy from pytest_evalgate.runner.recording import EvalgateFixture

MARKER = "evalgate"
LEFT_OUT = "evalgate_left_out"  # a keyword, which reaches xdist's controller in the test's report
_HAVE_A_LABEL = (str, bytes, int, float, complex, Enum, re.Pattern, type(None))  # which pytest makes from the value


class _Project:
    """What a project's settings say about its test functions."""

    def __init__(self, location: locate.ProjectLocation) -> None:
        self.root = location.root
        self.files = set(locate.written_case_files(location, only_python=True))
        self.marker = location.table.get("cases_marker")

    @cached_property
    def describer(self) -> Describer:
        return Describer(EvalCode(self.root, self.files))


class WhichTests:
    """The plugin that is part of every run."""

    def __init__(self) -> None:
        self.evaluated_project: Path | None = None  # the root of the one whose evals this run makes
        self._by_folder: dict[Path, _Project | None] = {}
        self._by_settings_file: dict[Path | None, _Project | None] = {None: None}
        self._being_labelled: _Project | None = None

    def is_a_case(self, test: pytest.Item) -> bool:
        project = self._project_of(test)
        if project is None or test.path not in project.files or not isinstance(test, pytest.Function):
            return False
        return not project.marker or any(mark.name in (project.marker, MARKER) for mark in test.iter_markers())

    def _project_of(self, test: pytest.Item) -> _Project | None:
        folder = test.path.parent
        if folder not in self._by_folder:
            file = locate.nearest_pyproject(folder)
            if file not in self._by_settings_file:
                self._by_settings_file[file] = None
                with suppress(UsageError, OSError):  # broken settings are reported when evals run
                    location = locate.find_project([folder])
                    self._by_settings_file[file] = location and _Project(location)
            self._by_folder[folder] = self._by_settings_file[file]
        return self._by_folder[folder]

    @pytest.hookimpl(wrapper=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> Generator[None]:
        test = metafunc.definition
        self._being_labelled = self._project_of(test) if self.is_a_case(test) else None
        try:
            yield
        finally:
            self._being_labelled = None

    @pytest.hookimpl(trylast=True)
    def pytest_make_parametrize_id(self, val: Any, argname: str) -> str | None:
        """pytest numbers a row that it has no label for, so inserting one would give all the later cases new ids."""
        project = self._being_labelled
        if project is None:
            return None
        if isinstance(val, str) and str(project.root) in val:  # which differs between checkouts
            return project.describer.without_the_root(val).encode("unicode_escape").decode()
        if isinstance(val, _HAVE_A_LABEL) or isinstance(getattr(val, "__name__", None), str):
            return None
        description = project.describer.value(val).encode(errors="replace")
        return f"{argname}-{hashlib.sha256(description).hexdigest()[:8]}"

    @pytest.hookimpl(trylast=True)  # after any conftest.py that adds markers
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        for item in items:
            if not isinstance(item, pytest.Function):
                continue
            project = self._project_of(item)
            if not self.is_a_case(item):
                if item.get_closest_marker(MARKER):
                    _refuse_stray(config, item)
            elif project and project.root != self.evaluated_project:
                item.add_marker(pytest.mark.skip(reason="an eval case, which --evalgate runs"), append=False)
                item.keywords[LEFT_OUT] = True

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        left_out = [report for report in terminalreporter.stats.get("skipped", ()) if _was_left_out(report)]
        if left_out:
            terminalreporter.write_line(
                f"evalgate: skipped {count(len(left_out), 'eval case')}, so as to call no model. "
                "Run them with `pytest --evalgate`, or name their file.",
                yellow=True,
            )

    @pytest.fixture(scope="session")
    @classmethod
    def evalgate(cls) -> "EvalgateFixture":  # noqa: UP037  (pytest 8 would import it to read the signature)
        """In an eval case: record(input=..., reply=...), score(name, value) and ruling(passed)."""
        return EvalgateFixture()


def _was_left_out(report: Any) -> bool:
    return LEFT_OUT in getattr(report, "keywords", ())


def _refuse_stray(config: pytest.Config, test: pytest.Item) -> None:
    """Its owner takes it for a case, but no gate would hold it to anything."""
    message = (
        f"{test.nodeid} has @pytest.mark.{MARKER}, but its file is not in `cases`. "
        "Add it to that setting in [tool.evalgate], or remove the marker."
    )
    if not hasattr(config, "workerinput"):
        raise pytest.UsageError(message)
    test.setup = lambda: pytest.fail(message, pytrace=False)  # type: ignore[method-assign]  # xdist would crash


WHICH_TESTS = pytest.StashKey[WhichTests]()
