"""What pibridge has left in repositories, and no PIBRIDGE_HOME has a use for."""

from collections.abc import Iterable, Iterator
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
from pibridge.task import Task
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


def by_repository(tasks: Iterable[Task]) -> Iterator[tuple[Path, list[Task]]]:
    """Tasks whose repository is gone are left out."""
    alike: dict[tuple[str, str | None], list[Task]] = {}
    for task in tasks:
        alike.setdefault((task.plan.root, task.plan.repository), []).append(task)
    for together in alike.values():
        if repository := endings.repository_of(together[0]):
            yield repository, together


def of_worktrees() -> set[Path]:
    return set(filter(None, (entry.common_dir for entry in entries.every())))


def repositories(store: Store) -> set[Path]:
    """The git directories that tasks or worktrees lead to, and that of the current directory."""
    found = {repository for repository, _ in by_repository(store.tasks())} | of_worktrees()
    return found | {here.common_dir} if (here := checkout_here()) else found


def claim_refs(store: Store) -> None:
    """Note whose they are, where the note is missing or this home has been moved since."""
    owned = (task for task in store.tasks() if task.change and not task.plan.from_ref)
    with suppress(GitError, GitMissing, OSError):
        for repository, tasks in by_repository(owned):
            if ids := {t.id for t in tasks if refs.owner(repository, t.id) != paths.task_dir(t.id)}:
                for task_id in ids & refs.by_task(repository).keys():
                    refs.note_owner(repository, task_id)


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
        f"{repository} has refs of {listing(task_ids)}, which this store lacks. If another "
        "PIBRIDGE_HOME has those tasks, run `pibridge gc` with that one. If none does, "
        "`pibridge repair` makes tasks of them again."
    )
