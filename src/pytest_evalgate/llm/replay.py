"""Which requests may be answered from the response cache, and which responses may go into it.

Replay is safe only if the request alone decides the answer. So unknown hosts, which may hold the prompt under test, and
requests that refer to state at the provider are always live.
"""

import datetime
import json
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from pytest_evalgate.llm.attempt import AttemptState
from pytest_evalgate.llm.credentials import cacheable_headers
from pytest_evalgate.llm.http import HttpResponse
from pytest_evalgate.llm.providers.registry import is_providers_own_host
from pytest_evalgate.llm.providers.wire_format import ModelResponse
from pytest_evalgate.llm.request import ModelRequest, format_1_digest
from pytest_evalgate.llm.response import Reading, read_response
from pytest_evalgate.store.database import CachedResponse, ResponseCache, attempt_key
from pytest_evalgate.util.masking import holds_a_secret

# OpenAI pads each event with random letters to hide its length. They would be most of a compressed stream.
_PADDING = re.compile(rb'"obfuscation": ?"\w*"')


HOLDS_THE_DATE = (
    "Some prompts hold today's date, so they won't be replayed tomorrow. To replay them, give the app a fixed date "
    "while evals run."
)


class Replayed(NamedTuple):
    """A response from the cache."""

    response: HttpResponse
    reading: Reading
    seconds: float | None  # that it added to its attempt when it was live


class _Place(NamedTuple):
    """Where in the cache a response belongs."""

    key: str
    slot: str


class Replay:
    """The response cache, with the rules for using it. With no cache, it finds and keeps nothing."""

    def __init__(self, cache: ResponseCache | None, epoch: str, extra_hosts: Collection[str]) -> None:
        self._cache = cache
        self._shared_key = attempt_key(f"{epoch} shared", "", 0)
        self._extra_hosts = set(extra_hosts)
        self._unlisted_hosts: set[str] = set()
        self._reasons_not_to: set[str] = set()
        self._today = _as_prompts_write(datetime.date.today())

    def notes(self) -> Iterator[str]:
        hosts = sorted(self._unlisted_hosts.copy())
        if hosts:
            yield (
                f"Calls to {', '.join(hosts)} were metered but not replayed. To replay them, set "
                f"replay_hosts = {json.dumps(sorted({*hosts, *self._extra_hosts}))}. Don't if it holds your prompt."
            )
        yield from sorted(self._reasons_not_to.copy())

    def find(self, request: ModelRequest, state: AttemptState | None, slot: str) -> Replayed | None:
        cache = self._cache
        if cache is None:
            return None
        if request.server_state == "previous_interaction_id" and state and state.cache_key:
            cache.delete_attempt(state.cache_key)  # the id is from an earlier response, and may last only a day
        place = self._place_for(request, state, slot)
        if place is None:
            return None
        for slot_name in _slot_names(request, place.slot):
            cached = cache.get(place.key, slot_name)
            if cached is None:
                continue
            response = HttpResponse(cached.status, cached.body, cached.headers)
            reading = read_response(request.wire_format, response)
            if reading.outcome and not reading.answer.expires_soon:
                return Replayed(response, reading, cached.seconds)
            cache.delete(place.key, slot_name)  # earlier releases kept these
        # Only the first miss asks, since after it the cache holds this run's own responses.
        if state and state.log.had_cached_responses is None and not request.wire_format.is_deterministic:
            state.log.had_cached_responses = cache.has_any(place.key)
        return None

    def keep(
        self,
        request: ModelRequest,
        state: AttemptState | None,
        slot: str,
        response: HttpResponse,
        answer: ModelResponse,
        seconds: float,
    ) -> None:
        if self._cache is None:
            return
        if not self._is_listed(request):
            self._unlisted_hosts.add(request.host)
            return
        reason = _reason_not_to_keep(request, response, answer)
        if reason:
            self._reasons_not_to.add(reason)
            return
        if any(date in request.http.body for date in self._today):
            self._reasons_not_to.add(HOLDS_THE_DATE)
        place = self._place_for(request, state, slot)
        if place is None:
            return
        # A stream may split a secret over several events, so the joined text is searched too.
        if holds_a_secret(response.body.decode(errors="replace")) or holds_a_secret(answer.all_text):
            return
        body = response.body
        if "event-stream" in response.content_type:
            body = _PADDING.sub(b'"obfuscation":""', body)
        cached = CachedResponse(response.status, cacheable_headers(response.headers), body, seconds)
        self._cache.put(place.key, place.slot, cached)

    def _is_listed(self, request: ModelRequest) -> bool:
        """Behind any other address may be the very prompt under test."""
        listed_by_user = request.host in self._extra_hosts or request.host_and_port in self._extra_hosts
        return listed_by_user or is_providers_own_host(request.host)

    def _place_for(self, request: ModelRequest, state: AttemptState | None, slot: str) -> _Place | None:
        """None for a request that is never replayed."""
        if request.server_state or not self._is_listed(request):
            return None
        if request.wire_format.is_deterministic:  # an index is built by whichever attempt comes first, or by none
            return _Place(self._shared_key, f"{request.digest}.0")
        if state is None or state.cache_key is None:
            return None
        return _Place(state.cache_key, slot)


def _reason_not_to_keep(request: ModelRequest, response: HttpResponse, answer: ModelResponse) -> str | None:
    if request.server_state:
        return (
            f"Calls that use {request.server_state} can't be replayed, as the provider holds part of their input. "
            "To replay them, send all of it in each request."
        )
    if response.from_a_mock:  # cached, it would later be served as the provider's answer
        return "Some answers seem to come from a mock library, not over the network. They were not cached."
    if answer.expires_soon:
        return "Answers that hold a container or another short-lived handle are not cached, as it would expire."
    return None


def _as_prompts_write(date: datetime.date) -> list[bytes]:
    forms = [f"{date}", f"{date:%B} {date.day}, {date.year}", f"{date:%B %d, %Y}", f"{date.day} {date:%B %Y}"]
    return [form.encode() for form in forms]


def _slot_names(request: ModelRequest, slot: str) -> Iterator[str]:
    yield slot
    in_format_1 = slot.replace(request.digest, format_1_digest(request.http))
    if in_format_1 != slot:
        yield in_format_1
