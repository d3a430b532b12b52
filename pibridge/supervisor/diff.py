"""The changes of tasks, or of a group's members, as git shows them."""

import functools
import os
import re
import sys
from collections.abc import Collection, Container, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.errors import PibridgeError, Refused, UsageError
from pibridge.git import refs, trees
from pibridge.git.checkout import Checkout
from pibridge.git.command import Git
from pibridge.model import best_of
from pibridge.model.change import Change, FileChange, Finding
from pibridge.model.status import HELD, SUCCESS, TAKEN_BACK, Status
from pibridge.model.task import Task
from pibridge.model.views import GroupView, Subject, TaskView
from pibridge.supervisor import groups
from pibridge.system import waits
from pibridge.system.paths import current_dir, task_patch
from pibridge.system.redaction import Redactor, evident_secrets
from pibridge.system.text import one_line, printable

# A diff that comes with a report, and all those of one reply.
SHORT_LINES, SHORT_CHARACTERS, ALL_SHORT_CHARACTERS = 60, 2000, 5000
_MOST_SHORT = 12
# What `---` and `+++` say again.
_REDUNDANT = r"(?m)^index .*\n|^diff --git .*\n(new file mode 100644\n)?index .*\n(?=--- )"


class Part(NamedTuple):
    """Which part of a change is wanted."""

    paths: Sequence[str] = ()  # from the root
    attempt: int | None = None
    last: bool = False  # only what the last follow-up did


WHOLE = Part()


class News(NamedTuple):
    """What is new in a task's change."""

    patch: str
    files: tuple[FileChange, ...]


class _Shown(NamedTuple):
    task: Task
    commit: str  # whose parent is the change's other side


def patch(subjects: Sequence[Subject], part: Part = WHOLE, stat: bool = False) -> str:
    """For a reader, without the contents of binary files."""
    return _patch(subjects, part, "--stat" if stat else "--patch").decode(errors="replace")


def show(subjects: Sequence[Subject], part: Part, stat: bool, terminal: bool) -> int:
    """Have git write the changes to our output, and return its exit status.

    A terminal gets the user's pager, colours and diff tool. Anything else gets a patch that
    `git apply` takes, whatever their settings.
    """
    form, status = "--stat" if stat else "--binary", 0
    options = [*["--no-color"] * bool(os.environ.get("NO_COLOR")), *["--stat"] * stat]
    if _is_one_task(subjects):
        ((task, commit),) = _shown(subjects, part)
        command = ["diff", *options] if terminal else _plumbing(form)
        git, pathspecs = Checkout.at(task.plan.root).git, _pathspecs(task, part.paths)
        return git.show(*command, f"{commit}^", commit, *pathspecs)
    if not terminal:
        sys.stdout.buffer.write(_patch(subjects, part, form))
        return 0
    options += ["--no-show-signature", "--format=%C(auto,bold)%s%C(auto,reset)%n%b"]
    for root, together in _by_checkout(_shown(subjects, part)):
        commits, pathspecs = (
            (one.commit for one in together),
            _pathspecs(together[0].task, part.paths),
        )
        status = status or Checkout.at(root).git.show("show", *options, *commits, *pathspecs)
    return status


def with_short_diffs(subjects: Sequence[Subject], seen: Container[str] = ()) -> list[Subject]:
    """For a report, which so saves a call. `seen` has the `key` of each that its reader knows."""
    wanted = [
        task
        for subject in subjects
        for task in _worth_showing(subject)
        if task.files and not task.run.is_side_job and key(task) not in seen
    ]
    short = [task for task in wanted if _lines(task) <= SHORT_LINES]
    found: dict[str, str] = {}
    room = ALL_SHORT_CHARACTERS
    with suppress(PibridgeError), waits.briefly():
        for task, text in _compact(short if len(short) <= _MOST_SHORT else ()):
            if task.id not in found and len(text) <= min(SHORT_CHARACTERS, room):
                found[task.id], room = text, room - len(text)
    left_out = {task.id for task in wanted if found or task.in_a_plan} - found.keys()

    def of(subject: Subject) -> Subject:
        views = tuple(
            replace(view, diff=found.pop(view.id, ""), has_unshown_diff=view.id in left_out)
            for view in subject.members
        )
        return replace(subject, members=views) if isinstance(subject, GroupView) else views[0]

    return list(map(of, subjects))


