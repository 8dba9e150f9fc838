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
from pytest_evalgate.gate.plan import RunPlan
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


LONG_RUN_SECONDS = 30


class Forecast(Listener):
    """Says once how long a run of one attempt at a time will take, if that is long, and how to shorten it."""

    def __init__(
        self, plan: RunPlan, say: Callable[[str], None], has_workers: bool, clock: Clock = time.monotonic
    ) -> None:
        self._plan = plan
        self._say = say
        self._has_workers = has_workers
        self._clock = clock
        self._left = sum(map(self._attempts_of, plan.selected))
        self._timed = 0
        self._since: float | None = None  # the end of the first attempt, which also set the fixtures up
        self._has_spoken = False

    def _attempts_of(self, name: str) -> int:
        plan = self._plan
        is_sampled = plan.mode.writes_baseline and not plan.cases[name].critical
        return plan.samples if is_sampled else plan.first_attempts(name)

    def attempts_finished(self, results: Sequence[AttemptResult]) -> None:
        self._left -= len(results)
        if self._has_spoken or not results:
            return
        if self._since is None:
            self._since = self._clock()
            return
        self._timed += len(results)
        seconds = self._clock() - self._since
        expected = seconds / self._timed * self._left
        if self._timed >= 2 and seconds >= QUIET_SECONDS and expected > LONG_RUN_SECONDS:
            self._has_spoken = True
            self._say(f"evalgate: expect about {_rounded_time(expected)} more. To shorten that, {self._advice()}.")

    def _advice(self) -> str:
        advice = "give -n more workers" if self._has_workers else "add -n 8"
        if any(case.is_a_test for case in self._plan.cases.values()):
            return f"{advice}, or mark tests that patch and share nothing with @pytest.mark.evalgate(concurrent=True)"
        return f"{advice}, or raise `concurrency`"


def _rounded_time(seconds: float) -> str:
    return f"{round(seconds, -1):.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"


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

    def instead_of_test_counts(self, text: str) -> None:
        """Replace the start of pytest's last line, where "no tests ran" would read like a fault."""
        if self._reporter:
            self._reporter.build_summary_stats_line = lambda: ([(text, {"bold": True})], "cyan")

    def announce(self, text: str) -> None:
        """Write a line that stays, in the middle of the progress."""
        if self._progress_is_showing and self._reporter:
            self._reporter.write(f"\r{CLEAR_TO_LINE_END}")
        self.write(self.layout.wrapped(text, colour="yellow"))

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
        self.write([Line(""), Line(f"::stop-commands::{token}")])  # it works only at the start of a line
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
