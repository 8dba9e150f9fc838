"""What every provider's wire format must be able to tell, and the three ways that streams are cut into events.

A format joins a stream's events into the response that would have come without streaming. One reader then serves both.
"""

import base64
import json
import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple
from urllib.parse import unquote

from pytest_evalgate.gate.attempt import Tokens
from pytest_evalgate.llm.http import HttpResponse
from pytest_evalgate.project.reply import ToolCall

Json = dict[str, Any]

END_OF_STREAM = "[DONE]"  # the type that we give to OpenAI's last event, which is not JSON

_AWS_PRELUDE = struct.Struct(">III")  # the frame's length, its headers' length, and a checksum
_AWS_CHECKSUM_BYTES = 4
_AWS_STRING_HEADER = 7


def events_in(response: HttpResponse) -> Iterator[Json]:
    if "event-stream" in response.content_type:
        return _server_sent_events(response.body)
    if "eventstream" in response.content_type:
        return _aws_events(response.body)
    return _json_lines(response.body.splitlines())


def is_an_error(event: Json) -> bool:
    return "error" in (event.get("type"), event.get("event_type")) or bool(event.get("error"))


def _json_lines(lines: Iterable[bytes]) -> Iterator[Json]:
    for line in lines:
        if not line.strip():
            continue
        try:
            yield json.loads(line)
        except ValueError:
            return


def _server_sent_events(stream: bytes) -> Iterator[Json]:
    data = (line.removeprefix(b"data:").strip() for line in stream.splitlines() if line.startswith(b"data:"))
    last_event = json.dumps({"type": END_OF_STREAM}).encode()
    return _json_lines(last_event if line == END_OF_STREAM.encode() else line for line in data)


def _aws_events(stream: bytes) -> Iterator[Json]:
    start = 0
    while start + _AWS_PRELUDE.size <= len(stream):
        length, headers_length, _ = _AWS_PRELUDE.unpack_from(stream, start)
        headers_start = start + _AWS_PRELUDE.size
        payload_start = headers_start + headers_length
        end = start + length
        if not payload_start < end <= len(stream):
            return
        headers = _aws_headers(stream[headers_start:payload_start])
        yield _aws_event(headers, json.loads(stream[payload_start : end - _AWS_CHECKSUM_BYTES] or b"{}"))
        start = end


def _aws_headers(block: bytes) -> dict[str, str]:
    """Each is a name with its length in one byte, a type, and a value with its length in two."""
    headers = {}
    while block:
        name_end = 1 + block[0]
        if block[name_end] != _AWS_STRING_HEADER:  # Bedrock sends no other type
            break
        value_start = name_end + 3
        value_end = value_start + int.from_bytes(block[name_end + 1 : value_start])
        headers[block[1:name_end].decode()] = block[value_start:value_end].decode()
        block = block[value_end:]
    return headers


def _aws_event(headers: dict[str, str], payload: Json) -> Json:
    if headers.get(":message-type") in ("exception", "error"):  # such as throttling, inside a 200
        kind = headers.get(":exception-type") or headers.get(":error-code")
        return {"error": {"type": kind, "message": f"{kind}: {payload.get('message', '')}"}}
    if "bytes" in payload:  # InvokeModel wraps the model's own events
        event: Json = json.loads(base64.b64decode(payload["bytes"]))
        return event
    return {"type": headers.get(":event-type"), **payload}


@dataclass(frozen=True)
class ModelResponse:
    """What a model answered."""

    model: str | None = None
    text: str = ""  # what it said to the user
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    tokens: Tokens | None = None  # None if the provider reported no usage
    usage: Json | None = None  # the provider's own figures, for the price list to read
    stop_reason: str = ""
    may_lack_tool_calls: bool = False  # the model may have asked for tools that this doesn't show
    advice: tuple[tuple[str, Tokens], ...] = ()  # from the other models that it consulted, which are billed apart
    expires_soon: bool = False  # it holds a handle, such as a container's id, that a replay would outlive

    @property
    def all_text(self) -> str:
        """Everything that the model wrote."""
        arguments = "".join(json.dumps(call.arguments) for call in self.tool_calls)
        return self.reasoning + self.text + arguments


