"""Keeping the store and a checkout's files in step, across crashes.

A journal holds a receipt, which says what the write means for each task. Whoever next takes the
checkout's files lock finds any journal that a crash left, completes the write or takes it back,
and tells the store and the ledger.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pibridge.change import Commits
from pibridge.merge import journal
from pibridge.merge.branch import Commit
from pibridge.repo.checkout import Checkout
from pibridge.state import ledger
from pibridge.state.lifecycle import Record
from pibridge.state.store import Store
from pibridge.status import Status
from pibridge.system.locks import locked
from pibridge.system.text import listing
from pibridge.task import MergeRecord, SuiteResult, Verdict
from pibridge.value import Value


class Item(Value):
    """What a write means for one task. With no `merge` or `commits`, the task was undone."""

    task: str
    mark: str
    merge: MergeRecord | None = msgspec.field(default=None, name="landing")
    verdict: Verdict | None = None
    notes: tuple[str, ...] = ()
    commit: str | None = None
    suite: SuiteResult | None = None
    commits: Commits | None = None
    paths: tuple[str, ...] = ()  # the only ones that were undone
    gone: tuple[str, ...] = ()  # files of its earlier merges that the checkout had lost


class _Receipt(Value):
    store: str
    items: tuple[Item, ...]


@contextmanager
def settled(store: Store, checkout: Checkout) -> Iterator[None]:
    """Hold the files lock, with no merge half written."""
    with locked(checkout.own_dir / "files.lock", "the checkout"):
        for closed in journal.recover(checkout):
            _tell(store, checkout, closed)
        yield


def write(
    store: Store,
    checkout: Checkout,
    trees: tuple[str, str],
    items: tuple[Item, ...],
    commit: Commit | None = None,
) -> None:
    """Turn the checkout from one tree into the other, and end the tasks. Call within `settled`."""
    receipt = msgspec.to_builtins(_Receipt(str(store.path), items))
    _tell(store, checkout, journal.write(checkout, *trees, receipt, commit))


def _tell(store: Store, checkout: Checkout, closed: journal.Closed) -> None:
    """The journal stays until both the ledger and the store that it belongs to have heard."""
    receipt = msgspec.convert(closed.receipt, _Receipt)
    written = receipt.items if closed.is_written else ()
    merges = ledger.numbered(checkout, {item.mark: item.merge for item in written if item.merge})
    if is_ours := receipt.store == str(store.path):
        with store.transaction():
            for item in receipt.items:
                if store.status(item.task) and (task := store.get(item.task)).run.mark == item.mark:
                    _record(Record(store, task), replace(item, merge=merges.get(item.mark)), closed)
    ledger.add(checkout, receipt.store, merges)
    for item in written:
        if not (item.merge or item.commits or item.paths):
            ledger.drop(checkout, receipt.store, item.task)
    if is_ours or not closed.is_written or not Path(receipt.store).parent.exists():
        closed.forget()


def _record(record: Record, item: Item, closed: journal.Closed) -> None:
    if not closed.is_written:
        if closed.left:
            note = (
                f"A crash cut a merge short. {listing(closed.left)} changed afterwards, so was "
                "left as it is, and may hold part of this task's change."
            )
            record.not_merged(None, (note,))
    elif item.commits:
        record.committed(item.commit, item.commits)
    elif item.paths:
        record.partly_undone(item.paths, item.notes)
    elif not item.merge:
        record.undone(item.notes)
    elif record.task.status is not Status.MERGED:
        record.merged(item.merge, item.verdict, item.notes, item.commit, item.suite, item.gone)
