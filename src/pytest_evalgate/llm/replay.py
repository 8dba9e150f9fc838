"""Which requests may be answered from the response cache, and which responses may go into it."""

from collections.abc import Collection

from pytest_evalgate.llm.attempt_state import AttemptState
from pytest_evalgate.llm.http import HttpResponse
from pytest_evalgate.llm.providers.registry import PROVIDER_HOSTS
from pytest_evalgate.llm.providers.wire_format import ModelResponse
from pytest_evalgate.llm.request import ModelRequest
from pytest_evalgate.masking import mask
from pytest_evalgate.store.cache import CachedResponse, ResponseCache


class Replay:
    """The response cache, with the rules for using it. With no cache, it finds and keeps nothing."""

    def __init__(self, cache: ResponseCache | None, extra_hosts: Collection[str] = ()) -> None:
        self._cache = cache
        self._hosts = {*PROVIDER_HOSTS, *extra_hosts}
        self._skipped_hosts: set[str] = set()

    @property
    def skipped_hosts(self) -> list[str]:
        """The hosts whose calls would have been replayed if they were listed."""
        return sorted(self._skipped_hosts.copy())

    def find(self, request: ModelRequest, attempt: AttemptState, slot: str) -> HttpResponse | None:
        cache = self._cache
        key = attempt.cache_key
        if cache is None or key is None:
            return None
        if not self._is_listed(request):
            self._skipped_hosts.add(request.host)
        if not self._is_replayable(request):
            return None
        cached = cache.get(key, slot)
        if cached is None:
            attempt.record_cache_miss(lambda: cache.has_any(key))
            return None
        return HttpResponse(200, cached.body, {"content-type": cached.content_type})

    def keep(
        self, request: ModelRequest, attempt: AttemptState, slot: str, response: HttpResponse, answer: ModelResponse
    ) -> None:
        if self._cache is None or attempt.cache_key is None or not self._is_replayable(request):
            return
        if not _holds_a_secret(response, answer):
            self._cache.put(attempt.cache_key, slot, CachedResponse(response.content_type, response.body))

    def _is_listed(self, request: ModelRequest) -> bool:
        """Behind any other address may be the very prompt under test."""
        return request.host in self._hosts or request.host_and_port in self._hosts

    def _is_replayable(self, request: ModelRequest) -> bool:
        return self._is_listed(request) and not request.uses_server_state


def _holds_a_secret(response: HttpResponse, answer: ModelResponse) -> bool:
    """A stream may split a secret over several events, so the joined text is searched too."""
    text = response.body.decode(errors="replace") + answer.all_text
    return mask(text) != text
