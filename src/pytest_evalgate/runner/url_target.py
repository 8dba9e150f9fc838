"""A running service as the target.

Only answers that mean "not reached" or "busy" are tried again. Retrying a 500 could hide an app that fails now and
then.
"""

import json
import os
import time
from collections.abc import Mapping
from string import Template
from typing import Any

import httpx2

from pytest_evalgate.llm.attempt import AttemptState, current_caller
from pytest_evalgate.llm.http import HttpResponse
from pytest_evalgate.llm.retries import Retries, wait_is_too_long
from pytest_evalgate.matching.json_values import ABSENT, value_at
from pytest_evalgate.project.reply import Reply
from pytest_evalgate.project.settings import UrlTarget
from pytest_evalgate.project.validation import as_tuple
from pytest_evalgate.runner.outages import Outage
from pytest_evalgate.runner.replies import MAX_REPLY_LENGTH, UnusableReply
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.masking import excerpt, learn_secret, quote

# The service was not reached, or is busy. A 500 is the app failing, and a retry could hide that.
TRANSIENT_STATUSES = (0, 429, 502, 503, 504)
ARGUMENT_KEYS = ("arguments", "args", "input", "parameters")
MAX_RESPONSE_BYTES = 2 * MAX_REPLY_LENGTH


class Service:
    """A function that posts a case's input to the service, and returns the reply."""

    def __init__(self, setting: UrlTarget, timeout: float) -> None:
        self._timeout = timeout
        self._setting = setting
        # The attempt's own timeout applies, and the concurrency limits the connections.
        no_limit = httpx2.Limits(max_connections=None)
        self._client = httpx2.Client(headers=_filled_in(setting.headers), timeout=None, limits=no_limit)

    def close(self) -> None:
        self._client.close()

    def __call__(self, given: Any) -> Any:
        response = self._post_with_retries(given)
        if response.error:
            raise Outage(f"the service gave no answer ({type(response.error).__name__}: {response.error})")
        if response.status in TRANSIENT_STATUSES:
            raise Outage(f"the service answered HTTP {response.status}: {_shown(response)}")
        if not 200 <= response.status < 300:
            raise UnusableReply(f"the service answered HTTP {response.status}: {_shown(response)}")
        return self._reply_in(response)

    def _post_with_retries(self, given: Any) -> HttpResponse:
        caller = current_caller()
        state = caller.state if caller else AttemptState()
        retries = Retries()
        while True:
            response = self._post(given)
            seconds = retries.wait_after(response) if response.status in TRANSIENT_STATUSES else None
            if seconds is None:
                return response
            too_long = wait_is_too_long(response, self._timeout)
            if too_long:
                raise Outage(f"the service answered HTTP {response.status}{too_long}")
            with state.timer.paused():
                time.sleep(seconds)

    def _post(self, given: Any) -> HttpResponse:
        field = self._setting.input_field
        payload = {field: given} if field else given
        body = bytearray()
        try:
            with self._client.stream("POST", self._setting.url, json=payload) as response:
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > MAX_RESPONSE_BYTES:
                        raise UnusableReply(f"the service's answer is over the limit of {MAX_RESPONSE_BYTES:,} bytes.")
        except httpx2.RequestError as error:
            return HttpResponse(0, error=error)
        return HttpResponse(response.status_code, bytes(body), response.headers)

    def _reply_in(self, response: HttpResponse) -> Any:
        try:
            body = json.loads(response.body)
        except ValueError:
            raise UnusableReply(f"the service's answer is not JSON: {_shown(response)}") from None
        reply = self._field("reply_field", body, response)
        setting = self._setting
        if setting.data_field is None and setting.tool_calls_field is None:
            return reply
        is_text = isinstance(reply, str)
        data = None if is_text else reply
        if setting.data_field is not None:
            data = self._field("data_field", body, response)
        tool_calls = None
        if setting.tool_calls_field is not None:
            tool_calls = _tool_calls_in(self._field("tool_calls_field", body, response))
        if is_text or reply is None or data is reply:  # the text is null if the model only called a tool
            return Reply(reply if is_text else "", data, tool_calls)
        return Reply(json.dumps(reply, ensure_ascii=False), data, tool_calls)

    def _field(self, setting: str, body: Any, response: HttpResponse) -> Any:
        """The part of the answer that this setting names. An empty name is all of it."""
        path = getattr(self._setting, setting)
        value = value_at(body, path) if path else body
        if value is ABSENT:
            raise UnusableReply(f"the service's answer has no '{path}' (see `{setting}`): {_shown(response)}")
        return value


def _tool_calls_in(listed: Any) -> list[dict[str, Any]]:
    """A list of names, or of calls as the providers write them. Null is no call.

    Anything else is refused, since a call that wasn't understood would pass its ban.
    """
    calls = []
    for item in as_tuple(listed or []):
        call = item.get("function", item) if isinstance(item, dict) else {"name": item}
        name = call.get("name") if isinstance(call, dict) else None
        given = [key for key in ARGUMENT_KEYS if name and key in call]
        has_unknown_arguments = name and not given and any(isinstance(value, dict) for value in call.values())
        if not isinstance(name, str) or has_unknown_arguments:
            raise UnusableReply(f'`tool_calls_field` must hold names or {{"name", "arguments"}}, not {quote(item)}.')
        calls.append({"name": name, "arguments": (call[given[0]] if given else None) or {}})
    return calls


def _filled_in(headers: Mapping[str, str]) -> dict[str, str]:
    """The headers with each ${VARIABLE} replaced by its value, which is a secret from then on."""
    filled = {}
    for name, written in headers.items():
        template = Template(written)
        for variable in template.get_identifiers():
            if not os.environ.get(variable):
                raise UsageError(f"the target's headers name the environment variable {variable}, which is not set.")
            learn_secret(os.environ[variable])
        filled[name] = template.safe_substitute(os.environ).strip()
        learn_secret(filled[name])
    return filled


def _shown(response: HttpResponse) -> str:
    return excerpt(response.body.decode(errors="replace"), 200)
