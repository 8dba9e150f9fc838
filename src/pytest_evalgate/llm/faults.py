"""What a failed model call means for the run, and when to try it again."""

import json
from contextlib import suppress
from typing import NamedTuple

from pytest_evalgate.llm.http import HttpResponse
from pytest_evalgate.masking import excerpt

MAX_TRIES = 3
MAX_RETRY_WAIT = 60.0  # seconds

_SPEND_LIMIT_SIGNS = (
    b"spend_limit_reached",
    b"You have reached your specified",
    b"insufficient_quota",
    b"credit balance",
)
_CHECK_THE_KEY = (
    "Check the API key. A pull request from a fork or Dependabot has no secrets: "
    "a maintainer can push its commits to a branch of the repository."
)
_ADD_CREDIT = "Raise the account's spend limit, or add credit."
_FIX_BY_STATUS = {
    401: _CHECK_THE_KEY,
    402: _ADD_CREDIT,
    403: _CHECK_THE_KEY,
    404: "Check the model's name and the base URL.",
}


class Fault(NamedTuple):
    """Why a model call got no whole answer."""

    message: str
    transient: bool = False  # another try may succeed
    fatal: bool = False  # every further call would fail too
    overloaded: bool = False  # the provider asks for fewer calls at once


def fault_in(response: HttpResponse, model: str) -> Fault:
    """For any response but a complete 200."""
    if response.error:
        detail = excerpt(f"{type(response.error).__name__}: {response.error}", 200)
        return Fault(f"the call to {model} got no answer ({detail})", transient=True)
    if response.status == 200:
        return Fault(f"the answer from {model} was cut short or unreadable", transient=True)

    message = f"the call to {model} got HTTP {response.status}{_providers_words(response)}"
    if any(sign in response.body for sign in _SPEND_LIMIT_SIGNS):
        return Fault(f"{message}. {_ADD_CREDIT}", fatal=True)
    if response.status in _FIX_BY_STATUS:
        return Fault(f"{message}. {_FIX_BY_STATUS[response.status]}", fatal=True)
    may_pass = response.status in (408, 409, 429) or response.status >= 500
    told_not_to_retry = response.headers.get("x-should-retry") == "false"
    return Fault(message, transient=may_pass and not told_not_to_retry, overloaded=response.status in (429, 503, 529))


def _providers_words(response: HttpResponse) -> str:
    if response.status == 401:  # it may echo part of the key, which masking would not recognise
        return ""
    try:
        return f" ({excerpt(json.loads(response.body)['error']['message'], 200)})"
    except (ValueError, LookupError, TypeError):
        return ""


def retry_wait(response: HttpResponse, tries: int) -> float:
    """The seconds to wait after this many tries."""
    for header, seconds_per_unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            asked = float(response.headers[header]) * seconds_per_unit
            return max(0.0, min(asked, MAX_RETRY_WAIT))
    first_wait = 1.0 if response.status == 429 else 0.2
    return first_wait * max(tries, 1)


def refusal(message: str) -> HttpResponse:
    """Our own "no". The SDKs raise on it at once, where they would retry an exception as a connection error."""
    body = json.dumps({"type": "error", "error": {"type": "evalgate_refused", "message": message}})
    return HttpResponse(402, body.encode(), {"content-type": "application/json", "x-should-retry": "false"})
