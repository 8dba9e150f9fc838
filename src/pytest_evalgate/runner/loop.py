"""One event loop for every async attempt, since an app's async clients are bound to the first loop they meet."""

import asyncio
import threading
from collections.abc import AsyncIterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from inspect import isawaitable
from typing import Any

from pytest_evalgate.calls.pace import WIDEST
from pytest_evalgate.calls.scope import Scope
from pytest_evalgate.suite.reply import TextStream


class Loop:
    def __init__(self, on_main_thread: bool) -> None:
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
            future = asyncio.run_coroutine_threadsafe(_outcome(value), self._loop)
            scope.cancel = future.cancel
            result, error = future.result()
        else:
            task = self._loop.create_task(_outcome(value))
            try:
                result, error = self._loop.run_until_complete(task)
            finally:
                task.cancel()
        if error:
            raise error
        return result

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


async def _outcome(value: Any) -> tuple[Any, BaseException | None]:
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
