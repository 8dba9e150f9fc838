"""Credentials in HTTP messages.

Those in requests are learnt, so that they can be masked wherever they turn up. Those in responses are kept out of the
cache, which CI shares between runs.
"""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from pytest_evalgate.llm.http import WIRE_HEADERS
from pytest_evalgate.util.masking import holds_a_secret, learn_secret, secrets_in_urls

_CREDENTIAL_NAME = re.compile(r"(?<!idempotency-)(key|token|secret|password|auth|authorization|cookie)$", re.IGNORECASE)
_ACCOUNT_HEADER = re.compile("organization|project|workspace|authenticate", re.IGNORECASE)
_AWS_KEY_ID = re.compile(r"^AWS4\S* Credential=(\w+)")


def learn_credentials(url: str, headers: Iterable[tuple[str, str]]) -> None:
    """The app may have read its key from a file, and an error message may quote it."""
    for name, value in headers:
        if _CREDENTIAL_NAME.search(name):
            for secret in _secrets_in_header(name, value):
                learn_secret(secret)
    for secret in secrets_in_urls(url):
        learn_secret(secret)


def _secrets_in_header(name: str, value: str) -> Iterator[str]:
    if name.lower() == "cookie":
        for cookie in value.split(";"):
            yield cookie.partition("=")[2]
        return
    aws_key_id = _AWS_KEY_ID.match(value)
    if aws_key_id:  # the rest is a signature, which is new each time
        yield aws_key_id[1]
        return
    scheme, _, token = value.strip().partition(" ")
    yield token or scheme
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(token).decode().partition(":")
            yield password or user


def cacheable_headers(response_headers: Mapping[str, str]) -> dict[str, str]:
    """Apps read some headers, such as rate limits. Cookies and the account's ids stay out."""
    kept = {}
    for name, value in response_headers.items():
        is_private = _CREDENTIAL_NAME.search(name) or _ACCOUNT_HEADER.search(name) or holds_a_secret(value)
        if not is_private and name.lower() not in WIRE_HEADERS:
            kept[name.lower()] = value
    return kept
