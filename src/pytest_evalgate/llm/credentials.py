"""Credentials in HTTP messages: learnt from requests so that they can be masked, and kept out of the cache."""

import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import parse_qsl

from pytest_evalgate.llm.http import WIRE_HEADERS
from pytest_evalgate.masking import holds_a_secret, learn_secret, passwords_in_urls

_CREDENTIAL_NAME = re.compile(r"(?<!idempotency-)(key|token|secret|password|auth|authorization|cookie)$", re.IGNORECASE)
_ACCOUNT_HEADER = re.compile("organization|project|workspace|authenticate", re.IGNORECASE)
_AWS_KEY_ID = re.compile(r"^AWS4\S* Credential=(\w+)")


def learn_credentials(url: str, headers: Iterable[tuple[str, str]]) -> None:
    """The app may have read its key from a file, and an error message may quote it."""
    for name, value in headers:
        if _CREDENTIAL_NAME.search(name):
            learn_secret(_secret_part(value))
    for secret in _secrets_in_url(url):
        learn_secret(secret)


def _secret_part(header_value: str) -> str:
    aws_key_id = _AWS_KEY_ID.match(header_value)
    if aws_key_id:  # the rest is a signature, which is new each time
        return aws_key_id[1]
    return re.sub(r"(?i)^\s*(bearer|basic|token|api-?key)\s+", "", header_value).strip()


def _secrets_in_url(url: str) -> Iterator[str]:
    yield from passwords_in_urls(url)
    _, _, query = url.partition("?")
    for name, value in parse_qsl(query):
        if _CREDENTIAL_NAME.search(name):
            yield value


def cacheable_headers(response_headers: Mapping[str, str]) -> dict[str, str]:
    """Apps read some headers, such as rate limits. Cookies and the account's ids stay out."""
    kept = {}
    for name, value in response_headers.items():
        is_private = _CREDENTIAL_NAME.search(name) or _ACCOUNT_HEADER.search(name) or holds_a_secret(value)
        if not is_private and name.lower() not in WIRE_HEADERS:
            kept[name.lower()] = value
    return kept
