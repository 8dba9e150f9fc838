"""Keep our threads from building one pydantic model at the same time.

The providers' SDKs build their models on first use. Before 2.14, pydantic does that with no lock, and a thread that
loses the race gets an error or an empty reply.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import pydantic
from pydantic import BaseModel

from pytest_evalgate import process


def pydantic_has_its_own_lock() -> bool:
    major, minor = pydantic.VERSION.split(".")[:2]
    return (int(major), int(minor)) >= (2, 14)


@contextmanager
def one_model_build_at_a_time() -> Iterator[None]:
    if pydantic_has_its_own_lock():
        yield
        return

    original_rebuild = vars(BaseModel)["model_rebuild"].__func__
    lock = threading.RLock()  # one build may start another
    this_process = os.getpid()

    def rebuild(model: type[BaseModel], /, *, _parent_namespace_depth: int = 2, **options: Any) -> Any:
        # Pydantic looks up type names in its caller's frame, which is now one further away.
        depth = _parent_namespace_depth + 1 if _parent_namespace_depth > 0 else 0
        # In a forked child, the thread that held the lock isn't there to release it.
        with lock if os.getpid() == this_process else nullcontext():
            return original_rebuild(model, _parent_namespace_depth=depth, **options)

    with process.patched(BaseModel, "model_rebuild", classmethod(rebuild)):
        yield
