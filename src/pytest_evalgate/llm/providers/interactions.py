"""Gemini's Interactions API, at Google AI and on Vertex AI.

An interaction is a list of steps: the model's output, its thoughts, and tool calls with their results.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

from pytest_evalgate.gate.attempt import Tokens
from pytest_evalgate.llm.providers.wire_format import (
    Body,
    Json,
    ModelResponse,
    WireFormat,
    at,
    count_at,
    reported,
    tool_call,
)

_PATH = r"/v\d\w*(/projects/.+)?/interactions"
_STILL_RUNNING = ("queued", "in_progress")  # in the background, where the app then polls it
_STOP_REASONS = {"requires_action": "tool_use", "incomplete": "max_tokens", "requires_continuation": "max_tokens"}


class GeminiInteractions(WireFormat):
    """The request names a model, or an agent that the provider runs."""

    name = "gemini-interactions"
    path = re.compile(f"{_PATH}$")
    prompt_fields = ("input", "continuation_token")
    state_fields = (
        "previous_interaction_id",
        "agent",
        "background",
        "environment",
        "cached_content",
        "continuation_token",
    )
    seller = "google"

    def requested_model(self, path: str, body: Json) -> str | None:
        return super().requested_model(path, {"model": body.get("agent"), **body})

    def is_answer(self, body: Json) -> bool:
        has_steps = isinstance(body.get("steps"), list) or body.get("status") in _STILL_RUNNING
        return has_steps and body.get("status") not in ("failed", "cancelled")

    def is_unmistakably_ours(self, body: Json) -> bool:
        steps = body.get("steps")
        if not isinstance(steps, list) or not isinstance(body.get("status"), str) or "usage" not in body:
            return False
        return any(at(step, "type") in ("model_output", "function_call") for step in steps)

    def read(self, body: Json) -> ModelResponse:
        text = ""
        reasoning = ""
        tool_calls = []
        for step in _since_the_input(body.get("steps") or []):
            kind = step.get("type", "")
            if kind == "model_output":
                text += _text_in(step.get("content"))
            elif kind == "thought":
                reasoning += _text_in(step.get("summary"))
            elif kind.endswith("_call"):
                name = step.get("name") or kind.removesuffix("_call")  # a built-in tool has none
                tool_calls.append(tool_call(name, step.get("streamed_arguments") or step.get("arguments")))
        status = str(body.get("status") or "")
        is_running = status in _STILL_RUNNING
        return ModelResponse(
            model=body.get("model"),
            text=text,
            reasoning=reasoning,
            tool_calls=tool_calls,
            tokens=_tokens(body.get("usage")),
            stop_reason="" if is_running else _STOP_REASONS.get(status, status),
            may_lack_tool_calls=is_running,
            expires_soon=bool(body.get("continuation_token") or body.get("environment_id")),
        )

    def join(self, events: Iterable[Json]) -> Body:
        interaction: Json = {}
        steps: dict[int, Json] = {}
        for event in events:
            kind = event.get("event_type")
            if kind == "step.start":
                steps[event["index"]] = event["step"]
            elif kind == "step.delta":
                _extend_step(steps.setdefault(event["index"], {"type": "model_output"}), event["delta"])
            else:
                news = event.get("interaction") or event
                interaction |= {name: value for name, value in news.items() if value}
        has_ended = interaction.get("status", "queued") not in _STILL_RUNNING
        return Body(interaction | {"steps": list(steps.values()) or interaction.get("steps", [])}, has_ended)


class GeminiInteractionPoll(GeminiInteractions):
    """The app asks how a background interaction is doing. The last poll has its usage, or its failure."""

    name = "gemini-poll"
    method = "GET"
    path = re.compile(f"{_PATH}/[^/]+$")
    is_auxiliary = True

    def requested_model(self, path: str, body: Json) -> str | None:
        return "a background interaction"

    def server_state(self, model: str, body: Json) -> str | None:
        return "background"

    def read(self, body: Json) -> ModelResponse:
        answer = super().read(body)
        return replace(answer, tokens=Tokens()) if answer.tokens is None or answer.may_lack_tool_calls else answer


def _since_the_input(steps: list[Json]) -> list[Json]:
    """The steps may begin with the conversation so far, which is no part of this answer."""
    own = takewhile(lambda step: step.get("type") != "user_input", reversed(steps))
    return list(own)[::-1]


def _text_in(content: list[Json] | None) -> str:
    return "".join(part.get("text") or "" for part in content or () if part.get("type") == "text")


def _extend_step(step: Json, delta: Json) -> None:
    kind = delta.get("type", "")
    if kind == "text":
        step["content"] = [*(step.get("content") or ()), delta]
    elif kind == "thought_summary":
        step["summary"] = [*(step.get("summary") or ()), delta.get("content") or {}]
    elif kind == "arguments_delta":
        step["streamed_arguments"] = step.get("streamed_arguments", "") + (delta.get("arguments") or "")
    elif kind.endswith("_call"):
        step |= delta


def _tokens(usage: Json | None) -> Tokens | None:
    cached = count_at(usage, "total_cached_tokens")  # part of the input's count
    prompt = count_at(usage, "total_input_tokens") + count_at(usage, "total_tool_use_tokens")
    output = count_at(usage, "total_output_tokens") + count_at(usage, "total_thought_tokens")
    return reported(Tokens(input=prompt - cached, cache_read=cached, output=output))
