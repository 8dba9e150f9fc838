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
    stop_reason: str = ""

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

    @abstractmethod
    def is_answer(self, body: Json) -> bool:
        """Whether this is a model's answer. A proxy may send its own error, or a login page, with status 200."""

    def body_of(self, response: HttpResponse) -> Body:
        if "event-stream" in response.content_type:
            body = self._join_up_to_an_error(_server_sent_events(response.body))
        else:
            body = Body(json.loads(response.body), complete=True)
        return Body(body.json, body.complete and not body.json.get("error") and self.is_answer(body.json))

    def _join_up_to_an_error(self, events: Iterable[Json]) -> Body:
        good_events: list[Json] = []
        for event in events:
            if event.get("type") == "error" or event.get("error"):
                so_far = self.join(good_events).json
                return Body(so_far | {"error": event.get("error") or event}, complete=False)
            good_events.append(event)
        return self.join(good_events)


def _server_sent_events(stream: bytes) -> Iterator[Json]:
    """Up to the first that is malformed, as the last one is in a stream that was cut."""
    for line in stream.splitlines():
        if not line.startswith(b"data:"):
            continue
        data = line.removeprefix(b"data:").strip()
        if data == END_OF_STREAM.encode():
            yield {"type": END_OF_STREAM}
        elif data:
            try:
                yield json.loads(data)
            except ValueError:
                return


def tool_call(name: str, arguments: str | Mapping[str, Any] | None) -> ToolCall:
    """Providers give the arguments as an object, or as JSON text that the model may have got wrong."""
    if not isinstance(arguments, str):
        return ToolCall(name, arguments or {})
    try:
        return ToolCall(name, json.loads(arguments or "{}"))
    except ValueError:
        return ToolCall(name, {"(not JSON)": arguments})


def reported(tokens: Tokens) -> Tokens | None:
    """No call is free, so all zeros mean that the usage is unknown."""
    if tokens.total == 0:
        return None
    return tokens
