"""What a response holds: an answer, a refusal, a part of an answer, or an error."""

import json
import re
from typing import Any, NamedTuple

from pytest_evalgate.gate.attempt import CallOutcome
from pytest_evalgate.llm.http import HttpResponse
from pytest_evalgate.llm.providers.wire_format import Json, ModelResponse, WireFormat

CONTENT_POLICY = "content_filter"  # the stop reason that we give to a refusal that came as an error

_CONTENT_POLICY_SIGNS = re.compile(
    r"content_filter\b|content[_ ](?:filtering |management )?policy|policy_?violation|violat\w+ (?:\w+ )?usage polic"
    r"|requires moderation",
    re.IGNORECASE,
)
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Reading(NamedTuple):
    """A response, as far as it could be read."""

    answer: ModelResponse
    outcome: CallOutcome | None = None  # answered or refused; None if there is no whole answer
    error_message: str = ""  # in the provider's words


def read_response(wire_format: WireFormat, response: HttpResponse) -> Reading:
    if response.status != 200:
        return _reading_of_error(ModelResponse(), _parse_error(response.body))
    try:
        body = wire_format.body_of(response)
        answer = wire_format.read(body.json)
    except _MALFORMED:
        return _reading_of_error(ModelResponse(), _parse_error(response.body))
    if body.complete:
        return Reading(answer, CallOutcome.ANSWERED)
    return _reading_of_error(answer, body.json)


def _parse_error(content: bytes) -> Json:
    try:
        body = json.loads(content)
    except _MALFORMED:
        return {}
    return body if isinstance(body, dict) else {}


def _reading_of_error(partial_answer: ModelResponse, body: Json) -> Reading:
    error: Any = body.get("error") or body
    if not isinstance(error, dict):
        error = {"message": error}
    message = str(error.get("message") or "")
    # Not the whole body, which may quote the request.
    description = f"{error.get('code')} {error.get('type')} {message}"
    if _CONTENT_POLICY_SIGNS.search(description):
        refusal = ModelResponse(partial_answer.model, tokens=partial_answer.tokens, stop_reason=CONTENT_POLICY)
        return Reading(refusal, CallOutcome.REFUSED, message)
    return Reading(partial_answer, None, message)
