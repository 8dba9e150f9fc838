"""Recognise a model call among the app's HTTP requests."""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

from pytest_evalgate.llm.http import HttpRequest
from pytest_evalgate.llm.providers.registry import format_for_path
from pytest_evalgate.llm.providers.wire_format import Json, WireFormat

BYTES_PER_TOKEN = 3  # on the low side, so that guesses run high
DEFAULT_MAX_OUTPUT = 4096  # tokens, for a request that sets no limit

_VERSION_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta")
_OUTPUT_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_SERVER_STATE_FIELDS = ("previous_response_id", "conversation", "prompt", "container", "mcp_servers", "background")
# A key or type in the request that points at something kept elsewhere. Text inside a string has escaped quotes.
_REFERENCE = re.compile(
    rb'"(?:file_id|file_url|vector_store_ids|server_url|connector_id|skill_id)"\s*:\s*["\[]'
    rb'|"type"\s*:\s*"(?:item_reference|url)"'
    rb'|"image_url"\s*:\s*(?:\{[^{}]{0,80}?"url"\s*:\s*)?"http'
)


class CallSize(NamedTuple):
    """What the limiter needs to know about a call before it is sent."""

    model: str
    input_tokens: int  # guessed
    max_output_tokens: int
    prompt_cache_prefix: str | None = None  # a hash, if the request asks the provider to cache its prompt


@dataclass(frozen=True)
class ModelRequest:
    """An HTTP request that calls a model."""

    wire_format: WireFormat
    host: str
    host_and_port: str
    digest: str  # the same for requests that should get the same answer
    size: CallSize
    uses_server_state: bool  # so the same request may rightly get another answer

    @property
    def model(self) -> str:
        return self.size.model


def recognise(request: HttpRequest) -> ModelRequest | None:
    """Gateways exist, so the path and the body decide, not the host."""
    url = urlsplit(request.url)
    wire_format = format_for_path(url.path)
    body = _json_object(request.body)
    if wire_format is None or not isinstance(body.get("model"), str):
        return None
    if "messages" not in body and "input" not in body:
        return None
    size = CallSize(
        model=body["model"],
        input_tokens=len(request.body) // BYTES_PER_TOKEN,
        max_output_tokens=_max_output_tokens(body),
        prompt_cache_prefix=_prompt_cache_prefix(request, body),
    )
    return ModelRequest(
        wire_format=wire_format,
        host=url.hostname or "",
        host_and_port=url.netloc.rpartition("@")[2],
        digest=_digest(request),
        size=size,
        uses_server_state=_uses_server_state(request, body),
    )


def _json_object(content: bytes) -> Json:
    try:
        body = json.loads(content)
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}


def _digest(request: HttpRequest) -> str:
    """The cache holds these, so the same request must keep the same digest in every release."""
    versions = [request.headers.get(name, "") for name in _VERSION_HEADERS]
    return hashlib.sha256(json.dumps([request.url, *versions]).encode() + request.body).hexdigest()


def _max_output_tokens(body: Json) -> int:
    for name in _OUTPUT_LIMIT_FIELDS:
        limit = body.get(name)
        if isinstance(limit, int):
            return limit
    return DEFAULT_MAX_OUTPUT


def _prompt_cache_prefix(request: HttpRequest, body: Json) -> str | None:
    if b'"cache_control"' not in request.body:
        return None
    prefix = json.dumps([body["model"], body.get("system"), body.get("tools")])
    return hashlib.sha256(prefix.encode()).hexdigest()


def _uses_server_state(request: HttpRequest, body: Json) -> bool:
    if any(body.get(name) for name in _SERVER_STATE_FIELDS):
        return True
    return bool(_REFERENCE.search(request.body))
