"""Put a case to the app: its input, or its conversation turn by turn.

The function's signature says what it gets, so an app needs no adapter.
"""

import dataclasses
import inspect
import json
import threading
import typing
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from pytest_evalgate.llm.attempt import AttemptState
from pytest_evalgate.project.case import Case
from pytest_evalgate.project.reply import TargetReply
from pytest_evalgate.runner.context import RunContext
from pytest_evalgate.runner.replies import UnusableReply, to_reply
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.user_code import parameters_of
lazy from pytest_evalgate.runner.event_loop import SharedLoop


class Parameters:
    """The first takes the input, whatever its name. `case` and `session` are passed by name."""

    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = parameters_of(function)
        defaults = {parameter.name: parameter.default for parameter in parameters[1:]}
        self.takes_case = "case" in defaults
        # With another default, it is the app's own, such as a database session.
        self.takes_session = "session" in defaults and defaults["session"] in (inspect.Parameter.empty, None, {})
        input_type: Any = _resolved(parameters[0].annotation, function) if parameters else None
        self._adapter = _adapter_for(input_type) if _holds_a_model(input_type) else None

    def input_from(self, written: Any) -> Any:
        """A copy, so that an app that changes its arguments can't change the next attempt."""
        if self._adapter is None:
            return deepcopy(written)
        try:
            return self._adapter.validate_json(json.dumps(written))  # as JSON, where a strict model takes dates as text
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, ("input", *first["loc"])))
            raise UnusableReply(f"the input doesn't fit the target's {error.title} ({place}: {first['msg']})") from None


def _adapter_for(input_type: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(input_type)
    except PydanticUserError as error:
        why = error.message.partition(". ")[0]
        raise UsageError(f"the target's input can't be made from JSON ({why}). Annotate it as a dict.") from None


def _resolved(annotation: Any, function: Any) -> Any:
    """Resolve an annotation that is text, as under `from __future__ import annotations`.

    Only this one is resolved, since the function's others may name things that are imported only for type checkers.
    """
    if not isinstance(annotation, str):
        return annotation
    function = inspect.unwrap(getattr(function, "func", function))  # of a partial
    if not inspect.isroutine(function):
        function = function.__call__
    holder = type("Holder", (), {"__annotations__": {"input": annotation}})
    try:
        return typing.get_type_hints(holder, localns=getattr(function, "__globals__", {}))["input"]
    except NameError, AttributeError, SyntaxError, TypeError:  # it is imported only for type checkers
        return None


def _holds_a_model(annotation: Any) -> bool:
    """Whether the annotation names a pydantic model or a dataclass, also inside `Ask | None` or `list[Message]`."""
    if isinstance(annotation, type) and (issubclass(annotation, BaseModel) or dataclasses.is_dataclass(annotation)):
        return True
    return any(map(_holds_a_model, typing.get_args(annotation)))


AppFunction = Callable[..., Any]


class Awaiter:
    """Finishes what a function returned, if that is a coroutine or an async stream."""

    def __init__(self, context: RunContext, loop_has_a_thread: bool) -> None:
        self._context = context
        self._loop_has_a_thread = loop_has_a_thread
        self._lock = threading.Lock()
        self._loop: SharedLoop | None = None

    def close(self) -> None:
        if self._loop:
            self._loop.close()

    def finished(self, returned: Any, state: AttemptState) -> Any:
        if not inspect.isawaitable(returned) and not hasattr(returned, "__aiter__"):
            return returned
        with self._lock:
            if self._loop is None:
                self._loop = SharedLoop(self._context, self._loop_has_a_thread)
        return self._loop.wait_for(returned, state)


class App:
    """The user's function, sync or async."""

    def __init__(self, function: AppFunction, context: RunContext, own_loop_thread: bool = False) -> None:
        """`own_loop_thread` is for callers that use threads even at `concurrency = 1`."""
        self._function = function
        self._context = context
        self._parameters = Parameters(function)
        self._package = str(getattr(function, "__module__", "")).partition(".")[0]
        self._awaiter = Awaiter(context, own_loop_thread or context.project.settings.concurrency != 1)

    def close(self) -> None:
        self._awaiter.close()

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
        """Call the function as a judge: text in, text out."""
        return to_reply(self._awaiter.finished(self._function(prompt), state)).text

    def _call(self, given: Any, case: Case, session: dict[Any, Any], state: AttemptState) -> TargetReply:
        by_name: dict[str, Any] = {}
        if self._parameters.takes_case:
            by_name["case"] = case.model_copy(deep=True)
        if self._parameters.takes_session:
            by_name["session"] = session
        returned = self._function(self._parameters.input_from(given), **by_name)
        reply_field = self._context.project.settings.reply_field
        return to_reply(self._awaiter.finished(returned, state), reply_field, self._package)
