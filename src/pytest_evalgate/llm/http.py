"""HTTP messages, in a form that belongs to no HTTP library."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class HttpRequest:
    """A POST that the app is about to send."""

    url: str
    headers: Mapping[str, str]  # looked up by lower-case name
    body: bytes


@dataclass(frozen=True)
class HttpResponse:
    """A response with its body decompressed, or the error that came instead."""

    status: int  # 0 if no response came
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)  # looked up by lower-case name
    error: Exception | None = None

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "")