def key(task: Task) -> str:
    return f"{task.id} {task.result.tree if task.result else ''}"


def _worth_showing(subject: Subject) -> list[Task]:
    tasks = [view.task for view in subject.members]
    if subject.live:
        return []
    if isinstance(subject, TaskView):
        return [task for task in tasks if task.status not in {*TAKEN_BACK, Status.CANCELLED}]
    if winner := best_of.winner(tasks):
        return [winner]
    return [task for task in tasks if task.status in SUCCESS | HELD and not task.is_for_comparison]


def _lines(task: Task) -> int:
    return sum(2 + (file.added or 0) + (file.removed or 0) for file in task.files)


def _compact(tasks: Collection[Task]) -> Iterator[tuple[Task, str]]:
    """Nobody has asked to be sent the user's own lines, so none that may hold a secret is."""
    shown = [_Shown(task, task.result.commit) for task in tasks if task.result]
    for root, together in _by_checkout(shown):
        by_id = {one.task.id: one.task for one in together}
        output = _headed(root, together, (), "--patch", "--no-prefix", "--unified=2")
        _, *parts = re.split(r"(?m)^# (t-\w+) .*\n", output.decode(errors="replace"))
        for task_id, text in zip(parts[::2], parts[1::2], strict=True):
            text = re.sub(_REDUNDANT, "", text[: 4 * SHORT_CHARACTERS]).rstrip("\n")
            if not _may_tell_a_secret(by_id[task_id], text):
                yield by_id[task_id], printable(Redactor(from_files=evident_secrets(text))(text))


def _may_tell_a_secret(task: Task, text: str) -> bool:
    from pibridge.workspace import secrets

    names = (os.path.basename(path) for file in task.files for path in file.paths)
    theirs = "\n".join(re.findall(r"(?m)^[- @].*", text))
    return any(map(secrets.is_secrets_file, names)) or secrets.may_be_in(theirs)


def _is_one_task(subjects: Sequence[Subject]) -> bool:
    return len(subjects) == 1 and isinstance(subjects[0], TaskView)


def _patch(subjects: Sequence[Subject], part: Part, form: str) -> bytes:
    shown = _shown(subjects, part)
    output = b"".join(_headed(*one, part.paths, form) for one in _by_checkout(shown))
    return output.partition(b"\n")[2] if _is_one_task(subjects) else output


def _headed(root: str, shown: Sequence[_Shown], paths: Sequence[str], *options: str) -> bytes:
    """The changes in turn, each below a heading that `git apply` passes over."""
    # Git copies a line that names no commit to its output.
    lines = "".join(f"# {t.id} {t.status}: {one_line(t.title, 100)}\n{c}\n" for t, c in shown)
    arguments = _plumbing("--stdin", "--no-commit-id", *options, *_pathspecs(shown[0].task, paths))
    output = Checkout.at(root).git.run(*arguments, input=lines.encode()).stdout
    return re.sub(rb"(?m)^# t-.*\n(?=# t-|\Z)", b"", output)  # no change of theirs is in `paths`


def _by_checkout(shown: Sequence[_Shown]) -> Iterator[tuple[str, list[_Shown]]]:
    return ((root, [*some]) for root, some in groupby(shown, lambda one: one.task.plan.root))


def _shown(subjects: Sequence[Subject], part: Part) -> list[_Shown]:
    if part.attempt:
        if part.last or not _is_one_task(subjects):
            raise UsageError("An attempt belongs to one task. Give its id alone, without `last`.")
        return [_of_attempt(subjects[0].members[0].task, part.attempt)]
    tasks = {task.id: task for subject in subjects for task in _with_changes(subject)}.values()
    shown = [_Shown(task, task.result.commit) for task in tasks if task.result]
    for root, together in _by_checkout(shown):
        if not Checkout.at(root).git.has(*(f"{one.commit}^{{tree}}" for one in together)):
            for one in together:
                _refuse_if_lost(*one)
    if part.last and not (shown := [_last_round(task) for task in tasks if task.change]):
        raise Refused("The last round has no changes.")
    return shown


