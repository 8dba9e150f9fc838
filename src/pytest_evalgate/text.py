"""Users' text on its way into evidence and messages: secrets masked first, then cut to size."""

import json
import os
import threading
from collections.abc import Collection

SECRET_NAMES = ("KEY", "TOKEN", "SECRET", "PASSWORD")
SHORTEST_SECRET = 12
MASK = "[masked]"

_secrets: tuple[str, ...] = ()
_variables = -1
_watched: dict[str, str] = {}
_lock = threading.Lock()


def learn_secrets(*more: str) -> None:
    """Remember the environment's secrets, and `more`, for the life of the process."""
    global _secrets, _variables, _watched
    with _lock:
        environment = dict(os.environ)
        named = {name: value for name, value in environment.items() if name.upper().endswith(SECRET_NAMES)}
        values = {value.strip() for value in (*named.values(), *more) if len(value.strip()) >= SHORTEST_SECRET}
        escaped = {json.dumps(value, ensure_ascii=plain)[1:-1] for value in values for plain in (True, False)}
        # Longest first, since one secret may hold another.
        _secrets = tuple(sorted({*_secrets, *values, *escaped}, key=len, reverse=True))
        _variables, _watched = len(environment), named


def mask(text: str) -> str:
    # The app may load a .env file at any time.
    if len(os.environ) != _variables or any(os.environ.get(name) != value for name, value in _watched.items()):
        learn_secrets()
    for secret in _secrets:
        text = text.replace(secret, MASK)
    return text


def excerpt(text: str, limit: int) -> str:
    """Masked text that UTF-8 can encode. Past the limit, the start and the end are kept."""
    text = mask(text)
    if len(text) > limit:
        tail = limit // 4
        text = f"{text[: limit - tail]} [... {len(text) - limit:,} characters ...] {text[-tail:]}"
    return text if text.isascii() else text.encode(errors="replace").decode()


def quote(value: object, limit: int = 200) -> str:
    return excerpt(json.dumps(value, ensure_ascii=False, default=str), limit)


def count(number: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def some(names: Collection[str], most: int = 5) -> str:
    """The first few names, and how many were left out."""
    shown = ", ".join(list(names)[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
