"""A project as a run sees it: its settings, its cases and its custom checks.

Once a `Project` exists, everything in it is valid, so no later step has to check.
"""

import datetime
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_evalgate.gate.judged import Ruling
from pytest_evalgate.project.code_digest import Describer
from pytest_evalgate.project.eval_code import EvalCode
from pytest_evalgate.project.loader import Suite, load_suite, read_suite
from pytest_evalgate.project.locate import ProjectLocation, is_python
from pytest_evalgate.project.names import RESERVED_MARKERS, marker_name
from pytest_evalgate.project.settings import Settings, load_settings
from pytest_evalgate.store.baseline_file import parse_rulings
from pytest_evalgate.store.folders import OutputFolder
from pytest_evalgate.util import process
from pytest_evalgate.util.errors import UsageError, did_you_mean

_KEYS_THAT_GIVE_MARKERS = ("cases", "rename", "extra", "critical")

CustomChecks = Mapping[str, Callable[..., Any]]


@dataclass(frozen=True)
class Project:
    """Everything that the user wrote, validated."""

    root: Path
    settings: Settings
    suite: Suite
    today: datetime.date  # decides which quarantines still hold
    eval_code: EvalCode  # as test functions have it
    custom_checks: CustomChecks = field(default_factory=dict)

    @property
    def output(self) -> OutputFolder:
        return OutputFolder(self.root)

    @property
    def baseline_path(self) -> Path:
        return self.root / self.settings.baseline

    def importable(self) -> AbstractContextManager[None]:
        """While this is open, the project's modules can be imported."""
        return process.importable([self.root, self.root / "src"])

    def rubric_of(self, name: str) -> str | None:
        entry = self.suite.entries[name]
        return entry.case.rubric if entry.code else self.settings.rubric_of(entry.case)

    def describe_checks(self) -> dict[str, str]:
        """What each custom check means. For these, the folders of the data files are test code too."""
        folders = {file.parent for file in self.suite.files}
        describer = Describer(EvalCode(self.root, self.suite.all_files, self.baseline_path, folders))
        return {name: describer.check(check) for name, check in self.custom_checks.items()}

    def is_part_of_the_suite(self, name: str) -> bool:
        """Whether the file holds cases or the baseline, or is test code. Blame and coverage never edit those."""
        file = Path(os.path.normpath(self.root / name))
        if file in self.suite.files or file in self.eval_code.files_read or file == self.baseline_path:
            return True
        return self.suite.has_tests and is_python(file) and self.eval_code.holds(file)

    def with_custom_checks(self, checks: CustomChecks) -> Project:
        """Raises a `UsageError` if a case names a check that isn't among them."""
        problems = []
        for where, name in self._custom_checks_in_use():
            if name not in checks:
                problems.append(
                    f"{where}: unknown check '{name}'.{did_you_mean(name, checks)} "
                    "Return it from pytest_evalgate_checks() in the conftest.py beside pyproject.toml."
                )
        if problems:
            raise UsageError(*problems)
        return replace(self, custom_checks=checks)

    def _custom_checks_in_use(self) -> Iterator[tuple[str, str]]:
        """Where each is named, and its name."""
        if self.settings.every_case:
            for name in (*(self.settings.every_case.checks or ()), *(self.settings.every_case.scores or ())):
                yield "pyproject.toml: every_case", name
        for entry in self.suite.entries.values():
            for name in entry.case.scores or ():
                yield entry.where, name
            for checks in (entry.case, *entry.case.checked_turns):
                for name in checks.checks or ():
                    yield entry.where, name

    def recorded_rulings(self) -> dict[str, Ruling]:
        """The judge's rulings in the baseline file, by case."""
        try:
            return parse_rulings(self.baseline_path.read_bytes())
        except OSError:
            return {}


def load_project(location: ProjectLocation, overrides: Mapping[str, Any] | None = None) -> Project:
    """`overrides` are settings from the command line."""
    settings = load_settings(location.table, "pyproject.toml")
    if overrides:
        settings = load_settings({**location.table, **overrides}, "the command line")
    today = _today()
    suite = load_suite(location.root, settings, today)
    eval_code = EvalCode(location.root, suite.all_files, location.root / settings.baseline)
    return Project(location.root, settings, suite, today, eval_code)


def markers_in_project(location: ProjectLocation) -> set[str]:
    """The markers that select cases. Bad settings or cases raise nothing here: `-m` may be meant for ordinary tests."""
    about_the_cases = {key: value for key, value in location.table.items() if key in _KEYS_THAT_GIVE_MARKERS}
    try:
        settings = load_settings(about_the_cases, "pyproject.toml")
    except UsageError:
        return {"critical"}
    labels = read_suite(location.root, settings, _today()).labels
    return set(map(marker_name, {"critical", *settings.critical, *labels})) - RESERVED_MARKERS - {""}


def _today() -> datetime.date:
    return datetime.datetime.now(datetime.UTC).date()
