"""Keep the cases out of pytest's own lists of failures, as our report has each of them already."""

from collections.abc import Generator
from typing import Any

import pytest

_FAILURE_LISTS = ("failed", "error")


class SaidOnce:
    """A plugin. The counts in pytest's last line, JUnit and other plugins still get every case."""

    def __init__(self) -> None:
        self._all: dict[str, list[Any]] = {}
        self._without_cases: dict[str, list[Any]] = {}

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_terminal_summary")
    def pytest_around_its_own_summary(self, terminalreporter: Any) -> Generator[None]:
        stats = terminalreporter.stats
        self._all = {name: stats[name] for name in _FAILURE_LISTS if name in stats}
        for name, reports in self._all.items():
            self._without_cases[name] = [report for report in reports if not hasattr(report, "evalgate")]
        stats.update(self._without_cases)
        try:
            yield
        finally:
            stats.update(self._all)

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_terminal_summary")
    def pytest_around_other_plugins(self, terminalreporter: Any) -> Generator[None]:
        terminalreporter.stats.update(self._all)
        try:
            yield
        finally:
            terminalreporter.stats.update(self._without_cases)
