"""Cases as pytest items, so that `-m`, `-k`, `--lf` and ids select them as they do tests.

Once selected, they are taken out of pytest's loop. They run after it, and together.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import pytest

from pytest_evalgate.project.loader import Entry
from pytest_evalgate.project.names import marker_name, one_typo_apart
from pytest_evalgate.project.project import Project
from pytest_evalgate.pytest_plugin.arguments import (
    arguments_to_collect,
    path_of,
    register_markers,
    registered_markers,
    wanted_markers,
)
from pytest_evalgate.pytest_plugin.options import Options
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.wording import first_few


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


def _selected_cases(items: Iterable[CaseItem]) -> dict[str, SelectedCase]:
    file_names: dict[Path, str] = {}  # asking an item is slow
    keywords: dict[tuple[str, ...], dict[str, Literal[1]]] = {}
    selected = {}
    for item in items:
        markers = tuple(mark.name for mark in item.own_markers)
        if item.path not in file_names:
            file_names[item.path] = item.location[0]
        if markers not in keywords:
            keywords[markers] = dict.fromkeys(markers, 1)
        selected[item.name] = SelectedCase(item.nodeid, item.path, file_names[item.path], keywords[markers])
    return selected


class CaseCollector:
    """The plugin that adds the cases to pytest's collection, and notes which of them were selected."""

    def __init__(self, config: pytest.Config, project: Project, options: Options) -> None:
        self.project = project
        self.selected: dict[str, SelectedCase] = {}  # by the case's id
        self.files: list[CaseFile] = []
        self._config = config
        self._options = options
        self._folders: set[Path] = set()
        for path in project.suite.files:
            self._folders.update(path.parents)
        self._register_markers()

    def _register_markers(self) -> None:
        markers: set[str] = set()
        for entry in self.project.suite.entries.values():
            markers.update(_markers_of(entry))
        register_markers(self._config, markers)

        unknown = wanted_markers(self._config.option.markexpr) - registered_markers(self._config)
        for name in sorted(unknown):
            for marker in sorted(markers):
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

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if not self._options.hunts_critical_cases:
            return
        self._config.hook.pytest_deselected(items=[item for item in items if not _is_critical_case(item)])
        items[:] = [item for item in items if _is_critical_case(item)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Take the cases out of pytest's loop: they run after it, and together."""
        cases = [item for item in session.items if isinstance(item, CaseItem)]
        self.selected = _selected_cases(cases)
        ordinary_tests = [item for item in session.items if not isinstance(item, CaseItem)]
        if self._config.option.collectonly:
            session.items[:] = [*ordinary_tests, *cases]
        elif self._options.plan_only or self._options.coverage:
            session.items.clear()
        else:
            session.items[:] = ordinary_tests

    def why_nothing_is_selected(self) -> str:
        if self._options.hunts_critical_cases:
            return "no case is critical, so there is nothing to hunt. Select cases with -m, -k or a path."
        categories = first_few(sorted({entry.case.category for entry in self.project.suite.entries.values()}), 20)
        return f"no eval case is selected. Check -m, -k, --lf and the paths. The categories are: {categories}."

    def collect_on_xdist_controller(self, session: pytest.Session) -> None:
        """Collect the cases on xdist's controller, which by itself collects nothing."""
        case_files = self.project.suite.files
        paths = {argument: path_of(self._config, argument) for argument in self._config.args}
        case_arguments = [argument for argument, path in paths.items() if path in case_files]
        files_in_folders = [file for file in case_files if any(path in file.parents for path in paths.values())]
        session.perform_collect(case_arguments + arguments_to_collect(self._config, files_in_folders))


def _is_critical_case(item: pytest.Item) -> bool:
    return isinstance(item, CaseItem) and item.entry.critical
