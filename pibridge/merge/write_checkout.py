"""Writing a tree's changes into the checkout, so that a crash at any point loses nothing.

New contents and copies of the old are staged first. Then a journal is written, and the files are
renamed into place one by one. The write counts once its journal is renamed to `done`; until then
`recover` takes it back. Callers hold the checkout's files lock.

The store must stay in step with the files. A journal holds a receipt, which says what the write
means for each task. Whoever next takes the checkout's files lock finds any journal that a crash
left, completes the write or takes it back, and tells the store and the merge log.
"""

import json
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from pibridge.errors import GitError, PibridgeError
from pibridge.git import trees
from pibridge.git.checkout import Checkout
from pibridge.git.trees import EXECUTABLE, SUBMODULE, Blob, Delta, digest
from pibridge.merge import renames_and_modes
from pibridge.merge.branch import Commit, PendingCommit
from pibridge.model import Value
from pibridge.model.change import CommitRequest
from pibridge.model.results import CheckResult, Outcome, SuiteResult
from pibridge.model.rounds import MergeRecord
from pibridge.model.status import Status
from pibridge.store import merge_log
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.tasks import Store
from pibridge.system import files
from pibridge.system.locks import locked
from pibridge.system.text import listing

_PREFIX = ".pibridge-landing-"  # of a journal's folder, and part of the stored format


class NotWritten(PibridgeError):
    """The write was taken back, because of these paths."""

    def __init__(self, message: str, *paths: str) -> None:
        super().__init__(message)
        self.paths = frozenset(paths)


class CheckoutChanged(NotWritten):
    """The checkout changed under the write. Merging again may work."""


class PathCollision(NotWritten):
    """The write would overwrite something that git does not know about."""


class UnsafeWrite(NotWritten):
    """The user must do something before this change can be written."""


class JournalEntry(NamedTuple):
    """One path, with digests of what is on disk before and after. None is "nothing there"."""

    path: str
    old: str | None
    new: str | None


class ClosedJournal(NamedTuple):
    """A write that counts, or one that was taken back, until the store has heard of it."""

    folder: Path
    receipt: Any
    is_written: bool
    left: tuple[str, ...] = ()  # edited after the crash, so not taken back

    def forget(self) -> None:
        files.remove(self.folder)


def write_files(
    checkout: Checkout, now: str, target: str, receipt: Any, commit: Commit | None = None
) -> ClosedJournal:
    """Turn the checkout's files from tree `now` into `target`. `receipt` is kept in the journal."""
    changes = trees.deltas(checkout.git, now, target)
    _refuse_unsafe(checkout.root, changes)
    folder = _staging_parent(checkout) / f"{_PREFIX}{os.urandom(4).hex()}"
    folder.mkdir(mode=0o700)
    pending = PendingCommit(checkout, folder, commit) if commit else None
    try:
        steps = _stage(checkout, folder, changes)
        if pending:
            pending.stage()
        _sync_folders(Path(below) for below, _, _ in os.walk(folder))
        journal = {"version": 1, "steps": steps, "commit": commit, "receipt": receipt, "tree": now}
        files.write_atomically(folder / "journal", json.dumps(journal).encode(), durable=True)
        _sync_folders([folder, folder.parent])
        if pending and not pending.lock_index():
            raise CheckoutChanged("The index changed during the merge.")
        for step in steps:
            _swap(checkout.root, step, folder / "new" / step.path)
        _sync_folders({checkout.root / p for step in steps for p in Path(step.path).parents})
        if pending:
            pending.put_on_branch()
            pending.complete()
        os.replace(folder / "journal", folder / "done")
    except (PibridgeError, OSError):
        closed = _recover(checkout, folder)
        if closed and closed.is_written:
            return closed
        if pending:
            pending.take_back()
        files.remove(folder)
        raise
    renames_and_modes.complete(checkout, now, target, changes)
    return ClosedJournal(folder, receipt, is_written=True)


