"""A second pytest process that runs the app in one scratch copy, and what is said to it.

Requests and messages are lines of JSON on its standard streams. `pytest_plugin/variant_server.py` is the other end.
"""

import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from pytest_evalgate.explain.sampler import Variant
from pytest_evalgate.explain.scratch import ScratchCopy, files_that_differ
from pytest_evalgate.gate.attempt import Attempt, Call
from pytest_evalgate.gate.sampling import Job
from pytest_evalgate.runner.context import RunOptions
from pytest_evalgate.util import second_process
from pytest_evalgate.util.masking import excerpt


class Command(NamedTuple):
    """A process to start."""

    arguments: Sequence[str]
    folder: Path
    environment: Mapping[str, str]


Launch = Callable[[ScratchCopy], Command]


@dataclass(frozen=True)
class Request:
    """Make these attempts on the files as they are now. With none, only describe the custom checks."""

    jobs: Sequence[Job]
    options: RunOptions
    preload: Sequence[str] = ()  # libraries that an earlier variant imported
    secrets: Sequence[str] = ()  # to mask before a reply is cut to size


@dataclass(frozen=True)
class Message:
    """One line of JSON from the process. It sends a last one when it is ready, and after each request."""

    attempts: tuple[Attempt, ...] = ()
    other_calls: tuple[Call, ...] = ()  # that belong to no attempt
    opened: tuple[str, ...] = ()  # the real paths of files that were read
    imported: tuple[str, ...] = ()  # libraries that are worth preloading
    secrets: tuple[str, ...] = ()  # such as those of a .env file, which a prompt may quote
    custom_checks: str = ""  # a hash of their source
    problem: str = ""  # why attempts are missing
    stopped_write: str = ""  # the path of one of the user's own files, which the app tried to change
    has_loaded: bool = False  # the app has, and its attempts begin
    has_hung: bool = False  # set by the first process, which gave up waiting
    is_over_budget: bool = False
    is_last: bool = False
    takes_more: bool = False  # requests, after this one


FIRST_START_SECONDS = 120  # that the app may take to load, on top of a timeout

_parse_message = TypeAdapter(Message).validate_json


class Patience:
    """How many seconds a process may be silent. All the processes of a search share it."""

    def __init__(self, timeout: float) -> None:
        self.for_attempts = FIRST_START_SECONDS + 2 * timeout  # they have their own timeout, which our waits can pause
        self._timeout = timeout
        self._slowest_load: float | None = None

    @property
    def for_loading(self) -> float:
        """An edit may hang the app as it is imported, where no timeout applies."""
        if self._slowest_load is None:
            return self.for_attempts
        return self._timeout + 4 * self._slowest_load

    def record_load(self, seconds: float) -> None:
        self._slowest_load = max(seconds, self._slowest_load or 0.0)


class AppProcess:
    """Where it can, the process forks for each variant, so that the app starts afresh and pytest need not."""

    def __init__(self, copy: ScratchCopy, launch: Launch, patience: Patience) -> None:
        self.copy = copy
        self._launch = launch
        self._patience = patience
        self._child: subprocess.Popen[bytes] | None = None
        self._started_with: Variant = {}
        self._opened_at_start: tuple[str, ...] = ()
        self._wrote_at_start = False
        self._has_hung = False
        self._is_interrupted = False

    def ask(self, variant: Variant, request: Request) -> Iterator[Message]:
        written = self.copy.written_by_the_app()
        if self._child and self._is_out_of_date(variant, written):
            self.stop()
            written = self.copy.written_by_the_app()  # as it exited, too
        self.copy.change_to(variant, written)

        began = time.monotonic()
        if self._child is None:
            yield from self._start(variant)
        if self._child is None:
            return
        yield Message(opened=self._opened_at_start)
        assert self._child.stdin is not None
        with suppress(OSError):  # if it has died, its silence will say so
            self._child.stdin.write(to_json(request) + b"\n")
            self._child.stdin.flush()
        for message in self._messages(self._child):
            if message.has_loaded:
                self._patience.record_load(time.monotonic() - began)
            yield message

    def interrupt(self) -> None:
        """Have it clean up and end. Any thread may call this."""
        child = self._child
        if child and not self._is_interrupted:  # a second interrupt would cut a fixture's teardown short
            self._is_interrupted = True
            second_process.interrupt(child)
            killer = threading.Timer(second_process.CLEAN_UP_SECONDS, self._kill, args=[child])
            killer.daemon = True
            killer.start()

    def stop(self) -> None:
        """The end of its input tells it to clean up and exit."""
        child = self._child
        if child is None:
            return
        try:
            with suppress(subprocess.TimeoutExpired, OSError, ValueError):
                child.communicate(timeout=second_process.CLEAN_UP_SECONDS)
        finally:
            second_process.kill_with_its_children(child)
            self._child = None
            with suppress(OSError), child:  # closes its pipes, and waits for it
                pass

    def close(self) -> None:
        try:
            self.stop()
        finally:
            self.copy.delete()

    def _kill(self, child: subprocess.Popen[bytes]) -> None:
        if self._child is child:
            second_process.kill_with_its_children(child)

    def _is_out_of_date(self, variant: Variant, written: set[str]) -> bool:
        """A conftest.py may import the app, which reads its prompt or opens its database before any fork."""
        read = self.copy.names_in_copy(self._opened_at_start) | self.copy.names_in_original(self._opened_at_start)
        return self._wrote_at_start or not read.isdisjoint(files_that_differ(self._started_with, variant) | written)

    def _start(self, variant: Variant) -> Iterator[Message]:
        command = self._launch(self.copy)
        self._has_hung = False
        self._is_interrupted = False
        with self.copy.log.open("wb") as log:
            self._child = subprocess.Popen(
                command.arguments,
                cwd=command.folder,
                env=command.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        self._started_with = variant
        for message in self._messages(self._child):
            self._opened_at_start = message.opened
            yield message
        self._wrote_at_start = bool(self.copy.written_by_the_app())

    def _messages(self, child: subprocess.Popen[bytes]) -> Iterator[Message]:
        seconds = self._patience.for_loading
        while line := self._read_line(child, seconds):
            try:
                message = _parse_message(line)
            except ValidationError:  # a plugin printed it, or a crash cut it short
                continue
            if message.has_loaded:
                seconds = self._patience.for_attempts
            if message.is_last and not message.takes_more:
                self.stop()
            yield message
            if message.is_last:
                return

        self.stop()
        last_lines = self.copy.log.read_text(errors="replace").strip().splitlines()[-3:]
        what = "its process hung." if self._has_hung else "its process ended."
        yield Message(problem=excerpt(" ".join([what, *last_lines]), 500), has_hung=self._has_hung)

    def _read_line(self, child: subprocess.Popen[bytes], seconds: float) -> bytes:
        def give_up() -> None:
            self._has_hung = True
            self.interrupt()

        assert child.stdout is not None
        watchdog = threading.Timer(seconds, give_up)
        watchdog.daemon = True  # an interrupt may skip the cancel, and Python must not wait for it at exit
        try:
            watchdog.start()
            return bytes(child.stdout.readline())
        finally:
            watchdog.cancel()
