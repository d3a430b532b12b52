"""`repair`: setting a damaged store aside, and recovering the tasks that a store has lost."""

from pathlib import Path
from typing import NamedTuple

from pibridge.errors import StoreDamaged
from pibridge.recovery import endings, kept, rebuilding, upkeep
from pibridge.state import reserve
from pibridge.state.store import Store, trouble
from pibridge.task import Task


class Repaired(NamedTuple):
    set_aside: Path | None
    recovered: list[Task]
    kept: list[str]


def repair() -> Repaired:
    """It deletes nothing, and leaves a sound store in place."""
    with upkeep.alone():
        reserve.release_if_full()
        if (problem := trouble()) and not isinstance(problem, StoreDamaged):
            raise problem
        damaged = rebuilding.set_aside() if problem else None
        with Store() as store:
            recovered = rebuilding.recover(store)
            endings.reap(store, store.unfinished_tasks())
            tasks = [store.get(task.id) for task in recovered]
            return Repaired(damaged, tasks, [*kept.of_tasks(tasks), *kept.unknown_to(store)])
