"""A streamed response on its way to the app. Each chunk is passed on as it arrives, and a copy is kept."""

import threading
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from dataclasses import replace
from enum import Enum, auto

from pytest_evalgate.llm.http import BodyBuffer, HttpResponse


class StreamEnd(Enum):
    """Who ended a stream."""

    SERVER = auto()  # or an error did
    APP_HAD_ENOUGH = auto()  # it closed the stream between two chunks
    APP_GAVE_UP = auto()  # it stopped while waiting for a chunk


class LiveStream:
    """Calls `on_end` once, with the response as far as it came."""

    def __init__(self, response: HttpResponse, on_end: Callable[[HttpResponse, StreamEnd], None]) -> None:
        self.response = response  # with no body
        self._on_end = on_end
        self._body = BodyBuffer()
        self._app_is_waiting = False
        self._not_ended = threading.Lock()  # whoever takes it ends the stream

    def relay(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        try:
            self._app_is_waiting = True
            for chunk in chunks:
                self._body.add(chunk)
                self._app_is_waiting = False
                yield chunk
                self._app_is_waiting = True
            self._end(StreamEnd.SERVER)
        except Exception as error:
            self._end(StreamEnd.SERVER, error)
            raise
        finally:
            self.close()

    async def relay_async(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        try:
            self._app_is_waiting = True
            async for chunk in chunks:
                self._body.add(chunk)
                self._app_is_waiting = False
                yield chunk
                self._app_is_waiting = True
            self._end(StreamEnd.SERVER)
        except Exception as error:
            self._end(StreamEnd.SERVER, error)
            raise
        finally:
            self.close()

    def close(self) -> None:
        self._end(StreamEnd.APP_GAVE_UP if self._app_is_waiting else StreamEnd.APP_HAD_ENOUGH)

    def close_if_idle(self) -> None:
        """For when the attempt is over. Apps often leave a stream open once they have what they need."""
        if not self._app_is_waiting:
            self.close()

    def _end(self, end: StreamEnd, error: Exception | None = None) -> None:
        if self._not_ended.acquire(blocking=False):
            self._on_end(replace(self.response, body=self._body.contents(), error=error), end)
