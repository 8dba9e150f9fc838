"""The state of a running attempt, and how the code that it calls finds it."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from typing import Any, NamedTuple

from pytest_evalgate.llm.call_log import CallLog
from pytest_evalgate.llm.timer import AttemptTimer, Clock

MAX_WRITES = 10_000  # that are kept from each output stream of one attempt


class Role(Enum):
    """Whose code is running, and so who is behind a model call."""

    APP = auto()
    CHECK = auto()
    JUDGE = auto()


class AttemptState:
    """The one owner of what happens during an attempt. Any thread may call its methods; none sets its fields."""

    def __init__(self, cache_key: str | None = None, clock: Clock = time.monotonic) -> None:
        self.cache_key = cache_key  # None is never replayed
        self.timer = AttemptTimer(clock)
        self.log = CallLog()
        self._lock = threading.RLock()  # the alarm's handler may interrupt a thread that holds it
        self._abandoned = False
        self._cancel: Callable[[], object] | None = None
        self._threads: list[threading.Thread] = []
        self._output: dict[str, list[str]] = {}
        self._captures_output = True
        self._check_called_a_model = False
        self._model_calls_begun = 0
        self._is_filling_prompt_cache = False
        self._has_filled_prompt_cache = False

    @property
    def abandoned(self) -> bool:
        """Whether the run has stopped waiting for it."""
        return self._abandoned

    def on_abandon(self, cancel: Callable[[], object]) -> None:
        self._cancel = cancel

    def abandon(self) -> None:
        self._abandoned = True
        self.log.close()
        if self._cancel:
            self._cancel()

    def add_thread(self, thread: threading.Thread) -> None:
        with self._lock:
            self._threads.append(thread)

    def remove_thread(self, thread: threading.Thread) -> None:
        with self._lock:
            self._threads.remove(thread)

    def has_live_threads(self) -> bool:
        """Whether any thread still works for it."""
        with self._lock:
            return any(thread.is_alive() for thread in self._threads)

    @property
    def captures_output(self) -> bool:
        return self._captures_output

    def stop_capturing_output(self) -> None:
        """For an attempt that is being debugged."""
        self._captures_output = False

    def add_output(self, stream: str, text: str) -> None:
        with self._lock:
            pieces = self._output.setdefault(stream, [])
            if len(pieces) < MAX_WRITES:
                pieces.append(text)

    @property
    def output(self) -> dict[str, str]:
        with self._lock:
            return {stream: "".join(pieces) for stream, pieces in self._output.items()}

    @property
    def check_called_a_model(self) -> bool:
        return self._check_called_a_model

    def record_call_from_check(self) -> None:
        self._check_called_a_model = True

    @property
    def model_calls_begun(self) -> int:
        return self._model_calls_begun

    @property
    def is_filling_prompt_cache(self) -> bool:
        return self._is_filling_prompt_cache

    @property
    def has_filled_prompt_cache(self) -> bool:
        return self._has_filled_prompt_cache

    def record_call_begun(self, fills_prompt_cache: bool) -> None:
        with self._lock:
            self._is_filling_prompt_cache |= fills_prompt_cache
            self._model_calls_begun += 1

    def record_prompt_cache_filled(self) -> None:
        self._has_filled_prompt_cache = True


class RunningAttempts:
    """The attempts that have started and not yet ended."""

    def __init__(self) -> None:
        self._states: set[AttemptState] = set()

    def add(self, state: AttemptState) -> None:
        self._states.add(state)

    def discard(self, state: AttemptState) -> None:
        self._states.discard(state)

    def now(self) -> list[AttemptState]:
        return list(self._states.copy())


class Caller(NamedTuple):
    """What a thread or task is working on."""

    state: AttemptState
    role: Role
    process_id: int


_caller: ContextVar[Caller | None] = ContextVar("evalgate_caller", default=None)


def current_caller() -> Caller | None:
    caller = _caller.get()
    if caller is None or caller.process_id != os.getpid():  # a forked child has only a dead copy of the state
        return None
    return caller


@contextmanager
def working_for(state: AttemptState, role: Role = Role.APP) -> Iterator[None]:
    thread = threading.current_thread()
    token = _caller.set(Caller(state, role, os.getpid()))
    state.add_thread(thread)
    try:
        yield
    finally:
        state.remove_thread(thread)
        _caller.reset(token)


def for_current_caller(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, made to work for the current attempt on any thread. A pool's threads don't inherit that."""
    caller = current_caller()
    if caller is None:
        return function

    def run(*args: Any, **kwargs: Any) -> Any:
        with working_for(caller.state, caller.role):
            return function(*args, **kwargs)

    return run
