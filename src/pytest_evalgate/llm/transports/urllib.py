"""Model calls on the standard library's `urllib.request`.

`AbstractHTTPHandler.do_open` sends one request, for HTTP and HTTPS alike. It sits below proxies, redirects and the
handler that raises `HTTPError`.
"""

import copy
import io
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial, wraps
from types import ModuleType, SimpleNamespace
from typing import Any

from pytest_evalgate.llm.credentials import learn_credentials
from pytest_evalgate.llm.http import (
    CHUNK_BYTES,
    CallResult,
    HttpRequest,
    HttpResponse,
    LiveStream,
    StreamFile,
    as_bytes,
    headers_for_the_app,
    read_body,
    take_steps,
)
from pytest_evalgate.llm.interceptor import CallInterceptor
from pytest_evalgate.llm.request import recognise
from pytest_evalgate.util.process import Patch

MODULES = ("urllib.request",)


def patches(interceptor: CallInterceptor, library: ModuleType) -> Iterator[Patch]:
    original = library.AbstractHTTPHandler.do_open

    @wraps(original)
    def do_open(handler: Any, connection_class: Any, request: Any, **options: Any) -> Any:
        send = partial(original, handler, connection_class, **options)
        if not interceptor.applies_here:
            return send(request)
        headers = {name.lower(): str(value) for name, value in request.header_items()}
        learn_credentials(request.full_url, headers.items())
        model_request = recognise(HttpRequest(request.full_url, headers, as_bytes(request.data), request.get_method()))
        if model_request is None:
            return send(request)
        exchange = _UrllibExchange(send, request, library.http.client)
        return exchange.for_the_app(
            take_steps(interceptor.handle(model_request, blocks_its_thread=True), exchange.send)
        )

    yield Patch(library.AbstractHTTPHandler, "do_open", do_open)


class _UrllibExchange:
    """The tries of one request, and the response that the app gets in the end."""

    def __init__(self, send: Callable[[Any], Any], request: Any, http_client: ModuleType) -> None:
        self._send = send
        self._request = request
        self._http_client = http_client
        self._live: Any = None

    def send(self, body: bytes | None) -> HttpResponse:
        request = copy.copy(self._request)
        request.headers = dict(request.headers)
        request.unredirected_hdrs = dict(request.unredirected_hdrs)
        request.remove_header("Accept-encoding")  # urllib leaves decompressing to the app
        if body is not None:
            request.data = body
        self._live = self._send(request)
        is_real = type(self._live) is self._http_client.HTTPResponse
        response = HttpResponse(self._live.status, headers=self._live.headers, from_a_mock=not is_real)
        if response.is_stream and is_real:
            return replace(response, chunks=iter(partial(self._live.read1, CHUNK_BYTES), b""))
        chunks = iter(partial(self._live.read, CHUNK_BYTES), b"")
        if response.is_stream:
            return replace(response, chunks=chunks)
        with closing(self._live):
            return replace(response, body=read_body(chunks))

    def for_the_app(self, result: CallResult) -> Any:
        """An `HTTPResponse` that has parsed our headers, and goes on to read our body."""
        if isinstance(result, HttpResponse) and result.error:  # a stream raises its own error when it is read
            raise result.error
        response = result.response if isinstance(result, LiveStream) else result
        lines = [f"HTTP/1.1 {response.status} {response.reason}"]
        lines += [f"{name}: {value}" for name, value in headers_for_the_app(response)]
        head = "\r\n".join([*lines, "", ""]).encode("latin-1", errors="replace")
        made_up = self._http_client.HTTPResponse(SimpleNamespace(makefile=lambda _: io.BytesIO(head)))
        made_up.begin()
        # The body is made last. The garbage collector closes older objects first, and the response must flush its body.
        body: Any = StreamFile(result, self._live) if isinstance(result, LiveStream) else io.BytesIO(result.body)
        made_up.fp = io.BufferedReader(body)
        made_up.url = self._request.get_full_url()
        made_up.msg = made_up.reason
        return made_up
