"""Find the reply in what a client library or an agent framework returned.

Such a result also holds the prompt, the question and retrieved text, which no check may read. A library's object is
known by its package and the name of its class, so that no library has to be imported. A provider's JSON is known by
its wire format.
"""

import json
import sys
from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from pydantic import BaseModel

from pytest_evalgate.llm.providers.registry import WIRE_FORMATS
from pytest_evalgate.llm.providers.wire_format import Json, at, tool_call
from pytest_evalgate.suite.reply import TargetReply
from pytest_evalgate.user_code import is_in_a_library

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


def is_a_librarys_own(value: Any) -> bool:
    """Whether its fields were chosen by a library, and not by the app."""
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
    """As JSON, or as the object that a provider's SDK made of it."""
    body = _as_json(result)
    for wire_format in WIRE_FORMATS:
        if wire_format.is_unmistakably_ours(body):
            answer = wire_format.read(body)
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
    whole = _providers_response(event)  # each piece of Gemini's and Ollama's is a response
    return whole.text if whole else None
