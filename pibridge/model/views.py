"""Tasks and groups as their readers see them."""

from collections.abc import Iterable, Sequence
from typing import Literal

from pibridge.model import Value, best_of
from pibridge.model.group import Group
from pibridge.model.results import Usage
from pibridge.model.run import Reader
from pibridge.model.status import FAILED, HELD, Status
from pibridge.model.task import Task

_WAITS_FOR_A_PERSON = (HELD | FAILED | {Status.VERIFIED}) - {Status.CANCELLED}


class Progress(Value):
    """What a live task is doing at this moment."""

    activity: str = ""
    usage: Usage = Usage()  # of the attempt under way
    position: int | None = None  # in the queue that it waits in; 1 is next


class MergePresence(Value):
    """What has become of the changes that a task merged."""

    state: Literal["uncommitted", "edited", "committed", "partly_gone", "gone", "unknown"]
    gone: tuple[str, ...] = ()
    is_elsewhere: bool = False  # the checkout is on another branch than the task is for
    has_commit: bool = False  # the one that pibridge made is still on its branch
    is_clean: bool = False  # its files are as HEAD has them


class DailySpending(Value):
    """What all tasks have cost today, in dollars."""

    cost: float
    limit: float | None


class TaskView(Value):
    """A task as its readers see it."""

    task: Task
    progress: Progress = Progress()
    kept_in: str | None = None  # where its edits are, if they are in no ref
    is_stopped: bool = False  # its runner, as by SIGSTOP
    presence: MergePresence | None = None  # looked up only for a report
    diff: str = ""  # the same, and only if it is short
    has_unshown_diff: bool = False  # so that a reader who is shown others does not miss it
    released: tuple[str, ...] = ()  # the blocked tasks and groups that a request has let go on

    @property
    def id(self) -> str:
        return self.task.id

    @property
    def created(self) -> float:
        return self.task.created

    @property
    def live(self) -> bool:
        return self.task.live

    @property
    def members(self) -> tuple["TaskView", ...]:
        return (self,)

    @property
    def chosen(self) -> tuple[str, ...]:
        return (self.id,)

    @property
    def usage(self) -> Usage:
        return self.task.usage + self.progress.usage

    @property
    def needs_attention(self) -> bool:
        """Whether it waits for a person. Whoever cancelled or committed it has dealt with it."""
        task = self.task
        is_dealt_with = task.live or task.is_on_its_own_branch or task.is_for_comparison
        return self.is_stopped or (task.status in _WAITS_FOR_A_PERSON and not is_dealt_with)


class GroupView(Value):
    group: Group
    members: tuple[TaskView, ...]
    activity: str = ""  # what keeps its members from starting
    is_stopped: bool = False  # its own runner
    released: tuple[str, ...] = ()  # see `TaskView`

    @property
    def id(self) -> str:
        return self.group.id

    @property
    def created(self) -> float:
        return self.group.created

    @property
    def chosen(self) -> tuple[str, ...]:
        return self.group.chosen

    @property
    def live(self) -> bool:
        return any(view.task.live for view in self.members)

    @property
    def usage(self) -> Usage:
        return sum((view.usage for view in self.members), Usage())

    @property
    def winner(self) -> TaskView | None:
        """Of several tries at one task, the one that is merged."""
        merged = best_of.winner(view.task for view in self.members)
        return next((view for view in self.members if view.task is merged), None)

    @property
    def tries(self) -> list[Task]:
        """Its members, if they are several tries at one task."""
        return best_of.tries(view.task for view in self.members)

    def elapsed(self, now: float) -> float:
        grouped = [view.task for view in self.members if view.task.run.grouped]
        until = max((task.run.ended or now for task in grouped), default=0)
        return self.group.seconds + max(until - self.group.resumed, 0)


Subject = TaskView | GroupView  # what an id names


def tasks_of(subjects: Iterable[Subject]) -> list[TaskView]:
    return list({view.id: view for subject in subjects for view in subject.members}.values())


def calls_out(subject: Subject, reader: Reader) -> bool:
    """Whether it is a group with a question or a pause that this reader has not heard of."""
    if not isinstance(subject, GroupView) or subject.group.run.job != "work":
        return False  # a merge or an undo is seen through
    tasks = (view.task for view in subject.members)
    return any((task.asks or task.is_paused) and reader not in task.run.told for task in tasks)


def is_wait_over(subjects: Sequence[Subject], reader: Reader) -> bool:
    have_ended = not any(subject.live for subject in subjects)
    return have_ended or any(calls_out(subject, reader) for subject in subjects)
