"""HTTP messages, streams and the steps of a call, in a form that belongs to no HTTP library.

The code that sends a call never blocks. It yields a step, such as "send" or "sleep", and `take_steps` or
`take_steps_async` takes it. So that code is written once, for threads and for event loops.
"""

import io
import threading
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from http import HTTPStatus
from itertools import chain
from typing import Any, NamedTuple
lazy import asyncio  # the app has imported it by now; a sync app never pays for it

MAX_RESPONSE_BYTES = 50_000_000
CHUNK_BYTES = 65_536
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
    chunks: Any = None  # the rest of a live stream, as an iterator that is sync or async like the call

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


def as_bytes(request_body: Any) -> bytes:
    """Empty for a body that can be read only once."""
    if isinstance(request_body, str):
        return request_body.encode()
    if isinstance(request_body, bytes | bytearray):
        return bytes(request_body)
    return b""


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


class StreamEnd(Enum):
    """Who ended a stream."""

    SERVER = auto()  # or an error did
    APP_HAD_ENOUGH = auto()  # it closed the stream between two chunks
    APP_GAVE_UP = auto()  # it stopped while waiting for a chunk


class LiveStream:
    """Calls `on_end` once, with the response as far as it came."""

    def __init__(self, response: HttpResponse, on_end: Callable[[HttpResponse, StreamEnd], None]) -> None:
        self.response = response  # with the part of the body that has been read already, and any error that followed
        self._on_end = on_end
        self._body = BodyBuffer()
        self._app_is_waiting = False
        self._not_ended = threading.Lock()  # whoever takes it ends the stream

    def relay(self) -> Iterator[bytes]:
        with self._relaying():
            for chunk in chain(self._already_read(), self.response.chunks):
                yield self._for_the_app(chunk)
                self._app_is_waiting = True

    async def relay_async(self) -> AsyncIterator[bytes]:
        with self._relaying():
            for chunk in self._already_read():
                yield self._for_the_app(chunk)
                self._app_is_waiting = True
            async for chunk in self.response.chunks:
                yield self._for_the_app(chunk)
                self._app_is_waiting = True

    def _already_read(self) -> Iterator[bytes]:
        if self.response.body:
            yield self.response.body
        if self.response.error:
            raise self.response.error

    def _for_the_app(self, chunk: bytes) -> bytes:
        self._body.add(chunk)
        self._app_is_waiting = False
        return chunk

    @contextmanager
    def _relaying(self) -> Iterator[None]:
        self._app_is_waiting = True
        try:
            yield
            self._end(StreamEnd.SERVER)
        except Exception as error:
            self._end(StreamEnd.SERVER, error)
            raise
        finally:
            self.close()

    def close(self) -> None:
        self._end(StreamEnd.APP_GAVE_UP if self._app_is_waiting else StreamEnd.APP_HAD_ENOUGH)

    def close_if_idle(self) -> None:
        """Close it unless the app is waiting for a chunk. Apps often leave a stream open once they have enough."""
        if not self._app_is_waiting:
            self.close()

    def _end(self, end: StreamEnd, error: Exception | None = None) -> None:
        if self._not_ended.acquire(blocking=False):
            self._on_end(replace(self.response, body=self._body.contents(), error=error), end)


class StreamFile(io.RawIOBase):
    """A live stream as a file, for the libraries that read one. Each read gives what has arrived."""

    def __init__(self, stream: LiveStream, connection: Any) -> None:
        self._stream = stream
        self._connection = connection
        self._chunks = stream.relay()
        self._unread = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._unread:
            self._unread = next(self._chunks, b"")
        size = min(len(buffer), len(self._unread))
        buffer[:size] = self._unread[:size]
        self._unread = self._unread[size:]
        return size

    def close(self) -> None:
        self._stream.close()
        self._connection.close()
        super().close()


class WaitForTurn(NamedTuple):
    """Wait for the limiter. The result is whether the call was admitted."""

    admitted: Future[bool]


class Send(NamedTuple):
    """Send the request. The result is its `HttpResponse`, with the body read unless it is a stream."""

    body: bytes | None = None  # in place of the app's own


class Sleep(NamedTuple):
    """Wait before another try."""

    seconds: float


class Receive(NamedTuple):
    """Read a stream's next chunk. The result is that, None at its end, or the exception that came instead."""

    chunks: Any


Step = WaitForTurn | Send | Receive | Sleep
CallResult = HttpResponse | LiveStream
Steps = Generator[Step, Any, CallResult]

_is_sending: ContextVar[bool] = ContextVar("evalgate_is_sending", default=False)


def is_already_intercepted() -> bool:
    """A transport may hand the request to another client or library, which must not count it again."""
    return _is_sending.get()


@contextmanager
def _sending() -> Iterator[None]:
    token = _is_sending.set(True)
    try:
        yield
    finally:
        _is_sending.reset(token)


def take_steps(steps: Steps, send: Callable[[bytes | None], HttpResponse]) -> CallResult:
    outcome: object = None
    with closing(steps):
        while True:
            try:
                step = steps.send(outcome)
            except StopIteration as finished:
                result: CallResult = finished.value
                return result
            if isinstance(step, WaitForTurn):
                outcome = step.admitted.result()
            elif isinstance(step, Sleep):
                time.sleep(step.seconds)
            elif isinstance(step, Receive):
                try:
                    outcome = next(step.chunks, None)
                except Exception as error:
                    outcome = error
            else:
                try:
                    with _sending():
                        outcome = send(step.body)
                except Exception as error:
                    outcome = HttpResponse(0, error=error)


async def take_steps_async(steps: Steps, send: Callable[[bytes | None], Awaitable[HttpResponse]]) -> CallResult:
    outcome: object = None
    with closing(steps):
        while True:
            try:
                step = steps.send(outcome)
            except StopIteration as finished:
                result: CallResult = finished.value
                return result
            if isinstance(step, WaitForTurn):
                if not step.admitted.done():
                    await asyncio.wrap_future(step.admitted)
                outcome = step.admitted.result()
            elif isinstance(step, Sleep):
                await asyncio.sleep(step.seconds)
            elif isinstance(step, Receive):
                try:
                    outcome = await anext(step.chunks, None)
                except Exception as error:
                    outcome = error
            else:
                try:
                    with _sending():
                        outcome = await send(step.body)
                except Exception as error:
                    outcome = HttpResponse(0, error=error)
