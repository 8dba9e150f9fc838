"""How many attempts and calls to have in flight."""

import threading
from contextlib import suppress

AUTO_START = 32
AUTO_MAX = 256
GROWTH_STEP = 16  # more at once, for each response that came quickly
# Responses to wait for before growing. A server that takes one call at a time is 4 times slower by its 4th response,
# so it never gets more.
WARM_UP = 4
MIN_WHEN_SLOW = 4
FILES_PER_ATTEMPT = 3  # connections to a model, a database and so on
SPARE_FILES = 32
INSTANT = 0.02  # seconds; a target that fast gains nothing from more threads
# How many times slower a response is than the model's quickest.
QUEUED_SLOWDOWN = 1.5
HEALTHY_SLOWDOWN = 3
OVERLOADED_SLOWDOWN = 4


class AdaptiveConcurrency:
    """A limit that grows while responses stay quick, and shrinks when they slow down or calls are turned away."""

    def __init__(self, ceiling: int | None, timeout: float) -> None:
        self._lock = threading.Lock()
        self._ceiling = ceiling or _auto_ceiling()
        self._limit = ceiling or min(AUTO_START, self._ceiling)
        self._responses_queue_up = False
        self._worrying_latency = timeout / 8
        self._rate_limited = False
        self._responses = 0
        self._quickest_by_model: dict[str, float] = {}

    @property
    def limit(self) -> int:
        return self._limit

    @property
    def limits_calls(self) -> bool:
        """Until the provider shows that it is full, the limit is on attempts, and each may make any number of calls."""
        return self._rate_limited or self._responses_queue_up

    def record_response(
        self, model: str, seconds: float, output_tokens: int, attempt_seconds: float = 0.0
    ) -> float | None:
        """Learn from one response. If it seems to have waited behind others, returns its longest likely own time."""
        if seconds < INSTANT and not self._rate_limited:
            return None
        with self._lock:
            self._responses += 1
            slowdown = self._slowdown(model, seconds, output_tokens)
            if slowdown > OVERLOADED_SLOWDOWN and max(seconds, attempt_seconds) > self._worrying_latency:
                self._responses_queue_up = True
                self._shrink_to(max(MIN_WHEN_SLOW, self._limit * 3 // 4))
            elif slowdown <= HEALTHY_SLOWDOWN:
                self._grow_if_due()
        if slowdown < QUEUED_SLOWDOWN:
            return None
        return min(seconds, HEALTHY_SLOWDOWN * seconds / slowdown)

    def record_rejection(self, still_in_flight: int) -> None:
        """The calls that weren't turned away show how many the provider takes."""
        with self._lock:
            self._shrink_to(max(1, still_in_flight))
            self._rate_limited = True
            self._responses = 0

    def _slowdown(self, model: str, seconds: float, output_tokens: int) -> float:
        time_per_token = max(seconds, INSTANT) / (50 + output_tokens)  # a long answer is not a slow one
        quickest = min(time_per_token, self._quickest_by_model.get(model, time_per_token))
        self._quickest_by_model[model] = quickest
        return time_per_token / quickest

    def _grow_if_due(self) -> None:
        if not self._rate_limited and self._responses >= WARM_UP:
            self._grow(GROWTH_STEP)
        elif self._rate_limited and self._responses >= self._limit:
            self._grow(1 + self._limit // 16)
            self._responses = 0

    def _grow(self, step: int) -> None:
        self._limit = min(self._ceiling, self._limit + step)

    def _shrink_to(self, limit: int) -> None:
        self._limit = min(self._limit, limit)


def _auto_ceiling() -> int:
    """Within the limit on open files, which is 256 on macOS."""
    with suppress(ImportError):  # Windows has neither the module nor the limit
        import resource

        open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if open_files != resource.RLIM_INFINITY:
            return max(2, min(AUTO_MAX, (open_files - SPARE_FILES) // FILES_PER_ATTEMPT))
    return AUTO_MAX
