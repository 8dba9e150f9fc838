"""Cases as pytest items, from data files and from test functions, so that `-m`, `-k`, `--lf` and ids select them.

Once selected, they are taken out of pytest's loop. They run after it, and together.
"""

import glob
import re
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import pytest

from pytest_evalgate.project.loader import Entry, with_tests
from pytest_evalgate.project.names import marker_name, one_typo_apart
from pytest_evalgate.project.project import Project
from pytest_evalgate.pytest_plugin import user_hooks
from pytest_evalgate.pytest_plugin.arguments import (
    arguments_to_collect,
    how_to_select_all,
    path_of,
    register_markers,
    registered_markers,
    wanted_markers,
)
from pytest_evalgate.pytest_plugin.function_cases import FunctionCase, FunctionCaseReader
from pytest_evalgate.pytest_plugin.options import Options
from pytest_evalgate.pytest_plugin.which_tests import MARKER, WHICH_TESTS
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.wording import first_few, unique


def _markers_of(entry: Entry) -> list[str]:
    markers = [marker_name(name) for name in (entry.case.category, *entry.case.tags)]
    if entry.critical:
        markers.append("critical")
    return markers


class CaseItem(pytest.Item):
    """One case. pytest selects it, but never runs it."""

    entry: Entry

    def runtest(self) -> None:
        pytest.fail("cases are run by pytest-evalgate's own loop, which another plugin has bypassed", pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.entry.line - 1, self.name


class CaseFile(pytest.File):
    """One file of cases, which the suite has read already."""

    entries: list[Entry]

    def collect(self) -> Iterator[CaseItem]:
        marks: dict[str, pytest.MarkDecorator] = {}  # making one is slow
        for entry in self.entries:
            item = CaseItem.from_parent(self, name=entry.case.id)
            item.entry = entry
            for name in _markers_of(entry):
                if name not in marks:
                    marks[name] = getattr(pytest.mark, name)
                item.add_marker(marks[name])
            yield item


class SelectedCase(NamedTuple):
    """What a test report needs of a case's item. The items themselves take much memory."""

    nodeid: str
    path: Path
    file_name: str  # as pytest shows it
    keywords: dict[str, Literal[1]]


def _selected_cases(items: Mapping[str, pytest.Item]) -> dict[str, SelectedCase]:
    file_names: dict[Path, str] = {}  # asking an item is slow
    keywords: dict[tuple[str, ...], dict[str, Literal[1]]] = {}
    selected = {}
    for name, item in items.items():
        markers = tuple(mark.name for mark in item.own_markers)
        if item.path not in file_names:
            file_names[item.path] = item.location[0]
        if markers not in keywords:
            keywords[markers] = dict.fromkeys(markers, 1)
        selected[name] = SelectedCase(item.nodeid, item.path, file_names[item.path], keywords[markers])
    return selected


class CaseCollector:
    """The plugin that adds the cases to pytest's collection, and notes which of them were selected."""

    session: pytest.Session  # once it has collected

    def __init__(self, config: pytest.Config, project: Project, options: Options) -> None:
        self.project = project  # without its test functions, and its custom checks
        self.selected: dict[str, SelectedCase] = {}  # by the case's id
        self.files: list[CaseFile] = []
        self.tests: dict[str, FunctionCase] = {}  # all that were collected, the selected ones first
        self.has_failed = False  # pytest couldn't import a file of test functions, and says so itself
        self._config = config
        self._options = options
        self._which_tests = config.stash[WHICH_TESTS]
        self._reader = FunctionCaseReader(project)
        self._test_files = set(project.suite.test_files)
        self._functions: list[pytest.Function] = []
        self._collected_files: set[Path] = set()
        self._problems: list[str] = []
        self._folders = {folder for path in project.suite.all_files for folder in path.parents}
        self._markers: set[str] = set()
        self._register_markers(project.suite.entries.values())
        self._which_tests.evaluated_project = project.root
        for file in self._test_files:  # whatever its name
            config.addinivalue_line("python_files", glob.escape(str(file)))
        if not self._test_files:
            self._refuse_misspelt_markers()

    def whole_project(self) -> Project:
        """The project with all that collection has added to it. Raises a `UsageError` for whatever is wrong there."""
        project = self.project
        if self._problems:
            raise UsageError(*unique(self._problems))
        if self._test_files:
            self._refuse_misspelt_markers()
            tests = [case.entry for case in self.tests.values()]
            suite = with_tests(project.suite, tests, self._has_collected_every_test(), project.root, project.settings)
            project = replace(project, suite=suite)
        return project.with_custom_checks(user_hooks.custom_checks(self._config))

    def _has_collected_every_test(self) -> bool:
        parts_of_files = {path_of(self._config, argument) for argument in self._config.args if "::" in argument}
        is_narrowed = self._config.getoption("lf", False) or not parts_of_files.isdisjoint(self._test_files)
        return self._collected_files == self._test_files and not is_narrowed

    def _register_markers(self, entries: Iterable[Entry]) -> None:
        new = {marker for entry in entries for marker in _markers_of(entry)} - self._markers
        if new:
            register_markers(self._config, new)
            self._markers |= new

    def _refuse_misspelt_markers(self) -> None:
        unknown = wanted_markers(self._config.option.markexpr) - registered_markers(self._config)
        for name in sorted(unknown):
            for marker in sorted(self._markers):
                if one_typo_apart(name, marker):
                    raise UsageError(f"-m: no eval case is selected by '{name}'. Did you mean '{marker}'?")

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """The way to the cases may lead through a folder that pytest skips, such as a hidden one."""
        if collection_path in self._folders:
            return False
        return None

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> CaseFile | None:
        if file_path not in self.project.suite.files:
            return None
        file = CaseFile.from_parent(parent, path=file_path)
        file.entries = self.project.suite.files[file_path]
        self.files.append(file)
        return file

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if collector.path in self._test_files:
            self._collected_files.add(collector.path)
            self.has_failed |= report.failed
            if report.skipped and self._may_hold_cases(collector.path):
                reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
                self._problems.append(f"{collector.nodeid} skips itself, and a skip is never a pass ({reason}).")
        return report

    def _may_hold_cases(self, file: Path) -> bool:
        marker = self.project.settings.cases_marker
        return marker is None or bool(re.search(rf"mark\.({marker}|{MARKER})\b", file.read_text(errors="replace")))

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """Note each test before any is deselected, and give it the markers that `-m` is about to look for."""
        if not isinstance(item, pytest.Function) or item.path not in self._test_files:
            return
        # A skip that is written on a test removes its case. One that a conftest.py adds later is an error.
        if item.get_closest_marker("skip"):
            return
        self._functions.append(item)
        case = self._read(item)
        if case:
            self._register_markers([case.entry])
            for name in (MARKER, *_markers_of(case.entry)):
                item.add_marker(name)

    def _read(self, test: pytest.Function) -> FunctionCase | None:
        try:
            return self._reader.read(test) if self._which_tests.is_a_case(test) else None
        except UsageError as error:
            self._problems += error.problems
            return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Take the cases out of pytest's loop: they run after it, and together."""
        self.session = session
        # Read again, since a conftest.py may have added markers.
        tests = {case.test: case for case in map(self._read, self._functions) if case}
        cases: dict[str, pytest.Item] = {}
        ordinary_tests = []
        deselected = []
        for item in session.items:
            entry = item.entry if isinstance(item, CaseItem) else None
            if isinstance(item, pytest.Function) and item in tests:
                entry = tests[item].entry
                self.tests[entry.case.id] = tests[item]
            if self._options.hunts_critical_cases and not (entry and entry.critical):
                deselected.append(item)
            elif entry:
                cases[entry.case.id] = item
            else:
                ordinary_tests.append(item)
        self.tests |= {case.entry.case.id: case for case in tests.values()}
        self.selected = _selected_cases(cases)
        if deselected:
            self._config.hook.pytest_deselected(items=deselected)
        if self._config.option.collectonly:
            session.items[:] = [*ordinary_tests, *cases.values()]
        elif self._options.plan_only or self._options.coverage:
            session.items.clear()
        else:
            session.items[:] = ordinary_tests

    def forget_the_cases(self) -> None:
        """Drop every reference to them, so that their memory is freed. The collector is of no use afterwards."""
        self.selected.clear()
        for file in self.files:
            file.entries = []
        del self.project
        del self._reader

    def why_nothing_is_selected(self) -> str:
        if self._options.hunts_critical_cases:
            return "no case is critical, so there is nothing to hunt. Select cases with -m, -k or a path."
        categories = first_few(
            sorted({entry.case.category for entry in self.whole_project().suite.entries.values()}), 20
        )
        return f"no eval case is selected. {how_to_select_all(self._config)} The categories are: {categories}."

    def collect_on_xdist_controller(self, session: pytest.Session) -> None:
        """Collect the cases on xdist's controller, which by itself collects nothing."""
        case_files = self.project.suite.all_files
        paths = {argument: path_of(self._config, argument) for argument in self._config.args}
        case_arguments = [argument for argument, path in paths.items() if path in case_files]
        files_in_folders = [file for file in case_files if any(path in file.parents for path in paths.values())]
        session.perform_collect(case_arguments + arguments_to_collect(self._config, files_in_folders))
