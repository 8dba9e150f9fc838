"""The one signal that ends a run early.

A spent budget, a bad key, too many outages and `-x` all set it. Every thread reads it, so one cause gives one message.
"""

import threading
from typing import NamedTuple


class Stop(NamedTuple):
    """Why a run ends early."""

    message: str
    over_budget: bool = False


BUDGET_SPENT = Stop("the token budget is spent", over_budget=True)


class StopSignal:
    """Once it is set, no attempt starts and no live call is sent. The first reason stands."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reason: Stop | None = None

    @property
    def reason(self) -> Stop | None:
        return self._reason

    def set(self, reason: Stop) -> None:
        with self._lock:
            if self._reason is None:
                self._reason = reason
