"""The refs that keep a task's work, and the copy of its change that outlasts them.

Several PIBRIDGE_HOMEs can share a repository, so a note in it says whose each task's refs are.

`git gc --prune=now` takes whatever no ref led to when it looked, so a ref that is set meanwhile can
end up leading nowhere. That would break git for the user, most of all if the ref is their branch.
`safe_from_pruning` guards against it.
"""

import os
import time
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from pibridge.errors import GitError
from pibridge.git import trees
from pibridge.git.checkout import Checkout, own_dir
from pibridge.git.command import Git
from pibridge.model.change import Base, Change
from pibridge.model.task import result_ref
from pibridge.system import files, paths, waits

if TYPE_CHECKING:
    from pibridge.system.lock_holders import LockHolder


_MERGES = "refs/pibridge-landings"
_NAMESPACES = ("refs/pibridge", "refs/pibridge-attempts", _MERGES)

_AT_ONCE = {"--prune=now", "--prune=all"}


def of_repository(common_dir: Path) -> Git:
    """For refs alone. It works when the checkout, a linked worktree, has been removed."""
    return Git(common_dir, {"GIT_DIR": str(common_dir)})


def attempt_ref(task_id: str, number: int) -> str:
    return f"refs/pibridge-attempts/{task_id}/{number}"


def pending_ref(checkout: Checkout) -> str:
    """One for each checkout, used while a commit is put on its branch."""
    return f"refs/pibridge-pending/{zlib.crc32(os.fsencode(checkout.git_dir.name)):08x}"


def keep(checkout: Checkout, commit: str, *names: str) -> None:
    """Point refs of our own at a commit that has just been made."""
    with safe_from_pruning(checkout, commit, lambda: checkout.git.set_refs(dict.fromkeys(names))):
        checkout.git.set_refs(dict.fromkeys(names, commit))


def save(
    checkout: Checkout, task_id: str, number: int | None, base: Base, tree: str, title: str
) -> Change:
    """Keep `tree` as the task's result and, given a number, as that attempt."""
    git = checkout.git
    commit = _commit(checkout, task_id, base, tree, title)
    note_owner(checkout.common_dir, task_id)
    lasting = attempt_ref(task_id, number) if number else _aside(task_id, commit)
    keep(checkout, commit, result_ref(task_id), lasting)
    patch = git.run("diff-tree", "-r", "--binary", "--full-index", base.tree, tree).stdout
    try:
        files.write_atomically(paths.task_patch(task_id), patch)
    except OSError:  # a full disk must not keep the edits from being saved in the repository
        paths.task_patch(task_id).unlink(missing_ok=True)
    return Change(base, commit, tree, trees.file_changes(git, base.tree, tree))


def base_like(git: Git, base: Base, tree: str) -> Base:
    """With other files, on the same parent and after the same merges."""
    commit = git.whole_commit(tree, git.resolve(f"{base.commit}^"), "pibridge base")
    return replace(base, commit=commit, tree=tree)


def save_aside(checkout: Checkout, task_id: str, base: Base, tree: str, title: str) -> Change:
    """Keep a part of the task's result, which stays as it is."""
    commit = _commit(checkout, task_id, base, tree, title)
    keep(checkout, commit, _aside(task_id, commit))
    return Change(base, commit, tree, trees.file_changes(checkout.git, base.tree, tree))


def hold(checkout: Checkout, task_id: str, base: Base, tree: str) -> None:
    """Keep what an attempt starts from, while no worktree here does."""
    note_owner(checkout.common_dir, task_id)
    commit = checkout.git.whole_commit(tree, base.commit, "in use")
    keep(checkout, commit, _aside(task_id, commit))


def _commit(checkout: Checkout, task_id: str, base: Base, tree: str, title: str) -> str:
    return checkout.git.whole_commit(tree, base.commit, f"{title}\n\npibridge task {task_id}\n")


def _aside(task_id: str, commit: str) -> str:
    return f"{_MERGES}/{task_id}/{commit}"


def keep_for_undo(checkout: Checkout, task_id: str, base: Base, before: str, after: str) -> None:
    """Keep two trees from being pruned while `undo` may need them."""
    earlier = checkout.git.whole_commit(before, base.commit, "before")
    commit = checkout.git.whole_commit(after, earlier, f"merge of {task_id}")
    keep(checkout, commit, _aside(task_id, commit))


def note_owner(common_dir: Path, task_id: str) -> None:
    if owner(common_dir, task_id) != paths.task_dir(task_id):
        own_dir(common_dir)
        (note := paths.owner_note(common_dir, task_id)).parent.mkdir(mode=0o700, exist_ok=True)
        files.write_atomically(note, os.fsencode(paths.task_dir(task_id)))


def owner(common_dir: Path, task_id: str) -> Path | None:
    """The task's folder, in whichever PIBRIDGE_HOME. None if there is no note of it."""
    with suppress(FileNotFoundError):
        return Path(os.fsdecode(paths.owner_note(common_dir, task_id).read_bytes()))
    return None


def is_anothers(common_dir: Path, task_id: str) -> bool:
    folder = owner(common_dir, task_id)
    return bool(folder and folder != paths.task_dir(task_id) and folder.exists())


def by_task(common_dir: Path) -> dict[str, dict[str, float]]:
    """Each task's refs, with the times of their commits."""
    found: dict[str, dict[str, float]] = {}
    form = "--format=%(refname) %(committerdate:unix)"
    for line in of_repository(common_dir).text("for-each-ref", form, *_NAMESPACES).splitlines():
        name, _, made = line.partition(" ")
        found.setdefault(name.split("/")[2], {})[name] = float(made or 0)
    return found


def drop(common_dir: Path, task_ids: Collection[str]) -> None:
    found = by_task(common_dir)
    if doomed := [name for task_id in task_ids for name in found.get(task_id, ())]:
        of_repository(common_dir).set_refs(dict.fromkeys(doomed))
    for task_id in task_ids:
        paths.owner_note(common_dir, task_id).unlink(missing_ok=True)


@contextmanager
def safe_from_pruning(
    checkout: Checkout, commit: str, take_back: Callable[[], None]
) -> Iterator[None]:
    """For a block that sets the first ref to `commit`. If this raises, make the commit again."""
    if _outwait(checkout):
        _require_whole(checkout, commit)
    yield
    if _outwait(checkout):
        try:
            _require_whole(checkout, commit)
        except GitError:
            take_back()
            raise


def _require_whole(checkout: Checkout, commit: str) -> None:
    """With the commits before it, which may be as new."""
    checkout.git.require_objects("-3", commit)


def _outwait(checkout: Checkout) -> bool:
    """Whether one was running."""
    if not _pruners(checkout):
        return False
    with waits.Wait("`git gc --prune=now`", lambda: _pruners(checkout)) as wait:
        while _pruners(checkout):
            wait.go_on()
            time.sleep(0.01)
    return True


def _pruners(checkout: Checkout) -> list["LockHolder"]:
    """Any other `git gc` spares new objects, and may take long."""
    with suppress(OSError, ValueError):
        pid = int((checkout.common_dir / "gc.pid").read_bytes().partition(b" ")[0])
        from pibridge.system import lock_holders  # slow to import, and seldom needed

        return [one for one in lock_holders.of_pids([pid]) if _AT_ONCE.intersection(one.words)]
    return []
