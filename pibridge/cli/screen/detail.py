"""The selected task: its transcript, diff, verify output and attempts."""

import asyncio
import time

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Label, TabbedContent, TabPane

from pibridge.cli.screen.pager import Pager
from pibridge.errors import PibridgeError
from pibridge.report import groups, panes, steps, transcript
from pibridge.report.transcript import Line
from pibridge.supervisor import diffs, reading
from pibridge.system.text import one_line
from pibridge.views import GroupView, Subject, TaskView

PANES = ("transcript", "diff", "verify", "attempts")
_PRESENCE_SECONDS = 3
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
        self._diff_of: tuple[str, ...] | None = None
        self._looked_up: tuple[Subject | None, float, Subject | None] = None, 0.0, None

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

    async def show(self, subject: Subject) -> None:
        """Files and git are read in a thread, so the keys keep working meanwhile."""
        is_other, subject = subject.id != self._task_id, await self._with_presence(subject)
        if isinstance(subject, GroupView):
            self._show_group(subject, is_other)
        else:
            await self._show_task(subject, is_other)
        changes = (view.task.result for view in subject.members)
        wanted = (subject.id, *(change.commit for change in changes if change))
        if wanted != self._diff_of:
            self._diff_of = None
            self._pagers["diff"].show([], rewind=True)
            if self.pager.id == "diff":
                self._pagers["diff"].show(await asyncio.to_thread(_diff, subject), rewind=True)
                self._diff_of = wanted

    async def _with_presence(self, subject: Subject) -> Subject:
        """It takes git, so it is looked up again only now and then."""
        seen, seen_at, found = self._looked_up
        if seen != subject or time.monotonic() > seen_at + _PRESENCE_SECONDS:
            if subject.live:
                return subject
            (found,) = await asyncio.to_thread(reading.with_presence, [subject])
            self._looked_up = subject, time.monotonic(), found
        return found or subject

    async def _show_task(self, view: TaskView, is_other: bool) -> None:
        task = view.task
        lines, offset = await asyncio.to_thread(_log, task.id, 0 if is_other else self._log_offset)
        self._task_id, self._log_offset = task.id, offset
        if is_other:
            self._pagers["transcript"].show(lines, rewind=True)
        elif lines:
            self._pagers["transcript"].add(lines)
        news = (
            task.title if task.live else f"{task.shown_reason} {steps.next_step(view, steps.KEYS)}"
        )
        self._summary.update(one_line(f"{task.id}: {news}", 400))
        self._pagers["verify"].show([*panes.verify(task)], rewind=is_other)
        self._pagers["attempts"].show([*panes.attempts(view, time.time())], rewind=is_other)

    def _show_group(self, view: GroupView, is_other: bool) -> None:
        """It has no transcript or verdict of its own, so those panes have its report."""
        self._task_id, now = view.id, time.time()
        self._summary.update(one_line(f"{view.id} {groups.bar(view)} {view.group.title}", 400))
        short = [*panes.group(view, now, whole=False)]
        self._pagers["transcript"].show(short, rewind=is_other)
        self._pagers["verify"].show(short, rewind=is_other)
        self._pagers["attempts"].show([*panes.group(view, now, whole=True)], rewind=is_other)


def _log(task_id: str, offset: int) -> tuple[list[Line], int]:
    entries, offset = reading.log(task_id, offset)
    return [line for entry in entries for line in transcript.lines(entry)], offset


def _diff(subject: Subject) -> list[Line]:
    if not any(view.task.files for view in subject.members):
        return [("", "No changes are recorded.", "quiet")]
    try:
        return list(panes.diff(subject, diffs.patch(subject)))
    except PibridgeError as error:
        return [("", one_line(str(error), 400), "bad")]
