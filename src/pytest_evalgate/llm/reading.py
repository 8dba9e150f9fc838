"""What a response holds: an answer, a refusal, a part of an answer, or an error."""

import json
import re
from typing import Any, NamedTuple

from pytest_evalgate.gate.attempt import CallOutcome
from pytest_evalgate.llm.http import HttpResponse
from pytest_evalgate.llm.providers.wire_format import Json, ModelResponse, WireFormat

CONTENT_POLICY = "content_filter"  # the stop reason that we give to a refusal that came as an error

_REFUSAL_CODE = re.compile(r"content_filter\b|content_policy|policy_?violation", re.IGNORECASE)
_REFUSAL_MESSAGE = re.compile(
    r"content (filtering |management )?policy|ContentPolicyViolation|violat\w+ (\w+ )?usage polic", re.IGNORECASE
)
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Reading(NamedTuple):
    """A response, as far as it could be read."""

    answer: ModelResponse
    outcome: CallOutcome | None = None  # answered or refused; None if there is no whole answer
    error_message: str = ""  # in the provider's words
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


def _parse_error(content: bytes) -> Json:
    try:
        body = json.loads(content)
    except _MALFORMED:
        return {}
    if isinstance(body, list) and body:  # Gemini's stream
        body = body[0]
    return body if isinstance(body, dict) else {}


def _reading_of_error(status: int, partial_answer: ModelResponse, body: Json) -> Reading:
    error: Any = body.get("error") or body
    if not isinstance(error, dict):
        error = {"message": error}
    message = str(error.get("message") or error.get("Message") or "")
    if _is_a_refusal(status, error, message):
        refusal = ModelResponse(partial_answer.model, tokens=partial_answer.tokens, stop_reason=CONTENT_POLICY)
        return Reading(refusal, CallOutcome.REFUSED, message)
    return Reading(partial_answer, None, message)


def _is_a_refusal(status: int, error: Json, message: str) -> bool:
    if _REFUSAL_CODE.search(f"{error.get('code')} {error.get('type')}"):
        return True
    if status == 403:  # OpenRouter's. Other 403s that speak of a policy are about the account.
        return "requires moderation" in message
    # With any other status, such words may mean that the filter itself is down.
    return status in (200, 400) and bool(_REFUSAL_MESSAGE.search(message))
