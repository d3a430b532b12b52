"""The SQLite file behind the store, and its versions."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from pibridge.errors import Stalled, StoreBusy, StoreDamaged, StoreError, StoreFull, UsageError
from pibridge.system import files, paths, waits
from pibridge.system.text import one_line

VERSION = 5  # the number of `MIGRATIONS`
_STEP_SECONDS = 0.25  # for which SQLite itself waits for a lock


class Database:
    """One connection, for one thread."""

    def __init__(self) -> None:
        self.path = paths.store_file()
        files.private_dir(self.path.parent)
        # Closing a descriptor would drop the locks of this process's other connections.
        if not self.path.exists():
            os.close(files.private_opener(str(self.path), os.O_CREAT))
        self._connection = _connect(self.path, "rw")
        self._once_committed: dict[str, Callable[[], None]] = {}
        try:
            # Not WAL: older SQLite versions can corrupt one that several processes share.
            self.query("PRAGMA journal_mode = TRUNCATE")
            self.query("PRAGMA synchronous = NORMAL")
            if self._version() != VERSION:
                self._migrate()
        except BaseException:
            self.close()
            raise

    def query(self, statement: str, *values: object) -> list[Any]:
        return _execute(self._connection, self.path, statement, values)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self._connection.in_transaction:
            yield
            return
        self.query("BEGIN IMMEDIATE")
        try:
            yield
            self.query("COMMIT")
            for action in self._once_committed.values():
                action()
        finally:
            self._once_committed.clear()
            self._connection.rollback()

    def once_committed(self, key: str, action: Callable[[], None]) -> None:
        """Call in a transaction. Of the actions with one key, only the last is taken."""
        self._once_committed[key] = action

    def close(self) -> None:
        self._connection.close()

    def _version(self) -> int:
        return int(self.query("PRAGMA user_version")[0][0])

    def _migrate(self) -> None:
        from pibridge.store.migrations import MIGRATIONS  # seldom needed, and slow to import

        with self.transaction():
            if (version := self._version()) > VERSION:
                raise UsageError(
                    f"{self.path} has format {version}, from a newer pibridge; this one reads up "
                    f"to {VERSION}. Upgrade pibridge."
                )
            for steps in MIGRATIONS[version:]:
                for step in steps:
                    if isinstance(step, str):
                        self.query(step)
                    else:
                        step(self.query)
            self.query(f"PRAGMA user_version = {VERSION}")


def read_only(statement: str) -> list[Any]:
    """Ask the store's file something, without making, upgrading or mending it."""
    path = paths.store_file()
    with closing(_connect(path, "ro")) as connection:
        return _execute(connection, path, statement, ())


def readable_rows(path: Path, table: str, columns: str) -> Iterator[Any]:
    """The rows that a damaged file still gives, read from either end."""
    with suppress(StoreError), closing(_connect(path, "ro")) as connection:
        rows = {}
        for order in ("ASC", "DESC"):
            with suppress(sqlite3.Error):
                select = f"SELECT rowid, {columns} FROM {table} ORDER BY rowid {order}"
                for number, *row in connection.execute(select):
                    rows[number] = row
        yield from (rows[number] for number in sorted(rows))


def damaged(cause: object) -> StoreDamaged:
    return StoreDamaged(
        f"The task store {paths.store_file()} is damaged: {one_line(str(cause), 200)}. Run "
        "`pibridge repair`, which sets it aside and recovers the tasks."
    )


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    address = f"{path.as_uri()}?mode={mode}"
    try:
        return sqlite3.connect(address, timeout=_STEP_SECONDS, isolation_level=None, uri=True)
    except sqlite3.Error as error:
        raise _explained(path, error) from None


def _execute(
    connection: sqlite3.Connection, path: Path, statement: str, values: Sequence[object]
) -> list[Any]:
    waiter = waits.waiter()
    # Asking whether to stop would need the store too. `cancel` ends such a runner from outside.
    waiter = waits.WaitPolicy(patience=waiter.store_patience, say=waiter.say)
    with waits.for_file(path, "the task store", waiter) as wait:
        while True:
            try:
                return connection.execute(statement, values).fetchall()
            except sqlite3.Error as error:
                if _kind(error) not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                    raise _explained(path, error) from None
            try:
                wait.go_on()
            except Stalled as stalled:
                raise StoreBusy(f"The task store is busy. {stalled}") from None
            time.sleep(0.001)


def _kind(error: sqlite3.Error) -> int:
    """Python's own complaints, as about text that is not UTF-8, have no code."""
    return int(getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)) & 0xFF


def _explained(path: Path, error: sqlite3.Error) -> StoreError:
    kind = _kind(error)
    # Our statements are fixed, so a plain error means that a table or a column is missing.
    if kind in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
        return damaged(error)
    if kind in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR) or files.is_full(path.parent):
        return StoreFull(
            f"Cannot write the task store {path}: {error}. Free some space on its disk; "
            "`pibridge gc` removes idle worktrees."
        )
    return StoreError(f"Cannot use the task store {path}: {error}. Check its permissions.")