def recover(checkout: Checkout) -> Iterator[ClosedJournal]:
    """Complete or take back the writes that a crash left, and yield each."""
    for folder in sorted(_staging_parent(checkout).glob(f"{_PREFIX}*")):
        if closed := _recover(checkout, folder):
            yield closed
        else:
            files.remove(folder)


def _recover(checkout: Checkout, folder: Path) -> ClosedJournal | None:
    if (folder / "done").exists():
        return ClosedJournal(
            folder, json.loads((folder / "done").read_bytes())["receipt"], is_written=True
        )
    if not (folder / "journal").exists():
        return None
    journal = json.loads((folder / "journal").read_bytes())
    if journal["commit"]:
        pending = PendingCommit(checkout, folder, Commit(*journal["commit"]))
        if pending.is_on_branch():
            pending.complete()
            os.replace(folder / "journal", folder / "done")
            return ClosedJournal(folder, journal["receipt"], is_written=True)
        pending.take_back()
    left = []
    for path, old, new in reversed(journal["steps"]):
        was_reached = new is None or not os.path.lexists(folder / "new" / path)
        if was_reached and digest(checkout.root / path) != old:
            try:
                if old and digest(folder / "old" / path) != old:
                    _copy_again(checkout, folder, path, old, journal.get("tree"))
                _swap(checkout.root, JournalEntry(path, new, old), folder / "old" / path)
            except (CheckoutChanged, FileNotFoundError, FileExistsError, NotADirectoryError):
                left.append(path)
        elif old is None:
            _remove_empty_parents(checkout.root, path)
    return ClosedJournal(folder, journal["receipt"], is_written=False, left=tuple(left))


def _copy_again(checkout: Checkout, folder: Path, path: str, old: str, tree: str | None) -> None:
    """The disk has lost the journal's copy. Git may have one; if not, the file stays as it is."""
    with suppress(GitError):
        if blob := trees.entries(checkout.git, tree).get(path) if tree else None:
            files.remove(folder / "old" / path)
            _check_out(checkout, {path: blob}, folder / "old")
    if digest(folder / "old" / path) != old:
        raise CheckoutChanged(f"The copy of {path} is damaged.", path)


def _sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _sync_folders(folders: Iterable[Path]) -> None:
    """So that their entries outlast a power cut. Windows, and some filesystems, have no way."""
    for folder in folders:
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _staging_parent(checkout: Checkout) -> Path:
    """Renames work only within one filesystem, and a linked worktree may be on another."""
    same = checkout.git_dir.stat().st_dev == checkout.root.stat().st_dev
    return checkout.own_dir if same else checkout.root


def _refuse_unsafe(root: Path, changes: Sequence[Delta]) -> None:
    if links := [c.path for c in changes if any(b and b.mode == SUBMODULE for b in (c.old, c.new))]:
        raise UnsafeWrite(
            f"The change adds, moves or removes a submodule: {listing(links)}.", *links
        )
    going = {root / change.path for change in changes if not change.new}
    taken = [c.path for c in changes if not c.old and _is_in_the_way(root, root / c.path, going)]
    if taken:
        raise PathCollision(
            f"The task adds {listing(taken)}, where the checkout has files that git ignores or "
            "cannot read. They were kept.",
            *taken,
        )


def _is_in_the_way(root: Path, path: Path, going: set[Path]) -> bool:
    for parent in reversed(path.relative_to(root).parents[:-1]):
        if os.path.lexists(root / parent) and not files.is_real_dir(root / parent):
            return root / parent not in going
    if files.is_real_dir(path):
        kept = (p for p in path.rglob("*") if not p.match("__pycache__/*.pyc"))
        return any(not files.is_real_dir(p) and p not in going for p in kept)
    # Where case does not count, the old name of a renamed file is found under the new one.
    return os.path.lexists(path) and not any(
        str(gone).casefold() == str(path).casefold() and _same_entry(gone, path) for gone in going
    )


def _same_entry(one: Path, other: Path) -> bool:
    return os.path.lexists(one) and os.path.samestat(one.lstat(), other.lstat())


