"""How many attempts and calls to have in flight."""

import threading

START = 32
WIDEST = 256
STEP = 16  # more at once for each answer that keeps pace
NARROWEST_QUEUE = 4
INSTANT = 0.02  # seconds; a target that fast gains nothing from more threads


class Pace:
    """Widens while answers keep pace, and narrows when the provider pushes back or answers queue up."""

    def __init__(self, ceiling: int | None, timeout: float) -> None:
        self.limit = ceiling or START
        self.pushed_back = False
        self._ceiling = ceiling or WIDEST
        self._too_slow = timeout / 8
        self.burst = min(1.0, timeout / 8)  # calls sent this close together may reach the provider in any order
        self._best: dict[str, float] = {}
        self._answers = 0
        self._lock = threading.Lock()

    def answered(self, model: str, seconds: float, output_tokens: int) -> bool:
        """Learn from one answer. True if it seems to have waited behind others."""
        if seconds < INSTANT and not self.pushed_back:
            return False
        with self._lock:
            effort = max(seconds, INSTANT) / (50 + output_tokens)  # a long answer is not a slow one
            self._best[model] = min(effort, self._best.get(model, effort))
            slowdown = effort / self._best[model]
            self._answers += 1
            if slowdown > 4 and seconds > self._too_slow:
                self.limit = min(self.limit, max(NARROWEST_QUEUE, self.limit * 3 // 4))
            # A server that takes one call at a time is 4 times slower by its 4th answer, so it never gets here.
            elif slowdown <= 3 and self._answers >= (self.limit if self.pushed_back else 4):
                self.limit = min(self._ceiling, self.limit + (1 + self.limit // 16 if self.pushed_back else STEP))
                self._answers *= not self.pushed_back
            return slowdown >= 1.5

    def push_back(self, still_in_flight: int) -> None:
        """The calls that weren't turned away show how many the provider takes."""
        with self._lock:
            self.limit = max(1, min(self.limit, still_in_flight))
            self.pushed_back, self._answers = True, 0