def _with_changes(subject: Subject) -> list[Task]:
    if isinstance(subject, GroupView):
        if not (tasks := groups.members_to_review([one.task for one in subject.members])):
            raise Refused(f"No member of {subject.id} has changes{' yet' * subject.live}.")
        return tasks
    if not (task := subject.task).result:
        raise Refused(f"{task.id} is {task.status}, and has no changes{' yet' * task.live}.")
    return [task]


def _of_attempt(task: Task, attempt: int) -> _Shown:
    if not (commit := Checkout.at(task.plan.root).git.resolve(refs.attempt_ref(task.id, attempt))):
        raise Refused(f"{task.id} has no saved attempt {attempt}; it made {len(task.attempts)}.")
    return _Shown(task, commit)


def _last_round(task: Task) -> _Shown:
    """What the follow-up started with is moved onto its base, as it was for the worker."""
    git, change, before = Checkout.at(task.plan.root).git, task.change, task.rounds.before_follow_up
    assert change
    if not before or not (start := _moved_under(git, *before, change)):
        return _Shown(task, change.commit)
    return _Shown(task, git.commit(change.tree, git.commit(start.tree, None, "start"), task.title))


def _moved_under(git: Git, base: str, tree: str, change: Change) -> trees.MergedTree | None:
    """An older change, on the base of this one. None if its trees are gone."""
    return trees.merge(git, base, change.base.tree, tree) if git.has(base, tree) else None


def since_read(task: Task) -> News | None:
    """What has changed since its `Reading`. None if that cannot be told from others' edits."""
    git, reading, change = Checkout.at(task.plan.root).git, task.rounds.reading, task.result
    assert reading and change
    start = git.has(change.tree) and _moved_under(git, reading.base, reading.tree, change)
    if not start or start.conflicts:
        return None
    output = git.run(*_plumbing("--patch", start.tree, change.tree)).stdout
    return News(output.decode(errors="replace"), trees.file_changes(git, start.tree, change.tree))


def findings_in_whole(task: Task) -> list[Finding]:
    """Its findings count the lines of its last round, whose base may have others' lines too."""
    last, whole = task.change, task.result
    if not last or not whole or last.tree == whole.tree:
        return list(task.findings)
    git = Checkout.at(task.plan.root).git

    @functools.cache
    def hunks(path: str) -> list[tuple[int, int, int]]:
        """Where each starts, and how many lines it has before and after."""
        sides = last.tree, whole.tree
        output = git.run(*_plumbing("--unified=0", *sides, "--", f":(literal){path}")).stdout
        found = re.findall(rb"(?m)^@@ -(\d+),?(\d*) \+\d+,?(\d*)", output)
        return [(int(start), int(old or 1), int(new or 1)) for start, old, new in found]

    def moved(finding: Finding) -> Finding:
        if not (line := finding.line) or finding.path not in whole.paths:
            return finding
        above = (one for one in hunks(finding.path) if one[0] + max(one[1], 1) <= line)
        return replace(finding, line=line + sum(new - old for _, old, new in above))

    return list(map(moved, task.findings))


def split_ids(words: Sequence[str], task: Task) -> tuple[list[str], list[str]]:
    """Further ids, and paths. A file that is there, or that the task changes, is no id."""
    changed = {name for file in task.files for path in file.paths for name in path.split("/")}
    ids = [
        word
        for word in words
        if re.fullmatch(r"(?i)[tg]-\w{1,8},?|[0-9a-f]{1,6}", word)
        and not (os.path.lexists(word) or word in changed)
    ]
    return ids, [word for word in words if word not in ids]


def from_here(task: Task, paths: Sequence[str]) -> list[str]:
    """As with git, paths start from the current directory, if that is in the repository."""
    here = current_dir()
    is_in_repository = here and here.is_relative_to(task.plan.root)
    return [os.path.abspath(path) if is_in_repository else path for path in paths]


def _plumbing(*arguments: str) -> list[str]:
    return ["-c", "core.quotePath=false", "diff-tree", "-r", "-M", *arguments]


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
