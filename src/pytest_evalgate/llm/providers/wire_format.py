"""What every provider's wire format must be able to tell."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pytest_evalgate.gate.tokens import Tokens
from pytest_evalgate.llm.http import HttpResponse
from pytest_evalgate.suite.reply import ToolCall

Json = dict[str, Any]

END_OF_STREAM = "[DONE]"  # the type that we give to OpenAI's last event, which is not JSON


@dataclass(frozen=True)
class ModelResponse:
    """What a model answered."""

    model: str | None = None
    text: str = ""  # what it said to the user
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    tokens: Tokens | None = None  # None if the provider reported no usage

    @property
    def all_text(self) -> str:
        """Everything that the model wrote."""
        arguments = "".join(json.dumps(call.arguments) for call in self.tool_calls)
        return self.reasoning + self.text + arguments


class Body(NamedTuple):
    """A response as one JSON object, whether or not it was streamed."""

    json: Json
    complete: bool


class WireFormat(ABC):
    """One provider's API for calling a model."""

    path_endings: tuple[str, ...]

    @abstractmethod
    def read(self, body: Json) -> ModelResponse:
        """Read a response that wasn't streamed, or one that `join` has put together."""

    @abstractmethod
    def join(self, events: Iterable[Json]) -> Body:
        """Put a stream's events together into the response that would have come without streaming."""

    def is_complete(self, body: Json) -> bool:
        """Whether a response that wasn't streamed holds a whole answer."""
        return not body.get("error")

    def body_of(self, response: HttpResponse) -> Body:
        if "event-stream" in response.content_type:
            return self.join(_server_sent_events(response.body))
        body = json.loads(response.body)
        return Body(body, self.is_complete(body))


def _server_sent_events(stream: bytes) -> Iterator[Json]:
    """The events before the first error."""
    for line in stream.splitlines():
        if not line.startswith(b"data:"):
            continue
        data = line.removeprefix(b"data:").strip()
        if data == END_OF_STREAM.encode():
            yield {"type": END_OF_STREAM}
        elif data:
            event = json.loads(data)
            if event.get("type") == "error" or event.get("error"):
                return
            yield event


def tool_call(name: str, arguments: str | Mapping[str, Any] | None) -> ToolCall:
    """Providers give the arguments as an object, or as JSON text that the model may have got wrong."""
    if not isinstance(arguments, str):
        return ToolCall(name, arguments or {})
    try:
        return ToolCall(name, json.loads(arguments))
    except ValueError:
        return ToolCall(name)


def reported(tokens: Tokens) -> Tokens | None:
    """No call is free, so all zeros mean that the usage is unknown."""
    if tokens.total == 0:
        return None
    return tokens
