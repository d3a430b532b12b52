"""The screen of `pibridge watch`: every task, with keys for the supervisor's use cases."""

import asyncio
import functools
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from textual import on, work
from textual.app import App, ComposeResult, SuspendNotSupported
from textual.binding import Binding
from textual.css.query import NoMatches
from textual.widgets import (
    DataTable,
    Footer,
    TabbedContent,
)

from pibridge.cli import watch_alerts
from pibridge.cli.watch_dialogs import ChecklistDialog, ChoiceDialog, ReportDialog, TextDialog
from pibridge.cli.watch_pagers import Landmark
from pibridge.cli.watch_widgets import PANES, Detail, Machines, TaskTable
from pibridge.commit import message
from pibridge.errors import PibridgeError, Refused, StoreBusy
from pibridge.model.change import CommitRequest
from pibridge.model.run import CommitJob
from pibridge.model.status import STEERABLE, Status
from pibridge.model.task import Task
from pibridge.model.views import GroupView, Subject, tasks_of
from pibridge.report import formatting, group, next_step
from pibridge.report.review import needs_offer
from pibridge.report.status import status_reply, status_row
from pibridge.supervisor import (
    commit,
    follow_up,
    queries,
    review,
    steer_cancel,
    try_task,
    undo,
)
from pibridge.supervisor import merge as merging
from pibridge.supervisor.ended_tasks import FileChoice
from pibridge.supervisor.merge import UserLocation
from pibridge.system.text import head, one_line, printable

_REFRESH_SECONDS = 0.5

# When each key is offered. The supervisor still has the last word.
_APPLIES: dict[str, Callable[[Task], bool]] = {
    "merge": lambda task: not task.live and (task.unmerged or task.merges.count > 0),
    "part": lambda task: not task.live and len(task.files) > 1,
    "here": lambda task: not task.live and bool(task.files),
    "commit": lambda task: not task.live and (task.merges.count > 0 or task.is_held_and_passed),
    "try": lambda task: bool(task.files),
    "undo": lambda task: not task.live and task.merges.count > 0,
    "steer": lambda task: task.status in STEERABLE,
    "continue": lambda task: not task.live,
    "cancel": lambda task: task.live or task.unmerged,
}
_FOR_ONE_TASK = ("steer", "try", "part")


