"""Put a case to the app: its input, or its conversation turn by turn."""

import inspect
import threading
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pytest_evalgate.llm.attempt_state import AttemptState
from pytest_evalgate.runner.context import RunContext
from pytest_evalgate.runner.to_reply import to_reply
from pytest_evalgate.suite.case import Case
from pytest_evalgate.suite.reply import Reply

if TYPE_CHECKING:
    from pytest_evalgate.runner.event_loop import SharedLoop

AppFunction = Callable[..., Any]


class App:
    """The user's function, sync or async."""

    def __init__(self, function: AppFunction, context: RunContext) -> None:
        self._function = function
        self._context = context
        self._takes_case = _has_case_parameter(function)
        self._lock = threading.Lock()
        self._loop: SharedLoop | None = None

    def close(self) -> None:
        if self._loop:
            self._loop.close()

    def ask(self, case: Case, state: AttemptState) -> Reply:
        """The last reply, with the tool calls of every turn."""
        if case.turns:
            replies = self._converse(case, state)
        else:
            replies = [self._call(case.input, case, state)]
        return _with_all_tool_calls(replies, state)

    def _converse(self, case: Case, state: AttemptState) -> list[Reply]:
        replies = []
        chat = []
        for turn in case.turns:
            chat.append({"role": "user", "content": turn})
            reply = self._call(chat, case, state)
            chat.append({"role": "assistant", "content": reply.text})
            replies.append(reply)
        return replies

    def _call(self, given: Any, case: Case, state: AttemptState) -> Reply:
        # Copies, so that an app that changes its arguments can't change the next attempt.
        if self._takes_case:
            returned = self._function(deepcopy(given), case=case.model_copy(deep=True))
        else:
            returned = self._function(deepcopy(given))
        if inspect.isawaitable(returned) or hasattr(returned, "__aiter__"):
            returned = self._shared_loop().wait_for(returned, state)
        return to_reply(returned)

    def _shared_loop(self) -> "SharedLoop":
        from pytest_evalgate.runner.event_loop import SharedLoop  # a sync app never pays for importing asyncio

        with self._lock:
            if self._loop is None:
                self._loop = SharedLoop(self._context)
            return self._loop


def _has_case_parameter(function: AppFunction) -> bool:
    try:
        names = list(inspect.signature(function).parameters)
    except (TypeError, ValueError):  # it is built in
        return False
    return "case" in names[1:]  # the first takes the input, whatever its name


def _with_all_tool_calls(replies: Sequence[Reply], state: AttemptState) -> Reply:
    """Tool calls come from the intercepted model calls and from the replies. One of the two must know them all."""
    last = replies[-1]
    replies_know = all(reply.tool_calls is not None for reply in replies)
    if not replies_know and not state.knows_all_tool_calls:
        return last if last.tool_calls is None else replace(last, tool_calls=None)

    intercepted = state.tool_calls
    only_in_replies = []
    for reply in replies:
        only_in_replies += [call for call in reply.tool_calls or () if call not in intercepted]
    return replace(last, tool_calls=(*intercepted, *only_in_replies))
