"""Give what a target prints or logs to its own attempt.

Attempts run at the same time, so pytest's own capture would mix their output.
"""

import logging
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, TextIO

from pytest_evalgate.llm.attempt import current_caller
from pytest_evalgate.util import process

# At debug level these log whole requests and headers.
_HTTP_LOGGERS = (
    "anthropic",
    "openai",
    "httpx",
    "httpcore",
    "botocore",
    "boto3",
    "urllib3",
    "aiohttp",
    "google_genai",
    "LiteLLM",
)


def capturing_output() -> AbstractContextManager[None]:
    stdout = _AttemptStream("stdout", sys.stdout)
    stderr = _AttemptStream("stderr", sys.stderr)
    return process.output_redirected(stdout, stderr, _AttemptLogHandler())


class _AttemptStream:
    """Stands in for stdout or stderr. Outside an attempt, it writes to the real stream."""

    def __init__(self, name: str, real: TextIO) -> None:
        self._name = name
        self._real = real

    def write(self, text: str) -> int:
        caller = current_caller()
        if caller is None or not caller.state.captures_output or not isinstance(text, str):
            return self._real.write(text)
        caller.state.add_output(self._name, text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class _AttemptLogHandler(logging.Handler):
    """Gives each log record to the attempt that made it."""

    def emit(self, record: logging.LogRecord) -> None:
        caller = current_caller()
        if caller is None or record.name.startswith(_HTTP_LOGGERS):
            return
        try:
            caller.state.add_output("log", f"{record.levelname} {record.name}: {self.format(record)}\n")
        except Exception:  # a badly formed log call must not break the app
            self.handleError(record)
