"""Model calls on `httpx` and `httpx2`.

`Client._transport_for_url` is private, but it sits below auth, redirects and SDK retries, above every network
backend, and reaches clients that were built before the patch.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from types import ModuleType
from typing import Any

from pytest_evalgate.llm.credentials import learn_credentials
from pytest_evalgate.llm.http import (
    WIRE_HEADERS,
    CallResult,
    HttpRequest,
    HttpResponse,
    LiveStream,
    read_body,
    read_body_async,
    take_steps,
    take_steps_async,
)
from pytest_evalgate.llm.interceptor import CallInterceptor
from pytest_evalgate.llm.request import ModelRequest, may_call_a_model, recognise
from pytest_evalgate.util.process import Patch
from pytest_evalgate.util.stopping import Stop

MODULES = ("httpx", "httpx2")

# No model is behind these. If an app under ASGI calls one, that call is intercepted in its turn.
_FAKE_TRANSPORTS = {"MockTransport", "ASGITransport", "WSGITransport", "_TestClientTransport"}


def patches(interceptor: CallInterceptor, library: ModuleType) -> Iterator[Patch]:
    for client_class in (library.Client, library.AsyncClient):
        original = getattr(client_class, "_transport_for_url", None)
        if original:
            yield Patch(client_class, "_transport_for_url", _intercepting(original, library, interceptor))
        else:
            message = (
                f"{library.__name__} {library.__version__} has no `_transport_for_url`, so model calls can't "
                "be metered, budgeted or replayed. Upgrade pytest-evalgate, or pin an older release of it."
            )
            interceptor.stop.set(Stop(message))


def _intercepting(
    original: Callable[[Any, Any], Any], library: ModuleType, interceptor: CallInterceptor
) -> Callable[[Any, Any], Any]:
    def transport_for_url(client: Any, url: Any) -> Any:
        transport = original(client, url)
        if not interceptor.applies_here or _is_fake(transport):
            return transport
        return _InterceptingTransport(transport, library, interceptor)

    return transport_for_url


def _is_fake(transport: object) -> bool:
    return any(base.__name__ in _FAKE_TRANSPORTS for base in type(transport).__mro__)


class _InterceptingTransport:
    """Stands in for the real transport, for one request."""

    def __init__(self, transport: Any, library: ModuleType, interceptor: CallInterceptor) -> None:
        self._transport = transport
        self._library = library
        self._interceptor = interceptor
        self._live_response: Any = None

    def handle_request(self, request: Any) -> Any:
        learn_credentials(str(request.url), request.headers.items())
        model_request = _recognise(request, request.read()) if _may_call_a_model(request) else None
        if model_request is None:
            return self._transport.handle_request(request)
        steps = self._interceptor.handle(model_request, blocks_its_thread=True)
        return self._for_the_app(take_steps(steps, partial(self._send, request)))

    async def handle_async_request(self, request: Any) -> Any:
        learn_credentials(str(request.url), request.headers.items())
        model_request = _recognise(request, await request.aread()) if _may_call_a_model(request) else None
        if model_request is None:
            return await self._transport.handle_async_request(request)
        steps = self._interceptor.handle(model_request, blocks_its_thread=False)
        return self._for_the_app(await take_steps_async(steps, partial(self._send_async, request)))

    def _with_body(self, request: Any, body: bytes | None) -> Any:
        if body is None:
            return request
        headers = [(name, value) for name, value in request.headers.multi_items() if name not in WIRE_HEADERS]
        return self._library.Request(
            request.method, request.url, headers=headers, content=body, extensions=request.extensions
        )

    def _send(self, request: Any, body: bytes | None) -> HttpResponse:
        self._live_response = self._transport.handle_request(self._with_body(request, body))
        response = _without_body(self._live_response)
        if response.is_stream:
            return replace(response, chunks=self._live_response.iter_bytes())
        with closing(self._live_response):
            return replace(response, body=read_body(self._live_response.iter_bytes()))

    async def _send_async(self, request: Any, body: bytes | None) -> HttpResponse:
        self._live_response = await self._transport.handle_async_request(self._with_body(request, body))
        response = _without_body(self._live_response)
        if response.is_stream:
            return replace(response, chunks=self._live_response.aiter_bytes())
        try:
            return replace(response, body=await read_body_async(self._live_response.aiter_bytes()))
        finally:
            await self._live_response.aclose()

    def _for_the_app(self, result: CallResult) -> Any:
        if isinstance(result, LiveStream):
            response = result.response
            stream = _relay_class(self._library)(result, self._live_response)
        elif result.error:
            raise result.error
        else:
            response = result
            stream = self._library.ByteStream(result.body)
        headers = self._library.Headers(response.headers)  # a copy keeps each cookie on a line of its own
        for name in WIRE_HEADERS:
            headers.pop(name, None)
        extensions = self._live_response.extensions if self._live_response else None
        return self._library.Response(response.status, headers=headers, stream=stream, extensions=extensions)


def _may_call_a_model(request: Any) -> bool:
    return may_call_a_model(request.method, str(request.url))


def _recognise(request: Any, body: bytes) -> ModelRequest | None:
    return recognise(HttpRequest(str(request.url), request.headers, body, request.method))


def _without_body(response: Any) -> HttpResponse:
    """Mock libraries replace the transport or the layer below it, so their responses have no connection."""
    has_connection = "network_stream" in response.extensions
    came_through_aiohttp = "aiohttp" in type(response.stream).__name__.lower()
    return HttpResponse(
        response.status_code, headers=response.headers, from_a_mock=not (has_connection or came_through_aiohttp)
    )


class _Relay:
    """The body of a streamed response, as the app's client reads it."""

    def __init__(self, stream: LiveStream, live_response: Any) -> None:
        self._stream = stream
        self._live_response = live_response

    def __iter__(self) -> Iterator[bytes]:
        return self._stream.relay()

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._stream.relay_async()

    def close(self) -> None:
        self._stream.close()
        self._live_response.close()

    async def aclose(self) -> None:
        self._stream.close()
        await self._live_response.aclose()


@cache
def _relay_class(library: ModuleType) -> type[_Relay]:
    """Each library accepts only streams that inherit from its own classes."""
    return type("Relay", (_Relay, library.SyncByteStream, library.AsyncByteStream), {})
