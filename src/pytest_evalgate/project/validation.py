"""What the models of settings and cases share: strictness, and errors in plain words.

It also reads dates, and refuses checks typed in another tool's notation. Taken literally, such a ban would never match.
"""

import ast
import datetime
import json
import re
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic_core import ErrorDetails
lazy from dateutil import parser

from pytest_evalgate.util.errors import did_you_mean
from pytest_evalgate.util.masking import quote

_PLAINER_WORDS = {"Input should": "should", "valid tuple": "list", "Tuple": "list", " after validation": ""}


class StrictModel(BaseModel):
    """Refuses unknown fields and values of the wrong type, and never changes."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True)


def as_tuple(value: Any) -> tuple[Any, ...]:
    """One value stands for a list of one."""
    if isinstance(value, list | tuple):
        return tuple(value)
    return (value,)


def without_nulls(value: Any) -> Any:
    """Exporters write null for each field that an object doesn't use."""
    if not isinstance(value, dict):
        return value
    return {name: item for name, item in value.items() if item is not None}


Names = Annotated[tuple[str, ...], BeforeValidator(as_tuple, json_schema_input_type=str | list[str])]


def explain(error: ValidationError, known_names: Iterable[str], hints: Mapping[str, str]) -> list[str]:
    """A sentence or two for each problem.

    `known_names` are suggested for a misspelt field. `hints` give the fix by field, and "" stands for any unknown one.
    """
    return [_explain_one(details, known_names, hints) for details in error.errors()]


def _explain_one(details: ErrorDetails, known_names: Iterable[str], hints: Mapping[str, str]) -> str:
    # Pydantic puts the tags of union members, which we write in <brackets>, into the path.
    path = [part for part in details["loc"] if isinstance(part, str) and not part.startswith(("<", "["))]
    field = ".".join(path)
    message = details["msg"].removeprefix("Value error, ")

    if details["type"] == "extra_forbidden":
        hint = hints.get(field)
        if not hint and len(path) == 1:
            hint = hints.get("", "").replace("NAME", field)
        return f"unknown field '{field}'.{did_you_mean(path[-1], known_names)}{hint or ' Correct or remove it.'}"
    if details["type"] == "missing":
        return f"'{field}' is missing. Add it."
    if details["type"] == "value_error":
        if not field:
            return message
        return f"{field}: {message}"

    for theirs, ours in _PLAINER_WORDS.items():
        message = message.replace(theirs, ours)
    message = message.partition(" or instance of")[0]
    return f"{field}: {message}, but is {quote(details['input'], 60)}.{hints.get(field, ' Correct it.')}"


ISO_FORM = "Write it as YYYY-MM-DD."


def parse_date(text: str) -> datetime.date:
    with suppress(ValueError):
        return datetime.date.fromisoformat(text)
    readings = sorted(_readings(text.strip()))
    if not readings:
        raise ValueError(f"'{text[:40]}' is not a date with a day, a month and a four-digit year. {ISO_FORM}")
    if len(readings) > 1:
        raise ValueError(f"'{text[:40]}' may be {readings[0]} or {readings[1]}. {ISO_FORM}")
    return readings[0]


def _readings(text: str) -> set[datetime.date]:
    if len(text) > 40 or not re.search(r"(?<!\d)\d{4}(?!\d)", text):
        return set()
    orders = [True, False]  # whether the day is before the month
    if re.match(r"\d{4}", text):
        orders = [False]
    elif re.match(r"\d+\.", text):  # no country writes 02.01.2027 for February
        orders = [True]

    readings = set()
    for day_first in orders:
        try:
            # A missing part is taken from the default, so two defaults show it up.
            one, other = (
                parser.parse(text, dayfirst=day_first, default=default, ignoretz=True).date()
                for default in (datetime.datetime(2000, 1, 1), datetime.datetime(2001, 3, 3))
            )
        except ValueError, OverflowError:
            continue
        if one == other:
            readings.add(one)
    return readings


_BETWEEN_SLASHES = re.compile(r"/(.+)/([gimsuy]{0,4})", re.DOTALL)


def refuse_list_as_text(value: Any) -> None:
    """Spreadsheets and Python's `str` turn a list into text such as "['a', 'b']"."""
    if not isinstance(value, str) or not value.strip().startswith("["):
        return
    try:
        with warnings.catch_warnings(action="ignore"):  # about the backslashes of a regular expression
            items = ast.literal_eval(value.strip())
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        return
    if isinstance(items, list) and all(isinstance(item, str) for item in items):
        as_list = json.dumps(items, ensure_ascii=False)
        raise ValueError(f"this is a list inside quotes. Write {as_list}, or put the text in a list if it is meant.")


def refuse_slashes(text: str, even_without_flags: bool = False) -> None:
    """JavaScript writes a regular expression as /peanut/i. Without flags, it could as well be a path."""
    match = _BETWEEN_SLASHES.fullmatch(text)
    if match is None:
        return
    pattern, flags = match.groups()
    if len(set(flags)) < len(flags) or not (flags or even_without_flags):
        return
    kept_flags = "".join(flag for flag in flags if flag in "ims")
    ours = f"(?{kept_flags}){pattern}" if kept_flags else pattern
    raise ValueError(
        f"{text} looks like a JavaScript regular expression. Write {json.dumps(ours, ensure_ascii=False)} under "
        "must_match or must_not_match. To look for the slashes themselves, start the pattern with [/]."
    )
