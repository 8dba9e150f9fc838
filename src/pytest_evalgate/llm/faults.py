"""Why a model call got no answer, and what that means for the run."""

from typing import NamedTuple

from pytest_evalgate.gate.attempt import CallOutcome
from pytest_evalgate.llm.http import HttpResponse, ResponseTooLarge
from pytest_evalgate.llm.reading import Reading
from pytest_evalgate.masking import excerpt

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

    @property
    def may_be_excused(self) -> bool:
        return self.outcome != CallOutcome.FAILED


def abandoned(model: str) -> Fault:
    return Fault(f"the app stopped waiting for its call to {model}", CallOutcome.ABANDONED)


def fault_in(response: HttpResponse, reading: Reading, model: str) -> Fault:
    """For a response that holds no answer."""
    if response.error:
        return _fault_for_error(response.error, model)
    providers_words = ""
    if reading.error_message and response.status != 401:  # which may echo a part of the key that masking won't know
        providers_words = f" ({excerpt(reading.error_message, 200)})"
    if response.status == 200:
        return Fault(
            f"the response from {model} was cut short, or is no model's answer{providers_words}", transient=True
        )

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
    return Fault(message, transient=may_pass and not told_not_to_retry, overloaded=response.status in (429, 503, 529))


def _fault_for_error(error: Exception, model: str) -> Fault:
    cause = getattr(error, "reason", None) or error  # urllib3 wraps the last error of its own retries
    if type(cause).__name__ in _READ_TIMEOUTS:
        return Fault(f"the app's own timeout ended its call to {model}", CallOutcome.ABANDONED)
    detail = excerpt(f"{type(error).__name__}: {error}", 200)
    return Fault(
        f"the call to {model} got no answer ({detail})",
        transient=not isinstance(error, ResponseTooLarge),
        overloaded="Too many open files" in detail,
    )
