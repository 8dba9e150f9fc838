"""A Claude model as the judge."""

import threading
from typing import Any

import anthropic

from pytest_evalgate.runner.to_reply import UnusableReply, to_reply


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
