"""Compile users' regular expressions and JSON Schemas.

A pattern can time out, and a schema never fetches a remote reference. So neither can hang a run or reach the network.
"""

import json
import unicodedata
from functools import lru_cache
from typing import Any, NoReturn

lazy import jsonschema_rs
lazy import regex


@lru_cache(maxsize=4096)
def compile_pattern(pattern: str) -> regex.Pattern[str]:
    if not pattern:
        raise ValueError("an empty pattern would match every reply. Fill it in or remove it.")
    if "\b" in pattern:
        raise ValueError(r"in JSON, \b is a backspace. Write a word boundary as \\b.")
    try:
        return regex.compile(unicodedata.normalize("NFC", pattern))
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"not a valid regular expression ({error}). Correct it.") from None


def compile_schema(schema: dict[str, Any]) -> jsonschema_rs.Validator:
    return _validator(json.dumps(schema))


@lru_cache(maxsize=1024)
def _validator(schema: str) -> jsonschema_rs.Validator:
    try:
        return jsonschema_rs.validator_for(json.loads(schema), retriever=_never_fetch)
    except Exception as error:
        first_line = str(error).splitlines()[0]
        raise ValueError(f"not a usable JSON Schema ({first_line}). Correct it.") from None


def _never_fetch(uri: str) -> NoReturn:
    raise LookupError("remote references are never fetched; copy the schema into $defs")
