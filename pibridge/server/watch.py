"""Watching tasks for all the calls that wait, so that a call costs nothing while it does.

A call cannot end before its newest task has. So that task is looked at whenever the store has been
written. All the others are looked at now and then, for their progress, for dead runners and for
a group's questions.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import anyio
from anyio.abc import TaskGroup

from pibridge.server.threads import in_thread
from pibridge.system import paths
from pibridge.views import Subject, calls_out

_POLL_SECONDS = 0.02
_ROUND_SECONDS = 0.5
_REST_SECONDS = 0.003  # for each task looked at, which leaves the CPU mostly idle
_STUCK_SECONDS = 0.5
_CLOCK_STEP_SECONDS = 0.02  # two writes this close may leave a file with the same time


class Waiter:
    def __init__(self, live: list[Subject]) -> None:
        self.views = {view.id: view for view in live}  # as they were last seen
        self.newest = max(live, key=lambda view: view.created).id
        self.woken = anyio.Event()  # its wait may be over, and it should look for itself


class Watch:
    def __init__(self, group: TaskGroup) -> None:
        self._group = group
        self._waiters: set[Waiter] = set()
        self._watching = anyio.CancelScope()

    @contextmanager
    def over(self, live: list[Subject]) -> Iterator[Waiter]:
        if not self._waiters:
            self._watching = anyio.CancelScope()
            self._group.start_soon(self._watch, self._watching)
        self._waiters.add(waiter := Waiter(live))
        try:
            yield waiter
        finally:
            self._waiters.remove(waiter)
            if not self._waiters:
                self._watching.cancel()

    async def _watch(self, scope: anyio.CancelScope) -> None:
        with scope:
            async with anyio.create_task_group() as both:
                both.start_soon(self._follow_writes)
                both.start_soon(self._make_rounds)

    async def _follow_writes(self) -> None:
        store, seen = paths.store_file(), None
        while True:
            written = 0.0
            with suppress(OSError):
                written = store.stat().st_mtime
            is_settled = time.time() - written > _CLOCK_STEP_SECONDS
            ids = {waiter.newest for waiter in self._waiters}
            if seen != (seen := (written, is_settled, ids)):
                await self._look(ids)
            await anyio.sleep(_POLL_SECONDS)

    async def _make_rounds(self) -> None:
        while True:
            await anyio.sleep(_ROUND_SECONDS)
            await self._look({task_id for waiter in self._waiters for task_id in waiter.views})

    async def _look(self, ids: Collection[str]) -> None:
        """A look that has met a dead runner is left to finish. The next one passes that task by."""
        done, tasks = anyio.Event(), sum(map(self._size, ids))
        self._group.start_soon(self._tell_waiters, list(ids), done)
        with anyio.move_on_after(_STUCK_SECONDS):
            await done.wait()
        await anyio.sleep(_REST_SECONDS * (tasks - 1))

    def _size(self, name: str) -> int:
        return next(len(one.views[name].members) for one in self._waiters if name in one.views)

    async def _tell_waiters(self, ids: list[str], done: anyio.Event) -> None:
        try:
            views = await in_thread(_views, ids)
        except Exception:  # each call will meet it again, if it is concerned, and report it
            for waiter in self._waiters:
                waiter.woken.set()
        else:
            calling = [name for name, view in views.items() if calls_out(view, "mcp")]
            for waiter in self._waiters:
                waiter.views |= {key: views[key] for key in waiter.views if key in views}
                is_called = not waiter.views.keys().isdisjoint(calling)
                if is_called or not waiter.views[waiter.newest].live:
                    waiter.woken.set()
        done.set()


def _views(ids: list[str]) -> dict[str, Subject]:
    from pibridge.supervisor import reading  # hosts wait only a moment for the list of tools

    parts = (ids[at : at + reading.MAX_IDS] for at in range(0, len(ids), reading.MAX_IDS))
    return {view.id: view for part in parts for view in reading.look(part)}
