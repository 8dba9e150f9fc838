"""What a response holds: an answer, a refusal, or a fault.

A status of 200 proves nothing, since proxies send errors with it and streams break off. A `Fault` also says what
follows: try again, slow down, or stop the run.
"""

import json
import re
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from pytest_evalgate.gate.attempt import CallOutcome
from pytest_evalgate.llm.http import HttpResponse, ResponseTooLarge
from pytest_evalgate.llm.providers.wire_format import Json, ModelResponse, WireFormat, events_in, is_an_error
from pytest_evalgate.util.masking import excerpt

CLOSED_BY_THE_APP = "closed_by_the_app"  # ours, for a stream of which the app had read enough

_NORMAL = {
    "",
    "end_turn",
    "stop_sequence",
    "tool_use",
    "stop",
    "tool_calls",
    "function_call",
    "completed",
    "eos",
    "complete",
    "tool_call",
}
# A turn is paused when server tools reach their limit. Unless the app goes on, the answer is as unfinished.
_TOKEN_LIMITS = {
    "max_tokens",
    "length",
    "max_output_tokens",
    "model_length",
    "model_context_window_exceeded",
    "pause_turn",
}


def is_abnormal(stop_reason: str) -> bool:
    return stop_reason.lower() not in _NORMAL


def is_token_limit(stop_reason: str) -> bool:
    return stop_reason.lower() in _TOKEN_LIMITS


CONTENT_POLICY = "content_filter"  # the stop reason that we give to a refusal that came as an error

_REFUSAL_CODE = re.compile(r"content_filter\b|(content|bio|cyber)_policy|policy_?violation", re.IGNORECASE)
_REFUSAL_MESSAGE = re.compile(
    r"content (filtering |management )?policy|ContentPolicyViolation|violat\w+ (\w+ )?usage polic", re.IGNORECASE
)
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Reading(NamedTuple):
    """A response, as far as it could be read."""

    answer: ModelResponse
    outcome: CallOutcome | None = None  # answered or refused; None if there is no whole answer
    error_message: str = ""  # in the provider's words
    error_code: str = ""  # and its code, type and status
    is_no_model_call: bool = False  # the app's own service answered, on a path that a provider uses too


def read_response(wire_format: WireFormat, response: HttpResponse) -> Reading:
    if wire_format.is_from_another_service(response):
        return Reading(ModelResponse(), is_no_model_call=True)
    if response.status != 200:
        return _reading_of_error(response.status, ModelResponse(), _parse_error(response.body))
    try:
        body = wire_format.body_of(response)
        answer = wire_format.read(body.json)
    except _MALFORMED:
        return _reading_of_error(response.status, ModelResponse(), _parse_error(response.body))
    if body.complete:
        return Reading(answer, CallOutcome.ANSWERED)
    return _reading_of_error(response.status, answer, body.json)


# The events that a stream may begin with before the model has written anything.
_OPENING_EVENTS = {
    *("message_start", "ping", "keepalive", "messageStart", "message-start"),
    *("response.created", "response.queued", "response.in_progress"),
    *("interaction.created", "interaction.status_update"),
}


def how_a_stream_opens(so_far: HttpResponse) -> Literal["not yet", "with content", "with an error"]:
    with suppress(*_MALFORMED):
        for event in events_in(so_far):
            if is_an_error(event) or event.get("type") == "response.failed":
                return "with an error"
            if not _is_an_opening(event):
                return "with content"
        return "not yet"
    return "with content"


def _is_an_opening(event: Json) -> bool:
    if "choices" not in event:
        return (event.get("type") or event.get("event_type")) in _OPENING_EVENTS
    deltas = [choice.get("delta") or {} for choice in event["choices"]]
    return not any(value for delta in deltas for name, value in delta.items() if name != "role")


def _parse_error(content: bytes) -> Json:
    try:
        body = json.loads(content)
    except _MALFORMED:
        return {}
    if isinstance(body, list) and body:  # Gemini's stream
        body = body[0]
    return body if isinstance(body, dict) else {}


def _reading_of_error(status: int, partial_answer: ModelResponse, body: Json) -> Reading:
    error: Any = body.get("error") or body.get("errors") or body
    if isinstance(error, list):
        error = error[0]
    if not isinstance(error, dict):
        error = {"message": error}
    message = str(error.get("message") or error.get("Message") or "")
    if _is_a_refusal(status, error, message):
        refusal = ModelResponse(partial_answer.model, tokens=partial_answer.tokens, stop_reason=CONTENT_POLICY)
        return Reading(refusal, CallOutcome.REFUSED, message)
    return Reading(partial_answer, None, message, " ".join(str(error.get(key)) for key in ("code", "type", "status")))


