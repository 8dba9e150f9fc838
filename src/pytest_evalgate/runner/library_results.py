"""Find the reply in what a client library, an agent framework or a graph returned.

Such a result also holds the prompt, the user's words and retrieved text, which no check may read. A library's object is
known by its package and the name of its class, so that no library has to be imported. A graph's state is known by its
messages, and a provider's JSON by its wire format.
"""

import dataclasses
import json
import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from pytest_evalgate.checks.reply_text import REPLY_NAMES, fields_named_as_reply
from pytest_evalgate.llm.providers.registry import WIRE_FORMATS
from pytest_evalgate.llm.providers.wire_format import Json, at, tool_call
from pytest_evalgate.matching.json_values import strings_in
from pytest_evalgate.project.reply import TargetReply
from pytest_evalgate.util.user_code import is_in_a_library

_MESSAGES_EVENTS = {"message_start", "message_delta", "message_stop", "ping"} | {
    f"content_block_{step}" for step in ("start", "delta", "stop")
}
_COHERE_EVENTS = {
    f"{part}-{step}"
    for part in ("message", "content", "tool-plan", "tool-call", "citation")
    for step in ("start", "delta", "end")
}


class Inner(NamedTuple):
    """The part of a result that is the reply, in whatever form."""

    value: Any


def is_a(value: Any, package: str, class_name: str) -> bool:
    return (package, class_name) in _lineage(value.__class__)


@lru_cache(maxsize=256)
def _lineage(kind: type) -> list[tuple[str, str]]:
    """The package and the name of the class, and of each of its parents."""
    return [(str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__]


def is_a_librarys_own(value: Any, apps_package: str) -> bool:
    """Whether its fields were chosen by a library, and not by the app, which may be installed like one."""
    if any(package == apps_package for package, _ in _lineage(value.__class__)):
        return False
    general_purpose = {"pydantic", *sys.stdlib_module_names}
    classes = [base for base in type(value).__mro__ if base.__module__.partition(".")[0] not in general_purpose]
    files = [getattr(sys.modules.get(base.__module__), "__file__", None) or "" for base in classes]
    return bool(files) and all(map(is_in_a_library, files))


def unwrap(result: Any) -> TargetReply | Inner | None:
    """None if this is no result of a library that we know."""
    if is_a(result, "agents", "RunResultStreaming") and result.is_complete:
        return Inner(result.final_output)
    for name in _lineage(result.__class__):
        if name in _REPLY_IN:
            reply = _REPLY_IN[name](result)
            return reply if isinstance(reply, TargetReply) else Inner(reply)

    if isinstance(result, dict):
        is_structured_output = result.keys() == {"raw", "parsed", "parsing_error"}
        if is_structured_output and is_a(result["raw"], "langchain_core", "BaseMessage"):
            return Inner(result["raw"] if result["parsed"] is None else result["parsed"])
        if "ResponseMetadata" in result and is_a(result.get("body"), "botocore", "StreamingBody"):
            return Inner(json.load(result["body"]))
    return _providers_response(result)


def _langchain_message(message: Any) -> TargetReply:
    metadata = message.response_metadata
    stop_reason = metadata.get("stop_reason") or metadata.get("finish_reason") or metadata.get("stopReason") or ""
    tool_calls = tuple(tool_call(call["name"], call.get("args")) for call in message.tool_calls)
    # With no tool call, it says nothing about the messages before it.
    return TargetReply(text_in(message.content), tool_calls=tool_calls or None, stop_reason=stop_reason)


def _crew_output(output: Any) -> Any:
    return output.pydantic or getattr(output, "json_dict", None) or output.raw


_REPLY_IN: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("agents", "RunResult"): attrgetter("final_output"),
    ("crewai", "CrewOutput"): _crew_output,
    ("crewai", "LiteAgentOutput"): _crew_output,
    ("crewai", "TaskOutput"): _crew_output,
    ("langchain_core", "AIMessage"): _langchain_message,
    ("llama_index", "AgentChatResponse"): attrgetter("response"),
    ("llama_index", "AgentOutput"): lambda output: getattr(output, "structured_response", None) or output.response,
    ("llama_index", "ChatMessage"): lambda message: message.content or "",
    ("llama_index", "ChatResponse"): attrgetter("message"),
    ("llama_index", "CompletionResponse"): attrgetter("text"),
    ("llama_index", "PydanticResponse"): attrgetter("response"),
    ("llama_index", "Response"): attrgetter("response"),
    ("llama_index", "StreamingAgentChatResponse"): attrgetter("response_gen"),
    ("llama_index", "StreamingResponse"): attrgetter("response_gen"),
    ("pydantic_ai", "AgentRunResult"): attrgetter("output"),
}


