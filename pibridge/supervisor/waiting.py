"""Sleeping until tasks end. The CLI, the MCP server and the chat all wait this way.

A waiter takes turns: it looks at its tasks with `queries`, and then calls `sleep` with those that
were live. Sleeping costs one small query for each tick, however many waiters share it.

A runner that dies writes nothing to the store, and neither does progress. Only a look finds
those, so every sleep has a limit.
"""

import time
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

from pibridge.model.views import Subject, tasks_of
from pibridge.store.tasks import Store

_TICK_SECONDS = 0.01
_REST_SECONDS_FOR_EACH = 0.003


def rest_after(subjects: Iterable[Subject]) -> float:
    """The seconds to let pass after a look at these, which leave the CPU mostly idle."""
    return _REST_SECONDS_FOR_EACH * len(tasks_of(subjects))


class AwaitedTasks:
    """The tasks that someone waits for, as of their last look."""

    def __init__(self, subjects: Iterable[Subject]) -> None:
        views = tasks_of(subjects)
        self.live = frozenset(view.id for view in views if view.live)
        self._rested = time.monotonic() + rest_after(views)

    def has_news(self, ended: frozenset[str]) -> bool:
        """The last ending is news at once. Others wait a little, since large looks are costly."""
        if self.live.isdisjoint(ended):
            return False
        return self.live <= ended or time.monotonic() >= self._rested


W = TypeVar("W", bound=AwaitedTasks)


def sleep(
    waiters: Callable[[], Collection[W]], seconds: float, tick: float = _TICK_SECONDS
) -> list[W]:
    """Return those that have news, as soon as any has. After `seconds`, return none.

    `waiters` is called at each tick, so that another thread can add and remove them meanwhile.
    """
    deadline, seen, ended = time.monotonic() + seconds, None, frozenset[str]()
    with Store() as store:
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(tick, left))
            if not (present := waiters()):
                break
            # SQLite changes this number whenever another connection has written.
            version = store.query("PRAGMA data_version")
            if seen != (version, present):
                seen, ended = (version, present), _ended(store, present)
            if ended and (woken := [one for one in present if one.has_news(ended)]):
                return woken
    return []


def _ended(store: Store, waiters: Iterable[AwaitedTasks]) -> frozenset[str]:
    """A task that is no longer stored counts too."""
    ids = frozenset(task_id for waiter in waiters for task_id in waiter.live)
    return ids - store.live_among(ids)
