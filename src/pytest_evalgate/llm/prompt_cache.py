"""Ask Anthropic to cache a long system prompt that many calls share.

That changes the bill, but not the answers. Writing to that cache costs extra, so marking stops when the prompts turn
out not to be shared.
"""

import hashlib
import json
import re
import threading
from collections.abc import Collection, Iterator
from typing import NamedTuple

from pytest_evalgate.llm.providers.anthropic import AnthropicMessages
from pytest_evalgate.llm.providers.wire_format import Json
from pytest_evalgate.llm.request import ModelRequest

ANTHROPIC_HOST = "api.anthropic.com"
BYTES_PER_TOKEN = 3.5  # a mark on too short a prompt costs nothing but the wait for the first call

# The provider caches no shorter prefix. The first pattern that the model's name fits applies.
MIN_TOKENS = (
    (re.compile(r"(haiku|opus)-4[-.][56]"), 4_096),
    (re.compile(r"opus-4[-.]7|3([-.]5)?-haiku"), 2_048),
    (re.compile(r"(haiku|sonnet)-5[-.]5|opus-5|fable|mythos"), 512),
    (re.compile(""), 1_024),
)

# A write costs a quarter more, so only this many prefixes may have been marked and never used again.
MAX_UNUSED_GUESSES = 2  # for one that no call has had before
MAX_UNUSED = 6  # for one that has come a second time


class Prefix(NamedTuple):
    """The tools and the system prompt, up to one of its blocks."""

    digest: str
    blocks: int


class PromptCache:
    """Decides which requests get the mark. Any thread may use it."""

    def __init__(self, is_on: bool, extra_hosts: Collection[str]) -> None:
        self._is_on = is_on
        self._hosts = {ANTHROPIC_HOST, *extra_hosts}
        self._lock = threading.Lock()
        self._seen: set[str] = set()
        self._marked: set[str] = set()
        self._unused: set[str] = set()
        self._rejections = 0
        self._app_caches_too_little = False
        self.was_accepted = False  # a marked request has had an answer

    @property
    def is_rejected(self) -> bool:
        return self._rejections > 0

    def notes(self) -> Iterator[str]:
        if self.is_rejected:
            yield "The provider rejected the mark for prompt caching, so requests were sent as the app wrote them."
        if self._app_caches_too_little:
            yield (
                "The app sets cache_control, but not on its long system prompt, so each case pays for that prompt. "
                "Mark the system prompt too, and cases will share it."
            )

    def mark(self, request: ModelRequest) -> bytes | None:
        """The body to send in place of the app's own, if the request gets the mark."""
        if not self._applies_to(request):
            return None
        blocks = _system_blocks(request.body)
        if request.asks_for_prompt_caching:  # the app does its own caching
            if not any("cache_control" in block for block in blocks) and any(_long_prefixes(request, blocks)):
                self._app_caches_too_little = True
            return None
        with self._lock:
            prefix = self._choose(list(_long_prefixes(request, blocks)))
        if prefix is None:
            return None
        blocks[prefix.blocks - 1] = blocks[prefix.blocks - 1] | {"cache_control": {"type": "ephemeral"}}
        return json.dumps(request.body | {"system": blocks}).encode()

    def record_rejection(self) -> None:
        """Marking stops at once, before the calls that are waiting go out."""
        with self._lock:
            self._rejections += 1

    def take_back_rejection(self) -> None:
        """The request failed without the mark too."""
        with self._lock:
            self._rejections -= 1

    def _applies_to(self, request: ModelRequest) -> bool:
        if not self._is_on or self.is_rejected or request.wire_format.name != AnthropicMessages.name:
            return False
        return request.host in self._hosts or request.host_and_port in self._hosts

    def _choose(self, prefixes: list[Prefix]) -> Prefix | None:
        """The longest that has come before, since a last block may hold the date or retrieved text."""
        if not prefixes:
            return None
        repeated = [prefix for prefix in prefixes if prefix.digest in self._seen]
        self._seen.update(prefix.digest for prefix in prefixes)
        chosen = (repeated or prefixes)[-1]

        if chosen.digest in self._marked:
            self._unused.discard(chosen.digest)
            return chosen
        if len(self._unused) >= (MAX_UNUSED if repeated else MAX_UNUSED_GUESSES):
            return None
        self._marked.add(chosen.digest)
        self._unused.add(chosen.digest)
        return chosen


def _system_blocks(body: Json) -> list[Json]:
    system = body.get("system")
    if isinstance(system, str):
        return [{"type": "text", "text": system}]
    if isinstance(system, list) and all(isinstance(block, dict) for block in system):
        return list(system)
    return []


def _long_prefixes(request: ModelRequest, blocks: list[Json]) -> Iterator[Prefix]:
    """The shortest first."""
    min_tokens = next(tokens for pattern, tokens in MIN_TOKENS if pattern.search(request.model))
    content = json.dumps([request.model, request.body.get("tools")], ensure_ascii=False).encode(errors="replace")
    for number, block in enumerate(blocks, 1):
        text = str(block.get("text") or "")
        content += text.encode(errors="replace")
        if text.strip() and len(content) / BYTES_PER_TOKEN >= min_tokens:
            yield Prefix(hashlib.sha256(content).hexdigest(), number)