def _stage(checkout: Checkout, folder: Path, changes: Sequence[Delta]) -> list[JournalEntry]:
    """Write each path's old and new contents below `folder`. Deletions come first."""
    _check_out(checkout, {c.path: c.new for c in changes if c.new}, folder / "new")
    converted = {}
    for path, old, _ in changes:
        if old:
            if digest(checkout.root / path) in (None, "folder"):
                raise CheckoutChanged(
                    f"{path} is not on disk: deleted, or outside the sparse checkout.", path
                )
            backup = _with_parents(folder, f"old/{path}")
            _back_up(checkout.root / path, backup)
            if not old.is_at(backup):
                converted[path] = old
    _check_out(checkout, converted, folder / "expected")
    for path, old in converted.items():
        _allow_for_conversion(checkout, folder, path, old)

    steps = []
    for path, old, new in sorted(changes, key=lambda change: change.new is not None):
        if new:
            _finish_staging(folder / "new" / path, folder / "old" / path, old, new)
        before = digest(folder / "old" / path) if old else None
        steps.append(JournalEntry(path, before, digest(folder / "new" / path) if new else None))
    return steps


def _back_up(original: Path, backup: Path) -> None:
    """For good: once the original is replaced, this may be the only copy of the user's edits."""
    shutil.copyfile(original, backup, follow_symlinks=False)
    if not backup.is_symlink():
        _sync_file(backup)
    shutil.copystat(original, backup, follow_symlinks=False)


def _check_out(checkout: Checkout, blobs: dict[str, Blob], into: Path) -> None:
    """Write blobs as git would, with the repository's filters and line endings."""
    if blobs:
        git = checkout.git.with_index(into.with_suffix(".index"))
        git = git.using("core.sparseCheckout=false", "index.sparse=false")
        trees.put_in_index(git, blobs, like=next(iter(blobs.values())).id)
        git.run("checkout-index", "--all", f"--prefix={into.as_posix()}/")


