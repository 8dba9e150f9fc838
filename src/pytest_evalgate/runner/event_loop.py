"""One event loop for every async attempt, in this run and in later ones.

An app's async clients are bound to the first loop that they meet.
"""

import asyncio
import threading
import types
from collections.abc import AsyncIterable, Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from inspect import isawaitable
from typing import Any, NamedTuple

from pytest_evalgate.llm.attempt import AttemptState
from pytest_evalgate.llm.limiter import AUTO_MAX
from pytest_evalgate.runner.context import RunContext
from pytest_evalgate.runner.replies import TextStream
from pytest_evalgate.util import process

BLOCKING_SECONDS = 0.01  # between two awaits

_idle_loops: list[asyncio.AbstractEventLoop] = []  # left by earlier runs


class _Finished(NamedTuple):
    """What a coroutine returned or raised."""

    value: Any = None
    error: BaseException | None = None


class SharedLoop:
    """Runs on a thread of its own, or else on the caller's, one attempt at a time."""

    def __init__(self, context: RunContext, has_a_thread: bool) -> None:
        self._context = context
        self._loop = _idle_loops.pop() if _idle_loops else _new_loop()
        self._thread = None
        if has_a_thread:
            self._thread = threading.Thread(target=self._run_until_closed, name="evalgate-loop", daemon=True)
            self._thread.start()

    def wait_for(self, returned: Any, state: AttemptState) -> Any:
        """Await a coroutine, or gather an async stream."""
        if self._thread:
            finished = self._wait_on_loop_thread(returned, state)
        else:
            finished = self._wait_on_this_thread(returned)
        if finished.error:
            raise finished.error
        return finished.value

    def close(self) -> None:
        if self._thread:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join(timeout=0.5)  # blocking code in a target may hold the loop for good
        else:
            self._put_away()

    def _wait_on_this_thread(self, returned: Any) -> _Finished:
        task = self._loop.create_task(_finish(returned))
        try:
            return self._loop.run_until_complete(task)
        finally:
            task.cancel()

    def _wait_on_loop_thread(self, returned: Any, state: AttemptState) -> _Finished:
        # The task's own future is set only on the loop's next turn, which blocking code may keep from coming.
        finished: Future[_Finished] = Future()

        async def run() -> None:
            finished.set_result(await self._excusing_others(_finish(returned), state))

        task = asyncio.run_coroutine_threadsafe(run(), self._loop)
        state.cancel = task.cancel
        return finished.result()

    @types.coroutine
    def _excusing_others(
        self, coroutine: Coroutine[Any, Any, _Finished], own: AttemptState
    ) -> Generator[Any, Any, Any]:
        """Await the coroutine step by step. While one step blocks the loop, the other attempts aren't to blame."""
        resume: Callable[[], Any] = partial(coroutine.send, None)
        while True:
            began = self._context.clock()
            try:
                awaited = resume()
            except StopIteration as stop:
                return stop.value
            finally:
                self._excuse_if_blocked(began, own)
            try:
                resume = partial(coroutine.send, (yield awaited))
            except BaseException as error:
                resume = partial(coroutine.throw, error)

    def _excuse_if_blocked(self, began: float, blocker: AttemptState) -> None:
        if self._context.clock() - began <= BLOCKING_SECONDS:
            return
        for state in self._context.running.copy():
            if state is not blocker:
                state.timer.excuse_since(began)

    def _run_until_closed(self) -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # from a task that the app started
                self._loop.run_forever()
                break
        self._put_away()

    def _put_away(self) -> None:
        """Cancel the tasks that the app left, and keep the loop for the next run."""
        tasks = asyncio.all_tasks(self._loop)
        for task in tasks:
            task.cancel()
        if tasks:
            self._loop.run_until_complete(asyncio.wait(tasks, timeout=0.2))
        _idle_loops.append(self._loop)


def _new_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    # The default pool has few threads, and an attempt's wait for one would count against its timeout.
    loop.set_default_executor(ThreadPoolExecutor(AUTO_MAX))
    process.at_exit(partial(_close_if_idle, loop))
    return loop


def _close_if_idle(loop: asyncio.AbstractEventLoop) -> None:
    if loop in _idle_loops:
        loop.close()


async def _finish(returned: Any) -> _Finished:
    """An exception is returned, since a SystemExit that left the task would stop the loop."""
    try:
        while isawaitable(returned):
            returned = await returned
        if isinstance(returned, AsyncIterable):
            stream = TextStream()
            async for piece in returned:
                stream.add(piece)
            returned = stream.text()
    except BaseException as error:
        return _Finished(error=error)
    return _Finished(returned)
