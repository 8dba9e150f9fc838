"""One line on how a long run is going."""

import time
from collections.abc import Callable, Sequence

from pytest_evalgate.gate.attempt import Outcome, live_tokens
from pytest_evalgate.listener import Listener
from pytest_evalgate.llm.timer import Clock
from pytest_evalgate.opinion import Opinion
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
        """For work whose size isn't known beforehand."""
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
