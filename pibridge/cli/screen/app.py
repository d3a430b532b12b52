"""One screen for every task, with keys for the supervisor's use cases."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from textual import on, work
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.widgets import DataTable, Footer, TabbedContent

from pibridge.cli.screen.detail import PANES, Detail
from pibridge.cli.screen.dialogs import Ask, Choose
from pibridge.cli.screen.table import TaskTable
from pibridge.errors import PibridgeError, StoreBusy
from pibridge.report import groups, replies, steps, tables
from pibridge.status import STEERABLE, Status
from pibridge.supervisor import control, dispatch, reading
from pibridge.system.text import one_line
from pibridge.task import Task
from pibridge.views import GroupView, Subject, TaskView, tasks_of

_REFRESH_SECONDS = 0.5

# When each key is offered. The supervisor still has the last word.
_APPLIES: dict[str, Callable[[Task], bool]] = {
    "merge": lambda task: not task.live and task.unmerged,
    "undo": lambda task: not task.live and task.times_merged > 0,
    "steer": lambda task: task.status in STEERABLE,
    "continue": lambda task: not task.live,
    "cancel": lambda task: task.live or task.unmerged,
}


class Watch(App[None]):
    TITLE = "pibridge watch"
    CSS_PATH = "watch.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "TaskTable"
    BINDINGS = [
        ("m", "merge", "Merge"),
        ("u", "undo", "Undo"),
        ("s", "steer", "Steer"),
        ("c", "continue", "Continue"),
        ("x", "cancel", "Cancel/discard"),
        ("space", "fold", "Open/fold"),
        ("q", "quit", "Quit"),
        *(Binding(str(n), f"open('{pane}')", show=False) for n, pane in enumerate(PANES, 1)),
    ]

    def __init__(self, root: str | None) -> None:
        """`root` is the repository whose tasks are shown, or None for all."""
        super().__init__()
        self._root = root
        self._table, self._detail = TaskTable(repositories=root is None), Detail()
        self._views: dict[str, Subject] = {}
        self._awaited: set[str] = set()  # tasks whose ending the user is told of
        self._stale = asyncio.Event()

    def compose(self) -> ComposeResult:
        yield self._table
        yield self._detail
        yield Footer()

    def on_mount(self) -> None:
        self.run_worker(self._keep_current())

    @property
    def selected(self) -> Subject | None:
        return self._views.get(self._table.selected or "")

    def _subject(self) -> Subject:
        assert self.selected, "keys are offered only with a task selected"
        return self.selected

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        """None greys a key out. A group has the keys that any member has, but for steering."""
        if action == "fold":
            return bool(self.selected and self.selected.members[0].task.group)
        if action not in _APPLIES:
            return True
        is_offered = self.selected and (action != "steer" or isinstance(self.selected, TaskView))
        members = self.selected.members if self.selected and is_offered else ()
        return any(_APPLIES[action](view.task) for view in members) or None

    def action_fold(self) -> None:
        if group := self._subject().members[0].task.group:
            self._table.toggle(group)
            self._look_again()

    def action_open(self, pane: str) -> None:
        self._detail.open(pane)

    @work
    async def action_merge(self) -> None:
        subject = self._subject()
        name, task = subject.id, subject.members[0].task
        if name == task.id and task.status is Status.TESTS_CHANGED:
            question = f"{task.id}: {one_line(task.reason, 300)}"
            if await self.push_screen_wait(Choose(question, {"accept": "Accept them and merge"})):
                await self._act(lambda: dispatch.merge(name, edit_tests=True))
        elif not task.plan.check:
            question = f"{name} has no verify command. Give one, or none to merge it unchecked."
            if (command := await self.push_screen_wait(Ask(question))) is not None:
                await self._act(lambda: dispatch.merge(name, command))
        else:
            await self._act(lambda: dispatch.merge(name))

    @work
    async def action_undo(self) -> None:
        task = self._subject()
        await self._act(lambda: dispatch.undo(task.id))

    @work
    async def action_steer(self) -> None:
        task = self._subject()
        message = await self.push_screen_wait(Ask(f"Correct the worker of {task.id}:"))
        if message and await self._act(lambda: control.steer(task.id, message)):
            self.notify(steps.steered(task.members[0].task), markup=False)

    @work
    async def action_continue(self) -> None:
        task = self._subject()
        if note := await self.push_screen_wait(Ask(f"Send {task.id} back with a note:")):
            await self._act(lambda: dispatch.resume(task.id, note))

    @work
    async def action_cancel(self) -> None:
        task = self._subject()
        row = tables.row(task, time.time())
        choices = {"cancel": "Stop, keep its changes"} if task.live else {}
        choices["discard"] = "Discard its changes"
        question = f"{task.id} is {row.status}: {one_line(row.doing, 80)}"
        if choice := await self.push_screen_wait(Choose(question, choices)):
            await self._act(lambda: control.cancel(task.id, discard=choice == "discard"))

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

    async def _act(self, use_case: Callable[[], Subject | Task]) -> bool:
        try:
            self._awaited.add((await asyncio.to_thread(use_case)).id)
        except (PibridgeError, OSError) as error:
            self.notify(one_line(str(error), 400), severity="error", markup=False, timeout=10)
            return False
        self._stale.set()
        return True

    async def _keep_current(self) -> None:
        while True:
            self._stale.clear()
            try:
                await self._show_tasks()
            except StoreBusy as error:
                self.notify(one_line(str(error), 400), severity="warning", markup=False)
            except (PibridgeError, OSError) as error:
                self.exit(return_code=1, message=f"pibridge: {one_line(str(error), 400)}")
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stale.wait(), _REFRESH_SECONDS)

    async def _show_tasks(self) -> None:
        awaited = set(self._awaited)  # one that is added during the read may show its old status
        subjects = await asyncio.to_thread(reading.listing, self._root)
        before = self.selected
        self._views = {one.id: one for one in (*subjects, *tasks_of(subjects))}
        self._table.show(subjects)
        for one in (v for v in self._views.values() if v.id in awaited and not v.live):
            self._awaited.remove(one.id)
            more = groups.counts(one) if isinstance(one, GroupView) else one.task.reason
            self.notify(one_line(f"{one.id} is {replies.status(one)}. {more}", 400), markup=False)
        if shown := self.selected:
            if not before or [v.task for v in shown.members] != [v.task for v in before.members]:
                self.refresh_bindings()
            await self._detail.show(shown)
