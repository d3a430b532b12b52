"""What the chat must remember across a restart: commands, what is still to be sent, and what was.

It has a file of its own, with one writer, so that the task store's format does not depend on it.
"""

import sqlite3
import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from pibridge.chat.onebot import MessagePart
from pibridge.errors import StoreError, UsageError
from pibridge.model.request import ChatOrigin
from pibridge.model.task import Task
from pibridge.system import paths

VERSION, KEPT_SECONDS = 1, 30 * 86400
# A command is `taken`, then perhaps `waiting` for a run of a task, and in the end `answered`.
_TABLES = f"""BEGIN;
CREATE TABLE commands (chat INTEGER, message TEXT, at REAL, state TEXT, task TEXT,
  run TEXT, notes TEXT DEFAULT '', tree_before TEXT, cost_before REAL DEFAULT 0, cost REAL,
  PRIMARY KEY (chat, message));
CREATE INDEX commands_by_time ON commands (at);
CREATE INDEX commands_by_state ON commands (state);
CREATE TABLE parts (chat INTEGER, message TEXT, place TEXT, record BLOB, tries INTEGER DEFAULT 0,
  first_try REAL, PRIMARY KEY (chat, message, place));
CREATE TABLE sent (chat INTEGER, message TEXT, task TEXT, at REAL, PRIMARY KEY (chat, message));
PRAGMA user_version = {VERSION};
COMMIT;"""
_IT = "chat = ? AND message = ?"


class OpenCommand(NamedTuple):
    """A command that has no answer yet."""

    origin: ChatOrigin
    task: str | None
    run: str | None  # the one that it waits for; while it is `taken`, the one before
    notes: str
    tree_before: str | None  # of the task's change, which the group has seen


class PendingPart(NamedTuple):
    origin: ChatOrigin
    place: str  # a part's stand-ins sort right behind it
    part: MessagePart
    tries: int
    first_try: float | None


class DailyUsage(NamedTuple):
    tasks: int
    cost: float


