"""Users' text on its way into evidence and messages.

Secrets are masked first, and only then is the text cut to size: half of a secret could no longer be recognised.
"""

import json
import os
import re
import threading
from collections.abc import Iterator
from urllib.parse import unquote

SECRET_WORDS = ("KEY", "TOKEN", "SECRET", "PASSWORD", "PASS")  # anywhere in a variable's name, as a word
SECRET_ENDINGS = ("KEY", "TOKEN", "SECRET", "PASSWORD")  # at its end, even inside a word
MIN_SECRET_LENGTH = 12
MIN_PASSWORD_LENGTH = 8  # for a value that mixes letters and digits, and so is no ordinary word or number
MAX_SECRETS = 1000  # an app may sign each request with a new token
MASK = "[masked]"
BLANK = "\U000f0000"  # a private character, which stands for one character of a secret

# People leave slashes in a password unescaped. Digits before a slash are a port.
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,200}:)(?!\d+/)([^\s\"']{1,500})@")
_QUERY_SECRET = re.compile(r"[?&;][\w-]*(?:key|token|secret|password|pwd|auth)=([^&;#\s]+)", re.IGNORECASE)
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{1,100})["']?[ \t]*(?::[ \t]*\w+[ \t]*=|[=:])[ \t]*
        (?: "(?P<double>[^"]{1,10000})" | '(?P<single>[^']{1,10000})'
          | (?P<bare>[^\s"'(){}\[\]]+)[ \t]*(?:\#.*)?\r?$
        )""",
    re.VERBOSE | re.MULTILINE,
)
# A variable inside a command or a sentence, and the default in `getenv("NAME", "...")`.
_INLINE_ASSIGNMENT = re.compile(r"""\b([A-Z][A-Z0-9_]{0,100})(?:=|["'], *["'])([^\s"'`(){}\[\],;]+)""")
_BLANKED = re.compile(f"{BLANK}+")
_MODEL_VARIABLE = re.compile(r"MODEL(_NAME|_ID)?$", re.IGNORECASE)


class _Secrets:
    """The secrets seen so far. They outlive the run, since text that holds one may still be written."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._from_environment: set[str] = set()
        self._from_requests: dict[str, None] = {}  # oldest first
        self._spellings: list[str] = []
        self._environment_size = -1
        self._watched_variables: dict[str, str] = {}

    def learn_environment(self) -> None:
        environment = dict(os.environ)
        watched = {}
        secrets = set()
        for name, value in environment.items():
            if _is_secret_name(name):
                watched[name] = value
                secrets.add(value)
            if "://" in value:
                watched[name] = value
                secrets.update(secrets_in_urls(value))
        with self._lock:
            self._from_environment |= secrets
            self._environment_size = len(environment)
            self._watched_variables = watched
            self._list_spellings()

    def learn(self, secret: str) -> None:
        if secret in self._from_requests:
            return
        with self._lock:
            self._from_requests[secret] = None
            if len(self._from_requests) > MAX_SECRETS:
                del self._from_requests[next(iter(self._from_requests))]
            self._list_spellings()

    def known(self) -> list[str]:
        if self._environment_changed():  # the app may load a .env file at any time
            self.learn_environment()
        return self._spellings

    def _list_spellings(self) -> None:
        spellings: set[str] = set()
        for secret in (*self._from_environment, *self._from_requests):
            for part in {secret, *secret.splitlines()}:  # a report may quote one line of a private key
                spellings.update(_spellings(part.strip()))
        # Longest first, since one secret may hold another.
        self._spellings = sorted(spellings, key=len, reverse=True)

    def _environment_changed(self) -> bool:
        if len(os.environ) != self._environment_size:
            return True
        return any(os.environ.get(name) != value for name, value in self._watched_variables.items())


def _is_secret_name(name: str) -> bool:
    if _MODEL_VARIABLE.search(name):  # such as FIRST_PASS_MODEL, whose value every report must be able to show
        return False
    words = re.findall("[A-Z]+", name.upper())
    return name.upper().endswith(SECRET_ENDINGS) or any(word in SECRET_WORDS for word in words)


def secrets_in_urls(text: str) -> Iterator[str]:
    for _, password in _URL_PASSWORD.findall(text):
        yield password
        yield unquote(password)
    for value in _QUERY_SECRET.findall(text):
        yield value
        yield unquote(value)


def learn_secrets_in(text: str) -> None:
    """Learn the values of lines such as `API_KEY=...`, and the passwords in URLs, before a report quotes the text."""
    for line in _ASSIGNMENT.finditer(text):
        value = line["double"] or line["single"] or line["bare"]
        is_prose = len(value.split()) > 1 and not line["name"].isupper()
        if _is_secret_name(line["name"]) and not is_prose:
            learn_secret(value)
    for name, value in _INLINE_ASSIGNMENT.findall(text):
        if _is_secret_name(name):
            learn_secret(value)
    for secret in secrets_in_urls(text):
        learn_secret(secret)


def _spellings(secret: str) -> list[str]:
    """The secret as it is, and as it looks inside JSON text. None if masking it would hide ordinary text."""
    is_mixed = any(map(str.isdigit, secret)) and any(map(str.isalpha, secret))
    if len(secret) < (MIN_PASSWORD_LENGTH if is_mixed else MIN_SECRET_LENGTH):
        return []
    return [secret, json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]]


_secrets = _Secrets()
learn_environment = _secrets.learn_environment
learn_secret = _secrets.learn
known_secrets = _secrets.known


def holds_a_secret(text: str) -> bool:
    return any(secret in text for secret in _secrets.known())


def mask(text: str) -> str:
    """The text without the known secrets, and without the password of any URL."""
    for secret in _secrets.known():
        text = text.replace(secret, MASK)
    if "@" in text:
        text = _URL_PASSWORD.sub(rf"\1{MASK}@", text)
    if BLANK in text:
        text = _BLANKED.sub(MASK, text)
    return text


def with_secrets_blanked(text: str) -> str:
    """The same length of text, so that it can be cut at the original's positions. `mask` then finishes each piece."""
    for secret in _secrets.known():
        text = text.replace(secret, BLANK * len(secret))
    return _URL_PASSWORD.sub(lambda url: f"{url[1]}{BLANK * len(url[2])}@", text)


def excerpt(text: str, limit: int) -> str:
    """Masked text that UTF-8 can encode. Past the limit, the start and the end are kept."""
    if not text:
        return text
    text = mask(text)
    if len(text) > limit:
        tail = limit // 4
        text = f"{text[: limit - tail]} [... {len(text) - limit:,} characters ...] {text[-tail:]}"
    if text.isascii():
        return text
    return text.encode(errors="replace").decode()


def quote(value: object, limit: int = 200) -> str:
    """An excerpt of the value as JSON."""
    return excerpt(json.dumps(value, ensure_ascii=False, default=str), limit)
