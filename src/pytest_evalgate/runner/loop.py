"""One event loop for every async attempt, since an app's async clients are bound to the first loop they meet."""

import asyncio
import threading
import time
import types
from collections.abc import AsyncIterable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from inspect import isawaitable
from typing import Any, cast

from pytest_evalgate.calls.pace import WIDEST
from pytest_evalgate.calls.scope import Scope, current
from pytest_evalgate.suite.reply import TextStream

BLOCKING = 0.01  # seconds between two awaits

_Outcome = tuple[Any, BaseException | None]


class Loop:
    def __init__(self, running: set[Scope], on_main_thread: bool) -> None:
        self._running = running
        self._loop = asyncio.new_event_loop()
        # The default pool has a few threads, and an attempt's wait for one would count against its timeout.
        self._loop.set_default_executor(ThreadPoolExecutor(WIDEST))
        self._thread = (
            None if on_main_thread else threading.Thread(target=self._serve, name="evalgate-loop", daemon=True)
        )
        if self._thread:
            self._thread.start()

    def resolve(self, value: Any, scope: Scope) -> Any:
        """Await a coroutine, or gather an async stream."""
        if self._thread:
            done: Future[_Outcome] = Future()  # the task's own future is set only on the loop's next turn
            scope.cancel = asyncio.run_coroutine_threadsafe(self._sharing(value, done), self._loop).cancel
            result, error = done.result()
        else:
            task = self._loop.create_task(_outcome(value))
            try:
                result, error = self._loop.run_until_complete(task)
            finally:
                task.cancel()
        if error:
            raise error
        return result

    async def _sharing(self, value: Any, done: "Future[_Outcome]") -> None:
        done.set_result(await self._timed(_outcome(value)))

    @types.coroutine
    def _timed(self, coroutine: Coroutine[Any, Any, _Outcome]) -> Generator[Any, Any, _Outcome]:
        """Await it. While blocking code in one attempt holds the loop, the others are queued by us."""
        mine, resume = current.get(), coroutine.send
        value: Any = None
        while True:
            began = time.monotonic()
            try:
                awaited = resume(value)
            except StopIteration as done:
                return cast(_Outcome, done.value)
            finally:
                if time.monotonic() - began > BLOCKING:
                    for scope in self._running.copy() - {mine}:
                        scope.held_up(since=began)
            try:
                value, resume = (yield awaited), coroutine.send
            except BaseException as error:
                resume, value = cast(Any, coroutine.throw), error

    def close(self) -> None:
        if self._thread:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join(0.5)  # blocking code in a target may hold the loop for good
        else:
            self._shut_down()

    def _serve(self) -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # from a task that the app started
                self._loop.run_forever()
                break
        self._shut_down()

    def _shut_down(self) -> None:
        if tasks := asyncio.all_tasks(self._loop):
            for task in tasks:
                task.cancel()
            self._loop.run_until_complete(asyncio.wait(tasks, timeout=0.2))
        self._loop.close()


async def _outcome(value: Any) -> _Outcome:
    """The exception is returned, since a SystemExit that left the task would stop the loop."""
    try:
        while isawaitable(value):
            value = await value
        if isinstance(value, AsyncIterable):
            stream = TextStream()
            async for piece in value:
                stream.add(piece)
            value = stream.reply()
    except BaseException as error:
        return None, error
    return value, None
