"""Write progress and the report to pytest's terminal, if it has one.

Progress is one line that is redrawn in a terminal, and a line every ten seconds in a log.
"""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import pytest

from pytest_evalgate.gate.attempt import Outcome, live_tokens
from pytest_evalgate.gate.judged import Opinion
from pytest_evalgate.llm.attempt import Clock
from pytest_evalgate.pytest_plugin.debugger import WAS_OPENED
from pytest_evalgate.report import github, terminal
from pytest_evalgate.report.model import Report
from pytest_evalgate.report.terminal import Printed
from pytest_evalgate.report.text import Layout, Line
from pytest_evalgate.run.evaluate import Listener
from pytest_evalgate.runner.attempt import AttemptResult

QUIET_SECONDS = 1.0  # a shorter run shows no progress


class Progress(Listener):
    """Counts what has finished, and hands a line to `show` every so many seconds."""

    def __init__(self, show: Callable[[str], None], every: float, clock: Clock = time.monotonic) -> None:
        self._show = show
        self._every = every
        self._clock = clock
        self._next_line_at = clock() + max(every, QUIET_SECONDS)
        self._batches = 0
        self._tokens = 0
        self._failures = 0
        self._errors = 0
        self._start_counting("", 0)

    def batch_started(self, attempts: int) -> None:
        label = f"further samples ({self._batches})" if self._batches else "attempts"
        self._batches += 1
        self._start_counting(label, attempts)

    def attempts_finished(self, results: Sequence[AttemptResult]) -> None:
        for attempt, _ in results:
            if attempt.outcome == Outcome.FAIL:
                self._failures += 1
            elif attempt.outcome == Outcome.ERROR:
                self._errors += 1
            self._tokens += live_tokens(attempt.calls)
        self._advance(len(results))

    def judging_started(self, cases: int) -> None:
        self._start_counting("the judge", cases)

    def opinions_given(self, opinions: Sequence[Opinion]) -> None:
        self._advance(len(opinions))

    def say(self, label: str, text: str) -> None:
        """Show a line for work whose size isn't known beforehand."""
        if self._is_time_for_a_line():
            self._show(f"{label}: {text}")

    def _is_time_for_a_line(self) -> bool:
        now = self._clock()
        if now < self._next_line_at:
            return False
        self._next_line_at = now + self._every
        return True

    def _start_counting(self, label: str, total: int) -> None:
        self._label = label
        self._total = total
        self._done = 0
        self._began = self._clock()

    def _advance(self, finished: int) -> None:
        self._done += finished
        if not self._is_time_for_a_line():
            return

        parts = [f"{self._done:,}/{self._total:,} done", f"{self._failures:,} failed"]
        if self._errors:
            parts.append(f"{self._errors:,} errors")
        parts.append(f"{self._tokens:,} tokens")
        if self._done:
            seconds_each = (self._clock() - self._began) / self._done
            parts.append(f"{seconds_each * (self._total - self._done):.0f} s left")
        self._show(f"{self._label}: {', '.join(parts)}")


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
        """Show progress while the app runs, and clear the line afterwards."""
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
