"""The groups in the store. Where a group stands follows from its members, and is not stored."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from pibridge.group import PREFIX, Group, is_group
from pibridge.state import copies, transcript
from pibridge.state.store import Store, decoded, id_prefix, whole_id
from pibridge.task import Task


class Groups(NamedTuple):
    store: Store

    def find(self, prefix: str) -> Group | None:
        """The group whose id starts with `prefix`, or None if that is meant for a task."""
        start = id_prefix(prefix)
        if not is_group(prefix):
            is_bare = start != prefix.strip().lower() and start != "t-" and start.isascii()
            start = PREFIX + start.removeprefix("t-")
            if not is_bare or self.store.ids(id_prefix(prefix)) or not self.ids(start):
                return None
        return self.get(whole_id(prefix, start, self.ids))

    def ids(self, prefix: str = "") -> list[str]:
        select = "SELECT id FROM groups WHERE id BETWEEN ? AND ?"
        return [group_id for (group_id,) in self.store.query(select, prefix, prefix + "~")]

    def get(self, group_id: str | None) -> Group | None:
        rows = self.store.query("SELECT record FROM groups WHERE id = ?", group_id)
        return decoded(rows[0][0], Group) if rows else None

    def members(self, group_id: str | None) -> list[Task]:
        return self.store.get_all(group.members) if (group := self.get(group_id)) else []

    def write(self, group: Group) -> Group:
        record = msgspec.json.encode(group)
        with self.store.transaction():
            self.store.query("REPLACE INTO groups VALUES (?, ?)", group.id, record)
            self.store.once_committed(group.id, lambda: copies.keep(group.id, record))
        return group

    def delete(self, group_id: str) -> None:
        copies.drop(group_id)  # first, or it would seem to have been lost
        self.store.query("DELETE FROM groups WHERE id = ?", group_id)


def spent(tasks: Iterable[Task]) -> float:
    """In dollars, with the attempts that are under way."""
    total = 0.0
    for task in tasks:
        total += task.usage.cost
        if task.live and not task.is_parked:
            total += transcript.get_progress(task.id).usage.cost
    return total
