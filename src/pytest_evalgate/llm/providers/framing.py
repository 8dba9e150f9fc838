"""The three ways that providers cut a stream into events. Each reader stops at the first event that is cut short."""

import base64
import json
import struct
from collections.abc import Iterator
from typing import Any

from pytest_evalgate.llm.http import HttpResponse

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


def _json_lines(lines: list[bytes]) -> Iterator[Json]:
    for line in lines:
        if not line.strip():
            continue
        try:
            yield json.loads(line)
        except ValueError:
            return


def _server_sent_events(stream: bytes) -> Iterator[Json]:
    lines = []
    for line in stream.splitlines():
        if line.startswith(b"data:"):
            data = line.removeprefix(b"data:").strip()
            lines.append(json.dumps({"type": END_OF_STREAM}).encode() if data == END_OF_STREAM.encode() else data)
    return _json_lines(lines)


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
