"""Users' text on its way into evidence and messages: secrets are masked first, then it is cut to size."""

import json
import os
import threading

SECRET_NAME_ENDINGS = ("KEY", "TOKEN", "SECRET", "PASSWORD")
MIN_SECRET_LENGTH = 12
MASK = "[masked]"


class _Secrets:
    """The secrets seen so far. None is ever forgotten, since text that holds it may still be written."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._values: list[str] = []
        self._environment_size = -1
        self._secret_variables: dict[str, str] = {}

    def learn(self, *more: str) -> None:
        """Remember the environment's secrets, and `more`."""
        with self._lock:
            environment = dict(os.environ)
            variables = {name: value for name, value in environment.items() if _is_secret_name(name)}
            values = set(self._values)
            for value in (*variables.values(), *more):
                values.update(_spellings(value.strip()))
            # Longest first, since one secret may hold another.
            self._values = sorted(values, key=len, reverse=True)
            self._environment_size = len(environment)
            self._secret_variables = variables

    def mask(self, text: str) -> str:
        if self._environment_changed():  # the app may load a .env file at any time
            self.learn()
        for secret in self._values:
            text = text.replace(secret, MASK)
        return text

    def _environment_changed(self) -> bool:
        if len(os.environ) != self._environment_size:
            return True
        return any(os.environ.get(name) != value for name, value in self._secret_variables.items())


def _is_secret_name(name: str) -> bool:
    return name.upper().endswith(SECRET_NAME_ENDINGS)


def _spellings(secret: str) -> list[str]:
    """The secret as it is, and as it looks inside JSON text."""
    if len(secret) < MIN_SECRET_LENGTH:
        return []
    return [secret, json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]]


_secrets = _Secrets()
learn_secrets = _secrets.learn
mask = _secrets.mask


def excerpt(text: str, limit: int) -> str:
    """Masked text that UTF-8 can encode. Past the limit, the start and the end are kept."""
    text = mask(text)
    if len(text) > limit:
        tail = limit // 4
        text = f"{text[: limit - tail]} [... {len(text) - limit:,} characters ...] {text[-tail:]}"
    if text.isascii():
        return text
    return text.encode(errors="replace").decode()


def quote(value: object, limit: int = 200) -> str:
    """An excerpt of the value as JSON, for a message."""
    return excerpt(json.dumps(value, ensure_ascii=False, default=str), limit)