def text_in(content: Any) -> str:
    """A message's content is text, or a list of text and blocks."""
    if not isinstance(content, list):
        return str(content or "")
    text = ""
    for block in content:
        if isinstance(block, str):
            text += block
        elif at(block, "type") in ("text", "output_text"):
            text += block.get("text") or ""
    return text


def _providers_response(result: Any) -> TargetReply | None:
    """Read a provider's response, as JSON or as the object that its SDK made of it."""
    body = _as_json(result)
    for wire_format in WIRE_FORMATS:
        if wire_format.is_unmistakably_ours(body):
            answer = wire_format.read(body)
            if any(isinstance(body.get(name), str) and body[name] != answer.text for name in REPLY_NAMES):
                return None  # the app has added a reply of its own, such as `answer`
            tool_calls = tuple(answer.tool_calls) or None
            return TargetReply(answer.text, tool_calls=tool_calls, stop_reason=str(answer.stop_reason))
    return None


def _as_json(value: Any) -> Json:
    if isinstance(value, BaseModel):
        value = value.model_dump(by_alias=True, warnings=False)  # the aliases are the names on the wire
    return value if isinstance(value, dict) else {}


def text_of_chunk(chunk: Any) -> str | None:
    """The text in one piece of a library's stream. None if it is no such piece."""
    if is_a(chunk, "langchain_core", "AIMessage"):
        return text_in(chunk.content)
    if any(is_a(chunk, "llama_index", name) for name in ("ChatResponse", "CompletionResponse", "AgentStream")):
        return str(chunk.delta or "")

    event = _as_json(chunk)
    choices = event.get("choices")
    if isinstance(choices, list) and all(isinstance(choice, dict) and "delta" in choice for choice in choices):
        return "".join(at(choice, "delta", "content") or "" for choice in choices[:1])  # Chat Completions
    kind = str(event.get("type"))
    if kind.startswith("response."):  # Responses
        return str(event["delta"]) if kind == "response.output_text.delta" else ""
    if kind in _MESSAGES_EVENTS:
        return str(at(event, "delta", "text") or "")
    if kind in _COHERE_EVENTS:
        return str(at(event, "delta", "message", "content", "text") or "")
    if str(event.get("event_type")).startswith(("interaction.", "step.")):  # Gemini's Interactions
        return str(at(event, "delta", "text") or "")
    whole = _providers_response(event)  # each piece of Gemini's and Ollama's is a response
    return whole.text if whole else None


PAUSES = "__interrupt__"  # where a paused graph keeps what it asks the user

_FROM_THE_MODEL = ("ai", "assistant", "AIMessageChunk")
_FROM_THE_USER = ("human", "user")
_FROM_A_TOOL = ("tool", "function")
_ROLES = (*_FROM_THE_MODEL, *_FROM_THE_USER, *_FROM_A_TOOL, "system", "developer")
_LOOSE_NAMES = ("text", "content", "message", "result")  # a state may keep its input or its status under these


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

    outputs = {name: _since_the_user_wrote(state[name]) for name in conversations}
    messages = []
    if conversations:
        messages = outputs["messages" if "messages" in conversations else conversations[-1]]
    own_fields = _plain_json({name: state[name] for name in state if name not in (*conversations, PAUSES)})
    questions = _plain_json([pause.value for pause in pauses])

    written = [message for output in outputs.values() for message in output if _role(message) not in _FROM_A_TOOL]
    other_output = [text_in(_field(message, "content")) for message in written]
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
    if not messages:
        return own_fields

    last = messages[-1]  # the model's, or that of a tool which answers the user directly
    last_text = text_in(_field(last, "content"))
    named = {name: text for name, text in named.items() if text}
    if not named:
        return last if is_a(last, "langchain_core", "AIMessage") else last_text
    if len(named) > 1:
        return own_fields
    [(name, text)] = named.items()
    if name in _LOOSE_NAMES and last_text and text != last_text:
        return {f"the state's {name}": text, "the last message": last_text}
    return text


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
    for position, message in enumerate(messages):
        # Under a supervisor, a worker reports as a user who has a name.
        is_a_workers = position > 0 and _field(message, "name")
        if _role(message) in _FROM_THE_USER and not is_a_workers:
            since.clear()
        elif _role(message) not in ("system", "developer"):
            since.append(message)
    return since


def _role(message: Any) -> Any:
    return _field(message, "role") or _field(message, "type")


def _field(message: Any, name: str) -> Any:
    return message.get(name) if isinstance(message, dict) else getattr(message, name, None)
