"""Recognise a model call among the app's HTTP requests."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

MODEL_PATHS = ("/v1/messages", "/chat/completions", "/responses")
PROVIDER_HOSTS = ("api.anthropic.com", "api.openai.com")
BYTES_PER_TOKEN = 3  # on the low side, so that guesses run high

_VERSION_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta")
_SERVER_STATE = ("previous_response_id", "conversation", "prompt", "container", "mcp_servers", "background")
# A key or type in the request that points at something kept elsewhere. Text inside a string has escaped quotes.
_REFERENCE = re.compile(
    rb'"(?:file_id|file_url|vector_store_ids|server_url|connector_id|skill_id)"\s*:\s*["\[]'
    rb'|"type"\s*:\s*"(?:item_reference|url)"|"image_url"\s*:\s*(?:\{[^{}]{0,80}?"url"\s*:\s*)?"http'
)


@dataclass(frozen=True)
class ModelRequest:
    model: str
    hosts: tuple[str, str]  # without and with the port
    digest: str
    size: int  # in tokens, guessed
    most_output: int
    stateful: bool
    cache_prefix: str | None  # set if the request asks for prompt caching


def recognise(url: str, headers: Mapping[str, str], content: bytes) -> ModelRequest | None:
    """Gateways exist, so the body decides, not the host."""
    try:
        body = json.loads(content)
    except ValueError:
        return None
    if not isinstance(body, dict) or not isinstance(body.get("model"), str) or not {"messages", "input"} & body.keys():
        return None
    address = urlsplit(url)
    versions = [headers.get(name, "") for name in _VERSION_HEADERS]
    limits = (body.get(name) for name in ("max_tokens", "max_completion_tokens", "max_output_tokens"))
    prefix = [body["model"], body.get("system"), body.get("tools")] if b'"cache_control"' in content else None
    return ModelRequest(
        model=body["model"],
        hosts=(address.hostname or "", address.netloc.rpartition("@")[2]),
        digest=hashlib.sha256(json.dumps([url, *versions]).encode() + content).hexdigest(),
        size=len(content) // BYTES_PER_TOKEN,
        most_output=next((limit for limit in limits if isinstance(limit, int)), 4096),
        stateful=any(body.get(name) for name in _SERVER_STATE) or bool(_REFERENCE.search(content)),
        cache_prefix=hashlib.sha256(json.dumps(prefix).encode()).hexdigest() if prefix else None,
    )
