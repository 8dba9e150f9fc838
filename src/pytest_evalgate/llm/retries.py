"""How long to wait before another try."""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

from pytest_evalgate.llm.http import HttpResponse

MAX_TRIES = 3
FIRST_WAIT = 0.5  # seconds, as in the SDKs, whose own first retries these replace
FIRST_WAIT_AFTER_429 = 1.0


def retry_wait(response: HttpResponse, tries: int) -> float:
    """In seconds, after this many tries."""
    asked = _asked_wait(response)
    if asked is not None:
        return max(0.0, asked)
    first_wait = FIRST_WAIT_AFTER_429 if response.status == 429 else FIRST_WAIT
    return first_wait * max(tries, 1)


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
