"""Recognise a model call among the app's HTTP requests, and give it a digest.

Requests that should get the same answer have the same digest. The cache holds these, so a request must keep its digest
in every release.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

from pytest_evalgate.llm.http import HttpRequest
from pytest_evalgate.llm.providers.registry import formats_for
from pytest_evalgate.llm.providers.wire_format import Json, WireFormat, at

GUARDRAIL_VERSION_HEADER = "x-amzn-bedrock-guardrailversion"

_VERSION_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta")
_GUARDRAIL_HEADERS = ("x-amzn-bedrock-guardrailidentifier", GUARDRAIL_VERSION_HEADER)
# They label a request for billing, caching or abuse reports. Libraries fill them with random ids.
_FIELDS_THAT_CANNOT_AFFECT_THE_ANSWER = frozenset(
    {"prompt_cache_key", "prompt_cache_retention", "safety_identifier", "user", "metadata", "requestMetadata", "labels"}
)
_API_KEY_IN_QUERY = re.compile(r"(?<=[?&])key=[^&]*")


def request_digest(request: HttpRequest, body: Json) -> str:
    content = request.body
    if not _FIELDS_THAT_CANNOT_AFFECT_THE_ANSWER.isdisjoint(body):
        relevant = {name: value for name, value in body.items() if name not in _FIELDS_THAT_CANNOT_AFFECT_THE_ANSWER}
        content = json.dumps(relevant).encode()
    return _digest(_API_KEY_IN_QUERY.sub("key=", request.url), request, content)


def format_1_digest(request: HttpRequest) -> str:
    """Format 1 of the cache left nothing out. For most requests, the two digests are the same."""
    return _digest(request.url, request, request.body)


def _digest(url: str, request: HttpRequest, content: bytes) -> str:
    parts = [url, *(request.headers.get(name, "") for name in _VERSION_HEADERS)]
    parts += [request.headers[name] for name in _GUARDRAIL_HEADERS if name in request.headers]
    return hashlib.sha256(json.dumps(parts).encode() + content).hexdigest()


BYTES_PER_TOKEN = 3  # on the low side, so that guesses run high
DEFAULT_MAX_OUTPUT = 4096  # tokens, for a request that sets no limit

_TOOL_FIELDS = ("tools", "functions", "toolConfig", "mcp_servers", "connectors")
_CACHE_MARKS = (b'"cache_control"', b'"cachePoint"', b'"prompt_cache_breakpoint"')
_OUTPUT_LIMITS = (
    ("max_tokens",),
    ("max_completion_tokens",),
    ("max_output_tokens",),
    ("inferenceConfig", "maxTokens"),
    ("generationConfig", "maxOutputTokens"),
    ("generation_config", "max_output_tokens"),
    ("options", "num_predict"),
)
# A key or type anywhere in the request that points at something kept elsewhere. Inside a string, quotes are escaped.
_REFERENCE = re.compile(
    rb'"(?:file_id|file_url|vector_store_ids|server_url|connector_id|skill_id'
    rb"|file_?[uU]ri|file_?[sS]earch_?[sS]tore_?[nN]ames|datastore"
    rb')"\s*:\s*["\[]'
    rb'|"(?:s3Location|vertex_?[rR]ag_?[sS]tore)"\s*:\s*\{'
    rb'|"type"\s*:\s*"(?:item_reference|url|mcp_server)"|"uri"\s*:\s*"(?:http|gs:)'
    rb'|"image_url"\s*:\s*(?:\{[^{}]{0,80}?"url"\s*:\s*)?"http'
)


class CallSize(NamedTuple):
    """What the limiter needs to know about a call before it is sent."""

    model: str
    input_tokens: int  # guessed
    max_output_tokens: int


@dataclass(frozen=True)
class ModelRequest:
    """An HTTP request that calls a model."""

    http: HttpRequest
    body: Json
    wire_format: WireFormat
    host: str
    host_and_port: str
    digest: str
    size: CallSize
    server_state: str | None  # that it names, so that the same request may rightly get another answer

    @property
    def model(self) -> str:
        return self.size.model

    @property
    def asks_for_prompt_caching(self) -> bool:
        has_a_mark = any(mark in self.http.body for mark in _CACHE_MARKS)
        return has_a_mark or at(self.body, "prompt_cache_options", "mode") == "explicit"

    @property
    def offers_tools(self) -> bool:
        return any(self.body.get(name) for name in _TOOL_FIELDS)


def may_call_a_model(method: str, url: str) -> bool:
    """Whether it is worth reading the request's body."""
    return bool(formats_for(method, urlsplit(url).path))


def recognise(request: HttpRequest) -> ModelRequest | None:
    """Gateways exist, so the path and the body decide, not the host."""
    path = urlsplit(request.url).path
    body = _json_object(request.body)
    for wire_format in formats_for(request.method, path):
        model = wire_format.requested_model(path, body)
        if model is not None:
            return _model_request(request, wire_format, model, body)
    return None


def _model_request(request: HttpRequest, wire_format: WireFormat, model: str, body: Json) -> ModelRequest:
    url = urlsplit(request.url)
    size = CallSize(
        model=model,
        input_tokens=len(request.body) // BYTES_PER_TOKEN,
        max_output_tokens=0 if wire_format.is_auxiliary else _max_output_tokens(body),
    )
    return ModelRequest(
        http=request,
        body=body,
        wire_format=wire_format,
        host=url.hostname or "",
        host_and_port=url.netloc.rpartition("@")[2],
        digest=request_digest(request, body),
        size=size,
        server_state=wire_format.server_state(model, body) or _server_state_in_any_format(request, model, body),
    )


def _server_state_in_any_format(request: HttpRequest, model: str, body: Json) -> str | None:
    if request.headers.get(GUARDRAIL_VERSION_HEADER) == "DRAFT":
        return "a draft guardrail"
    if "@preset/" in f"{model} {body.get('models')}":  # OpenRouter's, which may hold the prompt
        return "a preset"
    return "a file or a URL" if _REFERENCE.search(request.body) else None


def _json_object(content: bytes) -> Json:
    try:
        body = json.loads(content)
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}


def _max_output_tokens(body: Json) -> int:
    for keys in _OUTPUT_LIMITS:
        limit = at(body, *keys)
        if isinstance(limit, int) and limit > 0:
            return limit
    return DEFAULT_MAX_OUTPUT
