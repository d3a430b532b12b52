"""The selected task: its transcript, diff, verify output and attempts."""

import asyncio
import time

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Label, TabbedContent, TabPane

from pibridge.cli.screen.pager import Pager
from pibridge.errors import PibridgeError
from pibridge.report import panes, steps, transcript
from pibridge.report.transcript import Line
from pibridge.supervisor import diffs, reading
from pibridge.system.text import one_line
from pibridge.task import Task
from pibridge.views import TaskView

PANES = ("transcript", "diff", "verify", "attempts")
_NO_TASKS = "No tasks yet. They appear here when a host or `pibridge exec` starts one."


class Detail(Vertical):
    def __init__(self) -> None:
        super().__init__()
        self._summary = Label(_NO_TASKS, id="summary", markup=False)
        self._pagers = {
            name: Pager(name, is_prose=name != "diff", follows=name == "transcript")
            for name in PANES
        }
        self._task_id: str | None = None
        self._log_offset = 0
        self._diff_of: tuple[str, str | None] | None = None

    def compose(self) -> ComposeResult:
        yield self._summary
        with TabbedContent():
            for number, name in enumerate(PANES, 1):
                yield TabPane(f"{number} {name.title()}", self._pagers[name], id=f"{name}-tab")

    def on_mount(self) -> None:
        self.query_one("Tabs").can_focus = False

    @property
    def pager(self) -> Pager:
        return self._pagers[self.query_one(TabbedContent).active.removesuffix("-tab")]

    def open(self, pane: str) -> None:
        had_focus = self.pager.has_focus
        self.query_one(TabbedContent).active = f"{pane}-tab"
        if had_focus:
            self.pager.focus()

    async def show(self, view: TaskView) -> None:
        """Files and git are read in a thread, so the keys keep working meanwhile."""
        task, is_other = view.task, view.task.id != self._task_id
        lines, offset = await asyncio.to_thread(_log, task.id, 0 if is_other else self._log_offset)
        self._task_id, self._log_offset = task.id, offset
        if is_other:
            self._pagers["transcript"].show(lines, rewind=True)
        elif lines:
            self._pagers["transcript"].add(lines)
        news = task.title if task.live else f"{task.reason} {steps.next_step(task, steps.KEYS)}"
        self._summary.update(one_line(f"{task.id}: {news}", 400))
        self._pagers["verify"].show([*panes.verify(task)], rewind=is_other)
        self._pagers["attempts"].show([*panes.attempts(view, time.time())], rewind=is_other)
        wanted = (task.id, task.change.commit if task.change else None)
        if wanted != self._diff_of:
            self._diff_of = None
            self._pagers["diff"].show([], rewind=True)
            if self.pager.id == "diff":
                self._pagers["diff"].show(await asyncio.to_thread(_diff, task), rewind=True)
                self._diff_of = wanted


def _log(task_id: str, offset: int) -> tuple[list[Line], int]:
    entries, offset = reading.log(task_id, offset)
    return [line for entry in entries for line in transcript.lines(entry)], offset


def _diff(task: Task) -> list[Line]:
    if not task.files:
        return [("", "No changes are recorded.", "quiet")]
    try:
        return list(panes.diff(task, diffs.patch(task)))
    except PibridgeError as error:
        return [("", one_line(str(error), 400), "bad")]
