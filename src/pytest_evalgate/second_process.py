"""The process in which blame and coverage run the app. It is our own, so these changes need no undo."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO, NoReturn


def take_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Keep stdin and stdout for the caller alone. Whatever else is printed goes to stderr."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return streams


def watch_opened_files(note: Callable[[str], None]) -> None:
    """Call `note` with the path of each file that is opened for reading. Python can't undo this."""

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int) and not arguments[2] & os.O_WRONLY:
            note(os.path.abspath(os.fsdecode(arguments[0])))  # noqa: PTH100  (it must not raise, or touch the disk)

    sys.addaudithook(on_event)


def can_fork() -> bool:
    """A fork has none of the other threads, and on macOS it may crash. Those of pytest's plugins aren't missed."""
    others = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
    modules = [str(getattr(getattr(thread, "_target", None), "__module__", "")) for thread in others]
    return sys.platform == "linux" and all(module.startswith("pytest") for module in modules)


def run_in_a_fork(function: Callable[[], None]) -> None:
    child = os.fork()
    if child:
        os.waitpid(child, 0)
        return
    try:
        function()
    finally:
        exit_at_once()


def exit_at_once() -> NoReturn:
    os._exit(0)


def kill_with_its_children(child: "subprocess.Popen[bytes]") -> None:
    """It must have been started in a session of its own."""
    with suppress(OSError):
        if sys.platform == "win32":
            child.kill()
        elif child.returncode is None:
            os.killpg(child.pid, signal.SIGKILL)
