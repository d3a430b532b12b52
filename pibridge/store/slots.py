"""First-come slots, shared by every process.

A ticket asks for one slot in each of some pools, and gets them all at once. A ticket that cannot
run yet blocks nobody behind it, so a cloud task passes a local one that waits for its model.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

from pibridge.store.database import Database

WORKERS, LOCAL, VERIFY = "workers", "local", "verify"


class Ticket(NamedTuple):
    task: str
    sizes: Mapping[str, int]  # by pool, as this task's own settings have them
    granted: bool


class SlotLimits(Protocol):
    @property
    def max_workers(self) -> int: ...

    @property
    def max_local(self) -> int: ...

    def is_local(self, model: str) -> bool: ...


def to_work(model: str, limits: SlotLimits) -> dict[str, int]:
    """The pools that a worker on `model` needs a slot in."""
    local = {LOCAL: limits.max_local} if limits.is_local(model) else {}
    return {WORKERS: limits.max_workers} | local


def merge_queue(root: str) -> str:
    return f"merge {root}"


def on_the_cluster(model: str) -> str:
    """Only the tasks that hold a slot in this pool connect, and ask for a machine."""
    return f"cluster {model}"


def positions(tickets: Iterable[Ticket]) -> list[tuple[Ticket, int]]:
    """Each waiting ticket with its place in line: 0 may run, 1 is next, and so on."""
    tickets = list(tickets)
    used = Counter(pool for ticket in tickets if ticket.granted for pool in ticket.sizes)
    waiting: Counter[str] = Counter()
    placed = []
    for ticket in tickets:
        if not ticket.granted:
            full = [pool for pool, size in ticket.sizes.items() if used[pool] >= size]
            (waiting if full else used).update(full or list(ticket.sizes))
            placed.append((ticket, max((waiting[pool] for pool in full), default=0)))
    return placed


class Slots(NamedTuple):
    database: Database

    def tickets(self) -> list[Ticket]:
        by_place: dict[int, tuple[str, dict[str, int], bool]] = {}
        rows = self.database.query("SELECT * FROM tickets ORDER BY place")
        for place, task, pool, size, granted in rows:
            by_place.setdefault(place, (task, {}, bool(granted)))[1][pool] = size
        return [Ticket(*fields) for fields in by_place.values()]

    def request(self, task: str, sizes: Mapping[str, int]) -> None:
        """Join the line for those of the pools that the task has no ticket for."""
        with self.database.transaction():
            ((place,),) = self.database.query("SELECT coalesce(max(place), 0) + 1 FROM tickets")
            for pool, size in sizes.items():
                insert = "INSERT OR IGNORE INTO tickets VALUES (?, ?, ?, ?, 0)"
                self.database.query(insert, place, task, pool, size)

    def claim(self, task: str) -> int:
        """Take the slots that the task waits for and return 0, or return its place in line."""
        if position := self.waiting().get(task, 0):
            return position
        with self.database.transaction():
            if not (position := self.waiting().get(task, 0)):
                self.database.query("UPDATE tickets SET granted = 1 WHERE task = ?", task)
        return position

    def take_if_free(self, task: str, sizes: Mapping[str, int]) -> bool:
        """Take slots at once or not at all. They go to nobody ahead of a waiting task."""
        with self.database.transaction():
            if positions([*self.tickets(), Ticket(task, sizes, False)])[-1][1]:
                return False
            self.request(task, sizes)
            for pool in sizes:
                grant = "UPDATE tickets SET granted = 1 WHERE task = ? AND pool = ?"
                self.database.query(grant, task, pool)
        return True

    def has_or_takes(self, task: str, pool: str, size: int) -> bool:
        return task in self.line(pool) or self.take_if_free(task, {pool: size})

    def resize(self, pool: str, size: int) -> None:
        self.database.query("UPDATE tickets SET size = ? WHERE pool = ?", size, pool)

    def release(self, task: str, *pools: str) -> None:
        with self.database.transaction():
            for pool in pools:
                self.database.query("DELETE FROM tickets WHERE task = ? AND pool = ?", task, pool)

    def release_all(self, task: str) -> None:
        self.database.query("DELETE FROM tickets WHERE task = ?", task)

    def waiting(self) -> dict[str, int]:
        return {ticket.task: position for ticket, position in positions(self.tickets())}

    def admitted_to(self, *pools: str) -> set[str]:
        """The tasks that hold, or may now take, a slot in one of the pools."""
        tickets = self.tickets()
        running = [t for t in tickets if t.granted] + [t for t, at in positions(tickets) if not at]
        return {ticket.task for ticket in running if ticket.sizes.keys() & pools}

    def ahead_of(self, task: str) -> set[str]:
        """The tasks that hold, or may now take, a slot that `task` waits for."""
        own = (ticket for ticket in self.tickets() if ticket.task == task and not ticket.granted)
        return self.admitted_to(*(pool for ticket in own for pool in ticket.sizes))

    def line(self, pool: str) -> list[str]:
        """The tasks that hold or want a slot in `pool`, in order."""
        return [ticket.task for ticket in self.tickets() if pool in ticket.sizes]

    def is_wanted(self, pool: str) -> bool:
        """Whether a task is kept waiting for a slot in `pool`."""
        return any(place and pool in ticket.sizes for ticket, place in positions(self.tickets()))