class WatchApp(App[None]):
    TITLE = "pibridge watch"
    CSS_PATH = "watch.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "TaskTable"
    BINDINGS = [
        ("m", "merge", "Merge"),
        ("p", "part", "Part"),
        ("h", "here", "Here"),
        ("u", "undo", "Undo"),
        ("k", "commit", "Commit"),
        ("t", "try", "Try"),
        ("s", "steer", "Steer"),
        ("c", "continue", "Continue"),
        ("x", "cancel", "Cancel"),
        ("q", "quit", "Quit"),
        ("space", "fold", "Fold"),
        Binding("f", "jump('remark', 1)", show=False),
        Binding("F", "jump('remark', -1)", show=False),
        Binding("n", "jump('file', 1)", show=False),
        Binding("N", "jump('file', -1)", show=False),
        *(Binding(str(n), f"open('{pane}')", show=False) for n, pane in enumerate(PANES, 1)),
    ]

    def __init__(self, root: str | None) -> None:
        """`root` is the repository whose tasks are shown, or None for all."""
        super().__init__()
        self._root = root
        self._table, self._detail = self._parts()
        self._views: dict[str, Subject] = {}
        self._awaited: set[str] = set()  # tasks whose ending the user is told of
        self._stale = asyncio.Event()
        self._needs = watch_alerts.KnownNeeds()
        self._count_in_title: int | None = None

    def _parts(self) -> tuple[TaskTable, Detail]:
        return TaskTable(repositories=self._root is None), Detail()

    def compose(self) -> ComposeResult:
        yield self._table
        yield self._detail
        yield Machines(markup=False)
        yield Footer(compact=True)

    def on_mount(self) -> None:
        self._tell_terminal(watch_alerts.SAVE_TITLE)
        self.run_worker(self._keep_current())

    def on_unmount(self) -> None:
        self._tell_terminal(watch_alerts.RESTORE_TITLE)

    def _tell_terminal(self, sequence: str) -> None:
        # Textual has no call for the window's title. Any other writer could cut into a redraw.
        if self._driver:
            self._driver.write(sequence)

    @property
    def selected(self) -> Subject | None:
        return self._views.get(self._table.selected or "")

    def _subject(self) -> Subject:
        assert self.selected, "keys are offered only with a task selected"
        return self.selected

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        """None greys a key out. A group has the keys that any member has, but for a few."""
        if action == "fold":
            return bool(self.selected and self.selected.members[0].task.group)
        if action not in _APPLIES:
            return True
        if action in _FOR_ONE_TASK and isinstance(self.selected, GroupView):
            return False
        members = self.selected.members if self.selected else ()
        return any(_APPLIES[action](view.task) for view in members) or None

    def action_fold(self) -> None:
        if group := self._subject().members[0].task.group:
            self._table.toggle(group)
            self._look_again()

    def action_open(self, pane: str) -> None:
        self._detail.open(pane)

    def action_jump(self, kind: Landmark, step: int) -> None:
        self._detail.open("diff")
        self._detail.diff_pager.focus()
        self._detail.diff_pager.jump(kind, step)

    @work
    async def action_merge(self) -> None:
        await self._merge(self._subject(), FileChoice(), None)

    @work
    async def action_here(self) -> None:
        await self._merge(self._subject(), FileChoice(), UserLocation(".", is_a_guess=True))

    @work
    async def action_part(self) -> None:
        subject = self._subject()
        task = subject.members[0].task
        choices = {"merge": "Merge these"} | ({"undo": "Undo these"} if task.merges.count else {})
        files = {one_line(formatting.file_change(file), 200): file.path for file in task.files}
        dialog = ChecklistDialog(f"Mark files of {task.id} with Space:", files, choices)
        if (action := await self.push_screen_wait(dialog)) and dialog.picked:
            choice = FileChoice(dialog.picked)
            if action == "merge":
                await self._merge(subject, choice, None)
            else:
                await self._act(lambda: undo.undo(task.id, choice))

    async def _merge(self, subject: Subject, choice: FileChoice, here: UserLocation | None) -> None:
        if merge := await self._how_to_merge(subject, choice, here):
            await self._act(merge)

    async def _how_to_merge(
        self, subject: Subject, choice: FileChoice, here: UserLocation | None
    ) -> Callable[[], Subject] | None:
        """Asks what the user must decide first. None if they go back."""
        name, task = subject.id, subject.members[0].task
        merge = functools.partial(merging.merge, name, choice=choice, here=here)
        if name == task.id and task.status is Status.TESTS_CHANGED and not choice.is_partial:
            question = f"{task.id}: {one_line(task.shown_reason, 300)}"
            dialog = ChoiceDialog(question, {"accept": "Accept them and merge"})
            is_accepted = await self.push_screen_wait(dialog)
            return functools.partial(merge, edit_tests=True) if is_accepted else None
        if not task.plan.check:
            question = f"{name} has no verify command. Give one, or none to merge it unchecked."
            command = await self.push_screen_wait(TextDialog(question))
            return None if command is None else functools.partial(merge, verify=command)
        return merge

    @work
    async def action_undo(self) -> None:
        task = self._subject()
        await self._act(lambda: undo.undo(task.id))

    @work
    async def action_commit(self) -> None:
        name = self._subject().id
        question = f"Commit {name}. Name a new branch, or none to commit on this one."
        await self._commit(question, lambda branch: commit.commit([name], None, branch))

    async def _commit(
        self, question: str, commit_on: Callable[[str | None], Subject | None]
    ) -> None:
        if (branch := await self.push_screen_wait(TextDialog(question))) is not None:
            await self._act(lambda: commit_on(branch.strip() or None))

    def action_try(self) -> None:
        def say(text: str) -> None:
            print(f"pibridge: {printable(text)}", flush=True)

        problem = None
        try:
            with self.suspend():
                try:  # an error that left the block would leave the screen suspended
                    try_task.try_out(self._subject().id, (), say)
                except (PibridgeError, OSError) as error:
                    problem = str(error)
        except SuspendNotSupported:
            problem = f"This terminal cannot be lent. Run `pibridge try {self._subject().id}`."
        self._count_in_title = None  # the shell may have set a title of its own
        if problem:
            self._complain(problem)

    @work
    async def action_steer(self) -> None:
        task = self._subject()
        message = await self.push_screen_wait(TextDialog(f"Correct the worker of {task.id}:"))
        if message and await self._act(lambda: steer_cancel.steer(task.id, message)):
            self.notify(next_step.after_steering(task.members[0].task), markup=False)

    @work
    async def action_continue(self) -> None:
        task = self._subject()
        if note := await self.push_screen_wait(TextDialog(f"Send {task.id} back with a note:")):
            await self._act(lambda: follow_up.resume(task.id, note))

    @work
    async def action_cancel(self) -> None:
        task = self._subject()
        row = status_row(task, time.time())
        choices = {"cancel": "Stop, keep its changes"} if task.live else {}
        choices["discard"] = "Discard its changes"
        question = f"{task.id} is {row.status}: {one_line(row.doing, 80)}"
        if choice := await self.push_screen_wait(ChoiceDialog(question, choices)):
            await self._act(lambda: steer_cancel.cancel(task.id, discard=choice == "discard"))

    @on(DataTable.RowHighlighted)
    @on(TabbedContent.TabActivated)
    def _look_again(self) -> None:
        self.refresh_bindings()
        self._stale.set()

    @on(DataTable.RowSelected)
    def _read_on(self) -> None:
        if isinstance(self.selected, GroupView):
            self.action_fold()
        else:
            self._detail.pager.focus()

    async def _act(
        self, use_case: Callable[[], Subject | Task | None], *, tells: bool = True
    ) -> bool:
        """If it `tells`, the user hears how the task has ended, once it has."""
        try:
            started = await asyncio.to_thread(use_case)
        except (PibridgeError, OSError) as error:
            self._complain(str(error))
            return False
        if not started:
            self._complain("That applies to no member.")
        elif tells:
            self._awaited.add(started.id)
        self._stale.set()
        return True

    @property
    def _has_dialog(self) -> bool:
        return len(self.screen_stack) > 1

    @work
    async def _complain(self, problem: str, request: CommitRequest | None = None) -> None:
        """`request` is for the commit that was refused, if it was one."""
        while self._has_dialog:  # it would take the keys from someone who is typing
            await asyncio.sleep(_REFRESH_SECONDS)
        if request and request.needs:
            offer = one_line(needs_offer(request.needs), 300)
            if await self.push_screen_wait(ReportDialog(problem, offer, {"again": "Commit again"})):
                await self._act(lambda: review.commit_with_needs(request))
        else:
            await self.push_screen(ReportDialog(problem))

    def _announce(self, ended: Subject) -> None:
        job = None if isinstance(ended, GroupView) else ended.task.run.job
        try:
            if isinstance(job, CommitJob):
                news = message.commits_report(steer_cancel.commits_made(ended), most=1)
            else:
                news = one_line(_ending(steer_cancel.require_undone(ended)), 400)
        except Refused as refusal:
            self._complain(str(refusal), job.commits if isinstance(job, CommitJob) else None)
        else:
            self.notify(head(news, 800), markup=False)

    async def _keep_current(self) -> None:
        while True:
            self._stale.clear()
            try:
                await self._show_tasks()
            except NoMatches:  # on quitting, widgets are removed before this worker is stopped
                if self.is_running:
                    raise
                return
            except StoreBusy as error:
                self.notify(one_line(str(error), 400), severity="warning", markup=False)
            except (PibridgeError, OSError) as error:
                self.exit(return_code=1, message=f"pibridge: {one_line(str(error), 400)}")
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stale.wait(), _REFRESH_SECONDS)

    async def _show_tasks(self) -> None:
        awaited = set(self._awaited)  # one that is added during the read may show its old status
        subjects = await self._read_tasks()
        before = self.selected
        self._views = {one.id: one for one in (*subjects, *tasks_of(subjects))}
        self._table.show(subjects)
        self._alert(subjects)
        for one in (v for v in self._views.values() if v.id in awaited and not v.live):
            self._awaited.remove(one.id)
            self._announce(one)
        if shown := self.selected:
            if not before or [v.task for v in shown.members] != [v.task for v in before.members]:
                self.refresh_bindings()
            await self._detail.show(shown)

    async def _read_tasks(self) -> Sequence[Subject]:
        return await asyncio.to_thread(queries.listing, self._root)

    def _alert(self, subjects: Sequence[Subject]) -> None:
        if self._needs.update(subjects):
            self.bell()
        self._set_title(sum(map(watch_alerts.needs_a_person, subjects)))

    def _set_title(self, count: int) -> None:
        if count != self._count_in_title:
            self._count_in_title = count
            self._tell_terminal(watch_alerts.set_title(count, self.title))


def _ending(subject: Subject) -> str:
    if isinstance(subject, GroupView):
        return f"{subject.id} is {status_reply(subject)}. {group.status_counts(subject)}"
    return f"{subject.id} is {subject.task.status}. {subject.task.shown_reason}"
