"""Route model calls on `httpx` and `httpx2` through the meter, and leave all other HTTP alone.

`Client._transport_for_url` is private, but it sits below auth, redirects and SDK retries, above every network
backend, and reaches clients that were built before the patch.
"""

import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from pytest_evalgate.calls.answer import Answer
from pytest_evalgate.calls.meter import Meter
from pytest_evalgate.calls.request import MODEL_PATHS, recognise
from pytest_evalgate.calls.scope import Scope, current
from pytest_evalgate.patching import after_import, setting, swapped

# A fake's answer must never be stored and later served in place of the provider's.
_FAKES = {"MockTransport", "ASGITransport", "WSGITransport", "_TestClientTransport"}
_WIRE_HEADERS = ("content-encoding", "content-length", "transfer-encoding")
# A transport may hand the request to another client, which must not count it again.
_sending: ContextVar[bool] = ContextVar("evalgate_sending", default=False)


@contextmanager
def intercepting(meter: Meter) -> Iterator[None]:
    with ExitStack() as patches:
        patched: set[type] = set()  # httpx2.alias_httpx() makes the two modules one

        def patch(library: ModuleType) -> None:
            for client in {library.Client, library.AsyncClient} - patched:
                patched.add(client)
                if original := getattr(client, "_transport_for_url", None):
                    patches.enter_context(swapped(client, "_transport_for_url", _choosing(original, library, meter)))
                else:
                    meter.halt = (
                        f"{library.__name__} {library.__version__} has no `_transport_for_url`, so model calls can't "
                        "be metered, budgeted or replayed. Upgrade pytest-evalgate, or pin an older release of it."
                    )

        patches.enter_context(after_import({"httpx", "httpx2"}, patch))
        patches.enter_context(swapped(ThreadPoolExecutor, "submit", _carrying_scope(ThreadPoolExecutor.submit)))
        yield


def _choosing(original: Callable[[Any, Any], Any], library: ModuleType, meter: Meter) -> Callable[[Any, Any], Any]:
    def transport_for_url(client: Any, url: Any) -> Any:
        transport = original(client, url)
        if not url.path.endswith(MODEL_PATHS) or _sending.get():
            return transport
        fake = any(kind.__name__ in _FAKES for kind in type(transport).__mro__)
        return transport if fake else _Metered(transport, library, meter)

    return transport_for_url


def _carrying_scope(submit: Callable[..., Any]) -> Callable[..., Any]:
    """A pool's threads don't inherit context variables."""

    def within(scope: Scope | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with setting(current, scope):
            return function(*args, **kwargs)

    return lambda pool, function, /, *args, **kwargs: submit(pool, within, current.get(), function, *args, **kwargs)


def _blocks_a_loop() -> bool:
    """A sync call inside a coroutine can't wait for other calls: they may need the loop that it holds."""
    try:
        return bool(sys.modules["asyncio"].get_running_loop())
    except (KeyError, AttributeError, RuntimeError):
        return False


class _Metered:
    """Reads each live answer to its end, so that an app that stops early is still metered and replayable."""

    def __init__(self, transport: Any, library: ModuleType, meter: Meter) -> None:
        self._transport, self._library, self._meter = transport, library, meter

    def handle_request(self, request: Any) -> Any:
        call = request.method == "POST" and recognise(str(request.url), request.headers, request.read())
        if not call:
            return self._transport.handle_request(request)
        result: object = None
        with closing(self._meter.handle(call, may_wait=not _blocks_a_loop())) as steps:
            try:
                while True:
                    step = steps.send(result)
                    if isinstance(step, Future):
                        result = step.result()
                    elif step is None:
                        result = self._send(request)
                    else:
                        time.sleep(step)
            except StopIteration as done:
                answer = done.value
        return self._response(answer)

    async def handle_async_request(self, request: Any) -> Any:
        import asyncio

        call = request.method == "POST" and recognise(str(request.url), request.headers, await request.aread())
        if not call:
            return await self._transport.handle_async_request(request)
        result: object = None
        with closing(self._meter.handle(call, may_wait=True)) as steps:
            try:
                while True:
                    step = steps.send(result)
                    if isinstance(step, Future):
                        result = step.result() if step.done() else await asyncio.wrap_future(step)
                    elif step is None:
                        result = await self._send_async(request)
                    else:
                        await asyncio.sleep(step)
            except StopIteration as done:
                answer = done.value
        return self._response(answer)

    def _send(self, request: Any) -> Answer:
        try:
            with setting(_sending, True), closing(self._transport.handle_request(request)) as response:
                return Answer(response.status_code, response.read(), response.headers)
        except self._library.RequestError as error:
            return Answer(0, error=error)

    async def _send_async(self, request: Any) -> Answer:
        try:
            with setting(_sending, True):
                response = await self._transport.handle_async_request(request)
                try:
                    return Answer(response.status_code, await response.aread(), response.headers)
                finally:
                    await response.aclose()
        except self._library.RequestError as error:
            return Answer(0, error=error)

    def _response(self, answer: Answer) -> Any:
        if answer.error:
            raise answer.error
        headers = self._library.Headers(answer.headers)
        for name in _WIRE_HEADERS:
            headers.pop(name, None)
        return self._library.Response(answer.status, headers=headers, stream=self._library.ByteStream(answer.body))
