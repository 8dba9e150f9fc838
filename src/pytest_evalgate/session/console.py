"""Write to pytest's terminal, if it has one."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pytest

from pytest_evalgate.report import github, terminal
from pytest_evalgate.report.model import Report
from pytest_evalgate.report.progress import Progress


class Console:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._reporter = config.pluginmanager.get_plugin("terminalreporter")
        self._live = sys.stdout.isatty()
        self._showing = False
        self.progress = Progress(self._show_progress, every=0.2 if self._live else 10)

    def write(self, lines: Iterable[terminal.Line], title: str = "") -> None:
        if self._reporter is None:
            return
        if title:
            self._reporter.write_sep("=", title)
        for line in lines:
            self._reporter.write_line(line.text, **{line.colour: True} if line.colour else {})
        self._reporter.flush()

    def show(self, report: Report) -> None:
        if self._reporter:
            width = self._config.get_terminal_writer().fullwidth
            self.write(terminal.render(report, width, everything=self._config.option.verbose > 0), "evalgate")
        if github.in_actions():
            self.write(map(terminal.Line, github.annotations(report)))

    @contextmanager
    def measuring(self) -> Iterator[None]:
        """An app's subprocess writes straight to the log, where GitHub would obey it."""
        token = os.urandom(16).hex() if github.in_actions() else ""
        self.write([terminal.Line(f"::stop-commands::{token}")] if token else [])
        try:
            yield
        finally:
            if self._showing and self._reporter:
                self._reporter.write("\r\x1b[K", flush=True)
            self.write([terminal.Line(f"::{token}::")] if token else [])

    def _show_progress(self, text: str) -> None:
        if self._reporter is None or self._config.option.verbose < -1:
            return
        if self._live:
            self._reporter.ensure_newline()
            self._reporter.write(f"\r{text[: self._config.get_terminal_writer().fullwidth - 1]}\x1b[K", flush=True)
            self._showing = True
        else:
            self.write([terminal.Line(text)])
