"""Where tasks stand in `pibridge review`, and the words for that."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from pibridge.model.change import Needs
from pibridge.model.status import Status
from pibridge.model.task import Task
from pibridge.model.views import TaskView
from pibridge.report import formatting
from pibridge.report.comments import Draft
from pibridge.report.formatting import count
from pibridge.report.task import verify_result
from pibridge.system.text import listing, one_line

NOTHING_UNREAD = "Nothing is unread."

# `approved` is yet to be committed. The empty one asks nothing of a reader, as when it is undone.
Stage = Literal["unread", "approved", "committed", "accepted", "sent back", ""]


class Entry(NamedTuple):
    """A row of the review."""

    view: TaskView
    stage: Stage
    draft: Draft


def progress(entries: Sequence[Entry]) -> str:
    stages = [entry.stage for entry in entries]
    unread, approved = stages.count("unread"), stages.count("approved")
    unsent = sum(len(entry.draft) for entry in entries)
    parts = [
        f"{unread:,} unread" if unread else NOTHING_UNREAD.removesuffix("."),
        approved and f"{approved:,} approved (k commits)",
        (sent := stages.count("sent back")) and f"{sent:,} sent back",
        unsent and f"{count(unsent, 'comment')} not sent",
    ]
    return " · ".join(part for part in parts if part)


def mark(entry: Entry) -> str:
    if entry.draft:
        return count(len(entry.draft), "comment")
    return f"✓ {entry.stage}" if entry.view.task.is_reviewed and entry.stage else entry.stage


def size(task: Task) -> str:
    added = sum(file.added or 0 for file in task.files)
    return f"+{added} -{sum(file.removed or 0 for file in task.files)}"


def standing(view: TaskView) -> str:
    """What a reader of its change should know first."""
    task = view.task
    if task.live:
        doing = formatting.activity(view)
        return f"It is {task.doing}{f': {doing}' if doing else '.'}"
    if task.status is Status.FLAGGED and task.change and not task.run.refusal:
        return f"It is held for {count(len(task.change.serious), 'serious finding')}."
    if task.shown_reason:
        return task.shown_reason
    if not (verdict := task.verification.verdict):
        return f"It is {task.status}." + " No command has verified it." * (not task.check)
    return f"`{one_line(verdict.check.command, 40)}` {verify_result(task, verdict)}"


def commit_question(tasks: Sequence[Task], names_checkout: bool) -> str:
    where = f" of {one_line(tasks[0].plan.root, 200)}" * names_checkout
    ids = listing((task.id for task in tasks), 5)
    return (
        f"Commit {count(len(tasks), 'approved task')}{where}: {ids}.\n"
        "Name a new branch, or none to commit on this one."
    )


def needs_offer(needs: Needs) -> str:
    parts = [
        needs.files and f"your own {listing(needs.files)}",
        needs.tasks and f"{'task' if len(needs.tasks) == 1 else 'tasks'} {listing(needs.tasks)}",
    ]
    return f"Commit again, with {' and '.join(part for part in parts if part)}?"


def left_unsent(drafts: Mapping[str, Draft]) -> list[str]:
    """For whoever quits, if there are any. They come by their tasks' ids."""
    comments = count(sum(map(len, drafts.values())), "comment")
    ids = listing(key for key, draft in drafts.items() if draft)
    return [f"Not sent, and kept for the next `pibridge review`: {comments} on {ids}."] * bool(ids)
