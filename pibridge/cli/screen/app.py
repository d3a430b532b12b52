"""One screen for every task, with keys for the supervisor's use cases."""

import asyncio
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
from pibridge.report import steps
from pibridge.status import STEERABLE, Status
from pibridge.supervisor import control, dispatch, reading
from pibridge.system.text import one_line
from pibridge.task import Task
from pibridge.views import TaskView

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
        ("q", "quit", "Quit"),
        *(Binding(str(n), f"open('{pane}')", show=False) for n, pane in enumerate(PANES, 1)),
    ]

    def __init__(self, root: str | None) -> None:
        """`root` is the repository whose tasks are shown, or None for all."""
        super().__init__()
        self._root = root
        self._table, self._detail = TaskTable(repositories=root is None), Detail()
        self._views: dict[str, TaskView] = {}
        self._awaited: set[str] = set()  # tasks whose ending the user is told of
        self._stale = asyncio.Event()

    def compose(self) -> ComposeResult:
        yield self._table
        yield self._detail
        yield Footer()

    def on_mount(self) -> None:
        self.run_worker(self._keep_current())

    @property
    def selected(self) -> Task | None:
        view = self._views.get(self._table.selected or "")
        return view.task if view else None

    def _subject(self) -> Task:
        assert self.selected, "keys are offered only with a task selected"
        return self.selected

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        """None greys a key out."""
        task = self.selected
        return action not in _APPLIES or bool(task and _APPLIES[action](task)) or None

    def action_open(self, pane: str) -> None:
        self._detail.open(pane)

    @work
    async def action_merge(self) -> None:
        task = self._subject()
        if task.status is Status.TESTS_CHANGED:
            question = f"{task.id}: {one_line(task.reason, 300)}"
            if await self.push_screen_wait(Choose(question, {"accept": "Accept them and merge"})):
                await self._act(lambda: dispatch.merge(task.id, edit_tests=True))
        elif not task.plan.check:
            question = f"{task.id} has no verify command. Give one, or none to merge it unchecked."
            if (command := await self.push_screen_wait(Ask(question))) is not None:
                await self._act(lambda: dispatch.merge(task.id, command))
        else:
            await self._act(lambda: dispatch.merge(task.id))

    @work
    async def action_undo(self) -> None:
        task = self._subject()
        await self._act(lambda: dispatch.undo(task.id))

    @work
    async def action_steer(self) -> None:
        task = self._subject()
        message = await self.push_screen_wait(Ask(f"Correct the worker of {task.id}:"))
        if message and await self._act(lambda: control.steer(task.id, message)):
            self.notify(steps.steered(task), markup=False)

    @work
    async def action_continue(self) -> None:
        task = self._subject()
        if note := await self.push_screen_wait(Ask(f"Send {task.id} back with a note:")):
            await self._act(lambda: dispatch.resume(task.id, note))

    @work
    async def action_cancel(self) -> None:
        task = self._subject()
        choices = {"cancel": "Stop, keep its changes"} if task.live else {}
        choices["discard"] = "Discard its changes"
        question = f"{task.id} is {task.status}: {one_line(task.title, 80)}"
        if choice := await self.push_screen_wait(Choose(question, choices)):
            await self._act(lambda: control.cancel(task.id, discard=choice == "discard"))

    @on(DataTable.RowHighlighted)
    @on(TabbedContent.TabActivated)
    def _look_again(self) -> None:
        self.refresh_bindings()
        self._stale.set()

    @on(DataTable.RowSelected)
    def _read_on(self) -> None:
        self._detail.pager.focus()

    async def _act(self, use_case: Callable[[], Task]) -> bool:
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
        views = await asyncio.to_thread(reading.status, self._root)
        before = self.selected
        self._views = {view.task.id: view for view in views}
        self._table.show(views)
        for task in (v.task for v in views if v.task.id in awaited and not v.task.live):
            self._awaited.remove(task.id)
            self.notify(one_line(f"{task.id} is {task.status}. {task.reason}", 400), markup=False)
        if shown := self.selected:
            if shown != before:
                self.refresh_bindings()
            await self._detail.show(self._views[shown.id])
