"""Which requests may be answered from the response cache, and which responses may go into it."""

from collections.abc import Collection, Iterator

from pytest_evalgate.llm.attempt_state import AttemptState
from pytest_evalgate.llm.credentials import cacheable_headers
from pytest_evalgate.llm.http import HttpResponse
from pytest_evalgate.llm.providers.registry import PROVIDER_HOSTS
from pytest_evalgate.llm.providers.wire_format import ModelResponse
from pytest_evalgate.llm.reading import Reading, read_response
from pytest_evalgate.llm.request import ModelRequest
from pytest_evalgate.masking import holds_a_secret
from pytest_evalgate.store.cache import CachedResponse, ResponseCache


class Replay:
    """The response cache, with the rules for using it. With no cache, it finds and keeps nothing."""

    def __init__(self, cache: ResponseCache | None, extra_hosts: Collection[str] = ()) -> None:
        self._cache = cache
        self._hosts = {*PROVIDER_HOSTS, *extra_hosts}
        self._unlisted_hosts: set[str] = set()
        self._saw_a_mock = False

    def notes(self) -> Iterator[str]:
        for host in sorted(self._unlisted_hosts.copy()):
            yield f"Calls to {host} were metered but not replayed. If it holds no prompt, add it to replay_hosts."
        if self._saw_a_mock:
            yield "Some answers seem to come from a mock library, not over the network. They were not cached."

    def find(self, request: ModelRequest, state: AttemptState, slot: str) -> tuple[HttpResponse, Reading] | None:
        cache = self._cache
        key = state.cache_key
        if cache is None or key is None:
            return None
        if not self._is_listed(request):
            self._unlisted_hosts.add(request.host)
        if not self._is_replayable(request):
            return None
        cached = cache.get(key, slot)
        if cached:
            response = HttpResponse(cached.status, cached.body, cached.headers)
            reading = read_response(request.wire_format, response)
            if reading.outcome:
                return response, reading
            cache.delete(key, slot)  # format 1 also kept 200s that were no answer
        state.log.record_cache_miss(lambda: cache.has_any(key))
        return None

    def keep(
        self, request: ModelRequest, state: AttemptState, slot: str, response: HttpResponse, answer: ModelResponse
    ) -> None:
        if self._cache is None or state.cache_key is None or not self._is_replayable(request):
            return
        if response.from_a_mock:  # or it would later be served in place of the provider's
            self._saw_a_mock = True
            return
        # A stream may split a secret over several events, so the joined text is searched too.
        if holds_a_secret(response.body.decode(errors="replace")) or holds_a_secret(answer.all_text):
            return
        cached = CachedResponse(response.status, cacheable_headers(response.headers), response.body)
        self._cache.put(state.cache_key, slot, cached)

    def _is_listed(self, request: ModelRequest) -> bool:
        """Behind any other address may be the very prompt under test."""
        return request.host in self._hosts or request.host_and_port in self._hosts

    def _is_replayable(self, request: ModelRequest) -> bool:
        return self._is_listed(request) and not request.uses_server_state