def _allow_for_conversion(checkout: Checkout, folder: Path, path: str, old: Blob) -> None:
    """The file on disk differs from its blob. Go on only if nothing of the user's is lost."""
    actual, expected, new = (folder / kind / path for kind in ("old", "expected", "new"))
    if digest(actual) == digest(expected):
        return
    filtered = ("hash-object", f"--path={path}", "--", str(actual))
    if actual.is_symlink() or checkout.git.text(*filtered) != old.id:
        raise CheckoutChanged(f"{path} changed during the merge.", path)
    content = actual.read_bytes()
    if content.replace(b"\r\n", b"\n") != expected.read_bytes().replace(b"\r\n", b"\n"):
        raise UnsafeWrite(
            f"{path} holds content that git's filter strips, such as a notebook's output, and "
            "merging would lose it. Save or clear that content.",
            path,
        )
    if new.is_file() and not new.is_symlink():
        ending = b"\r\n" if b"\r\n" in content else b"\n"
        new.write_bytes(new.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", ending))


def _finish_staging(staged: Path, backup: Path, old: Blob | None, new: Blob) -> None:
    """Put the file on disk for good, with the permissions of the one that it replaces."""
    if staged.is_symlink():
        return
    _sync_file(staged)
    if old and not backup.is_symlink():
        mode = stat.S_IMODE(backup.stat().st_mode)
        if new.mode != old.mode:
            mode = mode | (mode & 0o444) >> 2 if new.mode == EXECUTABLE else mode & ~0o111
        staged.chmod(mode)


def _swap(root: Path, step: JournalEntry, replacement: Path) -> None:
    target = root / step.path
    if step.new and files.is_real_dir(target):
        for folder, _, _ in os.walk(target, topdown=False):
            with suppress(OSError):
                _remove_bytecode(Path(folder, "__pycache__"))
                os.rmdir(folder)
    # Editors take no lock, so the instant between this look and the rename stays open.
    if digest(target) != step.old or target.parent.resolve() != target.parent:
        raise CheckoutChanged(f"{step.path} changed during the merge.", step.path)
    if step.new:
        os.replace(replacement, _with_parents(root, step.path))
        return
    target.unlink()
    _remove_empty_parents(root, step.path)


def _with_parents(top: Path, path: str) -> Path:
    """Never makes `top` itself: the checkout may just have been moved away."""
    for parent in reversed(Path(path).parents[:-1]):
        (top / parent).mkdir(exist_ok=True)
    return top / path


def _remove_bytecode(cache: Path) -> None:
    if files.is_real_dir(cache):
        for compiled in list(cache.glob("*.pyc")):
            compiled.unlink()
        cache.rmdir()


def _remove_empty_parents(root: Path, path: str) -> None:
    with suppress(OSError):
        for parent in Path(path).parents[:-1]:
            # Python would go on importing a folder that holds only this, as an empty package.
            if os.listdir(root / parent) == ["__pycache__"]:
                _remove_bytecode(root / parent / "__pycache__")
            (root / parent).rmdir()


class ReceiptItem(Value):
    """What a write means for one task. With no `merge` or `commits`, the task was undone."""

    task: str
    mark: str
    merge: MergeRecord | None = msgspec.field(default=None, name="landing")
    verdict: CheckResult | None = None
    notes: tuple[str, ...] = ()
    commit: str | None = None
    suite: SuiteResult | None = None
    commits: CommitRequest | None = None
    paths: tuple[str, ...] = ()  # the only ones that were undone
    gone: tuple[str, ...] = ()  # files of its earlier merges that the checkout had lost
    withheld: CheckResult | None = None


class _Receipt(Value):
    store: str
    items: tuple[ReceiptItem, ...]


@contextmanager
def settled(store: Store, checkout: Checkout) -> Iterator[None]:
    """Hold the files lock, with no merge half written."""
    with locked(checkout.own_dir / "files.lock", "the checkout"):
        for closed in recover(checkout):
            _tell(store, checkout, closed)
        yield


def write_with_receipt(
    store: Store,
    checkout: Checkout,
    trees: tuple[str, str],
    items: tuple[ReceiptItem, ...],
    commit: Commit | None = None,
) -> None:
    """Turn the checkout from one tree into the other, and end the tasks. Call within `settled`."""
    receipt = msgspec.to_builtins(_Receipt(str(store.path), items))
    _tell(store, checkout, write_files(checkout, *trees, receipt, commit))


def _tell(store: Store, checkout: Checkout, closed: ClosedJournal) -> None:
    """The journal stays until both the merge log and the store that it belongs to know."""
    receipt = msgspec.convert(closed.receipt, _Receipt)
    written = receipt.items if closed.is_written else ()
    merges = merge_log.numbered(checkout, {item.mark: item.merge for item in written if item.merge})
    if is_ours := receipt.store == str(store.path):
        with store.transaction():
            for item in receipt.items:
                if store.status(item.task) and (task := store.get(item.task)).run.mark == item.mark:
                    _record(
                        TaskLifecycle(store, task),
                        replace(item, merge=merges.get(item.mark)),
                        closed,
                    )
    merge_log.add(checkout, receipt.store, merges)
    for item in written:
        if not (item.merge or item.commits or item.paths):
            merge_log.drop(checkout, receipt.store, item.task)
    if is_ours or not closed.is_written or not Path(receipt.store).parent.exists():
        closed.forget()


def _record(lifecycle: TaskLifecycle, item: ReceiptItem, closed: ClosedJournal) -> None:
    if not closed.is_written:
        if closed.left:
            note = (
                f"A crash cut a merge short. {listing(closed.left)} changed afterwards, so was "
                "left as it is, and may hold part of this task's change."
            )
            lifecycle.not_merged(Outcome(lifecycle.task.status), (note,))
    elif item.commits:
        lifecycle.committed(item.commit, item.commits)
    elif item.paths:
        lifecycle.partly_undone(item.paths, item.notes)
    elif not item.merge:
        lifecycle.undone(item.notes)
    elif lifecycle.task.status is not Status.MERGED:
        passed = Outcome(
            Status.MERGED, "", item.verdict, item.notes, suite=item.suite, withheld=item.withheld
        )
        lifecycle.merged(item.merge, passed, item.commit, item.gone)
