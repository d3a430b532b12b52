"""The tasks and groups, their inboxes, and the verdicts that may be used again.

Where a group stands follows from its members, and is not stored.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple, Self, TypeVar

import msgspec

from pibridge.errors import StoreError, UsageError
from pibridge.model import Value
from pibridge.model.change import Dependency
from pibridge.model.group import PREFIX, Group, is_group
from pibridge.model.history import TaskHistory
from pibridge.model.results import CheckResult
from pibridge.model.rounds import MergeRecord
from pibridge.model.status import Status
from pibridge.model.task import Task
from pibridge.store import backups, database, transcript
from pibridge.store.database import Database
from pibridge.system import paths
from pibridge.system.text import listing

_IS_LIVE = "ended_at IS NULL"
_IS_AMONG = "id IN (SELECT value FROM json_each(?))"
T = TypeVar("T")
# A `steer` is `sent` once Pi has it, and leaves the inbox only when the model has it too.
MessageKind = Literal["steer", "sent", "cancel", "discard", "event"]


def id_prefix(written: str) -> str:
    name = written.strip().lower()
    return name if is_group(name) else "t-" + name.removeprefix("t-")


def whole_id(written: str, start: str, stored: Callable[[str], list[str]]) -> str:
    """The one id that begins with `start`, which is `written` with its `t-` or `g-`."""
    is_given = bool(start.partition("-")[2])
    ids = stored(start) if is_given and start.isascii() else []
    if len(ids) > 1:
        raise UsageError(f"{written!r} fits {listing(ids)}. Give more of the id.")
    if not ids and is_given and (lost := backups.ids(start)):
        raise UsageError(f"The store has lost {listing(lost)}. Run `pibridge repair`.")
    if not ids:
        kind = "group" if is_group(start) else "task"
        raise UsageError(f"There is no {kind} {written[:40]!r}. The status listing has the ids.")
    return ids[0]


def _as_json(ids: Collection[str]) -> str:
    return msgspec.json.encode(list(ids)).decode()


def decoded(record: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(record, type=kind)
    except (msgspec.DecodeError, TypeError, ValueError) as error:
        raise database.damaged(error) from None


def trouble() -> StoreError | None:
    """What is wrong with the store, found without writing to it."""
    kinds: dict[str, type[Value]] = {"tasks": Task, "groups": Group}
    kinds |= {"verdicts": CheckResult, "outcomes": TaskHistory}
    try:
        if not paths.store_file().exists():
            return None
        if (verdict := database.read_only("PRAGMA quick_check(1)")[0][0]) != "ok":
            return database.damaged(verdict)
        if database.read_only("PRAGMA user_version")[0][0] == database.VERSION:
            database.read_only("SELECT 1 FROM tickets, inbox, spending LIMIT 1")
            for table, kind in kinds.items():
                for (record,) in database.read_only(f"SELECT record FROM {table}"):
                    decoded(record, kind)
    except StoreError as error:
        # A write that a crash cut short is rolled back by the next command that may write.
        journal = paths.store_file().with_suffix(".sqlite-journal")
        is_cut_short = type(error) is StoreError and journal.exists() and journal.stat().st_size
        return None if is_cut_short else error
    return None


class Store(Database):
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def find(self, prefix: str) -> Task:
        """The task whose id starts with `prefix`, with or without its `t-`."""
        if is_group(start := id_prefix(prefix)):
            raise UsageError(
                f"This takes one task, and {prefix[:40]!r} names a group. Give the id of a member: "
                "`pibridge status` with the group's id lists them."
            )
        return self.get(whole_id(prefix, start, self.ids))

    def ids(self, prefix: str = "") -> list[str]:
        rows = self.query("SELECT id FROM tasks WHERE id BETWEEN ? AND ?", prefix, prefix + "~")
        return [task_id for (task_id,) in rows]

    def get(self, task_id: str) -> Task:
        if not (tasks := self._select("id = ?", task_id)):
            raise UsageError(f"Task {task_id} is no longer stored.")
        return tasks[0]

    def status(self, task_id: str) -> Status | None:
        rows = self.query("SELECT status FROM tasks WHERE id = ?", task_id)
        return Status(rows[0][0]) if rows else None

    def live_among(self, ids: Collection[str]) -> set[str]:
        rows = self.query(f"SELECT id FROM tasks WHERE {_IS_AMONG} AND {_IS_LIVE}", _as_json(ids))
        return {task_id for (task_id,) in rows}

    def statuses(self, ids: Collection[str]) -> dict[str, Status]:
        rows = self.query(f"SELECT id, status FROM tasks WHERE {_IS_AMONG}", _as_json(ids))
        return {task_id: Status(status) for task_id, status in rows}

    def get_all(self, ids: Collection[str]) -> list[Task]:
        """Those that are still stored, in the order given."""
        if len(ids) == 1:  # as in most waits, which ask often; the list costs more than the row
            return self._select("id = ?", *ids)
        found = {task.id: task for task in self._select(_IS_AMONG, _as_json(ids))}
        return [found[task_id] for task_id in ids if task_id in found]

    def tasks(self, root: str | None = None) -> list[Task]:
        """Oldest first."""
        return self._select("root = ?", root) if root else self._select("1")

    def live_tasks(self) -> list[Task]:
        return self._select(_IS_LIVE)

    def unfinished_tasks(self) -> list[Task]:
        return self._select(f"{_IS_LIVE} OR instr(record, ?)", b'"unsettled":')

    def ended_since(self, moment: float) -> list[Task]:
        return self._select("ended_at >= ?", moment)

    def blocked_tasks(self) -> list[Task]:
        """Those that wait for another task without a process, each after those that it needs."""
        return self._select("status = 'blocked' AND instr(record, ?)", b'"blocked_by":')

    def unsaved_places(self) -> list[Path]:
        """A stored path may lead through a link to the state folder."""
        tasks = self._select("instr(record, ?)", b'"worktree":')
        return [Path(task.unsaved.worktree).resolve() for task in tasks if task.unsaved]

    def merged_dependencies(self, root: str) -> tuple[Dependency, ...]:
        """What tasks added to the checkout's manifests, which the user may not have installed."""
        tasks = self._select("root = ? AND instr(record, ?)", root, b'"dependencies":')
        changes = [task.result for task in tasks if task.merges.count and task.result]
        return tuple(dict.fromkeys(one for change in changes for one in change.dependencies))

    def merges_into(self, root: str) -> list[MergeRecord]:
        """Those of the tasks that are still stored."""
        tasks = self._select("root = ? AND instr(record, ?)", root, b'"records":')
        return [merge for task in tasks for merge in task.merges.records]

    def ended_before_newest(self, count: int) -> Iterator[Task]:
        """By when they ended: an old task that was merged just now may yet be undone.

        A group counts as one task, which has ended once all its members have.
        """
        ended = (
            f"SELECT group_concat(id) FROM tasks GROUP BY coalesce(group_id, id) "
            f"HAVING NOT max({_IS_LIVE}) ORDER BY max(ended_at) DESC, max(created_at) DESC "
            "LIMIT -1 OFFSET ?"
        )
        for (ids,) in self.query(ended, count):
            yield from self.get_all(ids.split(","))

    def _select(self, condition: str, *values: object) -> list[Task]:
        select = f"SELECT record FROM tasks WHERE {condition} ORDER BY created_at"
        rows = self.query(select, *values)
        return [decoded(record, Task) for (record,) in rows]

    def write_task(self, task: Task) -> Task:
        """For `lifecycle` alone, which knows what may change when."""
        record, status = msgspec.json.encode(task), task.status.value
        row = (task.id, task.plan.root, status, task.created, task.run.ended, task.group, record)
        with self.transaction():
            self.query("REPLACE INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?)", *row)
            self.once_committed(task.id, lambda: backups.keep(task.id, record))
        return task

    def delete(self, task_id: str) -> None:
        self.query("DELETE FROM tasks WHERE id = ?", task_id)
        self.query("DELETE FROM inbox WHERE task = ?", task_id)

    def send(self, task_id: str, kind: MessageKind, text: str = "") -> None:
        self.query("INSERT INTO inbox (task, kind, text) VALUES (?, ?, ?)", task_id, kind, text)

    def messages(self, task_id: str) -> list[MessageKind]:
        return [kind for (kind,) in self.query("SELECT kind FROM inbox WHERE task = ?", task_id)]

    def has_message(self, task_id: str, *kinds: MessageKind) -> bool:
        return any(kind in kinds for kind in self.messages(task_id))

    def is_cancelled(self, task: Task) -> bool:
        return self.has_message(task.id, "cancel", "discard") or backups.cancellation(task).exists()

    def take_steering(self, task_id: str) -> list[str]:
        if not self.has_message(task_id, "steer"):
            return []
        with self.transaction():
            select = "SELECT text FROM inbox WHERE task = ? AND kind = 'steer' ORDER BY number"
            rows = self.query(select, task_id)
            self.relabel_messages(task_id, "steer", "sent")
        return [text for (text,) in rows]

    def relabel_messages(self, task_id: str, old: MessageKind, new: MessageKind) -> None:
        self.query("UPDATE inbox SET kind = ? WHERE task = ? AND kind = ?", new, task_id, old)

    def drop_messages(self, task_id: str, *kinds: MessageKind) -> None:
        for kind in kinds:
            self.query("DELETE FROM inbox WHERE task = ? AND kind = ?", task_id, kind)

    def remember(self, key: str, verdict: CheckResult) -> None:
        record = msgspec.json.encode(verdict)
        self.query("REPLACE INTO verdicts VALUES (?, ?, ?)", key, time.time(), record)

    def recall(self, key: str, since: float) -> CheckResult | None:
        select = "SELECT record FROM verdicts WHERE key = ? AND at >= ?"
        rows = self.query(select, key, since)
        return decoded(rows[0][0], CheckResult) if rows else None

    def forget_verdicts(self, before: float) -> None:
        self.query("DELETE FROM verdicts WHERE at < ?", before)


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
            self.store.once_committed(group.id, lambda: backups.keep(group.id, record))
        return group

    def delete(self, group_id: str) -> None:
        backups.drop(group_id)  # first, or it would seem to have been lost
        self.store.query("DELETE FROM groups WHERE id = ?", group_id)


def group_spending(tasks: Iterable[Task]) -> float:
    """In dollars, with the attempts that are under way."""
    total = 0.0
    for task in tasks:
        total += task.usage.cost
        if task.live and not task.is_parked:
            total += transcript.get_progress(task.id).usage.cost
    return total
