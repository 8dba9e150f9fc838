"""The steps of a model call that block, and the two ways to take them: on a thread, or on an event loop.

The interceptor yields these steps and never blocks itself, so one piece of code serves every HTTP library.
"""

import sys
import time
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import closing
from typing import Any, NamedTuple

from pytest_evalgate.llm.http import HttpResponse


class WaitForTurn(NamedTuple):
    """Wait for the limiter. The result is whether the call was admitted."""

    admitted: Future[bool]


class Send(NamedTuple):
    """Send the request. The result is its `HttpResponse`."""


class Sleep(NamedTuple):
    """Wait before another try."""

    seconds: float


Step = WaitForTurn | Send | Sleep
Steps = Generator[Step, Any, HttpResponse]


def take_steps(steps: Steps, send: Callable[[], HttpResponse]) -> HttpResponse:
    result: object = None
    with closing(steps):
        while True:
            try:
                step = steps.send(result)
            except StopIteration as finished:
                response: HttpResponse = finished.value
                return response
            if isinstance(step, WaitForTurn):
                result = step.admitted.result()
            elif isinstance(step, Send):
                result = send()
            else:
                time.sleep(step.seconds)


async def take_steps_async(steps: Steps, send: Callable[[], Awaitable[HttpResponse]]) -> HttpResponse:
    import asyncio  # the app has imported it by now; a sync app never pays for it

    result: object = None
    with closing(steps):
        while True:
            try:
                step = steps.send(result)
            except StopIteration as finished:
                response: HttpResponse = finished.value
                return response
            if isinstance(step, WaitForTurn):
                if not step.admitted.done():
                    await asyncio.wrap_future(step.admitted)
                result = step.admitted.result()
            elif isinstance(step, Send):
                result = await send()
            else:
                await asyncio.sleep(step.seconds)


def is_inside_event_loop() -> bool:
    """A sync call inside a coroutine can't wait for other calls, which may need the loop that it blocks."""
    try:
        sys.modules["asyncio"].get_running_loop()
    except (KeyError, AttributeError, RuntimeError):
        return False
    return True
