"""Whether to try a request again, and after how long.

Model calls and URL targets both go by these rules. Every count here has a limit, so no retry loop can go on for ever.
"""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

from pytest_evalgate.llm.http import HttpResponse

MAX_TRIES = 3
MAX_FREE_TRIES = 10  # that don't count, as the run's own other calls made them fail
FIRST_WAIT = 0.5  # seconds, as in the SDKs, whose own first retries these replace
FIRST_WAIT_AFTER_429 = 1.0


class Retries:
    """Counts the tries of one request."""

    def __init__(self, max_tries: int = MAX_TRIES) -> None:
        self.tries = 0  # that failed
        self._max_tries = max_tries
        self._free_tries = MAX_FREE_TRIES

    @property
    def is_last_retry(self) -> bool:
        """Whether the next try is the last one, and not also the first."""
        return 0 < self.tries == self._max_tries - 1

    def wait_after(self, response: HttpResponse, is_our_doing: bool = False) -> float | None:
        """Count a try that may succeed later. Returns the seconds to wait, or None if there is to be no other try."""
        if is_our_doing and self._free_tries:
            self._free_tries -= 1
        else:
            self.tries += 1
        if self.tries >= self._max_tries:
            return None

        asked = _asked_wait(response)
        if asked is not None:
            return max(0.0, asked)
        first_wait = FIRST_WAIT_AFTER_429 if response.status == 429 else FIRST_WAIT
        return first_wait * max(self.tries, 1)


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
    return None
