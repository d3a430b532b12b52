"""The refs that keep a task's work."""

from collections.abc import Collection

from pibridge.repo import trees
from pibridge.repo.git import Git
from pibridge.task import Base, Change, result_ref

_NAMESPACES = ("refs/pibridge", "refs/pibridge-attempts", "refs/pibridge-landings")


def attempt_ref(task_id: str, number: int) -> str:
    return f"refs/pibridge-attempts/{task_id}/{number}"


def save(git: Git, task_id: str, number: int | None, base: Base, tree: str, title: str) -> Change:
    """Keep `tree` as the task's result and, given a number, as that attempt."""
    commit = git.commit(tree, base.commit, f"{title}\n\npibridge task {task_id}\n")
    names = [result_ref(task_id), *([attempt_ref(task_id, number)] if number else [])]
    git.set_refs(dict.fromkeys(names, commit))
    return Change(base, commit, tree, trees.file_changes(git, base.tree, tree))


def keep_for_undo(git: Git, task_id: str, before: str, after: str) -> None:
    """Keep two trees from being pruned while `undo` may need them."""
    commit = git.commit(after, git.commit(before, None, "before"), f"merge of {task_id}")
    git.set_refs({f"refs/pibridge-landings/{task_id}/{commit}": commit})


def drop(git: Git, task_ids: Collection[str]) -> None:
    names = git.text("for-each-ref", "--format=%(refname)", *_NAMESPACES).split()
    if doomed := [name for name in names if name.split("/")[2] in task_ids]:
        git.set_refs(dict.fromkeys(doomed))
