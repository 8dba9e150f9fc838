"""Every change that evalgate makes to the whole process. Each is undone when its `with` block ends.

The exceptions act only while Python exits. Ruff keeps `gc`, `atexit`, `signal`,
`os._exit` and the import machinery out of the other modules.
"""

import atexit
import csv
import gc
import inspect
import io
import logging
import os
import signal
import stat
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

STUCK_THREAD_GRACE = 2.0  # seconds that a stuck thread may delay the exit


class Patch(NamedTuple):
    """An attribute of a library's class, and what to put in its place."""

    owner: object
    name: str
    replacement: object


@contextmanager
def patched(owner: object, name: str, replacement: object) -> Iterator[None]:
    original = inspect.getattr_static(owner, name)  # `getattr` would bind a class method
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def patched_on_import(names: Collection[str], patches_for: Callable[[ModuleType], Iterable[Patch]]) -> Iterator[None]:
    """Patch each of these modules, now or once it is imported. Importing them here would slow down every run."""
    with ExitStack() as undo:
        done: set[tuple[object, str]] = set()

        def apply(module: ModuleType) -> None:
            for patch in patches_for(module):
                if (patch.owner, patch.name) not in done:  # one module may go by two names
                    done.add((patch.owner, patch.name))
                    undo.enter_context(patched(*patch))

        for name in names:
            module = sys.modules.get(name)
            if module:
                apply(module)
        finder = _NotifyingFinder(names, apply)
        _insert_import_hook(0, finder)
        undo.callback(_remove_import_hook, finder)
        yield


class _NotifyingFinder:
    """An import hook that lets the other hooks find a module, and asks to be told once it has loaded."""

    def __init__(self, names: Collection[str], on_loaded: Callable[[ModuleType], None]) -> None:
        self._names = names
        self._on_loaded = on_loaded

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target)
            if spec:
                spec.loader = _NotifyingLoader(spec.loader, self._on_loaded)  # type: ignore[assignment]
                return spec
        return None


class _NotifyingLoader:
    """Stands in for a module's real loader until the module has run."""

    def __init__(self, loader: Any, on_loaded: Callable[[ModuleType], None]) -> None:
        self._loader = loader
        self._on_loaded = on_loaded

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = self._loader
        module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._on_loaded(sys.modules[module.__name__])


@contextmanager
def without_import_hook(class_name: str) -> Iterator[None]:
    with ExitStack() as undo:
        for finder in list(sys.meta_path):
            if type(finder).__name__ == class_name:
                undo.callback(_insert_import_hook, sys.meta_path.index(finder), finder)
                _remove_import_hook(finder)
        yield


def _insert_import_hook(place: int, finder: Any) -> None:
    sys.meta_path.insert(place, finder)


def _remove_import_hook(finder: object) -> None:
    """Make a new list. An import on another thread may be walking the old one, and would skip the next hook."""
    sys.meta_path = [other for other in sys.meta_path if other is not finder]


@contextmanager
def importable(folders: Iterable[Path]) -> Iterator[None]:
    """Put these folders first on the import path."""
    added = [str(folder) for folder in folders if folder.is_dir() and str(folder) not in sys.path]
    sys.path[:0] = added
    try:
        yield
    finally:
        for folder in added:
            with suppress(ValueError):  # the app took it out
                sys.path.remove(folder)


@contextmanager
def pool_jobs_wrapped(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> Iterator[None]:
    """Pass each function that is submitted to a thread pool through `wrap`, on the thread that submits it."""
    original_submit = ThreadPoolExecutor.submit

    def submit(pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return original_submit(pool, wrap(function), *args, **kwargs)

    with patched(ThreadPoolExecutor, "submit", submit):
        yield


@contextmanager
def output_redirected(stdout: object, stderr: object, log_handler: logging.Handler) -> Iterator[None]:
    logging.root.addHandler(log_handler)
    try:
        with patched(sys, "stdout", stdout), patched(sys, "stderr", stderr):
            yield
    finally:
        logging.root.removeHandler(log_handler)


@contextmanager
def repeating_alarm(ring: Callable[[], None], after: float, every: float) -> Iterator[None]:
    """Interrupt the main thread to call `ring`. This does nothing on Windows or on another thread."""
    if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGALRM, lambda *_: ring())
    previous_timer = signal.setitimer(signal.ITIMER_REAL, after, every)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *previous_timer)
        signal.signal(signal.SIGALRM, previous_handler)


