"""Put a case to the app: its input, or its conversation turn by turn."""

import inspect
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from pytest_evalgate.llm.attempt_state import AttemptState
from pytest_evalgate.runner.context import RunContext
from pytest_evalgate.runner.parameters import Parameters
from pytest_evalgate.runner.to_reply import to_reply
from pytest_evalgate.suite.case import Case
from pytest_evalgate.suite.reply import TargetReply

if TYPE_CHECKING:
    from pytest_evalgate.runner.event_loop import SharedLoop

AppFunction = Callable[..., Any]


class App:
    """The user's function, sync or async."""

    def __init__(self, function: AppFunction, context: RunContext, own_loop_thread: bool = False) -> None:
        """`own_loop_thread` is for callers that use threads even at `concurrency = 1`."""
        self._function = function
        self._context = context
        self._parameters = Parameters(function)
        self._loop_has_a_thread = own_loop_thread or context.project.settings.concurrency != 1
        self._lock = threading.Lock()
        self._loop: SharedLoop | None = None

    def close(self) -> None:
        if self._loop:
            self._loop.close()

    def replies_to(self, case: Case, state: AttemptState) -> Iterator[TargetReply]:
        """One for the input, or one for each turn."""
        session: dict[Any, Any] = {}
        if not case.turns:
            yield self._call(case.input, case, session, state)
        chat = []
        for turn in case.turn_inputs:
            chat.append({"role": "user", "content": turn})
            reply = self._call(chat, case, session, state)
            chat.append({"role": "assistant", "content": reply.text})
            yield reply

    def text_for(self, prompt: str, state: AttemptState) -> str:
        """For a function that is no target: text in, text out."""
        return to_reply(self._finished(self._function(prompt), state)).text

    def _call(self, given: Any, case: Case, session: dict[Any, Any], state: AttemptState) -> TargetReply:
        by_name: dict[str, Any] = {}
        if self._parameters.takes_case:
            by_name["case"] = case.model_copy(deep=True)
        if self._parameters.takes_session:
            by_name["session"] = session
        returned = self._function(self._parameters.input_from(given), **by_name)
        return to_reply(self._finished(returned, state), self._context.project.settings.reply_field)

    def _finished(self, returned: Any, state: AttemptState) -> Any:
        if inspect.isawaitable(returned) or hasattr(returned, "__aiter__"):
            return self._shared_loop().wait_for(returned, state)
        return returned

    def _shared_loop(self) -> "SharedLoop":
        from pytest_evalgate.runner.event_loop import SharedLoop  # a sync app never pays for importing asyncio

        with self._lock:
            if self._loop is None:
                self._loop = SharedLoop(self._context, self._loop_has_a_thread)
            return self._loop
