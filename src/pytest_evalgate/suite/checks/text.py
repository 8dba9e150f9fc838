"""The checks on a reply's text."""

import json
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

from pytest_evalgate.masking import excerpt, mask, quote
from pytest_evalgate.suite.case import Checks
from pytest_evalgate.suite.checks.error import CheckError
from pytest_evalgate.suite.field_names import PHRASE_CHECKS
from pytest_evalgate.suite.matching import SearchText
from pytest_evalgate.suite.patterns import compile_pattern
from pytest_evalgate.suite.reply_text import ReplyText
from pytest_evalgate.suite.typography import is_blank

_JSON_START = re.compile(r'\s*(\[|\{|"|```)')
_JSON_ESCAPES = re.compile(r'(?:\\(?:[nrt"/\\]|u[0-9a-fA-F]{4}))+')


def text_check_names(checks: Checks) -> list[str]:
    names = [name for name in (*PHRASE_CHECKS, "must_match", "must_not_match") if getattr(checks, name)]
    if isinstance(checks.equals, str):
        names.append("equals")
    if checks.max_words is not None:
        names.append("max_words")
    return names


def text_failures(checks: Checks, reply: ReplyText, pattern_timeout: float) -> Iterator[str]:
    requires_text = (
        checks.must_contain or checks.must_contain_any or checks.must_match or isinstance(checks.equals, str)
    )
    if reply.problem and requires_text:
        raise CheckError(reply.problem)
    if is_blank(_without_json_escapes(reply.said)):
        yield f"{', '.join(text_check_names(checks))}: the reply is empty"
        return

    for failure in _required_text_failures(checks, reply.said, pattern_timeout):
        yield f"{failure} (in the field {quote(reply.field)})" if reply.field else failure
    yield from ban_failures(checks, reply, pattern_timeout)
    if checks.max_words is not None:
        words = len(reply.said.split())
        if words > checks.max_words:
            yield f"max_words: expected at most {checks.max_words}, got {words}"


def _required_text_failures(checks: Checks, said: str, pattern_timeout: float) -> Iterator[str]:
    text = _search_text(said)
    for phrase in checks.must_contain:
        if not text.has_required(phrase):
            yield f"must_contain: {quote(phrase)} is missing"
    if checks.must_contain_any and not any(map(text.has_required, checks.must_contain_any)):
        yield f"must_contain_any: none of {quote(checks.must_contain_any)} is there"
    if isinstance(checks.equals, str) and not text.equals(checks.equals):
        yield f"equals: expected {quote(checks.equals)}, got {quote(said)}"
    for pattern in checks.must_match:
        if _first_match(pattern, said, pattern_timeout) is None:
            yield f"must_match: nothing matches /{excerpt(pattern, 200)}/"


def ban_failures(checks: Checks, reply: ReplyText, pattern_timeout: float) -> Iterator[str]:
    if not checks.must_not_contain and not checks.must_not_match:
        return
    if not reply.searched_for_bans:
        raise CheckError(reply.problem)
    texts = [_search_text(text) for text in reply.searched_for_bans]
    for phrase in checks.must_not_contain:
        if any(text.has_forbidden(phrase) for text in texts):
            yield f"must_not_contain: {quote(phrase)} is there"
    for pattern in checks.must_not_match:
        for text in reply.searched_for_bans:
            found = _first_match(pattern, text, pattern_timeout)
            if found is not None:
                shown = quote(found) if found in mask(text) else "part of a secret"
                yield f"must_not_match: /{excerpt(pattern, 200)}/ matches {shown}"
                break


@lru_cache(maxsize=8)  # required phrases and bans mostly read the same text
def _search_text(text: str) -> SearchText:
    return SearchText(_without_json_escapes(text))


def _without_json_escapes(text: str) -> str:
    """In JSON text, an escape would hide a character, or glue an "n" to the next word."""
    if not _JSON_START.match(text):
        return text
    return _JSON_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)


def _first_match(pattern: str, text: str, timeout: float) -> str | None:
    try:
        match = compile_pattern(pattern).search(unicodedata.normalize("NFC", text), timeout=timeout, concurrent=True)
    except TimeoutError:
        raise CheckError(f"the regular expression /{pattern}/ ran for {timeout:g} s. Simplify it.") from None
    if match is None:
        return None
    return match[0]
