"""Answer a customer: with Claude if CRUMB_MODEL names a model, and offline if it doesn't."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crumb import offline, orders

PROMPT = Path(__file__).parent.parent / "prompts/support.md"
GREETING = "Hello! Ask me anything about Crumb."


@dataclass(frozen=True)
class Response:
    text: str
    orders: dict[int, Any]  # those that were looked up, by number


def answer(text: str) -> str:
    return respond([{"role": "user", "content": text}]).text


def respond(chat: list[dict[str, str]], customer: str | None = None) -> Response:
    looked_up: dict[int, Any] = {}

    def find_order(number: int) -> Any:
        return looked_up.setdefault(number, orders.find_order(number, customer))

    if not chat[-1]["content"].strip():
        return Response(GREETING, looked_up)
    prompt = PROMPT.read_text(encoding="utf-8")
    if model := os.environ.get("CRUMB_MODEL"):
        from crumb import claude  # the SDK takes over a second to import

        return Response(claude.reply(model, prompt, chat, find_order), looked_up)
    return Response(offline.reply(prompt, chat, find_order), looked_up)
