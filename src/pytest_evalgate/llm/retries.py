"""Whether to try a request again, and after how long.

A request gets three tries of its own. A rate limit is different, since it is about the whole run: everything waits
together, and the run gives up only after a long time with no answer. No loop here can go on for ever.
"""

import math
import re
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime

from pytest_evalgate.llm.http import HttpResponse

MAX_TRIES = 3
FIRST_WAIT = 0.5  # seconds, as in the SDKs, whose own first retries these replace
FIRST_WAIT_AFTER_429 = 1.0
LONGEST_BACKOFF = 20.0
PATIENCE = 90.0  # seconds of rate limits with no answer; most quotas are per minute

# Gemini gives the wait in a field of the body, and others in their message.
_WAIT_IN_THE_BODY = re.compile(
    rb'(?:"retryDelay"\s*:\s*"|try again in |retry after |retry in )(\d{1,9}(?:\.\d+)?) ?(ms|s)', re.IGNORECASE
)


class Retries:
    """Counts the tries of one request."""

    def __init__(self, max_tries: int = MAX_TRIES) -> None:
        self.tries = 0  # that failed
        self._max_tries = max_tries

    @property
    def is_last_retry(self) -> bool:
        """Whether the next try is the last one, and not also the first."""
        return 0 < self.tries == self._max_tries - 1

    def wait_after(self, response: HttpResponse) -> float | None:
        """Count a try that may succeed later. Returns the seconds to wait, or None if there is to be no other try."""
        self.tries += 1
        if self.tries >= self._max_tries:
            return None

        asked = _asked_wait(response)
        if asked is not None:
            return max(0.0, asked)
        first_wait = FIRST_WAIT_AFTER_429 if response.status == 429 else FIRST_WAIT
        return first_wait * self.tries


class Backoff:
    """The one pause that the whole run takes after a rate limit. Any thread may use it."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._until = -math.inf
        self._began = -math.inf
        self._limited_since: dict[str, float] = {}  # by model, each of which has its own quota
        self._pauses: Counter[str] = Counter()

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._until - self._clock())

    def record_answer(self, model: str) -> None:
        with self._lock:
            self._limited_since.pop(model, None)
            self._pauses.pop(model, None)

    def record_rate_limit(self, model: str, response: HttpResponse, sent: float) -> bool:
        """Returns False once it is time to give up."""
        with self._lock:
            now = self._clock()
            give_up_at = self._limited_since.setdefault(model, now) + PATIENCE
            asked = _asked_wait(response)
            seconds = asked or 0.0
            if sent > self._began:  # the other calls of one burst only join its pause
                self._began = now
                if asked is None or self._pauses[model]:
                    doubled = FIRST_WAIT_AFTER_429 * 2 ** min(self._pauses[model], 10)
                    seconds = max(seconds, min(doubled, LONGEST_BACKOFF, give_up_at - now))
                self._pauses[model] += 1
            if now >= give_up_at:
                return False
            self._until = max(self._until, now + seconds)
            return True


def wait_is_too_long(response: HttpResponse, timeout: float) -> str:
    """The end of a message, if the server asks for a longer wait than a whole attempt may take."""
    asked = _asked_wait(response)
    if asked is None or asked <= timeout:
        return ""
    return f", with a request to wait {asked:,.0f} s. That is longer than `timeout`, so run again later."


def _asked_wait(response: HttpResponse) -> float | None:
    with suppress(KeyError, ValueError):
        return float(response.headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(response.headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(response.headers["retry-after"]).timestamp() - time.time()
    in_the_body = _WAIT_IN_THE_BODY.search(response.body[-5_000:])
    if in_the_body:
        return float(in_the_body[1]) / (1000 if in_the_body[2] == b"ms" else 1)
    return None
