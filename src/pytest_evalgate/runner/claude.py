"""Claude as the target, with a prompt file, and Claude as the judge.

These are the only users of the `anthropic` package, which takes a second to import. So this file is imported only when
a setting asks for one of them.
"""

import json
import threading
from pathlib import Path
from typing import Any

import anthropic

from pytest_evalgate.project.settings import ModelTarget
from pytest_evalgate.runner.replies import UnusableReply, to_reply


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


class ClaudeJudge:
    """Holds the model to the ruling's schema."""

    def __init__(self, model: str, schema: dict[str, Any]) -> None:
        self._model = model
        self._schema = schema
        self._lock = threading.Lock()
        self._client: anthropic.Anthropic | None = None

    def close(self) -> None:
        if self._client:
            self._client.close()

    def ask(self, instructions: str, material: str) -> str:
        output_format = {"type": "json_schema", "schema": self._schema}
        message = self._shared_client().messages.create(
            model=self._model,
            max_tokens=1024,
            system=instructions,
            messages=[{"role": "user", "content": material}],
            extra_body={"output_config": {"format": output_format}},  # older SDKs lack the parameter
        )
        if message.stop_reason != "end_turn":
            raise UnusableReply(f"the judge stopped with {message.stop_reason}")
        return to_reply(message).text

    def _shared_client(self) -> anthropic.Anthropic:
        """Built on first use, since even that can fail."""
        with self._lock:
            if self._client is None:
                self._client = anthropic.Anthropic(max_retries=0)  # the interceptor retries
            return self._client
