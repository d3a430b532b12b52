"""How past tasks went, and what they cost by the local calendar day. Both outlast `gc`."""

import time
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from pibridge.model.history import TaskHistory, history_of
from pibridge.model.task import Task
from pibridge.store.tasks import Store, decoded

MOST_KEPT = 50_000


def _has(key: str) -> str:
    """A record holds no field that has its default."""
    return f"""instr(record, CAST('"{key}":' AS BLOB))"""


class History(NamedTuple):
    store: Store

    def of(self, root: str | None) -> list[TaskHistory]:
        """Of one repository or of all, oldest first."""
        where = "root = ?1" if root else "?1 IS NULL"
        return self._select(where, where, root, -1)

    def to_learn_from(self, root: str, newest: int) -> list[TaskHistory]:
        """Without the members that wait for their turn, of which there may be hundreds."""
        ordinary = f"root = ?1 AND NOT {_has('trial')}"
        stored = f"{ordinary} AND {_has('check')} AND ({_has('attempts')} OR {_has('route')})"
        return self._select(stored, f"{ordinary} AND {_has('is_checked')}", root, newest)

    def _select(
        self, stored: str, dropped: str, root: str | None, newest: int
    ) -> list[TaskHistory]:
        select = (
            f"SELECT created_at, record, 1 FROM tasks WHERE {stored} UNION ALL "
            f"SELECT created, record, 0 FROM outcomes WHERE {dropped} ORDER BY 1 DESC LIMIT ?2"
        )
        return [
            history_of(decoded(record, Task)) if is_task else decoded(record, TaskHistory)
            for _, record, is_task in reversed(self.store.query(select, root, newest))
        ]

    def keep(self, dropped: Iterable[Task]) -> None:
        """Call in the transaction that deletes them."""
        for task in dropped:
            if task.attempts and not task.plan.from_ref:
                self.put(task.id, task.plan.root, history_of(task))
        beyond = "SELECT created FROM outcomes ORDER BY created DESC LIMIT 1 OFFSET ?"
        self.store.query(f"DELETE FROM outcomes WHERE created <= ({beyond})", MOST_KEPT)

    def put(self, task_id: str, root: str, history: TaskHistory) -> None:
        values = task_id, root, history.created, msgspec.json.encode(history)
        self.store.query("REPLACE INTO outcomes VALUES (?, ?, ?, ?)", *values)


class Spending(NamedTuple):
    store: Store

    def today(self) -> float:
        rows = self.store.query("SELECT dollars FROM spending WHERE day = ?", _today())
        return float(rows[0][0]) if rows else 0.0

    def add(self, dollars: float, day: str | None = None) -> None:
        if dollars > 0:
            upsert = "ON CONFLICT (day) DO UPDATE SET dollars = dollars + excluded.dollars"
            self.store.query(
                f"INSERT INTO spending VALUES (?, ?) {upsert}", day or _today(), dollars
            )


def _today() -> str:
    return time.strftime("%Y-%m-%d")
