"""Model calls on `aiohttp` 3.12 and later.

`ClientSession._request` is private, but every request goes through it. We only add a middleware there, which sits
below auth, redirects and the app's own middlewares.
"""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import replace
from functools import cache, partial, wraps
from types import ModuleType, SimpleNamespace
from typing import Any

from pytest_evalgate.llm.credentials import learn_credentials
from pytest_evalgate.llm.http import (
    CallResult,
    HttpRequest,
    HttpResponse,
    LiveStream,
    headers_for_the_app,
    read_body_async,
    take_steps_async,
)
from pytest_evalgate.llm.interceptor import CallInterceptor
from pytest_evalgate.llm.request import may_call_a_model, recognise
from pytest_evalgate.util.process import Patch
from pytest_evalgate.util.stopping import Stop

MODULES = ("aiohttp",)
READ_LIMIT = 2**24  # bytes in one line

Handler = Callable[[Any], Awaitable[Any]]


def patches(interceptor: CallInterceptor, library: ModuleType) -> Iterator[Patch]:
    original = library.ClientSession._request
    has_middlewares = "middlewares" in inspect.signature(original).parameters
    middleware = partial(_intercept, interceptor, library)

    @wraps(original)  # google-genai picks its arguments by this signature
    async def request(session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        if interceptor.applies_here and has_middlewares:
            theirs = options.get("middlewares")
            if theirs is None:
                theirs = session._middlewares or ()
            options["middlewares"] = (*theirs, middleware)
        elif interceptor.applies_here and may_call_a_model(method.upper(), str(str_or_url)):
            message = f"model calls on aiohttp {library.__version__} can't be intercepted. Upgrade it to 3.12 or later."
            interceptor.stop.set(Stop(message))
        return await original(session, method, str_or_url, **options)

    yield Patch(library.ClientSession, "_request", request)


async def _intercept(interceptor: CallInterceptor, library: ModuleType, request: Any, handler: Handler) -> Any:
    url = str(request.url)
    learn_credentials(url, request.headers.items())
    if not may_call_a_model(request.method, url):
        return await handler(request)
    body = await request.body.as_bytes() if request.body else b""
    model_request = recognise(HttpRequest(url, request.headers, body, request.method))
    if model_request is None:
        return await handler(request)
    exchange = _AiohttpExchange(request, body, handler, library)
    steps = interceptor.handle(model_request, blocks_its_thread=False)
    return exchange.for_the_app(await take_steps_async(steps, exchange.send))


class _AiohttpExchange:
    """The tries of one request, and the response that the app gets in the end."""

    def __init__(self, request: Any, body: bytes, handler: Handler, library: ModuleType) -> None:
        self._request = request
        self._own_body = body
        self._body_is_replaced = False
        self._handler = handler
        self._library = library
        self._live: Any = None

    async def send(self, body: bytes | None) -> HttpResponse:
        if body or self._body_is_replaced:
            await self._request.update_body(body or self._own_body)
            self._body_is_replaced = True
        self._live = await self._handler(self._request)
        response = HttpResponse(self._live.status, headers=self._live.headers)
        if response.is_stream:
            return replace(response, chunks=aiter(self._live.content.iter_any()))
        try:
            return replace(response, body=await read_body_async(self._live.content.iter_any()))
        except BaseException:
            self._live.close()
            raise

    def for_the_app(self, result: CallResult) -> Any:
        reader_class = _reader_class(self._library)
        if isinstance(result, LiveStream):
            self._live.content = reader_class(result.relay_async(), result.close)
            return self._live
        if result.error:
            raise result.error
        is_the_live_one = self._live is not None and self._live.status == result.status
        response = self._live if is_the_live_one else self._made_up_response(result)
        response.content = reader_class(_one_chunk(result.body), on_close=lambda: None)
        return response

    def _made_up_response(self, result: HttpResponse) -> Any:
        """Make a response for a replay or a refusal. aiohttp has no public way to do that."""
        request = self._request
        arguments = {
            "writer": None,
            "continue100": None,
            "timer": None,
            "request_info": request.request_info,
            "traces": [],
            "loop": request.loop,
            "session": request.session,
        }
        if "stream_writer" in inspect.signature(self._library.ClientResponse).parameters:  # since 3.14
            arguments["stream_writer"] = SimpleNamespace(output_size=0)
        response = request.response_class(request.method, request.original_url, **arguments)
        headers = headers_for_the_app(result)
        reqrep = self._library.client_reqrep
        response.status = result.status
        response.reason = result.reason
        response.version = self._library.HttpVersion11
        response._headers = reqrep.CIMultiDictProxy(reqrep.CIMultiDict(headers))
        response._raw_headers = tuple((name.encode(), value.encode()) for name, value in headers)
        return response


async def _one_chunk(body: bytes) -> AsyncIterator[bytes]:
    yield body


class _NoConnection:
    """A reader slows its connection down when it is full. Ours fetches only what it is asked for."""

    _reading_paused = False

    def pause_reading(self) -> None:
        pass

    def resume_reading(self, *_: object, **__: object) -> None:
        pass


@cache
def _reader_class(library: ModuleType) -> Any:
    class Reader(library.StreamReader):  # type: ignore[misc, name-defined]
        """A response's `content`. Where aiohttp's own would wait for the connection, it takes our next chunk."""

        def __init__(self, chunks: AsyncIterator[bytes], on_close: Callable[[], None]) -> None:
            super().__init__(_NoConnection(), READ_LIMIT)
            self._next_chunks = chunks
            self._on_close = on_close

        async def _wait(self, _: str) -> None:
            chunk = await anext(self._next_chunks, None)
            if chunk is None:
                self.feed_eof()
            else:
                self.feed_data(chunk)

        def set_exception(self, *arguments: Any) -> None:
            """aiohttp calls this when the response is closed."""
            self._on_close()
            super().set_exception(*arguments)

    return Reader
