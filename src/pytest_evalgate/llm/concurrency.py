"""How many attempts and calls to have in flight."""

import threading

AUTO_START = 32
AUTO_MAX = 256
GROWTH_STEP = 16  # more at once, for each response that came quickly
# Responses to wait for before growing. A server that takes one call at a time is 4 times slower by its 4th response,
# so it never gets more.
WARM_UP = 4
MIN_WHEN_SLOW = 4
INSTANT = 0.02  # seconds; a target that fast gains nothing from more threads
# How many times slower a response is than the model's quickest.
QUEUED_SLOWDOWN = 1.5
HEALTHY_SLOWDOWN = 3
OVERLOADED_SLOWDOWN = 4


class AdaptiveConcurrency:
    """A limit that grows while responses stay quick, and shrinks when they slow down or calls are turned away."""

    def __init__(self, ceiling: int | None, timeout: float) -> None:
        self._lock = threading.Lock()
        self._limit = ceiling or AUTO_START
        self._ceiling = ceiling or AUTO_MAX
        self._worrying_latency = timeout / 8
        self._rate_limited = False
        self._responses = 0
        self._quickest_by_model: dict[str, float] = {}

    @property
    def limit(self) -> int:
        return self._limit

    @property
    def rate_limited(self) -> bool:
        """Whether the provider has turned a call away in this run."""
        return self._rate_limited

    def record_response(self, model: str, seconds: float, output_tokens: int) -> bool:
        """Learn from one response. Returns whether it seems to have waited behind others."""
        if seconds < INSTANT and not self._rate_limited:
            return False
        with self._lock:
            self._responses += 1
            slowdown = self._slowdown(model, seconds, output_tokens)
            if slowdown > OVERLOADED_SLOWDOWN and seconds > self._worrying_latency:
                self._shrink_to(max(MIN_WHEN_SLOW, self._limit * 3 // 4))
            elif slowdown <= HEALTHY_SLOWDOWN:
                self._grow_if_due()
        return slowdown >= QUEUED_SLOWDOWN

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
