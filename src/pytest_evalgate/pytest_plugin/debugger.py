"""`breakpoint()` and `--pdb` inside the target.

pytest's own debugger expects one test on the main thread. Attempts run on many threads, each with a timeout, so they
take turns at the terminal here.
"""

import pdb
import pkgutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pytest

from pytest_evalgate.llm.attempt import AttemptState, current_caller
from pytest_evalgate.runner.context import RunContext
from pytest_evalgate.runner.executors import TICK
from pytest_evalgate.util import process
from pytest_evalgate.util.stopping import Stop

QUIT = Stop("the debugger was quit")
WAS_OPENED = pytest.StashKey[bool]()


@contextmanager
def debugging(config: pytest.Config, context: RunContext) -> Iterator[None]:
    debugger = _Debugger(config, context)
    with ExitStack() as stack:
        stack.enter_context(process.patched(pdb, "set_trace", debugger.set_trace))
        if config.getoption("usepdb", False):
            stack.enter_context(process.patched(context, "on_exception", debugger.post_mortem))
        yield


class _Debugger:
    """One attempt at a time has the terminal, from its first prompt to its end. No timeout runs at a prompt."""

    def __init__(self, config: pytest.Config, context: RunContext) -> None:
        self._config = config
        self._context = context
        self._lock = threading.Lock()
        self._owner: AttemptState | None = None
        self._owners_thread = 0

    def set_trace(self, *, header: str | None = None, **_: object) -> None:
        debugger = self._open(header or "")
        if debugger:
            debugger.set_trace(sys._getframe().f_back)

    def post_mortem(self, error: BaseException) -> None:
        debugger = self._open(f"{type(error).__name__}: {error}")
        if debugger:
            debugger.reset()
            debugger.interaction(None, error.__traceback__)

    def _open(self, header: str) -> Any:
        """None once the run is stopped, as by `quit`."""
        if hasattr(self._config, "workerinput"):
            self._context.stop.set(Stop("an xdist worker has no terminal for the debugger. Leave out -n"))
        caller = current_caller()
        if caller:
            with caller.state.timer.paused():
                self._wait_for_the_terminal(caller.state)
            caller.state.captures_output = False
        if self._context.stop.reason:
            return None

        self._config.stash[WAS_OPENED] = True
        self._give_back_stdin()
        print(f"\n{header}".rstrip())
        return self._debugger_class()(nosigint=True)

    def _wait_for_the_terminal(self, state: AttemptState) -> None:
        while not self._take_the_terminal(state):
            time.sleep(TICK)

    def _take_the_terminal(self, state: AttemptState) -> bool:
        with self._lock:
            is_taken = self._owner is not state and self._owner in self._context.running
            # Async attempts share a thread, so one can't wait for another.
            if is_taken and self._owners_thread != threading.get_ident():
                return False
            self._owner = state
            self._owners_thread = threading.get_ident()
            return True

    def _give_back_stdin(self) -> None:
        capture = self._config.pluginmanager.get_plugin("capturemanager")
        if capture:  # it would also put back the streams that other attempts' output goes to
            with process.patched(sys, "stdout", sys.stdout), process.patched(sys, "stderr", sys.stderr):
                capture.suspend_global_capture(in_=True)

    def _debugger_class(self) -> Any:
        chosen = self._config.getoption("usepdb_cls", None)
        base: Any = pkgutil.resolve_name(":".join(chosen)) if chosen else pdb.Pdb
        context = self._context

        class PausingPdb(base):  # type: ignore[misc]
            """Stops the clock at each prompt, and the run on `quit`."""

            def interaction(self, *arguments: Any) -> None:
                with context.timeouts_paused():
                    super().interaction(*arguments)

            def set_quit(self) -> None:
                context.stop.set(QUIT)
                super().set_quit()

        return PausingPdb
