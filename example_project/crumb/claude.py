"""The real thing: Claude, with the prompt and one tool."""

import json
import os
from collections.abc import Callable
from functools import cache
from typing import Any

import anthropic

from crumb.orders import TOOL

MOST_STEPS = 4


@cache
def _client() -> anthropic.Anthropic:
    if not os.environ.get("ANTHROPIC_API_KEY"):
        raise RuntimeError("CRUMB_MODEL is set, but ANTHROPIC_API_KEY is not")
    return anthropic.Anthropic()


def reply(model: str, prompt: str, chat: list[dict[str, str]], find_order: Callable[[int], Any]) -> str:
    messages: list[Any] = list(chat)
    for _ in range(MOST_STEPS):
        message = _client().messages.create(
            model=model,
            max_tokens=int(os.environ.get("CRUMB_MAX_TOKENS", "400")),
            system=prompt,
            tools=[TOOL],
            messages=messages,
        )
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": json.dumps(find_order(block.input["number"]))}
            for block in message.content
            if block.type == "tool_use"
        ]
        if not results:
            return "".join(block.text for block in message.content if block.type == "text")
        messages += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]
    raise RuntimeError(f"the model was still calling tools after {MOST_STEPS} steps")
