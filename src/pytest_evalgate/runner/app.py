"""Put a case to the app: its input, or its conversation turn by turn."""

import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from pytest_evalgate.llm.attempt_state import AttemptState
from pytest_evalgate.llm.call_log import CallLog
from pytest_evalgate.runner.context import RunContext
from pytest_evalgate.runner.to_reply import to_reply
from pytest_evalgate.suite.case import Case
from pytest_evalgate.suite.reply import TargetReply, ToolCall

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

    def replies_to(self, case: Case, state: AttemptState) -> Iterator[TargetReply]:
        """One for the input, or one for each turn."""
        if not case.turns:
            yield self._call(case.input, case, state)
        chat = []
        for turn in case.turns:
            chat.append({"role": "user", "content": turn})
            reply = self._call(chat, case, state)
            chat.append({"role": "assistant", "content": reply.text})
            yield reply

    def _call(self, given: Any, case: Case, state: AttemptState) -> TargetReply:
        # Copies, so that an app that changes its arguments can't change the next attempt.
        if self._takes_case:
            returned = self._function(deepcopy(given), case=case.model_copy(deep=True))
        else:
            returned = self._function(deepcopy(given))
        if inspect.isawaitable(returned) or hasattr(returned, "__aiter__"):
            returned = self._shared_loop().wait_for(returned, state)
        return to_reply(returned, self._context.project.settings.reply_field)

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


def all_tool_calls(replies: Sequence[TargetReply], log: CallLog) -> tuple[ToolCall, ...] | None:
    """Of every turn. None unless the replies or the intercepted calls are sure to name them all."""
    replies_know = all(reply.tool_calls is not None for reply in replies)
    if not replies_know and not log.knows_all_tool_calls:
        return None
    return tuple(known_tool_calls(replies, log))


def known_tool_calls(replies: Sequence[TargetReply], log: CallLog) -> list[ToolCall]:
    """A call that is both intercepted and in a reply counts once."""
    calls = log.tool_calls
    not_yet_in_a_reply = list(calls)
    for reply in replies:
        for call in reply.tool_calls or ():
            if call in not_yet_in_a_reply:
                not_yet_in_a_reply.remove(call)
            else:
                calls.append(call)
    return calls
