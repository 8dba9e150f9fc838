"""What a target's signature asks for."""

import dataclasses
import inspect
import json
import typing
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from pytest_evalgate.errors import UsageError
from pytest_evalgate.runner.to_reply import UnusableReply
from pytest_evalgate.user_code import parameters_of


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
    """It is text under `from __future__ import annotations`. Only this one is resolved, as the others may not be."""
    if not isinstance(annotation, str):
        return annotation
    function = inspect.unwrap(getattr(function, "func", function))  # of a partial
    if not inspect.isroutine(function):
        function = function.__call__
    holder = type("Holder", (), {"__annotations__": {"input": annotation}})
    try:
        return typing.get_type_hints(holder, localns=getattr(function, "__globals__", {}))["input"]
    except (NameError, AttributeError, SyntaxError, TypeError):  # it is imported only for type checkers
        return None


def _holds_a_model(annotation: Any) -> bool:
    """Also as `Ask | None` or `list[Message]`."""
    if isinstance(annotation, type) and (issubclass(annotation, BaseModel) or dataclasses.is_dataclass(annotation)):
        return True
    return any(map(_holds_a_model, typing.get_args(annotation)))
