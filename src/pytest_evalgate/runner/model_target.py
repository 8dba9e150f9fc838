"""Claude with a prompt file as the target."""

import json
from pathlib import Path
from typing import Any

import anthropic

from pytest_evalgate.suite.settings import ModelTarget


class PromptedModel:
    """A function that sends a case's input to the model, and returns its message."""

    def __init__(self, setting: ModelTarget, root: Path) -> None:
        self._setting = setting
        self._prompt = (root / setting.system_file).read_text(encoding="utf-8-sig")
        self._client = anthropic.Anthropic()

    def close(self) -> None:
        self._client.close()

    def __call__(self, given: Any) -> anthropic.types.Message:
        system = [self._prompt]
        messages = []
        for message in _as_chat(given):
            if message["role"] == "system":
                system.append(message["content"])
            else:
                messages.append(message)
        return self._client.messages.create(
            model=self._setting.model,
            max_tokens=self._setting.max_tokens,
            system="\n\n".join(system),
            messages=messages,
        )


def _as_chat(given: Any) -> list[Any]:
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    if isinstance(given, list) and given and all(map(_is_chat_message, given)):
        return given
    return [{"role": "user", "content": json.dumps(given, ensure_ascii=False)}]


def _is_chat_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value
