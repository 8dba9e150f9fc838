"""Model calls on `urllib3`, and so on `requests` and `boto3`.

`HTTPConnectionPool.urlopen` is public, and runs after a request has been signed.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache, wraps
from types import ModuleType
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
from pytest_evalgate.llm.request import may_call_a_model, recognise
from pytest_evalgate.util.process import Patch

MODULES = ("urllib3",)

_DEFAULT_PORTS = {"http": 80, "https": 443}


def patches(interceptor: CallInterceptor, library: ModuleType) -> Iterator[Patch]:
    original = library.HTTPConnectionPool.urlopen

    @wraps(original)
    def urlopen(
        pool: Any, method: str, url: str, body: Any = None, headers: Any = None, *more: Any, **options: Any
    ) -> Any:
        def send(other_body: bytes | None = None, **changes: Any) -> Any:
            if other_body is None:
                return original(pool, method, url, body, headers, *more, **(options | changes))
            other_headers = all_headers | {"content-length": str(len(other_body))}
            return original(pool, method, url, other_body, other_headers, *more, **(options | changes))

        if not interceptor.applies_here:
            return send()
        full_url = _full_url(pool, url)
        all_headers = _as_text(pool.headers if headers is None else headers)
        learn_credentials(full_url, all_headers.items())
        if not may_call_a_model(method, full_url):
            return send()
        # With a Retry for statuses, urllib3 tries again inside this very call.
        retries_itself = bool(getattr(options.get("retries") or pool.retries, "status_forcelist", None))
        request = recognise(HttpRequest(full_url, all_headers, as_bytes(body), method, retries_itself))
        if request is None:
            return send()
        exchange = _Urllib3Exchange(send, library)
        result = take_steps(interceptor.handle(request, blocks_its_thread=True), exchange.send)
        return exchange.for_the_app(result, url, preload=options.get("preload_content", True))

    yield Patch(library.HTTPConnectionPool, "urlopen", urlopen)


def _full_url(pool: Any, url: str) -> str:
    if not url.startswith("/"):  # as it is for a proxy
        return url
    host = f"[{pool.host}]" if ":" in pool.host else pool.host
    port = "" if pool.port in (None, _DEFAULT_PORTS.get(pool.scheme)) else f":{pool.port}"
    return f"{pool.scheme}://{host}{port}{url}"


def _as_text(headers: Any) -> dict[str, str]:
    def text(value: Any) -> str:
        return value.decode("latin-1") if isinstance(value, bytes) else str(value)

    return {text(name).lower(): text(value) for name, value in headers.items()}


class _Urllib3Exchange:
    """The tries of one request, and the response that the app gets in the end."""

    def __init__(self, urlopen: Callable[..., Any], library: ModuleType) -> None:
        self._urlopen = urlopen
        self._library = library
        self._live: Any = None

    def send(self, body: bytes | None) -> HttpResponse:
        self._live = self._urlopen(body, preload_content=False, release_conn=False)
        # A mock library such as vcrpy puts a class of its own in place of http.client's.
        reader_module = type(getattr(self._live, "_fp", None)).__module__
        is_real = reader_module.startswith(("http.client", "botocore"))
        response = HttpResponse(self._live.status, headers=self._live.headers, from_a_mock=not is_real)
        if response.is_stream:
            return replace(response, chunks=_as_they_arrive(self._live))
        with closing(self._live):
            return replace(response, body=read_body(self._live.stream(CHUNK_BYTES, decode_content=True)))

    def for_the_app(self, result: CallResult, url: str, preload: bool) -> Any:
        body: io.IOBase
        if isinstance(result, LiveStream):
            response = result.response
            body = StreamFile(result, self._live)
        elif result.error:
            raise result.error
        else:
            response = result
            body = io.BytesIO(result.body)
        return _response_class(self._library)(
            body=body,
            headers=self._library.response.HTTPHeaderDict(headers_for_the_app(response)),
            status=response.status,
            version=11,
            reason=response.reason,
            preload_content=preload,
            original_response=getattr(self._live, "_original_response", None),  # requests takes cookies from it
            request_url=url,
        )


def _as_they_arrive(live: Any) -> Iterator[bytes]:
    if not hasattr(live, "read1"):  # before urllib3 2.2, where only a chunked response comes piece by piece
        yield from filter(None, live.stream(CHUNK_BYTES, decode_content=True))
        return
    yield from iter(lambda: live.read1(CHUNK_BYTES, decode_content=True), b"")


@cache
def _response_class(library: ModuleType) -> Any:
    class Response(library.HTTPResponse):  # type: ignore[misc, name-defined]
        """urllib3's own `stream` would wait until it has `amt` bytes, as we don't use chunked encoding."""

        def stream(self, amt: int | None = CHUNK_BYTES, decode_content: bool | None = None) -> Iterator[bytes]:
            if isinstance(self._fp, StreamFile):
                yield from iter(lambda: self._fp.read(amt or CHUNK_BYTES), b"")
            else:
                yield from super().stream(amt, decode_content)

    return Response
