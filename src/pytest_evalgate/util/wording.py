"""Small pieces of English for messages.

They keep counts, lists and commands in one style everywhere.
"""

import os
import re
import shlex
from collections.abc import Collection, Hashable, Iterable


def count(number: int, noun: str) -> str:
    """Such as "1 case" or "1,200 passes"."""
    if number == 1:
        return f"1 {noun}"
    if noun.endswith("s"):
        return f"{number:,} {noun}es"
    return f"{number:,} {noun}s"


def first_few(names: Collection[str], limit: int = 5) -> str:
    """The first few names, and how many were left out."""
    shown = ", ".join(list(names)[:limit])
    if len(names) <= limit:
        return shown
    return f"{shown} and {len(names) - limit:,} more"


def unique[T: Hashable](items: Iterable[T]) -> list[T]:
    """The items in their order, each said once."""
    return list(dict.fromkeys(items))


def shell_word(text: str) -> str:
    """Quoted for a command that the user will paste. Windows' shells don't all know single quotes."""
    if os.name != "nt":
        return shlex.quote(text)
    if re.fullmatch(r"[\w+=:./-]+", text):
        return text
    return '"' + re.sub(r'["$`%]', "?", text) + '"'  # no escape for these works in both cmd and PowerShell


def line_at(text: str, position: int) -> int:
    """The line's number, as a message gives it."""
    return text.count("\n", 0, position) + 1
