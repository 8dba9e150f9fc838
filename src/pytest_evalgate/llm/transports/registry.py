"""Every HTTP library that is intercepted.

Each is patched once the app imports it, since importing them all here would slow down every run.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from pytest_evalgate.llm.attempt import for_current_caller
from pytest_evalgate.llm.interceptor import CallInterceptor
from pytest_evalgate.llm.transports import aiohttp, httpx, urllib, urllib3
from pytest_evalgate.util import process


@contextmanager
def intercepting(interceptor: CallInterceptor) -> Iterator[None]:
    """Route model calls through the interceptor, and leave all other HTTP alone."""
    with ExitStack() as stack:
        for transport in (httpx, urllib3, aiohttp, urllib):
            stack.enter_context(process.patched_on_import(transport.MODULES, partial(transport.patches, interceptor)))
        stack.enter_context(process.pool_jobs_wrapped(for_current_caller))
        yield
