"""Waiting once for all the calls that wait, so that a call costs nothing while it does.

One thread sleeps until tasks end. Between sleeps, one look at all the tasks serves every call: it
brings their progress up to date, and finds the runners that have died.

The supervisor is called in a thread, since it blocks: for seconds, on a busy store or over a dead
runner.
"""

import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

import anyio
from anyio import CapacityLimiter, to_thread
from anyio.abc import TaskGroup

from pibridge.model.views import Subject, is_wait_over
from pibridge.supervisor import queries, waiting

_TICK_SECONDS = 0.02
_ROUND_SECONDS = 0.5

T = TypeVar("T")


class WaitingCall(waiting.AwaitedTasks):
    def __init__(self, live: list[Subject]) -> None:
        super().__init__(live)
        self.views = {view.id: view for view in live}  # as they were last seen
        self.woken = anyio.Event()  # its wait may be over, and it should look for itself


class CallWatcher:
    def __init__(self, group: TaskGroup) -> None:
        self._group = group
        self._calls = frozenset[WaitingCall]()  # only ever replaced, since a thread reads it
        self._is_watching = False

    @contextmanager
    def over(self, live: list[Subject]) -> Iterator[WaitingCall]:
        call = WaitingCall(live)
        self._calls |= {call}
        if not self._is_watching:
            self._is_watching = True
            self._group.start_soon(self._watch)
        try:
            yield call
        finally:
            self._calls -= {call}

    async def _watch(self) -> None:
        next_round = time.monotonic() + _ROUND_SECONDS
        while self._calls:
            with self._waking_all_on_failure():
                seconds = next_round - time.monotonic()
                self._wake(
                    await in_thread(waiting.sleep, lambda: self._calls, seconds, _TICK_SECONDS)
                )
            if self._calls and (now := time.monotonic()) >= next_round:
                views = {key: view for call in self._calls for key, view in call.views.items()}
                # Not awaited: a look that meets a dead runner first saves its work.
                self._group.start_soon(self._look, list(views))
                next_round = now + _ROUND_SECONDS + waiting.rest_after(views.values())
        self._is_watching = False

    async def _look(self, ids: list[str]) -> None:
        with self._waking_all_on_failure():
            views = await in_thread(_views, ids)
            for call in self._calls:
                call.views |= {key: views[key] for key in call.views if key in views}
            self._wake([c for c in self._calls if is_wait_over([*c.views.values()], "mcp")])

    def _wake(self, calls: Collection[WaitingCall]) -> None:
        self._calls = self._calls.difference(calls)
        for call in calls:
            call.woken.set()

    @contextmanager
    def _waking_all_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception:  # each call will meet it again, if it is concerned, and report it
            self._wake(self._calls)


def _views(ids: list[str]) -> dict[str, Subject]:
    parts = (ids[at : at + queries.MAX_IDS] for at in range(0, len(ids), queries.MAX_IDS))
    return {view.id: view for part in parts for view in queries.look(part)}


async def in_thread(function: Callable[..., T], *arguments: object, may_be_left: bool = False) -> T:
    """With any limit, enough stuck calls would stop the rest. anyio's would stop the wire too."""
    unlimited = CapacityLimiter(math.inf)
    return await to_thread.run_sync(
        function, *arguments, abandon_on_cancel=may_be_left, limiter=unlimited
    )
