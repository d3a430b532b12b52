"""What repair needs when the store fails: a copy of each record, and room on a full disk.

A task's folder has its record, and a wish to cancel. A group has a folder among them, with its
record too. The reserve is a file on the state folder's disk, which is given up when that is full.
"""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from pibridge.model.group import Group, is_group
from pibridge.model.task import Task
from pibridge.system import files, paths

RECORD, GROUP_RECORD = "record.json", "group.json"

NAME = "reserve"
_BYTES = 2_000_000


def keep(task_id: str, record: bytes) -> None:
    """No task fails for want of this copy."""
    with suppress(OSError):
        files.write_atomically(_file(task_id), record)


def drop(task_id: str) -> None:
    _file(task_id).unlink(missing_ok=True)


def ids(prefix: str = "") -> list[str]:
    """Of tasks; of groups if the prefix is one of theirs."""
    folders = (path.parent.name for path in paths.state_dir().glob(f"tasks/*/{_name(prefix)}"))
    return sorted(name for name in folders if name.startswith(prefix))


def read(task_id: str) -> Task | None:
    with suppress(OSError):
        return of_any_version(_file(task_id).read_bytes())
    return None


def of_any_version(record: bytes) -> Task | None:
    """No migration has seen a copy, or a row of a damaged store. None if it cannot be read."""
    with suppress(TypeError, ValueError, msgspec.DecodeError):
        return msgspec.json.decode(record, type=Task)
    from pibridge.store import migrations

    return migrations.task_before_5(record)


def read_group(group_id: str) -> Group | None:
    with suppress(OSError, ValueError, msgspec.DecodeError):
        return msgspec.json.decode(_file(group_id).read_bytes(), type=Group)
    return None


def _file(name: str) -> Path:
    return paths.task_dir(name) / _name(name)


def _name(prefix: str) -> str:
    return GROUP_RECORD if is_group(prefix) else RECORD


def cancellation(task: Task) -> Path:
    """An empty file, which needs no lock and no room."""
    return paths.task_dir(task.id) / f"cancel-{task.run.mark}"


def renew_reserve() -> None:
    state = paths.state_dir()
    with suppress(OSError):
        if not (state / NAME).exists() and not files.is_full(state):
            files.write_atomically(state / NAME, os.urandom(_BYTES))  # zeros might be compressed


def release_reserve_if_full() -> None:
    """Call once whatever was filling the disk has been stopped."""
    if files.is_full(state := paths.state_dir()):
        (state / NAME).unlink(missing_ok=True)
