"""Every wait ends: for git, for a lock, for the store, or in a line of tasks.

A `Wait` can be cancelled, says what it waits for and who holds that, and gives up in the end.
How soon depends on the `WaitPolicy`, whom a process or thread names once, for all of its waits.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from pibridge.errors import Stalled
from pibridge.system.text import listing

if TYPE_CHECKING:
    from pibridge.system.lock_holders import LockHolder

BRIEF_SECONDS = 8.0
LONG_SECONDS = 1800.0
_MOMENT = 1.0  # a wait that is shorter is neither spoken of nor cancelled
_LONGEST_STEP = 0.6


class Stopwatch:
    """Counts only the time that is spent watching it. Read it at least twice a second.

    A longer gap means that the machine slept, that the process was stopped, or that it had to wait
    for something else. Whatever is being timed is not to blame for that.
    """

    def __init__(self) -> None:
        self._read_at, self._seconds = time.monotonic(), 0.0

    def read(self) -> float:
        before, self._read_at = self._read_at, time.monotonic()
        self._seconds += min(self._read_at - before, _LONGEST_STEP)
        return self._seconds


class WaitPolicy(NamedTuple):
    """The defaults are for a command, whose user is waiting too."""

    patience: float = 60.0  # for git and for locks
    store_patience: float = BRIEF_SECONDS
    outwaits_runners: bool = False  # one that is at work ends by its own limits
    raise_if_cancelled: Callable[[], None] = lambda: None
    say: Callable[[str], None] = lambda activity: None  # told "" once the wait is over
    mark: str = ""  # of the run that waits


_waiter = ContextVar("waiter", default=WaitPolicy())  # noqa: B039


def waiter() -> WaitPolicy:
    return _waiter.get()


@contextmanager
def on_behalf_of(one: WaitPolicy) -> Iterator[None]:
    """Work that `in_background` starts meanwhile has the same waiter."""
    token = _waiter.set(one)
    try:
        yield
    finally:
        _waiter.reset(token)


def briefly(seconds: float = BRIEF_SECONDS) -> AbstractContextManager[None]:
    """For putting things in order, which must be quick and must not be cancelled."""
    brief = waiter()._replace(
        patience=seconds, outwaits_runners=False, raise_if_cancelled=lambda: None
    )
    return on_behalf_of(brief)


class Wait:
    """Use it in a `with` block, and call `go_on` in each round of waiting."""

    def __init__(
        self,
        what: str,
        holders: Callable[[], Sequence["LockHolder"]] = list,
        *,
        remedy: str = "",
        on_behalf: WaitPolicy | None = None,
    ) -> None:
        self._what, self._holders, self._remedy = what, holders, remedy
        self._waiter = on_behalf or waiter()
        self._watch, self._next_look, self._moved_at = Stopwatch(), _MOMENT, 0.0
        self._seen: set[int] = set()
        self._said = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._said:
            self._waiter.say("")

    def go_on(self) -> None:
        """Raises `Cancelled`, or `Stalled` once nothing has moved for the waiter's patience."""
        if (now := self._watch.read()) < _MOMENT:
            return
        self._waiter.raise_if_cancelled()
        if now < self._next_look:
            return
        self._next_look, holders = now + _MOMENT, self._holders()
        if self._has_moved(holders):
            self._moved_at = now
        held = f", held by {listing(map(str, holders), 3)}" if holders else ""
        if now - self._moved_at >= self._waiter.patience:
            remedies = (one.remedy for one in holders)
            remedy = next(filter(None, remedies), self._remedy or "Try again once that is over.")
            raise Stalled(f"Waited {now:.0f} s for {self._what}{held}. {remedy}")
        if self._said != (activity := f"waiting for {self._what}{held}"):
            self._said = activity
            self._waiter.say(activity)

    def _has_moved(self, holders: Sequence["LockHolder"]) -> bool:
        before, self._seen = self._seen, {one.process.pid for one in holders}
        has_changed_hands = bool(before and self._seen) and before.isdisjoint(self._seen)
        is_at_work = any(one.task and not one.is_stopped for one in holders)
        return has_changed_hands or (is_at_work and self._waiter.outwaits_runners)


def for_file(path: Path, what: str, on_behalf: WaitPolicy | None = None) -> Wait:
    """A wait for whoever has locked `path`."""

    def holding() -> list["LockHolder"]:
        from pibridge.system import lock_holders  # slow to import, and few waits get this far

        return lock_holders.of_file(path)

    return Wait(what, holding, on_behalf=on_behalf)
