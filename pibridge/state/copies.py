"""What a task's folder says of it, for when the store cannot: its record, and a wish to cancel."""

from contextlib import suppress
from pathlib import Path

import msgspec

from pibridge.system import files, paths
from pibridge.task import Task

RECORD = "record.json"


def keep(task_id: str, record: bytes) -> None:
    """No task fails for want of this copy."""
    with suppress(OSError):
        files.write_atomically(paths.task_dir(task_id) / RECORD, record)


def drop(task_id: str) -> None:
    (paths.task_dir(task_id) / RECORD).unlink(missing_ok=True)


def ids(prefix: str = "") -> list[str]:
    folders = (path.parent.name for path in paths.state_dir().glob(f"tasks/*/{RECORD}"))
    return sorted(name for name in folders if name.startswith(prefix))


def read(task_id: str) -> Task | None:
    with suppress(OSError, ValueError, msgspec.DecodeError):
        return msgspec.json.decode((paths.task_dir(task_id) / RECORD).read_bytes(), type=Task)
    return None


def cancellation(task: Task) -> Path:
    """An empty file, which needs no lock and no room."""
    return paths.task_dir(task.id) / f"cancel-{task.run.mark}"
