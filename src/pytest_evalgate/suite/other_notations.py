"""Checks typed as another tool or language writes them. Taken literally, such a ban would never match."""

import ast
import json
import re
import warnings
from typing import Any

_BETWEEN_SLASHES = re.compile(r"/(.+)/([gimsuy]{0,4})", re.DOTALL)


def refuse_list_as_text(value: Any) -> None:
    """Spreadsheets and Python's `str` turn a list into text such as "['a', 'b']"."""
    if not isinstance(value, str) or not value.strip().startswith("["):
        return
    try:
        with warnings.catch_warnings(action="ignore"):  # about the backslashes of a regular expression
            items = ast.literal_eval(value.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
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
