"""What a target prints or logs goes to its own attempt, whichever thread or task it runs on."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from pytest_evalgate.calls.scope import current
from pytest_evalgate.patching import swapped

MOST_WRITES = 10_000  # for each stream of one attempt
# At debug level these log whole requests and headers.
_HTTP_LOGGERS = ("anthropic", "openai", "httpx", "httpcore")


def _keep(stream: str, text: str) -> bool:
    if (scope := current.get()) and len(kept := scope.printed.setdefault(stream, [])) < MOST_WRITES:
        kept.append(text)
    return scope is not None


class _Routed:
    def __init__(self, name: str, stream: TextIO) -> None:
        self._name, self._stream = name, stream

    def write(self, text: str) -> int:
        return len(text) if isinstance(text, str) and _keep(self._name, text) else self._stream.write(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not record.name.startswith(_HTTP_LOGGERS):
            try:
                _keep("log", f"{record.levelname} {record.name}: {self.format(record)}\n")
            except Exception:  # a badly formed log call must not break the app
                self.handleError(record)


@contextmanager
def capturing() -> Iterator[None]:
    handler = _Handler()
    logging.root.addHandler(handler)
    try:
        with (
            swapped(sys, "stdout", _Routed("stdout", sys.stdout)),
            swapped(sys, "stderr", _Routed("stderr", sys.stderr)),
        ):
            yield
    finally:
        logging.root.removeHandler(handler)
