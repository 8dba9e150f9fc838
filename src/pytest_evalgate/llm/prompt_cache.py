"""Ask Anthropic and OpenAI to cache a long system prompt that many calls share.

That changes the bill, but not the answers. Writing to that cache costs extra, so marking stops when the prompts turn
out not to be shared.
"""

import hashlib
import json
import re
import threading
from collections.abc import Collection, Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from pytest_evalgate.llm.providers.anthropic import AnthropicMessages
from pytest_evalgate.llm.providers.openai import OpenAIChat, OpenAIResponses
from pytest_evalgate.llm.providers.wire_format import Json, at
from pytest_evalgate.llm.request import ModelRequest

_OWN_HOST = re.compile(r"api\.anthropic\.com|(\w+\.)?api\.openai\.com")
_SIGNATURE_HEADERS = ("x-amz-date", "x-amz-content-sha256", "signature", "content-digest", "digest")
# Once a request uses the cache, these tools write their results to it too, which costs more than the mark saves.
_SERVER_TOOL = re.compile("web_search|web_fetch|code_execution|tool_search|advisor|mcp_toolset")
_GPT_VERSION = re.compile(r"\bgpt-(\d)(?:\.(\d+))?(?!\d)")
FIRST_GPT_WITH_MARKS = (5, 6)  # earlier ones cache by themselves, and refuse a mark
MAX_CRASHES_CURED = 3  # by leaving the mark out, before the mark is taken for their cause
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


APP_MARKS_TOO_LITTLE = (
    "The app does its own prompt caching, but not of its long system prompt, so each case pays for that prompt. "
    "Mark the system prompt too, and cases will share it."
)
NOT_IN_THE_CLOUDS = (
    "Signed requests, and Claude on Bedrock and Vertex, are not marked for prompt caching, so each case pays for the "
    "long system prompt. Mark it in the app, and cases will share it."
)
NOT_IN_INSTRUCTIONS = (
    "OpenAI's `instructions` can't be marked for prompt caching, so each case pays for that long prompt. "
    "Send it as a developer message, and cases will share it."
)


class Prefix(NamedTuple):
    """The tools and the system prompt, up to one of its blocks."""

    digest: str
    blocks: int


class _SystemPrompt(NamedTuple):
    """The blocks of a request's system prompt. They belong to `body`, which is a copy that may be changed."""

    body: Json
    blocks: list[Json]
    mark: Json
    before_them: str = ""  # text that is part of the prefix, but can't take a mark


class PromptCache:
    """Decides which requests get the mark. Any thread may use it."""

    def __init__(self, is_on: bool, extra_hosts: Collection[str]) -> None:
        self._is_on = is_on
        self._hosts = set(extra_hosts)
        self._lock = threading.Lock()
        self._seen: set[str] = set()
        self._marked: set[str] = set()
        self._unused: set[str] = set()
        self._rejections = 0
        self._notes: set[str] = set()
        self.crashes_cured = 0
        self.was_accepted = False  # a marked request has had an answer

    @property
    def is_rejected(self) -> bool:
        return self._rejections > 0 or (self.crashes_cured >= MAX_CRASHES_CURED and not self.was_accepted)

    def notes(self) -> Iterator[str]:
        if self.is_rejected:
            yield "The provider rejected the mark for prompt caching, so requests were sent as the app wrote them."
        yield from sorted(self._notes.copy())

    def mark(self, request: ModelRequest) -> bytes | None:
        """The body to send in place of the app's own, if the request gets the mark."""
        prompt = _system_prompt(request) if self._is_on and not self.is_rejected else None
        if prompt is None:
            return None
        prefixes = list(_long_prefixes(request, prompt))
        if not prefixes or not self._may_mark(request, prompt, prefixes):
            return None
        with self._lock:
            prefix = self._choose([prefix for prefix in prefixes if prefix.blocks])
        if prefix is None:
            return None
        prompt.blocks[prefix.blocks - 1] |= prompt.mark
        return json.dumps(prompt.body).encode()

    def _may_mark(self, request: ModelRequest, prompt: _SystemPrompt, prefixes: list[Prefix]) -> bool:
        """For a request with a long prompt. Where the user could save by marking it, a note says so."""
        is_signed = any(name in request.http.headers for name in _SIGNATURE_HEADERS)  # a mark would break that
        if request.asks_for_prompt_caching:  # the app does its own caching
            if not any(block.keys() & prompt.mark for block in prompt.blocks):
                self._notes.add(APP_MARKS_TOO_LITTLE)
        elif is_signed or request.wire_format.seller:
            self._notes.add(NOT_IN_THE_CLOUDS)
        elif not prefixes[-1].blocks:
            self._notes.add(NOT_IN_INSTRUCTIONS)
        elif _OWN_HOST.fullmatch(request.host) or not self._hosts.isdisjoint((request.host, request.host_and_port)):
            tools = request.body.get("tools") or ()
            has_server_tools = any(_SERVER_TOOL.match(str(at(tool, "type"))) for tool in tools)
            return not (has_server_tools and isinstance(request.wire_format, AnthropicMessages))
        return False

    def record_rejection(self) -> None:
        """Marking stops at once, before the calls that are waiting go out."""
        with self._lock:
            self._rejections += 1

    def take_back_rejection(self) -> None:
        """The request failed without the mark too."""
        with self._lock:
            self._rejections -= 1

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


