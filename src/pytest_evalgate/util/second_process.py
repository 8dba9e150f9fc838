"""Changes to the process in which blame and coverage run the app.

That process is our own, so unlike those in `process.py`, these changes need no undo.
"""

import atexit
import gc
import os
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO, NoReturn

from pytest_evalgate.util import process

CLEAN_UP_SECONDS = 20  # that the process gets before it is killed

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# The audit events that change a file, with the positions of the paths that they change.
_CHANGING_EVENTS = {
    **dict.fromkeys(("os.remove", "os.rmdir", "os.mkdir", "os.truncate", "shutil.rmtree"), (0,)),
    **dict.fromkeys(("os.chmod", "os.chown", "os.utime"), (0,)),
    **dict.fromkeys(("os.rename", "os.link"), (0, 1)),
    "os.symlink": (1,),
}


def take_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Keep stdin and stdout for the caller alone. Whatever else is printed goes to stderr."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return streams


def watch_files(
    before_read: Callable[[str], None], before_write: Callable[[str], None], before_database: Callable[[str], None]
) -> None:
    """Call these with the path of each file that Python uses. One that raises stops the use. This can't be undone."""

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            path = os.fsdecode(arguments[0])
            if arguments[2] & _WRITE_FLAGS:
                before_write(os.path.realpath(path))
            if not arguments[2] & os.O_WRONLY:
                before_read(os.path.abspath(path))  # noqa: PTH100  (most are libraries, and this spares the disk)
        elif event == "sqlite3.connect":
            before_database(os.fsdecode(arguments[0]))
        elif event in _CHANGING_EVENTS:
            paths = [arguments[position] for position in _CHANGING_EVENTS[event]]
            for path in paths:
                if not isinstance(path, int) and not (event == "os.mkdir" and os.path.lexists(path)):
                    folder, name = os.path.split(os.fsdecode(path))  # these act on a link, not on its target
                    before_write(os.path.join(os.path.realpath(folder), name))  # noqa: PTH118

    sys.addaudithook(on_event)


def obey_interrupts() -> None:
    """A shell that starts a job in the background leaves SIGINT ignored, and the first process sends it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def can_fork() -> bool:
    """A fork has none of the other threads, and on macOS it may crash. Those of pytest's plugins aren't missed."""
    others = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
    modules = [str(getattr(getattr(thread, "_target", None), "__module__", "")) for thread in others]
    is_alone = all(module.startswith("pytest") for module in modules) and not process.child_processes()
    return sys.platform == "linux" and is_alone


def run_in_a_fork(function: Callable[[], None]) -> None:
    """The fork cleans up what it made itself. What it inherited is this process's to clean up."""
    gc.freeze()
    child = os.fork()
    if child:
        _wait_for(child)
        return
    inherited_modules = set(sys.modules)
    try:
        atexit._clear()
        for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
            finalizer.detach()
        weakref.finalize._registered_with_atexit = False  # type: ignore[attr-defined]
        function()
    finally:
        clean_up_and_exit(inherited_modules)


def _wait_for(child: int) -> None:
    try:
        os.waitpid(child, 0)
    except KeyboardInterrupt:  # the fork got it too, and is cleaning up
        with suppress(ChildProcessError):
            os.waitpid(child, 0)
        raise


def clean_up_and_exit(modules_to_keep: set[str]) -> NoReturn:
    """Take Python's own steps at exit. Returning to pytest instead would let every plugin report on this session."""
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        give_up = threading.Timer(process.STUCK_THREAD_GRACE, process.exit_without_waiting, args=[0])
        give_up.daemon = True
        give_up.start()
        threading._shutdown()  # type: ignore[attr-defined]
        give_up.cancel()

        atexit._run_exitfuncs()
        process.flush_open_files()
        for name in sys.modules.keys() - modules_to_keep:
            del sys.modules[name]
        gc.collect()  # which finalises what those modules held, such as temporary files
    finally:
        process.exit_without_waiting(0)


def interrupt(child: subprocess.Popen[bytes]) -> None:
    """Interrupt the process and its children, as Ctrl-C does. It must lead a session of its own."""
    with suppress(OSError):
        if sys.platform == "win32":
            child.kill()
        elif child.returncode is None:
            os.killpg(child.pid, signal.SIGINT)


def kill_with_its_children(child: subprocess.Popen[bytes]) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            child.kill()
        else:
            os.killpg(child.pid, signal.SIGKILL)
