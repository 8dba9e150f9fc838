"""Write to pytest's terminal, if it has one."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pytest

from pytest_evalgate.pytest_plugin.debugger import WAS_OPENED
from pytest_evalgate.report import github, terminal
from pytest_evalgate.report.layout import Layout, Line
from pytest_evalgate.report.model import Report
from pytest_evalgate.report.progress import Progress
from pytest_evalgate.report.terminal_cases import Printed

CLEAR_TO_LINE_END = "\x1b[K"


class Console:
    """Shows progress and the report."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._reporter = config.pluginmanager.get_plugin("terminalreporter")
        self._is_interactive = sys.stdout.isatty()
        self._progress_is_showing = False

    @property
    def layout(self) -> Layout:
        if self._reporter is None:
            return Layout(width=80)
        return Layout(self._config.get_terminal_writer().fullwidth, verbose=self._config.option.verbose > 0)

    def write(self, lines: Iterable[Line], title: str = "") -> None:
        if self._reporter is None:
            return
        if title:
            self._reporter.write_sep("=", title)
        for line in lines:
            markup = {line.colour: True} if line.colour else {}
            self._reporter.write_line(line.text, **markup)
        self._reporter.flush()

    def show_report(self, report: Report, printed: Printed) -> None:
        if self._reporter is None:
            return
        self.write(terminal.render(report, self.layout, printed), title="evalgate")
        if github.in_actions():
            self.write(map(Line, github.annotations(report)))

    @contextmanager
    def showing_progress(self) -> Iterator[Progress]:
        """For the time that the app runs."""
        with self._workflow_commands_off():
            try:
                yield Progress(self._show_progress, every=0.2 if self._is_interactive else 10)
            finally:
                if self._progress_is_showing and self._reporter:
                    self._reporter.write(f"\r{CLEAR_TO_LINE_END}", flush=True)

    @contextmanager
    def _workflow_commands_off(self) -> Iterator[None]:
        """An app's subprocess writes straight to the log, where GitHub would obey it."""
        if not github.in_actions():
            yield
            return
        token = os.urandom(16).hex()
        self.write([Line(f"::stop-commands::{token}")])
        try:
            yield
        finally:
            self.write([Line(f"::{token}::")])

    def _show_progress(self, text: str) -> None:
        if self._reporter is None or self._config.option.verbose < -1 or WAS_OPENED in self._config.stash:
            return
        if not self._is_interactive:
            self.write([Line(text)])
            return
        self._reporter.ensure_newline()
        self._reporter.write(f"\r{text[: self.layout.width - 1]}{CLEAR_TO_LINE_END}", flush=True)
        self._progress_is_showing = True