@contextmanager
def hard_exit_never_zero(status_instead: int) -> Iterator[None]:
    """A target that calls `os._exit(0)` would end the run as a success, with no verdict."""
    original_exit = os._exit
    this_process = os.getpid()

    def guarded_exit(status: int) -> NoReturn:
        if status == 0 and os.getpid() == this_process:
            status = status_instead
        original_exit(status)

    with patched(os, "_exit", guarded_exit):
        yield


@contextmanager
def heap_frozen() -> Iterator[None]:
    """Leave what is loaded now out of every garbage collection: pytest, its plugins and the cases stay anyway."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def collect_garbage() -> None:
    gc.collect()


def at_exit(function: Callable[[], object]) -> None:
    atexit.register(function)


_stuck_thread_tests: list[Callable[[], bool]] = []


def watch_for_stuck_threads(is_stuck: Callable[[], bool]) -> None:
    """`is_stuck` tells whether work that the run gave up on is still going."""
    _stuck_thread_tests.append(is_stuck)


def _any_thread_is_stuck() -> bool:
    if not _stuck_thread_tests:
        return False
    return any(is_stuck() for is_stuck in _stuck_thread_tests) or bool(child_processes())


def child_processes() -> list[Any]:
    """A process pool's thread waits for these. They can't be traced to an attempt, but idle ones exit at once."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None:
        return []
    return list(multiprocessing.active_children())


def keep_output_despite_stuck_threads() -> None:
    """Flush the app's files at exit if a thread is stuck. Python never closes a file that such a thread can reach.

    Call this before the app is imported, so that the flush comes after the app's own `atexit` functions.
    """
    atexit.unregister(_flush_if_stuck)
    atexit.register(_flush_if_stuck)


def _flush_if_stuck() -> None:
    if _any_thread_is_stuck():
        flush_open_files()


def flush_open_files() -> None:
    """Flush every open file on disk.

    Pipes and sockets are left alone, since the stuck thread may be writing to one, and a flush would wait for it.
    """
    file_types = {kind for kind in set(map(type, gc.get_objects())) if issubclass(kind, io.IOBase)}
    for candidate in gc.get_objects():
        if type(candidate) not in file_types:
            continue
        with suppress(Exception):  # it is closed, is only in memory, or is on a full disk
            if candidate.writable() and stat.S_ISREG(os.fstat(candidate.fileno()).st_mode):
                candidate.flush()


def exit_despite_stuck_threads(status: int) -> None:
    """Python waits at exit for thread pools and non-daemon threads. Give up that wait if a thread is stuck."""
    if not _any_thread_is_stuck():
        return

    def give_up() -> None:
        if _any_thread_is_stuck():
            exit_without_waiting(status)

    timer = threading.Timer(STUCK_THREAD_GRACE, give_up)
    timer.daemon = True
    # This is the only callback that runs before Python waits for the threads.
    threading._register_atexit(timer.start)  # type: ignore[attr-defined]
    # And this is the first to run once they have ended.
    atexit.register(timer.cancel)


def exit_without_waiting(status: int) -> NoReturn:
    """End the process while threads still run. The app's `atexit` functions take as long as they need."""
    try:
        for child in child_processes():  # an atexit function would wait for each
            child.terminate()
        atexit._run_exitfuncs()
        flush_open_files()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


@contextmanager
def csv_cells_up_to(length: int) -> Iterator[None]:
    """The csv module's limit holds for the whole process, and is too low for a document in a cell."""
    before = csv.field_size_limit(length)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def import_path() -> list[str]:
    return [str(Path(entry).absolute()) for entry in sys.path]


@contextmanager
def terminations_as_interrupts() -> Iterator[None]:
    """SIGTERM and SIGHUP act as Ctrl-C does, unless they are ignored or handled already."""
    with ExitStack() as undo:
        for name in ("SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            if (
                number
                and signal.getsignal(number) is signal.SIG_DFL
                and threading.current_thread() is threading.main_thread()
            ):
                undo.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield
