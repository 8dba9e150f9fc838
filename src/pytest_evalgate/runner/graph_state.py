"""Find the reply in a graph's state, as LangGraph returns it.

A state has the conversation under `messages`, beside fields of the app's own. The conversation also holds what the
app was given: the prompt, the user's words and the tools' results. Bans skip those, and search everything else.
"""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from pytest_evalgate.runner.library_results import is_a, text_in
from pytest_evalgate.suite.json_values import strings_in
from pytest_evalgate.suite.reply_text import fields_named_as_reply

PAUSES = "__interrupt__"  # where a paused graph keeps what it asks the user

_FROM_THE_MODEL = ("ai", "assistant", "AIMessageChunk")
_FROM_THE_USER = ("human", "user")
_ROLES = (*_FROM_THE_MODEL, *_FROM_THE_USER, "system", "developer", "tool", "function")


class GraphResult(NamedTuple):
    """A state, taken apart."""

    reply: Any  # in whatever form
    whole: Any  # as plain JSON values; None if the state holds only the conversation
    other_output: tuple[str, ...]


def read_graph_state(result: Any) -> GraphResult | None:
    """None if the result has no conversation in it, and is no graph's."""
    is_a_graphs = is_a(result, "langgraph", "GraphOutput")
    state = _fields_of(result.value if is_a_graphs else result)
    pauses = result.interrupts if is_a_graphs else _pauses_in(state)
    conversations = [name for name, value in state.items() if _is_a_conversation(name, value)]
    if not conversations and not pauses:
        return GraphResult(result.value, None, ()) if is_a_graphs else None

    messages = []
    if conversations:
        messages = _since_the_user_wrote(state["messages" if "messages" in conversations else conversations[-1]])
    own_fields = _plain_json({name: state[name] for name in state if name not in (*conversations, PAUSES)})
    questions = _plain_json([pause.value for pause in pauses])

    other_output = [text_in(_field(message, "content")) for message in messages if _role(message) in _FROM_THE_MODEL]
    for data in filter(None, (own_fields, questions)):
        other_output += [json.dumps(data, ensure_ascii=False), *strings_in(data)]
    whole = _plain_json(state) if own_fields else None
    return GraphResult(_reply_among(own_fields, questions, messages), whole, tuple(other_output))


def _reply_among(own_fields: dict[str, Any], questions: list[Any], messages: list[Any]) -> Any:
    """Where no one text is the reply, the checks get a structure. They choose a field, or say that they can't."""
    if questions:
        return _reply_when_paused(questions, messages)
    if own_fields.get("structured_response") is not None:
        return own_fields["structured_response"]
    named = fields_named_as_reply(own_fields)
    if len(named) == 1:
        return named[0]
    if named or not messages:
        return own_fields
    last = messages[-1]  # the model's, or that of a tool which answers the user directly
    return last if is_a(last, "langchain_core", "AIMessage") else text_in(_field(last, "content"))


def _reply_when_paused(questions: list[Any], messages: list[Any]) -> Any:
    """The user sees what the model last said, and what the graph asks."""
    said = [text_in(_field(last, "content")) for last in messages[-1:] if _role(last) in _FROM_THE_MODEL]
    texts = [text for text in (*said, *questions) if text and isinstance(text, str)]
    return "\n".join(texts) or {"questions": questions}


def _plain_json(value: Any) -> Any:
    """A state may hold anything, such as a client or an image."""
    return to_jsonable_python(value, serialize_unknown=True, bytes_mode="base64")


def _fields_of(state: Any) -> dict[str, Any]:
    if isinstance(state, Mapping | BaseModel):
        return dict(state)
    if dataclasses.is_dataclass(state):
        return {field.name: getattr(state, field.name) for field in dataclasses.fields(state)}
    if isinstance(state, list) and any(is_a(item, "langchain_core", "BaseMessage") for item in state):
        return {"messages": state}
    return {}


def _pauses_in(state: dict[str, Any]) -> list[Any]:
    pauses = state.get(PAUSES)
    if not isinstance(pauses, list | tuple):
        return []
    return [pause for pause in pauses if is_a(pause, "langgraph", "Interrupt")]


def _is_a_conversation(name: str, value: Any) -> bool:
    """Plain messages count only under the name `messages`, since a dialogue may be what the app wrote."""
    if not isinstance(value, list) or not value:
        return False
    if any(is_a(item, "langchain_core", "BaseMessage") for item in value):
        return True
    return name == "messages" and all(_role(item) in _ROLES for item in value)


def _since_the_user_wrote(messages: list[Any]) -> list[Any]:
    since: list[Any] = []
    for message in messages:
        if _role(message) in _FROM_THE_USER:
            since.clear()
        elif _role(message) not in ("system", "developer"):
            since.append(message)
    return since


def _role(message: Any) -> Any:
    return _field(message, "role") or _field(message, "type")


def _field(message: Any, name: str) -> Any:
    return message.get(name) if isinstance(message, dict) else getattr(message, name, None)
