"""How long an attempt has taken, leaving out the waits that the run itself caused."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Clock = Callable[[], float]


class AttemptTimer:
    """A stopwatch that any thread may pause."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.RLock()  # the alarm's handler may interrupt a thread that holds it
        self._started = clock()
        self._pauses = 0  # one for each of the attempt's calls that is waiting
        self._paused_since = 0.0
        self._paused_total = 0.0
        self._excused_until = self._started
        self._excused_total = 0.0

    @property
    def seconds(self) -> float:
        """The time since the start, less the pauses."""
        with self._lock:
            now = self._paused_since if self._pauses else self._clock()
            return now - self._started - self._paused_total

    def is_past(self, timeout: float) -> bool:
        return self.seconds - self._excused_total > timeout

    def excuse_since(self, moment: float) -> None:
        """From then until now the attempt may have waited behind others, so that time doesn't count as a timeout."""
        with self._lock:
            now = self._clock()
            self._excused_total += now - max(moment, self._excused_until)
            self._excused_until = now

    def pause(self) -> None:
        with self._lock:
            if self._pauses == 0:
                self._paused_since = self._clock()
            self._pauses += 1

    def resume(self) -> None:
        with self._lock:
            self._pauses -= 1
            if self._pauses == 0:
                self._paused_total += self._clock() - self._paused_since

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.pause()
        try:
            yield
        finally:
            self.resume()
