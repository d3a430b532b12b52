"""What nobody has read, and what a reader does about it: approving, commenting and committing.

Comments are written to the task's folder as they are made, so that they outlast the screen.
"""

import math
import time
from collections.abc import Callable, Iterable, Sequence

import msgspec
from msgspec.structs import replace

from pibridge.errors import Refused
from pibridge.model.change import CommitRequest
from pibridge.model.rounds import Reading, Response
from pibridge.model.status import HELD, Status
from pibridge.model.task import Task
from pibridge.model.views import MergePresence, Subject, TaskView, tasks_of
from pibridge.report.comments import Comment, Draft, follow_up_message
from pibridge.report.review import Entry, Stage
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.tasks import Store
from pibridge.supervisor import queries
from pibridge.system import files, paths

_PRESENCE_SECONDS = 20


def unread(views: Sequence[TaskView]) -> list[TaskView]:
    """Those of them that wait for a reader, in the order of reading."""
    found = tasks_of(queries.with_presence([one for one in views if _may_be_unread(one.task)]))
    return sorted((view for view in found if stage_of(view) == "unread"), key=_place)


def stage_of(view: TaskView) -> Stage:
    """A merged task needs its `presence`."""
    task, presence = view.task, view.presence or MergePresence("unknown")
    if task.live and task.run.work:
        return "sent back"
    if not _has_a_result(task):
        return ""
    is_in_git = False
    if not task.has_open_round or task.is_on_its_own_branch or not _is_held(task):
        if presence.state == "gone" and not (task.merges.commit_branch and presence.has_commit):
            return ""
        is_in_git = presence.has_commit or presence.is_clean or presence.state == "committed"
    if not task.is_reviewed:
        # Whoever commits with plain git has dealt with it. With `merge=commit`, nobody has.
        is_dealt_with = is_in_git and not task.merges.commit
        return "committed" if is_dealt_with else "" if task.live else "unread"
    if is_in_git:
        return "committed"
    return "approved" if task.response == "approved" else "accepted"


def _is_held(task: Task) -> bool:
    return task.status in HELD or task.status is Status.VERIFIED


def _has_a_result(task: Task) -> bool:
    is_on_offer = task.merges.count or _is_held(task) or task.response == "approved"
    return bool(task.files and is_on_offer) and not task.is_for_comparison


def _may_be_unread(task: Task) -> bool:
    return _has_a_result(task) and not task.live and not task.is_reviewed


def _place(view: TaskView) -> tuple[str, float, float]:
    """The oldest merge first, since later ones may build on it. Then those that are held."""
    task = view.task
    return task.plan.root, task.merges.first if task.merges.count else math.inf, task.created


class ReviewList:
    """What is unread, approved but not committed, or has unsent comments.

    A task that has once been listed keeps its place, whatever becomes of it.
    """

    def __init__(self, root: str | None) -> None:
        """`root` is the repository, or None for all."""
        self._root = root
        self._listed: list[str] = []
        self._presences: dict[str, MergePresence | None] = {}  # by the mark of a task's run
        self._asked_at = -math.inf

    def entries(self) -> list[Entry]:
        views, listed = queries.status(self._root), set(self._listed)
        drafts = {view.id: draft_of(view.id) for view in views}

        def may_be_listed(task: Task) -> bool:
            is_open = _may_be_unread(task) or task.response == "approved" or drafts[task.id]
            return bool(is_open) or task.id in listed

        views = self._with_presence([view for view in views if may_be_listed(view.task)])
        found = {
            view.id: Entry(view, stage_of(view), drafts[view.id])
            for view in sorted(views, key=_place)
        }
        self._listed += [
            key
            for key, entry in found.items()
            if key not in listed and (entry.stage in ("unread", "approved") or entry.draft)
        ]
        return [found[key] for key in self._listed if key in found]

    def _with_presence(self, views: Sequence[TaskView]) -> list[TaskView]:
        """Git is asked when a task has had another run, and otherwise only now and then."""

        def key(task: Task) -> str:
            return f"{task.run.mark} {task.live} {task.merges.commit}"

        if time.monotonic() > self._asked_at + _PRESENCE_SECONDS:
            self._presences, self._asked_at = {}, time.monotonic()
        unknown = [view for view in views if key(view.task) not in self._presences]
        for view in tasks_of(queries.with_presence(unknown)):
            self._presences[key(view.task)] = view.presence
        return [replace(view, presence=self._presences[key(view.task)]) for view in views]


