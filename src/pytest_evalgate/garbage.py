"""Changes to the garbage collector. They come before any heavy import, so this module makes none."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager

GC_THRESHOLD = 100_000  # new objects between two collections


@contextmanager
def garbage_collected_rarely() -> Iterator[None]:
    """An SDK's import and a large suite make many objects that stay. Scanning them takes a quarter of a run."""
    thresholds = gc.get_threshold()
    gc.set_threshold(GC_THRESHOLD)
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


def skip_first_collection_at_exit() -> None:
    """Python scans the heap several times as it exits. The later scans still finalise every object."""
    atexit.unregister(gc.disable)
    atexit.register(gc.disable)
