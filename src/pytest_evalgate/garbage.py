"""Changes to the garbage collector. They come before any heavy import, so this module makes none."""

import atexit
import gc
import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from types import GeneratorType

GC_THRESHOLD = 100_000  # new objects between two collections
FULL_SCAN_THRESHOLD = 50  # pytest's own start counts towards it, and has nearly reached the usual 10
STDERR = 2  # Python flushes it, and stdout, by itself

# The finalisers of these packages do nothing that the end of the process doesn't.
_ONLY_CLOSE_CONNECTIONS = {"_socket", "_asyncio", "asyncio", "anthropic", "openai", "aiohttp"}


@contextmanager
def garbage_collected_rarely() -> Iterator[None]:
    """An SDK's import and a large suite make many objects that stay. Scanning them takes a quarter of a run."""
    thresholds = gc.get_threshold()
    gc.set_threshold(GC_THRESHOLD, thresholds[1], FULL_SCAN_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def heap_frozen() -> Iterator[None]:
    """Leave the objects that exist now out of every garbage collection."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def collect_garbage() -> None:
    gc.collect()


def shorten_exit() -> None:
    """Python scans the whole heap three times as it exits, which can take a third of a run."""
    atexit.unregister(_skip_needless_scans)
    atexit.register(_skip_needless_scans)


def _skip_needless_scans() -> None:
    if not _anything_to_finalise():
        gc.freeze()


def _anything_to_finalise() -> bool:
    """Whether some object has work left, such as a file with text in its buffer. A scan may be what runs it."""
    objects = gc.get_objects()
    with_finalisers = {kind for kind in set(map(type, objects)) if _has_a_finaliser_that_matters(kind)}
    candidates = compress(objects, map(with_finalisers.__contains__, map(type, objects)))
    return not all(map(_is_finished, candidates))


def _has_a_finaliser_that_matters(kind: type) -> bool:
    owner = next((base for base in kind.__mro__ if "__del__" in vars(base)), None)
    return owner is not None and str(owner.__module__).partition(".")[0] not in _ONLY_CLOSE_CONNECTIONS


def _is_finished(candidate: object) -> bool:
    if isinstance(candidate, GeneratorType):
        return not candidate.gi_suspended
    if not isinstance(candidate, io.IOBase):
        return False
    try:
        return candidate.closed or not candidate.writable() or candidate.fileno() <= STDERR
    except io.UnsupportedOperation:  # it is only in memory, unless it wraps a file that is among the others
        return True
    except Exception:
        return False
