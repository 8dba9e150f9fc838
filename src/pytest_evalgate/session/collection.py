"""Cases as pytest items, so that `-m`, `-k`, `--lf` and ids select them as they do tests."""

import datetime
from collections.abc import Iterator
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import pytest

from pytest_evalgate.errors import Refusal, did_you_mean
from pytest_evalgate.runner.bench import App
from pytest_evalgate.session.fixture import target_fixture
from pytest_evalgate.session.opt_in import arguments_for, known_markers, path_of, register_markers
from pytest_evalgate.session.options import Options
from pytest_evalgate.suite.checks import OwnChecks
from pytest_evalgate.suite.loader import Entry, Suite
from pytest_evalgate.suite.names import marker_name, one_typo_apart, wanted_markers
from pytest_evalgate.suite.settings import Settings


def _markers(entry: Entry) -> list[str]:
    return [marker_name(name) for name in (entry.case.category, *entry.case.tags)] + ["critical"] * entry.critical


class CaseItem(pytest.Item):
    entry: Entry

    def runtest(self) -> None:
        pytest.fail("cases are run by pytest-evalgate's own loop, which another plugin has bypassed", pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.entry.line - 1, self.name


class CaseFile(pytest.File):
    entries: list[Entry]

    def collect(self) -> Iterator[CaseItem]:
        mark = cache(partial(getattr, pytest.mark))
        for entry in self.entries:
            item = CaseItem.from_parent(self, name=entry.case.id)
            item.entry = entry
            for name in _markers(entry):
                item.add_marker(mark(name))
            yield item


class Collection:
    """The project as this process loaded it, and the cases that pytest selected."""

    def __init__(
        self,
        config: pytest.Config,
        root: Path,
        settings: Settings,
        options: Options,
        suite: Suite,
        today: datetime.date,
    ) -> None:
        self.config, self.root, self.settings, self.options = config, root, settings, options
        self.suite, self.today = suite, today
        self.selected: dict[str, CaseItem] = {}
        self._files: list[CaseFile] = []
        self._folders = {folder for path in suite.files for folder in path.parents}
        markers = {name for entry in suite.entries.values() for name in _markers(entry)}
        register_markers(config, markers)
        for name in sorted(wanted_markers(config.option.markexpr) - known_markers(config)):
            if near := sorted(marker for marker in markers if one_typo_apart(name, marker)):
                raise Refusal(f"-m: no eval case is selected by '{name}'. Did you mean '{near[0]}'?")

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """The way to the cases may lead through a folder that pytest skips, such as a hidden one."""
        return False if collection_path in self._folders else None

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> CaseFile | None:
        if file_path not in self.suite.files:
            return None
        file = CaseFile.from_parent(parent, path=file_path)
        file.entries = self.suite.files[file_path]
        self._files.append(file)
        return file

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self.options.hunts_critical:
            wanted = {item for item in items if isinstance(item, CaseItem) and item.entry.critical}
            self.config.hook.pytest_deselected(items=[item for item in items if item not in wanted])
            items[:] = [item for item in items if item in wanted]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Take the cases out of pytest's loop: they run after it, and together."""
        self.selected = {item.name: item for item in session.items if isinstance(item, CaseItem)}
        ordinary = [item for item in session.items if not isinstance(item, CaseItem)]
        if self.config.option.collectonly:
            session.items[:] = [*ordinary, *self.selected.values()]
        else:
            session.items[:] = [] if self.options.plan else ordinary

    def collect_on_controller(self, session: pytest.Session) -> None:
        """An xdist controller collects nothing by itself."""
        paths = {arg: path_of(self.config, arg) for arg in self.config.args}
        named = [arg for arg, path in paths.items() if path in self.suite.files]
        within = (file for file in self.suite.files if not {*paths.values()}.isdisjoint(file.parents))
        session.perform_collect([*named, *arguments_for(self.config, within)])

    @cached_property
    def own_checks(self) -> OwnChecks:
        """Known only after collection, which loads the conftest files."""
        checks: dict[str, Any] = {}
        for given in self.config.hook.pytest_evalgate_checks():
            if not isinstance(given, dict) or not all(map(callable, given.values())):
                raise Refusal("pytest_evalgate_checks must return {name: function(reply, argument)}.")
            if twice := [name for name in given if checks.setdefault(name, given[name]) is not given[name]]:
                raise Refusal(f"two pytest_evalgate_checks hooks define '{twice[0]}'. Rename one.")
        unknown = [
            f"{entry.where}: unknown check '{name}'.{did_you_mean(name, checks)} "
            "Return it from pytest_evalgate_checks() in the conftest.py beside pyproject.toml."
            for entry in self.suite.entries.values()
            for name in entry.case.checks or ()
            if name not in checks
        ]
        if unknown:
            raise Refusal(*unknown)
        return checks

    def app(self) -> App:
        capture = self.config.getoption("capture", "no") != "no"
        return App(self.root, self.suite.entries, self.own_checks, partial(target_fixture, self._files[0]), capture)
