"""A task's change, as git shows it."""

import os
from collections.abc import Sequence
from pathlib import Path

from pibridge.errors import Refused
from pibridge.repo import refs
from pibridge.repo.checkout import Checkout
from pibridge.system.paths import current_dir, task_patch
from pibridge.task import Task


def patch(
    task: Task, paths: Sequence[str] = (), attempt: int | None = None, stat: bool = False
) -> str:
    """The change for a reader, without the contents of binary files. Paths are from the root."""
    arguments = _plumbing(
        "--stat" if stat else "--patch", *_range(task, attempt), *_pathspecs(task, paths)
    )
    return Checkout.at(task.plan.root).git.run(*arguments).stdout.decode(errors="replace")


def show(task: Task, paths: Sequence[str], attempt: int | None, stat: bool, terminal: bool) -> int:
    """Have git write the change to our output, and return its exit status.

    A terminal gets the user's pager, colours and diff tool. Anything else gets a patch that
    `git apply` takes, whatever their settings.
    """
    git = Checkout.at(task.plan.root).git
    subject = (*_range(task, attempt), *_pathspecs(task, paths))
    if terminal:
        plain = ["--no-color"] if os.environ.get("NO_COLOR") else []
        arguments = ["diff", *plain, *(["--stat"] if stat else []), *subject]
    else:
        arguments = _plumbing("--stat" if stat else "--binary", *subject)
    return git.show(*arguments)


def from_here(task: Task, paths: Sequence[str]) -> list[str]:
    """As with git, paths start from the current directory, if that is in the repository."""
    here = current_dir()
    is_in_repository = here and here.is_relative_to(task.plan.root)
    return [os.path.abspath(path) if is_in_repository else path for path in paths]


def _plumbing(*arguments: str) -> list[str]:
    return ["-c", "core.quotePath=false", "diff-tree", "-r", "-M", *arguments]


def _range(task: Task, attempt: int | None) -> tuple[str, str]:
    if attempt is None:
        if not task.change:
            raise Refused(f"{task.id} is {task.status}, and has no changes{' yet' * task.live}.")
        _refuse_if_lost(task, task.change.commit)
        return task.change.base.commit, task.change.commit
    commit = Checkout.at(task.plan.root).git.resolve(refs.attempt_ref(task.id, attempt))
    if not commit:
        raise Refused(f"{task.id} has no saved attempt {attempt}; it made {len(task.attempts)}.")
    return f"{commit}^", commit


def _refuse_if_lost(task: Task, commit: str) -> None:
    if not Checkout.at(task.plan.root).git.has(f"{commit}^{{tree}}"):
        copy = task_patch(task.id)
        kept = f" A copy is kept in {copy}." if copy.exists() else ""
        raise Refused(f"The repository no longer has the change of {task.id}.{kept}")


def _pathspecs(task: Task, paths: Sequence[str]) -> list[str]:
    if any("\0" in path for path in paths):
        raise Refused("A path cannot hold a NUL character.")
    relative = [
        os.path.relpath(os.path.join(task.plan.root, path), task.plan.root) for path in paths
    ]
    if outside := [path for path in relative if path.split(os.sep)[0] == os.pardir]:
        raise Refused(f"{outside[0]} is outside the task's repository, {task.plan.root}.")
    return ["--", *(f":(literal){Path(path).as_posix()}" for path in relative if path != ".")]