def approve(
    seen: Task, merge: Callable[[], Subject] | None = None, *, drops_comments: bool = False
) -> Subject:
    """Approve the change that the user has `seen`, and no other. `merge` starts to bring it in."""
    task = queries.one(seen.id).task
    if task.live:
        raise Refused(f"{task.id} is still {task.doing}. Approve it when that has ended.")
    if not _reading(seen, "approved").is_of(task.result) or task.findings != seen.findings:
        raise Refused(f"{task.id} has changed since it was shown. Read it again.")
    if draft_of(task.id) and not drops_comments:
        raise Refused(f"{task.id} has unsent comments. Send them, or delete them.")
    started = merge() if merge else TaskView(task)
    if not set((now := started.members[0].task).findings) <= set(seen.findings):
        raise Refused(f"{task.id} has new findings, and is not approved. {now.reason}")
    _note(seen, "approved")
    _keep(task.id, Draft())
    return started


def take_back(seen: Task) -> Task:
    """Make an approved task unread again. What it has merged stays."""
    return _note(seen, "commented")  # the one response that accepts nothing


def _reading(seen: Task, response: Response) -> Reading:
    if not seen.result:
        raise Refused(f"{seen.id} is {seen.status}, and has no changes.")
    return Reading(seen.result.base.tree, seen.result.tree, response)


def _note(seen: Task, response: Response) -> Task:
    with Store() as store:
        (lifecycle := TaskLifecycle(store, seen)).note_read(_reading(seen, response))
        return lifecycle.task


def draft_of(task_id: str) -> Draft:
    try:
        return msgspec.json.decode(paths.task_comments(task_id).read_bytes(), type=Draft)
    except (FileNotFoundError, msgspec.DecodeError):
        return Draft()


def _keep(task_id: str, draft: Draft) -> Draft:
    path = paths.task_comments(task_id)
    if draft:
        files.private_dir(path.parent)
        files.write_atomically(path, msgspec.json.encode(draft), durable=True)
    else:
        path.unlink(missing_ok=True)
    return draft


def comment(task_id: str, one: Comment) -> Draft:
    """Add it, or replace the one on its line. With no text, remove that."""
    return _keep(task_id, draft_of(task_id).with_comment(one))


def send_back(seen: Task, note: str) -> Subject:
    """Send its comments and the note as one follow-up. If that is refused, all of it is kept."""
    from pibridge.supervisor import follow_up  # slow to import, and `status` does without

    draft = _keep(seen.id, replace(draft_of(seen.id), note=note.strip()))
    if not draft:
        raise Refused("There is nothing to send. Comment on a line, or write a note.")
    started = follow_up.resume(seen.id, follow_up_message(draft))
    _keep(seen.id, Draft())
    if seen.result:
        _note(seen, "commented")
    return started


def to_commit(entries: Iterable[Entry], preferred_root: str) -> list[Task]:
    """The approved tasks of one checkout."""
    tasks = [entry.view.task for entry in entries if entry.stage == "approved"]
    roots = [task.plan.root for task in tasks]
    root = preferred_root if preferred_root in roots else next(iter(roots), None)
    return [task for task in tasks if task.plan.root == root][: queries.MAX_IDS]


def commit_approved(ids: Sequence[str], branch: str | None) -> Subject | None:
    """But for those that have changed, been committed or left the checkout meanwhile."""
    from pibridge.supervisor import commit

    views = tasks_of(queries.with_presence(queries.still_stored(ids)))
    if not (due := [view.id for view in views if stage_of(view) == "approved"]):
        raise Refused("What was approved has since been committed, changed or taken out.")
    return commit.commit(due, None, branch)


def commit_with_needs(refused: CommitRequest) -> Subject | None:
    """Ask for a commit again, with the uncommitted work for want of which it was refused."""
    from pibridge.supervisor import commit
    from pibridge.supervisor.ended_tasks import FileChoice

    assert refused.needs
    ids = list(dict.fromkeys([*refused.tasks, *refused.needs.tasks]))
    own = FileChoice(only=(*refused.own_files, *refused.needs.files))
    return commit.commit(ids, refused.message, refused.branch, own)