class Body(NamedTuple):
    """A response as one JSON object, whether or not it was streamed."""

    json: Json
    complete: bool


class PriceListReader(NamedTuple):
    """Which of genai-prices' readers understands a format's usage."""

    provider: str
    flavor: str = "default"
    usage_key: str = "usage"


class WireFormat(ABC):
    """One provider's API for calling a model."""

    name: ClassVar[str]  # stored with each call
    method: ClassVar[str] = "POST"
    path: ClassVar[re.Pattern[str]]  # its group `model`, if it has one, names the model
    prompt_fields: ClassVar[tuple[str, ...]] = ()  # a request has one of these, if the path alone doesn't tell
    state_fields: ClassVar[tuple[str, ...]] = ()  # each names something that is kept at the provider
    price_list_reader: ClassVar[PriceListReader | None] = None
    seller: ClassVar[str | None] = None  # the provider whose prices apply, if only one speaks this format
    is_local: ClassVar[bool] = False  # the model runs on the user's machine, so no price applies
    # Its outages count, but it shows neither that a model answered nor which tools ran.
    is_auxiliary: ClassVar[bool] = False
    is_deterministic: ClassVar[bool] = False  # so that all attempts may share one cached response

    def requested_model(self, path: str, body: Json) -> str | None:
        """None if the request is not a model call after all."""
        if self.prompt_fields and not any(name in body for name in self.prompt_fields):
            return None
        match = self.path.search(path)
        in_path = match.groupdict().get("model") if match else None
        model = unquote(in_path) if in_path else body.get("model")
        return model if isinstance(model, str) else None

    def server_state(self, model: str, body: Json) -> str | None:
        """What the request names that is kept at the provider, and so may change while the request doesn't."""
        return next((name for name in self.state_fields if body.get(name)), None)

    @abstractmethod
    def is_answer(self, body: Json) -> bool:
        """Whether this is a model's answer. A proxy may send its own error, or a login page, with status 200."""

    def is_unmistakably_ours(self, body: Json) -> bool:
        """Whether a value that a target returned is this format's response, and not the app's own structure."""
        return False

    def is_from_another_service(self, response: HttpResponse) -> bool:
        """Whether the response shows that the request was no model call. Apps use some of these paths themselves."""
        return False

    @abstractmethod
    def read(self, body: Json) -> ModelResponse:
        """Read a response that wasn't streamed, or one that `join` has put together."""

    def join(self, events: Iterable[Json]) -> Body:
        """Put a stream's events together into the response that would have come without streaming."""
        return Body({}, complete=False)

    def body_of(self, response: HttpResponse) -> Body:
        if response.is_stream:
            body = self._join_up_to_an_error(events_in(response))
        else:
            body = self._whole(json.loads(response.body))
        return Body(body.json, body.complete and not body.json.get("error") and self.is_answer(body.json))

    def _whole(self, parsed: Any) -> Body:
        if isinstance(parsed, list):  # Gemini's stream, unless the client asks for server-sent events
            return self._join_up_to_an_error(parsed)
        return Body(parsed, complete=True)

    def _join_up_to_an_error(self, events: Iterable[Json]) -> Body:
        good_events: list[Json] = []
        for event in events:
            if is_an_error(event):
                so_far = self.join(good_events).json
                return Body(so_far | {"error": event.get("error") or event}, complete=False)
            good_events.append(event)
        return self.join(good_events)


def tool_call(name: str, arguments: str | Mapping[str, Any] | None) -> ToolCall:
    """Providers give the arguments as an object, or as JSON text that the model may have got wrong."""
    if not isinstance(arguments, str):
        return ToolCall(name, arguments or {})
    try:
        return ToolCall(name, json.loads(arguments or "{}"))
    except ValueError:
        return ToolCall(name, {"(not JSON)": arguments})


def at(value: Any, *keys: str) -> Any:
    """The value under these keys, or None. Providers leave out, or set to null, whatever they have nothing for."""
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def count_at(value: Any, *keys: str) -> int:
    return int(at(value, *keys) or 0)


def reported(tokens: Tokens) -> Tokens | None:
    """No call is free, so all zeros mean that the usage is unknown."""
    if tokens.total == 0:
        return None
    return tokens
