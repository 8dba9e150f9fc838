"""Every HTTP library that is intercepted."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from pytest_evalgate import process
from pytest_evalgate.llm.attempt_state import for_current_caller
from pytest_evalgate.llm.interceptor import CallInterceptor
from pytest_evalgate.llm.transports import httpx


@contextmanager
def intercepting(interceptor: CallInterceptor) -> Iterator[None]:
    """Route model calls through the interceptor, and leave all other HTTP alone."""
    with (
        process.patched_on_import(httpx.MODULES, partial(httpx.patches, interceptor)),
        process.pool_jobs_wrapped(for_current_caller),
    ):
        yield
