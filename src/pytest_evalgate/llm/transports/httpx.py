"""Model calls on `httpx` and `httpx2`.

`Client._transport_for_url` is private, but it sits below auth, redirects and SDK retries, above every network
backend, and reaches clients that were built before the patch.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import partial
from types import ModuleType
from typing import Any

from pytest_evalgate.llm.http import HttpRequest, HttpResponse
from pytest_evalgate.llm.interceptor import CallInterceptor
from pytest_evalgate.llm.providers.registry import format_for_path
from pytest_evalgate.llm.request import ModelRequest, recognise
from pytest_evalgate.llm.steps import is_inside_event_loop, take_steps, take_steps_async
from pytest_evalgate.process import Patch
from pytest_evalgate.stopping import Stop

MODULES = ("httpx", "httpx2")

# A fake's answer must never be cached and later served in place of the provider's.
_FAKE_TRANSPORTS = {"MockTransport", "ASGITransport", "WSGITransport", "_TestClientTransport"}
# They describe the bytes on the wire, and the app gets the body decompressed.
_WIRE_HEADERS = ("content-encoding", "content-length", "transfer-encoding")
# A transport may hand the request to another client, which must not count it again.
_already_intercepted: ContextVar[bool] = ContextVar("evalgate_already_intercepted", default=False)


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
        if _already_intercepted.get() or format_for_path(url.path) is None or _is_fake(transport):
            return transport
        return _InterceptingTransport(transport, library, interceptor)

    return transport_for_url


def _is_fake(transport: object) -> bool:
    return any(base.__name__ in _FAKE_TRANSPORTS for base in type(transport).__mro__)


@contextmanager
def _sending() -> Iterator[None]:
    token = _already_intercepted.set(True)
    try:
        yield
    finally:
        _already_intercepted.reset(token)


class _InterceptingTransport:
    """Reads each live response to its end, so that an app that stops early is still metered and replayable."""

    def __init__(self, transport: Any, library: ModuleType, interceptor: CallInterceptor) -> None:
        self._transport = transport
        self._library = library
        self._interceptor = interceptor

    def handle_request(self, request: Any) -> Any:
        model_request = _recognise(request, request.read()) if request.method == "POST" else None
        if model_request is None:
            return self._transport.handle_request(request)
        steps = self._interceptor.handle(model_request, may_wait=not is_inside_event_loop())
        return self._for_the_app(take_steps(steps, partial(self._send, request)))

    async def handle_async_request(self, request: Any) -> Any:
        model_request = _recognise(request, await request.aread()) if request.method == "POST" else None
        if model_request is None:
            return await self._transport.handle_async_request(request)
        steps = self._interceptor.handle(model_request, may_wait=True)
        return self._for_the_app(await take_steps_async(steps, partial(self._send_async, request)))

    def _send(self, request: Any) -> HttpResponse:
        try:
            with _sending(), closing(self._transport.handle_request(request)) as response:
                return HttpResponse(response.status_code, response.read(), response.headers)
        except self._library.RequestError as error:
            return HttpResponse(0, error=error)

    async def _send_async(self, request: Any) -> HttpResponse:
        try:
            with _sending():
                response = await self._transport.handle_async_request(request)
                try:
                    return HttpResponse(response.status_code, await response.aread(), response.headers)
                finally:
                    await response.aclose()
        except self._library.RequestError as error:
            return HttpResponse(0, error=error)

    def _for_the_app(self, response: HttpResponse) -> Any:
        if response.error:
            raise response.error
        headers = self._library.Headers(response.headers)
        for name in _WIRE_HEADERS:
            headers.pop(name, None)
        return self._library.Response(response.status, headers=headers, stream=self._library.ByteStream(response.body))


def _recognise(request: Any, body: bytes) -> ModelRequest | None:
    return recognise(HttpRequest(str(request.url), request.headers, body))
