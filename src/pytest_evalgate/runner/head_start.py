"""When the first attempt of a run has gone far enough for the others to start.

It goes alone for two reasons. Apps set things up on first use, and some, such as Chroma, break if several threads do
that at once. And a provider's prompt cache can be read only after one call has filled it. The others wait before they
start, never inside a call, where the wait would use up the app's own deadlines.
"""

import time
from collections.abc import Callable

from pytest_evalgate.llm.attempt_state import AttemptState

MAX_SET_UP_SECONDS = 5.0
MAX_SECONDS = 15.0
LOOK_EVERY = 0.005  # seconds
IDLE_SECONDS = 0.05  # an attempt that used hardly any CPU for this long is only waiting


def wait_for_first_attempt(
    state: AttemptState, has_ended: Callable[[], bool], calls_to_watch: float, timeout: float
) -> None:
    """`calls_to_watch` is how many of the attempt's first model calls could be the one that fills the prompt cache."""
    began = time.monotonic()
    activity = _Activity()
    while not has_ended():
        seconds = time.monotonic() - began
        is_setting_up = seconds < MAX_SET_UP_SECONDS and not state.log.calls and not activity.has_paused()
        if seconds > min(MAX_SECONDS, timeout) or not (is_setting_up or _may_fill_the_cache(state, calls_to_watch)):
            return
        time.sleep(LOOK_EVERY)


def _may_fill_the_cache(state: AttemptState, calls_to_watch: float) -> bool:
    if state.has_filled_prompt_cache:
        return False
    return state.model_calls_begun < calls_to_watch or state.is_filling_prompt_cache


class _Activity:
    """Tells work from waiting, by the process's use of the CPU."""

    def __init__(self) -> None:
        self._has_paused = False
        self._start_measuring()

    def _start_measuring(self) -> None:
        self._since = time.monotonic()
        self._cpu_seconds = time.process_time()

    def has_paused(self) -> bool:
        if not self._has_paused and time.monotonic() - self._since >= IDLE_SECONDS:
            self._has_paused = time.process_time() - self._cpu_seconds < IDLE_SECONDS / 10
            self._start_measuring()
        return self._has_paused
