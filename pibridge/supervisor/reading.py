"""Looking at tasks. Whoever looks also notices the runners that have died."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pibridge.errors import StoreError, UsageError
from pibridge.recovery import endings, kept, stopping
from pibridge.state import transcript
from pibridge.state.lifecycle import Record
from pibridge.state.slots import Slots
from pibridge.state.store import Store
from pibridge.status import LIVE
from pibridge.system import paths, waits
from pibridge.task import Entry, Task
from pibridge.views import Progress, TaskView

MAX_IDS = 250
_POLL_SECONDS = 0.01
_REAP_SECONDS = 0.5


def root_of(workdir: str = ".") -> str:
    """The repository that `workdir` is in; outside one, the directory itself."""
    if workdir == "." and not paths.current_dir():  # the shell is in a folder that was deleted
        return os.environ.get("PWD", os.sep)
    if not os.path.isdir(folder := os.path.expanduser(workdir)):
        raise UsageError(f"The workdir {workdir[:300]} is no directory. Give an existing one.")
    return str(paths.enclosing_checkout(Path(folder)) or Path(folder).resolve())


def status(root: str | None) -> list[TaskView]:
    """The tasks of one repository, or of all, oldest first."""
    with Store() as store:
        unrecorded = endings.reap(store, store.unfinished_tasks())
        return _views(store, (unrecorded.get(task.id, task) for task in store.tasks(root)))


def kept_aside(views: Iterable[TaskView]) -> list[str]:
    """Sentences on work that is in no ref: that of these tasks, and any that no task has."""
    with Store() as store:
        return [*kept.of_tasks(view.task for view in views), *kept.unknown_to(store)]


def result(prefixes: Sequence[str], wait: float = 0) -> list[TaskView]:
    """The tasks as they stand once all have ended, or `wait` seconds have passed."""
    if not 0 < len(prefixes) <= MAX_IDS:
        raise UsageError(f"Give between 1 and {MAX_IDS} task ids.")
    started = time.monotonic()
    with Store() as store:
        ids = list(dict.fromkeys(store.find(prefix).id for prefix in prefixes))
        live, next_reap, unrecorded = list(ids), started, dict[str, Task]()
        while live:
            if (now := time.monotonic()) >= next_reap:
                unrecorded |= endings.reap(store, map(store.get, live))
                next_reap = now + _REAP_SECONDS
            while live and (store.status(live[0]) not in LIVE or live[0] in unrecorded):
                del live[0]
            if not live or now >= started + wait:
                break
            time.sleep(_POLL_SECONDS)
        return _views(store, (unrecorded.get(task_id) or store.get(task_id) for task_id in ids))


def one(prefix: str) -> TaskView:
    return result([prefix])[0]


def log(task_id: str, offset: int = 0) -> tuple[list[Entry], int]:
    """A task's transcript from `offset` on, and the offset to go on from."""
    return transcript.read(task_id, offset)


def known_ids(prefix: str) -> list[Task]:
    """For shell completion."""
    with Store() as store:
        return [store.get(task_id) for task_id in store.ids(prefix)[:MAX_IDS]]


def count_reported(characters: Mapping[str, int]) -> None:
    """Note how much a host was sent about each task. No reply fails or waits long for that."""
    impatient = waits.on_behalf_of(waits.Waiter(store_patience=1))
    with suppress(StoreError), impatient, Store() as store, store.transaction():
        for task_id, count in characters.items():
            Record(store, store.get(task_id)).count_reported(count)


def _views(store: Store, tasks: Iterable[Task]) -> list[TaskView]:
    places = Slots(store).waiting()

    def view(task: Task) -> TaskView:
        if not task.live:
            return TaskView(task, kept_in=kept.place_of(task))
        told = transcript.get_progress(task.id)
        if stopping.is_stopped(task):
            return TaskView(task, Progress("its runner is stopped", told.usage), is_stopped=True)
        return TaskView(task, Progress(told.activity, told.usage, places.get(task.id) or None))

    return list(map(view, tasks))
