"""Make it safe for our threads to meet a new pydantic model at the same time.

The providers' SDKs build their models on first use. Before pydantic 2.14, a thread that uses a model while another
builds it gets an error or an empty reply.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import pydantic
from pydantic import BaseModel

from pytest_evalgate.util import process

# What stands in for a model's schema, validator and serializer until it is built. Using one starts the build.
PLACEHOLDER_TYPES = ("MockCoreSchema", "MockValSer")


def pydantic_has_its_own_lock() -> bool:
    major, minor = pydantic.VERSION.split(".")[:2]
    return (int(major), int(minor)) >= (2, 14)


@contextmanager
def one_model_build_at_a_time() -> Iterator[None]:
    if pydantic_has_its_own_lock():
        yield
        return
    with _builds_locked(), _placeholders_kept():
        yield


def _builds_locked() -> AbstractContextManager[None]:
    original_rebuild = vars(BaseModel)["model_rebuild"].__func__
    lock = threading.RLock()  # one build may start another
    this_process = os.getpid()

    def rebuild(model: type[BaseModel], /, *, _parent_namespace_depth: int = 2, **options: Any) -> Any:
        # Pydantic looks up type names in its caller's frame, which is now one further away.
        depth = _parent_namespace_depth + 1 if _parent_namespace_depth > 0 else 0
        is_a_forked_child = os.getpid() != this_process
        if is_a_forked_child:  # the thread that held the lock isn't there to release it
            return original_rebuild(model, _parent_namespace_depth=depth, **options)
        with lock:
            return original_rebuild(model, _parent_namespace_depth=depth, **options)

    return process.patched(BaseModel, "model_rebuild", classmethod(rebuild))


def _placeholders_kept() -> AbstractContextManager[None]:
    """A build first deletes the model's placeholders. Other threads would then use its parent's, and not wait."""

    def delete_attribute(model: type[BaseModel], name: str) -> None:
        value = vars(model).get(name)
        if type(value).__name__ not in PLACEHOLDER_TYPES:
            type.__delattr__(model, name)

    return process.patched(type(BaseModel), "__delattr__", delete_attribute)
