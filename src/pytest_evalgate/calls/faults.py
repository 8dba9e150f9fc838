"""What a failed model call means for the run."""

import json
from contextlib import suppress
from typing import NamedTuple

from pytest_evalgate.calls.answer import Answer
from pytest_evalgate.text import excerpt

TRIES = 3
LONGEST_WAIT = 60.0  # seconds

_SPEND_LIMITS = (b"spend_limit_reached", b"You have reached your specified", b"insufficient_quota", b"credit balance")
_BAD_KEY = (
    "Check the API key. A pull request from a fork or Dependabot has no secrets: "
    "a maintainer can push its commits to a branch of the repository."
)
_NO_CREDIT = "Raise the account's spend limit, or add credit."
_FATAL = {401: _BAD_KEY, 402: _NO_CREDIT, 403: _BAD_KEY, 404: "Check the model's name and the base URL."}


class Outage(Exception):
    """A URL target stayed out of reach."""


class Fault(NamedTuple):
    message: str
    transient: bool = False
    fatal: bool = False  # every further call would fail too
    pushback: bool = False  # the provider asks for fewer calls at once


def fault_in(answer: Answer, model: str) -> Fault:
    """Why an answer that isn't a complete 200 failed."""
    if answer.error:
        detail = excerpt(f"{type(answer.error).__name__}: {answer.error}", 200)
        return Fault(f"the call to {model} got no answer ({detail})", transient=True)
    if answer.status == 200:
        return Fault(f"the answer from {model} was cut short or unreadable", transient=True)
    fix = _NO_CREDIT if any(sign in answer.body for sign in _SPEND_LIMITS) else _FATAL.get(answer.status)
    message = f"the call to {model} got HTTP {answer.status}"
    # A provider may echo part of a refused key, which masking would not recognise.
    with suppress(ValueError, LookupError, TypeError):
        message += "" if answer.status == 401 else f" ({excerpt(json.loads(answer.body)['error']['message'], 200)})"
    if fix:
        return Fault(f"{message}. {fix}", fatal=True)
    transient = answer.status in (408, 409, 429) or answer.status >= 500
    transient &= answer.headers.get("x-should-retry") != "false"
    return Fault(message, transient, pushback=answer.status in (429, 503, 529))


def wait_before_retry(answer: Answer, tries: int) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, min(float(answer.headers[name]) * unit, LONGEST_WAIT))
    return (1.0 if answer.status == 429 else 0.2) * max(tries, 1)


def refusal(message: str) -> Answer:
    """Our own "no". Both SDKs raise on it at once, where an exception would be retried as a connection error."""
    body = json.dumps({"type": "error", "error": {"type": "evalgate_refused", "message": message}})
    return Answer(402, body.encode(), {"content-type": "application/json", "x-should-retry": "false"})