def _is_a_refusal(status: int, error: Json, message: str) -> bool:
    if _REFUSAL_CODE.search(f"{error.get('code')} {error.get('type')}"):
        return True
    if status == 403:  # OpenRouter's. Other 403s that speak of a policy are about the account.
        return "requires moderation" in message
    # With any other status, such words may mean that the filter itself is down.
    return status in (200, 400) and bool(_REFUSAL_MESSAGE.search(message))


BAD_REQUEST_STATUSES = (400, 413, 422)
TRANSIENT_STATUSES = (408, 409, 424, 429)  # besides 5xx; Bedrock sends 424 when the model fails

# The client gave up waiting for the response, after a time that the app chose.
_READ_TIMEOUTS = ("ReadTimeout", "ReadTimeoutError", "SocketTimeoutError")
_SPEND_LIMIT_SIGNS = (
    b"spend_limit_reached",
    b"You have reached your specified",
    b"insufficient_quota",
    b"credit balance",
    b"credit_balance_exhausted",
    b"organization_usage_limit_exceeded",
    b"_spend_limit_exceeded",
)
_RATE_LIMIT_CODE = re.compile(r"rate_?limit|throttl|too_?many_?requests|resource_?exhausted|\b429\b", re.IGNORECASE)
_BAD_KEY_SIGNS = (b"API_KEY_INVALID", b"API key not valid")  # Gemini's come with status 400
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
    outcome: CallOutcome = CallOutcome.FAILED
    transient: bool = False  # another try may succeed
    fatal: bool = False  # every further call would fail too
    overloaded: bool = False  # there should be fewer calls at once
    is_a_rate_limit: bool = False  # the whole run should wait

    @property
    def may_be_excused(self) -> bool:
        return self.outcome != CallOutcome.FAILED


def abandoned(model: str) -> Fault:
    return Fault(f"the app stopped waiting for its call to {model}", CallOutcome.ABANDONED)


def fault_in(response: HttpResponse, reading: Reading, model: str) -> Fault:
    """Why a response holds no answer, and what follows from that."""
    if response.error:
        return _fault_for_error(response.error, model)
    providers_words = ""
    if reading.error_message and response.status != 401:  # which may echo a part of the key that masking won't know
        providers_words = f" ({excerpt(reading.error_message, 200)})"
    if response.status == 200:
        return _fault_inside_a_200(reading, model, providers_words)
    message = f"the call to {model} got HTTP {response.status}{providers_words}"
    if any(sign in response.body for sign in _SPEND_LIMIT_SIGNS):
        return Fault(f"{message}. {_ADD_CREDIT}", fatal=True)
    if any(sign in response.body for sign in _BAD_KEY_SIGNS):
        return Fault(f"{message}. {_CHECK_THE_KEY}", fatal=True)
    if response.status in _FIX_BY_STATUS:
        return Fault(f"{message}. {_FIX_BY_STATUS[response.status]}", fatal=True)
    is_over_bedrock_quota = "QuotaExceeded" in response.headers.get("x-amzn-errortype", "")  # with status 400
    if response.status in BAD_REQUEST_STATUSES and not is_over_bedrock_quota:
        return Fault(message, CallOutcome.REJECTED)
    may_pass = response.status in TRANSIENT_STATUSES or response.status >= 500 or is_over_bedrock_quota
    told_not_to_retry = response.headers.get("x-should-retry") == "false"
    transient = may_pass and not told_not_to_retry
    overloaded = response.status in (429, 503, 529)
    return Fault(
        message, transient=transient, overloaded=overloaded, is_a_rate_limit=transient and response.status == 429
    )


def _fault_inside_a_200(reading: Reading, model: str, providers_words: str) -> Fault:
    """A stream has sent its status by the time that the provider turns it away."""
    if any(sign.decode() in f"{reading.error_code} {reading.error_message}" for sign in _SPEND_LIMIT_SIGNS):
        return Fault(f"the call to {model} was turned away{providers_words}. {_ADD_CREDIT}", fatal=True)
    if _RATE_LIMIT_CODE.search(reading.error_code):
        message = f"the call to {model} met a rate limit{providers_words}"
        return Fault(message, transient=True, overloaded=True, is_a_rate_limit=True)
    message = f"the response from {model} was cut short, or is no model's answer{providers_words}"
    return Fault(message, transient=True, overloaded="overloaded" in reading.error_code)


def _fault_for_error(error: Exception, model: str) -> Fault:
    cause = getattr(error, "reason", None) or error  # urllib3 wraps the last error of its own retries
    if type(cause).__name__ in _READ_TIMEOUTS or type(error) is TimeoutError:  # urllib wraps only a failure to connect
        return Fault(f"the app's own timeout ended its call to {model}", CallOutcome.ABANDONED)
    detail = excerpt(f"{type(error).__name__}: {error}", 200)
    return Fault(
        f"the call to {model} got no answer ({detail})",
        transient=not isinstance(error, ResponseTooLarge),
        overloaded="Too many open files" in detail,
    )
