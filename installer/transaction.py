"""Writing a plan: every file, or none."""

import os
import stat
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pibridge.errors import Refused
from pibridge.installer import records
from pibridge.installer.changes import Change, read
from pibridge.system import files
from pibridge.system.locks import locked

TRIES = 5
BACKUPS_PER_FILE = 10


def apply(changes: Sequence[Change]) -> None:
    known = records.load().files
    if all(c.action == "none" and c.outcome.record == known.get(str(c.path)) for c in changes):
        return
    with locked(files.private_dir(records.folder()) / "lock", "another `pibridge setup`"):
        kept = records.load()
        done: list[Change] = []
        made: list[Path] = []
        place = records.folder()
        try:
            for change in changes:
                place = change.path
                _write(change, made)
                done.append(change)
                kept.files.pop(str(change.path), None)
                if change.outcome.record:
                    kept.files[str(change.path)] = change.outcome.record
            place = records.folder()
            ours = {*kept.folders, *map(str, made)}
            kept.folders = sorted(ours)
            records.save(kept)
        except BaseException as error:
            left = [change for change in reversed(done) if not _roll_back(change)]
            _remove_empty(made)
            if isinstance(error, OSError):
                raise _failure(f"Cannot write {place}: {error.strerror}.", left) from None
            if isinstance(error, Refused):
                raise _failure(str(error), left) from None
            raise
        emptied = {parent for c in changes if c.action == "delete" for parent in c.target.parents}
        if gone := _remove_empty([path for path in emptied if str(path) in ours]):
            kept.folders = sorted(ours - set(map(str, gone)))
            records.save(kept)


def _write(change: Change, made: list[Path]) -> None:
    for _ in range(TRIES):
        if change.action == "none":
            return
        if change.before is not None:
            change.backup = _back_up(change.path, change.before)
        if change.action == "create":
            made += [parent for parent in change.target.parents if not parent.exists()]
            change.target.parent.mkdir(parents=True, exist_ok=True)
        if _swap(change.target, change.before, change.outcome.content, change.private):
            return
        change.prepare()  # the host wrote meanwhile: plan again, on top of what it wrote
    raise Refused(f"{change.path} keeps changing. Close the program that writes it, and try again.")


def _swap(path: Path, expected: bytes | None, content: bytes | None, private: bool) -> bool:
    """Replace the file if it still holds `expected`. All the slow work comes before that check."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        if content is not None:
            hidden = private or expected is not None
            with open(draft, "xb", opener=files.private_opener if hidden else None) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                _copy_permissions(path.stat(), draft)
        if read(path) != expected:
            return False
        if content is None:
            path.unlink()
        else:
            os.replace(draft, path)
        return True
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(status: os.stat_result, to: Path) -> None:
    if sys.platform != "win32":
        with suppress(PermissionError):
            os.chown(to, status.st_uid, status.st_gid)
    to.chmod(stat.S_IMODE(status.st_mode))


def _back_up(path: Path, content: bytes) -> Path:
    folder = files.private_dir(records.folder() / "backups" / records.digest(bytes(path))[:8])
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    backup = folder / f"{stamp}-{records.digest(content)[:4]}-{path.name}"
    files.write_atomically(backup, content, durable=True)
    # The oldest stays: it is the file as it was before pibridge first touched it.
    for old in sorted(folder.iterdir(), key=os.path.getmtime)[1 : 1 - BACKUPS_PER_FILE]:
        old.unlink()
    return backup


def _roll_back(change: Change) -> bool:
    """Return whether the file is free of our change. Someone's later write is never undone."""
    try:
        ours = change.outcome.content
        return change.action == "none" or _swap(change.target, ours, change.before, change.private)
    except (OSError, Refused):
        return False


def _failure(cause: str, left: Sequence[Change]) -> Refused:
    unsure = [
        f"Check {change.path}, which could not be put back"
        + (f"; its backup is {change.backup}." if change.backup else ".")
        for change in left
    ]
    return Refused(" ".join([cause, *(unsure or ["Every file is as it was."])]))


def _remove_empty(folders: Sequence[Path]) -> list[Path]:
    gone = []
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):
            folder.rmdir()
            gone.append(folder)
    return gone