def _system_prompt(request: ModelRequest) -> _SystemPrompt | None:
    """None for a format or a model that takes no mark."""
    body = dict(request.body)
    if isinstance(request.wire_format, AnthropicMessages):
        body["system"] = _as_blocks(body.get("system"), "text")
        return _SystemPrompt(body, body["system"], {"cache_control": {"type": "ephemeral"}})
    version = _GPT_VERSION.search(request.model)
    if version is None or (int(version[1]), int(version[2] or 0)) < FIRST_GPT_WITH_MARKS:
        return None
    if isinstance(request.wire_format, OpenAIChat):
        blocks = _blocks_of_first_messages(body, "messages", "text")
    elif isinstance(request.wire_format, OpenAIResponses):
        blocks = _blocks_of_first_messages(body, "input", "input_text")
    else:
        return None
    mark = {"prompt_cache_breakpoint": {"mode": "explicit"}}
    return _SystemPrompt(body, blocks, mark, before_them=str(body.get("instructions") or ""))


def _blocks_of_first_messages(body: Json, field: str, text_type: str) -> list[Json]:
    """Put copies of the leading system and developer messages into the body, and return their blocks."""
    messages = body.get(field)
    if not isinstance(messages, list):
        return []
    leading = takewhile(lambda message: at(message, "role") in ("system", "developer"), messages)
    copies = [message | {"content": _as_blocks(message.get("content"), text_type)} for message in leading]
    body[field] = [*copies, *messages[len(copies) :]]
    return [block for message in copies for block in message["content"]]


def _as_blocks(content: Any, text_type: str) -> list[Json]:
    if isinstance(content, str):
        return [{"type": text_type, "text": content}]
    if isinstance(content, list) and all(isinstance(block, dict) for block in content):
        return [dict(block) for block in content]
    return []


def _long_prefixes(request: ModelRequest, prompt: _SystemPrompt) -> Iterator[Prefix]:
    """The shortest first."""
    min_tokens = next(tokens for pattern, tokens in MIN_TOKENS if pattern.search(request.model))
    content = json.dumps([request.model, request.body.get("tools")], ensure_ascii=False).encode(errors="replace")
    for number, text in enumerate([prompt.before_them, *(str(block.get("text") or "") for block in prompt.blocks)]):
        content += text.encode(errors="replace")
        if text.strip() and len(content) / BYTES_PER_TOKEN >= min_tokens:
            yield Prefix(hashlib.sha256(content).hexdigest(), number)
