"""A process that runs the app in one scratch copy."""

import subprocess
import threading
from collections.abc import Iterator
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from pytest_evalgate import second_process
from pytest_evalgate.explain.launch import Launch, Message, Request
from pytest_evalgate.explain.scratch import ScratchCopy, files_that_differ
from pytest_evalgate.explain.splice import Variant
from pytest_evalgate.masking import excerpt

_parse_message = TypeAdapter(Message).validate_json


class AppProcess:
    """Where it can, the process forks for each variant, so that the app starts afresh and pytest need not."""

    def __init__(self, copy: ScratchCopy, launch: Launch, patience: float) -> None:
        """`patience` is how many seconds the process may be silent."""
        self.copy = copy
        self._launch = launch
        self._patience = patience
        self._child: subprocess.Popen[bytes] | None = None
        self._started_with: Variant = {}
        self._opened_at_start: tuple[str, ...] = ()

    def ask(self, variant: Variant, request: Request) -> Iterator[Message]:
        if self._has_read_another_version(variant):
            self.stop()
        self.copy.change_to(variant)
        if self._child is None:
            ready = self._start(variant)
            if ready.problem:
                yield ready
                return

        yield Message(opened=self._opened_at_start)
        assert self._child is not None
        assert self._child.stdin is not None
        with suppress(OSError):  # if it has died, its silence will say so
            self._child.stdin.write(to_json(request) + b"\n")
            self._child.stdin.flush()
        yield from self._messages(self._child)

    def kill(self) -> None:
        """Any thread may call this."""
        child = self._child
        if child:
            second_process.kill_with_its_children(child)

    def stop(self) -> None:
        if self._child:
            self.kill()
            with suppress(OSError), self._child:  # closes its pipes, and waits for it
                self._child = None

    def close(self) -> None:
        self.stop()
        self.copy.delete()

    def _has_read_another_version(self, variant: Variant) -> bool:
        """A conftest.py may import the app, which reads its prompt before any fork."""
        read = self.copy.names_in_copy(self._opened_at_start) | self.copy.names_in_original(self._opened_at_start)
        return not read.isdisjoint(files_that_differ(self._started_with, variant))

    def _start(self, variant: Variant) -> Message:
        command = self._launch(self.copy.in_copy)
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
        *_, ready = self._messages(self._child)
        self._started_with = variant
        self._opened_at_start = ready.opened
        return ready

    def _messages(self, child: subprocess.Popen[bytes]) -> Iterator[Message]:
        for line in iter(lambda: self._read_line(child), b""):
            try:
                message = _parse_message(line)
            except ValidationError:  # a plugin printed it, or a crash cut it short
                continue
            if message.is_last and not message.takes_more:
                self.stop()
            yield message
            if message.is_last:
                return
        self.stop()
        last_lines = self.copy.log.read_text(errors="replace").strip().splitlines()[-3:]
        yield Message(problem=excerpt(" ".join(["its process ended or hung.", *last_lines]), 500))

    def _read_line(self, child: subprocess.Popen[bytes]) -> bytes:
        assert child.stdout is not None
        watchdog = threading.Timer(self._patience, self.kill)
        watchdog.daemon = True  # an interrupt may skip the cancel, and Python must not wait for it at exit
        try:
            watchdog.start()
            return bytes(child.stdout.readline())
        finally:
            watchdog.cancel()
