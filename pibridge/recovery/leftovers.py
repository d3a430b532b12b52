"""What pibridge has left in repositories, and no PIBRIDGE_HOME has a use for."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pibridge.errors import GitError, GitMissing
from pibridge.recovery import endings
from pibridge.repo import refs
from pibridge.repo.checkout import Checkout
from pibridge.state.store import Store
from pibridge.system import paths
from pibridge.system.text import listing
from pibridge.workspace import entries


class Orphan(NamedTuple):
    """The refs of a task that no store or task folder knows."""

    repository: Path
    task_id: str
    made: float
    is_abandoned: bool  # its note leads to a folder that is gone. Without a note, who knows?


def checkout_here() -> Checkout | None:
    with suppress(GitError, GitMissing):
        return Checkout.around(here) if (here := paths.current_dir()) else None
    return None


def repositories(store: Store) -> set[Path]:
    """The git directories that tasks or worktrees lead to, and that of the current directory."""
    plans = {(task.plan.root, task.plan.repository): task for task in store.tasks()}
    here = checkout_here()
    found = [
        *map(endings.repository_of, plans.values()),
        *(entry.common_dir for entry in entries.every()),
        here and here.common_dir,
    ]
    return set(filter(None, found))


def orphans(store: Store, repository: Path) -> Iterator[Orphan]:
    found = {}
    with suppress(GitError):  # it is no repository any more
        found = refs.by_task(repository)
    for task_id, times in found.items():
        folder = refs.owner(repository, task_id)
        if not store.status(task_id) and not (folder and folder.exists()):
            yield Orphan(repository, task_id, max(times.values()), bool(folder))


def described(repository: Path, task_ids: list[str]) -> str:
    return (
        f"{repository} has refs of {listing(task_ids)}, which no store has. `pibridge repair` "
        "makes tasks of them again, and `pibridge gc --older-than` then drops them."
    )
