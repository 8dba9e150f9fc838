"""HTTP messages, in a form that belongs to no HTTP library."""

from collections.abc import AsyncIterable, Iterable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus

MAX_RESPONSE_BYTES = 50_000_000
# They describe the bytes on the wire, and the app gets the body decompressed.
WIRE_HEADERS = ("content-encoding", "content-length", "transfer-encoding")
_STREAM_TYPES = ("event-stream", "eventstream", "ndjson", "stream+json")
_REASONS = {status.value: status.phrase for status in HTTPStatus}


class ResponseTooLarge(Exception):
    """A model's response went past the limit, as one that never ends would."""

    def __init__(self) -> None:
        super().__init__(f"the response is over the limit of {MAX_RESPONSE_BYTES:,} bytes")


@dataclass(frozen=True)
class HttpRequest:
    """A request that the app is about to send."""

    url: str
    headers: Mapping[str, str]  # looked up by lower-case name
    body: bytes
    method: str = "POST"
    library_retries_it: bool = False  # inside each of our tries


@dataclass(frozen=True)
class HttpResponse:
    """A response with its body decompressed, or the error that came instead."""

    status: int  # 0 if no response came
    body: bytes = b""  # a live stream's is not read yet
    headers: Mapping[str, str] = field(default_factory=dict)  # looked up by lower-case name
    error: Exception | None = None
    from_a_mock: bool = False  # it didn't come over the network

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "")

    @property
    def reason(self) -> str:
        return _REASONS.get(self.status, "")

    @property
    def is_stream(self) -> bool:
        return self.status == 200 and any(kind in self.content_type for kind in _STREAM_TYPES)


def headers_for_the_app(response: HttpResponse) -> list[tuple[str, str]]:
    headers = [(name, value) for name, value in response.headers.items() if name.lower() not in WIRE_HEADERS]
    if not response.is_stream:
        headers.append(("content-length", str(len(response.body))))
    return headers


class BodyBuffer:
    """Gathers a response's body, up to the limit."""

    def __init__(self) -> None:
        self._bytes = bytearray()

    def add(self, chunk: bytes) -> None:
        if len(self._bytes) + len(chunk) > MAX_RESPONSE_BYTES:
            raise ResponseTooLarge
        self._bytes += chunk

    def contents(self) -> bytes:
        return bytes(self._bytes)


def read_body(chunks: Iterable[bytes]) -> bytes:
    body = BodyBuffer()
    for chunk in chunks:
        body.add(chunk)
    return body.contents()


async def read_body_async(chunks: AsyncIterable[bytes]) -> bytes:
    body = BodyBuffer()
    async for chunk in chunks:
        body.add(chunk)
    return body.contents()
