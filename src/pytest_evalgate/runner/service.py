"""A running service as the target."""

import json
import os
import time
from string import Template
from typing import Any, Self

import httpx2

from pytest_evalgate.calls.answer import Answer
from pytest_evalgate.calls.faults import TRIES, Outage, wait_before_retry
from pytest_evalgate.calls.scope import Scope, current
from pytest_evalgate.errors import Refusal
from pytest_evalgate.suite.checks import ABSENT, value_at
from pytest_evalgate.suite.reply import LONGEST_REPLY, UnusableReply
from pytest_evalgate.suite.settings import UrlTarget
from pytest_evalgate.text import excerpt, learn_secrets

# The service was not reached, or is busy. A 500 is the app failing, and a retry could hide that.
_TRANSIENT = (0, 429, 502, 503, 504)


class Service:
    def __init__(self, spec: UrlTarget) -> None:
        self._spec = spec
        templates = {name: Template(value) for name, value in spec.headers.items()}
        variables = [variable for template in templates.values() for variable in template.get_identifiers()]
        if unset := [variable for variable in variables if not os.environ.get(variable)]:
            raise Refusal(f"the target's headers name the environment variable {unset[0]}, which is not set.")
        headers = {name: template.safe_substitute(os.environ).strip() for name, template in templates.items()}
        learn_secrets(*headers.values(), *(os.environ[variable] for variable in variables))
        # The attempt's own deadline applies, and the pace limits the connections.
        self._client = httpx2.Client(headers=headers, timeout=None, limits=httpx2.Limits(max_connections=None))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def __call__(self, given: Any) -> Any:
        for tries in range(1, TRIES + 1):
            answer = self._post(given)
            if answer.status not in _TRANSIENT or tries == TRIES:
                break
            with (current.get() or Scope()).queued():
                time.sleep(wait_before_retry(answer, tries))
        if answer.error:
            raise Outage(f"the service gave no answer ({type(answer.error).__name__}: {answer.error})")
        shown = excerpt(answer.body.decode(errors="replace"), 200)
        if not 200 <= answer.status < 300:
            failure = Outage if answer.status in _TRANSIENT else UnusableReply
            raise failure(f"the service answered HTTP {answer.status}: {shown}")
        try:
            body = json.loads(answer.body)
        except ValueError:
            raise UnusableReply(f"the service's answer is not JSON: {shown}") from None
        reply = value_at(body, self._spec.reply_field) if self._spec.reply_field else body
        if reply is ABSENT:
            raise UnusableReply(f"the service's answer has no '{self._spec.reply_field}' (see `reply_field`): {shown}")
        return reply

    def _post(self, given: Any) -> Answer:
        field, body = self._spec.input_field, bytearray()
        try:
            with self._client.stream("POST", self._spec.url, json={field: given} if field else given) as response:
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > 2 * LONGEST_REPLY:
                        raise UnusableReply(f"the service's answer is over the limit of {2 * LONGEST_REPLY:,} bytes.")
        except httpx2.RequestError as error:
            return Answer(0, error=error)
        return Answer(response.status_code, bytes(body), response.headers)
