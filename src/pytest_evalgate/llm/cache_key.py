"""A request's digest: the same for requests that should get the same answer.

The cache holds these, so a request must keep its digest in every release.
"""

import hashlib
import json
import re

from pytest_evalgate.llm.http import HttpRequest
from pytest_evalgate.llm.providers.wire_format import Json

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