class ChatRecords:
    def __init__(self) -> None:
        path = paths.chat_dir() / "records.sqlite"
        path.touch(0o600)
        try:
            self._connection = sqlite3.connect(path)
            if not (version := self._read("PRAGMA user_version")[0][0]):
                self._connection.executescript(_TABLES)
            elif version > VERSION:
                raise UsageError(f"{path} is from a newer pibridge. Upgrade pibridge.")
            self.forget_old()
        except sqlite3.Error as error:
            raise StoreError(
                f"Cannot use {path}: {error}. If it is damaged, move it away. No task is lost by "
                "that, only the answers that were still to be sent."
            ) from None

    def close(self) -> None:
        self._connection.close()

    def forget_old(self) -> None:
        with self._connection as file:
            for table in ("commands", "sent"):
                file.execute(f"DELETE FROM {table} WHERE at < ?", [time.time() - KEPT_SECONDS])
            kept = "SELECT chat, message FROM commands"
            file.execute(f"DELETE FROM parts WHERE (chat, message) NOT IN ({kept})")

    # Commands

    def knows(self, origin: ChatOrigin) -> bool:
        """Whether the message is a command that was taken before, or one that pibridge sent."""
        return any(self._about(origin, f"SELECT 1 FROM {t}") for t in ("commands", "sent"))

    def take(self, origin: ChatOrigin) -> None:
        insert = "INSERT INTO commands (chat, message, at, state) VALUES (?, ?, ?, 'taken')"
        with self._connection as file:
            file.execute(insert, [origin.group, origin.message, time.time()])

    def today(self, group: int) -> DailyUsage:
        """Only a command that set a model to work has a cost."""
        midnight = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0).timestamp()
        select = "SELECT count(cost), total(cost) FROM commands WHERE at >= ? AND chat = ?"
        return DailyUsage(*self._read(select, midnight, group)[0])

    def note(self, origin: ChatOrigin, notes: Sequence[str]) -> None:
        self._change(origin, "UPDATE commands SET notes = ?", "\n".join(notes))

    def concerns(self, origin: ChatOrigin, task: Task) -> None:
        """Before acting on it, so that after a crash a new run can be told from the last."""
        update = "UPDATE commands SET task = ?, run = ?, tree_before = ?, cost_before = ?"
        tree = task.change.tree if task.change else None
        self._change(origin, update, task.id, task.run.mark, tree, task.usage.cost)

    def waits_for(self, origin: ChatOrigin, task: Task) -> None:
        update = "UPDATE commands SET state = 'waiting', task = ?, run = ?, cost = ?"
        self._change(origin, update, task.id, task.run.mark, 0 if task.run.work else None)

    def has_cost(self, origin: ChatOrigin, of_the_task: float) -> None:
        update = (
            f"UPDATE commands SET cost = ?1 - cost_before WHERE cost < ?1 - cost_before AND {_IT}"
        )
        with self._connection as file:
            file.execute(update, [of_the_task, origin.group, origin.message])

    def open(self, state: str) -> list[OpenCommand]:
        columns = "chat, message, task, run, notes, tree_before"
        select = f"SELECT {columns} FROM commands WHERE state = ? ORDER BY at"
        return [
            OpenCommand(ChatOrigin(chat, one), *rest)
            for chat, one, *rest in self._read(select, state)
        ]

    def has_waited_for(self, run: str) -> bool:
        return bool(self._read("SELECT 1 FROM commands WHERE run = ? AND state != 'taken'", run))

    def result_in(self, message: ChatOrigin) -> tuple[str, float] | None:
        """The task that one of pibridge's messages is about, and when that was sent."""
        found = self._about(message, "SELECT task, at FROM sent", "AND task IS NOT NULL")
        return next(iter(found), None)

    def task_of_command(self, message: ChatOrigin) -> str | None:
        return next((task for (task,) in self._about(message, "SELECT task FROM commands")), None)

    # Answers

    def answer(self, origin: ChatOrigin, parts: Sequence[MessagePart]) -> None:
        with self._connection as file:
            update = f"UPDATE commands SET state = 'answered' WHERE {_IT}"
            file.execute(update, [origin.group, origin.message])
            self._add(origin, "", parts)

    def undelivered(self) -> list[ChatOrigin]:
        select = "SELECT chat, message FROM parts GROUP BY chat, message ORDER BY min(rowid)"
        return [ChatOrigin(*row) for row in self._read(select)]

    def next_part(self, origin: ChatOrigin) -> PendingPart | None:
        select = "SELECT place, record, tries, first_try FROM parts"
        for place, record, *tries in self._about(origin, select, "ORDER BY place LIMIT 1"):
            return PendingPart(origin, place, msgspec.json.decode(record, type=MessagePart), *tries)
        return None

    def will_try(self, due: PendingPart) -> None:
        update = "UPDATE parts SET tries = tries + 1, first_try = coalesce(first_try, ?)"
        with self._connection as file:
            file.execute(f"{update} WHERE {_IT} AND place = ?", [time.time(), *_key(due)])

    def done_with(
        self, due: PendingPart, sent_as: str = "", instead: Sequence[MessagePart] = ()
    ) -> None:
        with self._connection as file:
            file.execute(f"DELETE FROM parts WHERE {_IT} AND place = ?", _key(due))
            self._add(due.origin, due.place, instead)
            self.was_sent(due.origin, sent_as)

    def was_sent(self, answered: ChatOrigin, message: str) -> None:
        with self._connection as file:
            row = [answered.group, message, self.task_of_command(answered), time.time()]
            file.executemany("REPLACE INTO sent VALUES (?, ?, ?, ?)", [row] * bool(message))

    def _add(self, origin: ChatOrigin, place: str, parts: Sequence[MessagePart]) -> None:
        insert = "INSERT INTO parts (chat, message, place, record) VALUES (?, ?, ?, ?)"
        for at, part in enumerate(parts):
            row = [origin.group, origin.message, f"{place}{at:03}", msgspec.json.encode(part)]
            self._connection.execute(insert, row)

    def _read(self, select: str, *values: object) -> list[Any]:
        return self._connection.execute(select, values).fetchall()

    def _about(self, origin: ChatOrigin, select: str, more: str = "") -> list[Any]:
        return self._read(f"{select} WHERE {_IT} {more}", origin.group, origin.message)

    def _change(self, origin: ChatOrigin, update: str, *values: object) -> None:
        with self._connection as file:
            file.execute(f"{update} WHERE {_IT}", [*values, origin.group, origin.message])


def _key(due: PendingPart) -> list[object]:
    return [due.origin.group, due.origin.message, due.place]
