"""A task's change, or those of a group's members, as git shows it."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from pibridge.errors import Refused, UsageError
from pibridge.git import refs
from pibridge.git.checkout import Checkout
from pibridge.model.task import Task
from pibridge.model.views import GroupView, Subject, TaskView
from pibridge.supervisor import groups
from pibridge.system.paths import current_dir, task_patch
from pibridge.system.text import one_line


def patch(
    subject: Subject, paths: Sequence[str] = (), attempt: int | None = None, stat: bool = False
) -> str:
    """The change for a reader, without the contents of binary files. Paths are from the root."""
    form, task = "--stat" if stat else "--patch", _first(subject, attempt)
    if isinstance(subject, GroupView):
        return _of_members(subject, paths, form).decode(errors="replace")
    arguments = _plumbing(form, *_range(task, attempt), *_pathspecs(task, paths))
    return Checkout.at(task.plan.root).git.run(*arguments).stdout.decode(errors="replace")


def show(
    subject: Subject, paths: Sequence[str], attempt: int | None, stat: bool, terminal: bool
) -> int:
    """Have git write the change to our output, and return its exit status.

    A terminal gets the user's pager, colours and diff tool. Anything else gets a patch that
    `git apply` takes, whatever their settings.
    """
    form, task = "--stat" if stat else "--binary", _first(subject, attempt)
    git, pathspecs = Checkout.at(task.plan.root).git, _pathspecs(task, paths)
    options = [*["--no-color"] * bool(os.environ.get("NO_COLOR")), *["--stat"] * stat]
    if isinstance(subject, TaskView):
        command = ["diff", *options] if terminal else _plumbing(form)
        return git.show(*command, *_range(task, attempt), *pathspecs)
    if terminal:
        options += ["--no-show-signature", "--format=%C(auto,bold)%s%C(auto,reset)%n%b"]
        return git.show("show", *options, *_commits(subject).values(), *pathspecs)
    sys.stdout.buffer.write(_of_members(subject, paths, form))
    return 0


def _first(subject: Subject, attempt: int | None) -> Task:
    if attempt and isinstance(subject, GroupView):
        raise UsageError("An attempt belongs to one task. Give the id of a member.")
    return subject.members[0].task


def _of_members(view: GroupView, paths: Sequence[str], form: str) -> bytes:
    """Their changes in turn, each below a heading that `git apply` passes over."""
    # Git copies a line that names no commit to its output.
    lines = "".join(f"{heading}\n{commit}\n" for heading, commit in _commits(view).items())
    pathspecs = _pathspecs(view.members[0].task, paths)
    arguments = _plumbing("--stdin", "--no-commit-id", form, *pathspecs)
    output = Checkout.at(view.group.root).git.run(*arguments, input=lines.encode()).stdout
    return re.sub(rb"(?m)^# t-.*\n(?=# t-|\Z)", b"", output)  # no change of theirs is in `paths`


def _commits(view: GroupView) -> dict[str, str]:
    """By heading."""
    tasks = groups.members_to_review([one.task for one in view.members])
    commits = {task: task.result.commit for task in tasks if task.result}
    if not commits:
        raise Refused(f"No member of {view.id} has changes{' yet' * view.live}.")
    if not Checkout.at(view.group.root).git.has(*commits.values()):
        for task, commit in commits.items():
            _refuse_if_lost(task, commit)
    return {f"# {t.id} {t.status}: {one_line(t.title, 100)}": one for t, one in commits.items()}


def from_here(task: Task, paths: Sequence[str]) -> list[str]:
    """As with git, paths start from the current directory, if that is in the repository."""
    here = current_dir()
    is_in_repository = here and here.is_relative_to(task.plan.root)
    return [os.path.abspath(path) if is_in_repository else path for path in paths]


def _plumbing(*arguments: str) -> list[str]:
    return ["-c", "core.quotePath=false", "diff-tree", "-r", "-M", *arguments]


def _range(task: Task, attempt: int | None) -> tuple[str, str]:
    if attempt is None:
        if not task.result:
            raise Refused(f"{task.id} is {task.status}, and has no changes{' yet' * task.live}.")
        _refuse_if_lost(task, task.result.commit)
        return task.result.base.commit, task.result.commit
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
