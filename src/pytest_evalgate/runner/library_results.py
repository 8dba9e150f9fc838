"""Find the reply in what a client library or an agent framework returned.

Such a result also holds the prompt, the question and retrieved text, which no check may read. Each is known by its
shape, so that no library has to be imported.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from pytest_evalgate.llm.providers.registry import WIRE_FORMATS
from pytest_evalgate.llm.providers.wire_format import Json, at, tool_call
from pytest_evalgate.suite.reply import TargetReply, ToolCall
from pytest_evalgate.suite.reply_text import REPLY_NAMES


class Inner(NamedTuple):
    """The part of a result that is the reply, in whatever form."""

    value: Any


def unwrap(result: Any) -> TargetReply | Inner | None:
    """None if this is no library's result."""
    finders: Sequence[Callable[[Any], TargetReply | Inner | None]] = (
        _agent_run,
        _llama_index,
        _langchain_message,
        _langgraph_state,
        _bedrock_invoke_model,
        _providers_response,
    )
    for find in finders:
        found = find(result)
        if found is not None:
            return found
    return None


def _has(value: Any, *attributes: str) -> bool:
    return all(hasattr(value, name) for name in attributes)


def _agent_run(result: Any) -> Inner | None:
    if _has(result, "all_messages", "output"):  # pydantic-ai
        return Inner(result.output)
    if _has(result, "new_items", "final_output"):  # the OpenAI Agents SDK
        return Inner(result.final_output)
    return None


def _llama_index(result: Any) -> Inner | None:
    if _has(result, "source_nodes", "response_gen"):  # a query engine's or a chat engine's stream
        return Inner(result.response_gen)
    if _has(result, "source_nodes", "response"):
        return Inner(result.response)
    if _has(result, "current_agent_name", "response"):  # an agent's output
        return Inner(getattr(result, "structured_response", None) or result.response)
    if _has(result, "raw", "delta", "message"):  # a model's chat response
        return Inner(result.message)
    if _has(result, "raw", "delta", "text"):  # a model's completion
        return Inner(result.text)
    if _has(result, "blocks", "role", "content"):  # a message
        return Inner(result.content or "")
    return None


def _langchain_message(result: Any) -> TargetReply | Inner | None:
    if isinstance(result, dict) and result.keys() == {"raw", "parsed", "parsing_error"}:  # with_structured_output
        return Inner(result["raw"] if result["parsed"] is None else result["parsed"])
    if not _has(result, "content", "response_metadata", "tool_calls"):
        return None
    metadata = result.response_metadata
    stop_reason = metadata.get("stop_reason") or metadata.get("finish_reason") or metadata.get("stopReason") or ""
    tool_calls = tuple(_tool_calls_in(result)) or None  # with none, it says nothing about the messages before it
    return TargetReply(_text_in(result.content), tool_calls=tool_calls, stop_reason=stop_reason)


def _langgraph_state(result: Any) -> Inner | None:
    state = result.value if _has(result, "value", "interrupts") else result
    if not isinstance(state, Mapping) or not isinstance(state.get("messages"), list) or not state["messages"]:
        return None if state is result else Inner(state)
    if state.get("structured_response") is not None:
        return Inner(state["structured_response"])
    for name in REPLY_NAMES:  # a graph that keeps its answer apart from its messages
        if isinstance(state.get(name), str):
            return Inner(state[name])
    last = state["messages"][-1]
    if isinstance(last, dict):
        is_from_the_model = last.get("role", last.get("type")) in ("assistant", "ai")
        return Inner(_text_in(last.get("content"))) if is_from_the_model else None
    if getattr(last, "type", None) == "tool":  # a tool that answers the user directly
        return Inner(_text_in(last.content))
    return Inner(last) if _has(last, "response_metadata", "tool_calls") else None


def _text_in(content: Any) -> str:
    """LangChain's content is text, or a list of text and blocks."""
    if not isinstance(content, list):
        return str(content or "")
    text = ""
    for block in content:
        if isinstance(block, str):
            text += block
        elif block.get("type") == "text":
            text += block.get("text") or ""
    return text


def _tool_calls_in(message: Any) -> list[ToolCall]:
    return [tool_call(call["name"], call.get("args")) for call in message.tool_calls]


def _bedrock_invoke_model(result: Any) -> Inner | None:
    if isinstance(result, dict) and "ResponseMetadata" in result and _has(result.get("body"), "read"):
        return Inner(json.load(result["body"]))
    return None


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
    if _has(chunk, "content", "response_metadata"):  # LangChain
        return _text_in(chunk.content)
    if _has(chunk, "raw", "delta"):  # LlamaIndex
        return str(chunk.delta or "")
    event = _as_json(chunk)
    if isinstance(event.get("choices"), list):  # Chat Completions
        return "".join(at(choice, "delta", "content") or "" for choice in event["choices"][:1])
    kind = str(event.get("type"))
    if kind.startswith("response."):  # Responses
        return str(event["delta"]) if kind == "response.output_text.delta" else ""
    if kind.startswith(("message_", "content_block_")):  # Messages
        return str(at(event, "delta", "text") or "")
    if kind.startswith(("message-", "content-", "tool-", "citation-")):  # Cohere
        return str(at(event, "delta", "message", "content", "text") or "")
    whole = _providers_response(event)  # each piece of Gemini's and Ollama's is a response
    return whole.text if whole else None
