"""The steps of a model call that block, and the two ways to take them: on a thread, or on an event loop.

The interceptor yields these steps and never blocks itself, so one piece of code serves every HTTP library.
"""

import time
from collections.abc import Awaitable, Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from pytest_evalgate.llm.http import HttpResponse
from pytest_evalgate.llm.stream import LiveStream


class WaitForTurn(NamedTuple):
    """Wait for the limiter. The result is whether the call was admitted."""

    admitted: Future[bool]


class Send(NamedTuple):
    """Send the request. The result is its `HttpResponse`, with the body read unless it is a stream."""

    body: bytes | None = None  # in place of the app's own


class Sleep(NamedTuple):
    """Wait before another try."""

    seconds: float


Step = WaitForTurn | Send | Sleep
CallResult = HttpResponse | LiveStream
Steps = Generator[Step, Any, CallResult]

_is_sending: ContextVar[bool] = ContextVar("evalgate_is_sending", default=False)


def is_already_intercepted() -> bool:
    """A transport may hand the request to another client or library, which must not count it again."""
    return _is_sending.get()


@contextmanager
def _sending() -> Iterator[None]:
    token = _is_sending.set(True)
    try:
        yield
    finally:
        _is_sending.reset(token)


def take_steps(steps: Steps, send: Callable[[bytes | None], HttpResponse]) -> CallResult:
    outcome: object = None
    with closing(steps):
        while True:
            try:
                step = steps.send(outcome)
            except StopIteration as finished:
                result: CallResult = finished.value
                return result
            if isinstance(step, WaitForTurn):
                outcome = step.admitted.result()
            elif isinstance(step, Sleep):
                time.sleep(step.seconds)
            else:
                try:
                    with _sending():
                        outcome = send(step.body)
                except Exception as error:
                    outcome = HttpResponse(0, error=error)


async def take_steps_async(steps: Steps, send: Callable[[bytes | None], Awaitable[HttpResponse]]) -> CallResult:
    import asyncio  # the app has imported it by now; a sync app never pays for it

    outcome: object = None
    with closing(steps):
        while True:
            try:
                step = steps.send(outcome)
            except StopIteration as finished:
                result: CallResult = finished.value
                return result
            if isinstance(step, WaitForTurn):
                if not step.admitted.done():
                    await asyncio.wrap_future(step.admitted)
                outcome = step.admitted.result()
            elif isinstance(step, Sleep):
                await asyncio.sleep(step.seconds)
            else:
                try:
                    with _sending():
                        outcome = await send(step.body)
                except Exception as error:
                    outcome = HttpResponse(0, error=error)
