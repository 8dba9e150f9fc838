"""One line on how a long run is going."""

from collections.abc import Callable, Iterable
from time import monotonic

from pytest_evalgate.gate.evidence import Attempt


class Progress:
    def __init__(self, show: Callable[[str], None], every: float) -> None:
        self._show, self._every = show, every
        self._due = monotonic() + max(every, 1.0)  # a short run stays quiet
        self._rounds = self._tokens = self._misses = self._errors = 0

    def begin(self, total: int, label: str = "") -> None:
        self._rounds += 1
        self._label = label or ("attempts" if self._rounds == 1 else f"further samples ({self._rounds - 1})")
        self._total, self._done, self._began = total, 0, monotonic()

    def add(self, attempts: Iterable[Attempt] = (), others: int = 0) -> None:
        self._done += others
        for attempt in attempts:
            self._done += 1
            self._misses += attempt.outcome == "miss"
            self._errors += attempt.outcome == "error"
            self._tokens += sum(call.tokens.total for call in attempt.calls if not call.replayed)
        if (now := monotonic()) >= self._due:
            self._due = now + self._every
            errors = f", {self._errors:,} errors" if self._errors else ""
            left = f", {(now - self._began) * (self._total / self._done - 1):.0f} s left" if self._done else ""
            counts = f"{self._done:,}/{self._total:,} done, {self._misses:,} missed{errors}"
            self._show(f"{self._label}: {counts}, {self._tokens:,} tokens{left}")
