"""How past tasks went: those in the store, and those that `gc` has dropped."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from pibridge.past import Past, past_of
from pibridge.state.store import Store, decoded
from pibridge.task import Task

MOST_KEPT = 50_000


def _has(key: str) -> str:
    """A record holds no field that has its default."""
    return f"""instr(record, CAST('"{key}":' AS BLOB))"""


class Outcomes(NamedTuple):
    store: Store

    def of(self, root: str | None) -> list[Past]:
        """Of one repository or of all, oldest first."""
        where = "root = ?1" if root else "?1 IS NULL"
        return self._select(where, where, root, -1)

    def to_learn_from(self, root: str, newest: int) -> list[Past]:
        """Without the members that wait for their turn, of which there may be hundreds."""
        ordinary = f"root = ?1 AND NOT {_has('trial')}"
        stored = f"{ordinary} AND {_has('check')} AND ({_has('attempts')} OR {_has('route')})"
        return self._select(stored, f"{ordinary} AND {_has('is_checked')}", root, newest)

    def _select(self, stored: str, dropped: str, root: str | None, newest: int) -> list[Past]:
        select = (
            f"SELECT created, record, 1 FROM tasks WHERE {stored} UNION ALL "
            f"SELECT created, record, 0 FROM outcomes WHERE {dropped} ORDER BY 1 DESC LIMIT ?2"
        )
        return [
            past_of(decoded(record, Task)) if is_task else decoded(record, Past)
            for _, record, is_task in reversed(self.store.query(select, root, newest))
        ]

    def keep(self, dropped: Iterable[Task]) -> None:
        """Call in the transaction that deletes them."""
        for task in dropped:
            if task.attempts and not task.plan.from_ref:
                self.put(task.id, task.plan.root, past_of(task))
        beyond = "SELECT created FROM outcomes ORDER BY created DESC LIMIT 1 OFFSET ?"
        self.store.query(f"DELETE FROM outcomes WHERE created <= ({beyond})", MOST_KEPT)

    def put(self, task_id: str, root: str, past: Past) -> None:
        values = task_id, root, past.created, msgspec.json.encode(past)
        self.store.query("REPLACE INTO outcomes VALUES (?, ?, ?, ?)", *values)
