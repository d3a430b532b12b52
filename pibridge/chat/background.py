"""The things that the chat does at once. One that fails does not stop the others."""

import asyncio
import sqlite3
import traceback
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from pibridge.errors import PibridgeError

T = TypeVar("T")
_PAUSE_SECONDS = 5


class BackgroundTasks:
    def __init__(self, say: Callable[[str], None]) -> None:
        self.say = say
        self._running: set[asyncio.Task[Any]] = set()  # the loop itself holds them only weakly

    def start(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self._running.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._ended)
        return task

    @asynccontextmanager
    async def outlasting(self, purpose: str) -> AsyncIterator[None]:
        """For one turn of a loop that must go on once a disk has room again, or a lock is free."""
        try:
            yield
        except (PibridgeError, OSError, sqlite3.Error) as error:
            self.say(f"Cannot {purpose} just now: {error}")
            await asyncio.sleep(_PAUSE_SECONDS)

    def report(self, bug: BaseException) -> None:
        self.say("A bug in pibridge:\n" + "".join(traceback.format_exception(bug)).rstrip())

    async def stop(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (bug := task.exception()):
            self.report(bug)
