"""What the screen of `pibridge watch` is made of: the table and the panes.

The table has the newest task first, and a group is one row until it is opened. Below it are the
selected task's transcript, diff, verify output and attempts. Without a cluster, the line on its
machines takes no room.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import (
    DataTable,
    Label,
    Static,
    TabbedContent,
    TabPane,
)

from pibridge.cli.watch_pagers import DiffPager, Pager
from pibridge.cluster import machines
from pibridge.errors import PibridgeError
from pibridge.model.views import GroupView, Subject, TaskView
from pibridge.report import details, diff_lines, group, next_step
from pibridge.report.details import Line
from pibridge.report.diff_lines import DiffLine, Remark
from pibridge.report.formatting import colour_of, count
from pibridge.report.status import status_row
from pibridge.supervisor import (
    cluster,
    diff,
    queries,
)
from pibridge.system.background import in_background
from pibridge.system.text import one_line

ROOMY = 110  # columns, from which on a model is shown with its provider
_SHORTEST_TASK = 12

PANES = ("transcript", "diff", "verify", "attempts")
_PRESENCE_SECONDS = 3
_NO_TASKS = "No tasks yet. They appear here when a host or `pibridge exec` starts one."

_CLUSTER_REFRESH_SECONDS = 2


class TaskTable(DataTable[Text]):
    def __init__(self, repositories: bool) -> None:
        super().__init__(cursor_type="row", cursor_foreground_priority="renderable")
        self._repositories = repositories
        self._views: Sequence[Subject] = ()
        self._open: set[str] = set()  # the groups whose members are shown
        self._shown: dict[str, list[Text]] = {}
        self._widths: dict[str, int] = {}

    @property
    def selected(self) -> str | None:
        return list(self._shown)[self.cursor_row] if self._shown else None

    def select(self, name: str) -> None:
        self.move_cursor(row=list(self._shown).index(name))

    def toggle(self, group_id: str) -> None:
        self.select(group_id)
        self._open ^= {group_id}
        self.show(self._views)

    def show(self, views: Sequence[Subject]) -> None:
        """The selection stays with its task: a key must never land on one that has just arrived."""
        self._views, now = views, time.time()
        rows = {view.id: self._cells(view, now) for view in self._listed()}
        widths = self._fitted(list(rows.values()))
        if list(rows) == list(self._shown) and widths == self._widths:
            for task_id, cells in rows.items():
                for column, new, old in zip(widths, cells, self._shown[task_id], strict=True):
                    if new != old:
                        self.update_cell(task_id, column, new)
            self._shown = rows
            return
        selected, scrolled = self.selected, self.scroll_y
        self._shown, self._widths = rows, widths
        with self.prevent(DataTable.RowHighlighted):
            self.clear(columns=True)
            for heading, width in widths.items():
                self.add_column(heading, width=width, key=heading)
            for task_id, cells in rows.items():
                self.add_row(*cells, key=task_id)
            self.scroll_y = scrolled
            self.move_cursor(row=list(rows).index(selected) if selected in rows else 0)

    def on_resize(self) -> None:
        self.show(self._views)

    def _listed(self) -> list[Subject]:
        listed: list[Subject] = []
        for view in reversed(self._views):
            listed += [view, *(view.members if view.id in self._open else ())]
        return listed

    def _least_widths(self) -> dict[str, int]:
        """By heading, for all columns but the last."""
        least = {"ID": 8, "STATUS": 9, "MODEL": 5, "TIME": 5, "COST": 7}
        return least | ({"REPO": 4} if self._repositories else {})

    def _cells(self, view: Subject, now: float) -> list[Text]:
        row, roomy = status_row(view, now), self.size.width >= ROOMY
        model = one_line(row.model, 36) if roomy else one_line(row.model.rpartition("/")[2], 14)
        place = [one_line(row.repository, 20 if roomy else 8)] * self._repositories
        if isinstance(view, GroupView):
            margin = "▾ " if view.id in self._open else "▸ "
        else:
            margin = "  " * (view.task.group in self._open)
        texts = [margin + row.id, row.status, model, row.time, row.cost, *place, row.doing]
        cells = [Text(text, overflow="ellipsis") for text in texts]
        cells[1].stylize(self._colour_of(view))
        return cells

    def _colour_of(self, view: Subject) -> str:
        return "" if self.app.no_color else colour_of(view)  # red would become almost black

    def _fitted(self, rows: list[list[Text]]) -> dict[str, int]:
        """The width of each column. The task's text gets what the others leave."""
        widths = {
            heading: max([width, *(cells[at].cell_len for cells in rows)])
            for at, (heading, width) in enumerate(self._least_widths().items())
        }
        padding = 2 * self.cell_padding * (len(widths) + 1) + self.styles.scrollbar_size_vertical
        room = self.size.width - sum(widths.values()) - padding
        return widths | {"TASK": max(room, _SHORTEST_TASK)}


class Diff(NamedTuple):
    """What the diff pane shows of a task or a group."""

    lines: list[DiffLine]
    findings: Sequence[tuple[str, Remark]] = ()  # each with its task's id
    note: str = ""  # on which part of the change it is


class Detail(Vertical):
    def __init__(self, if_empty: str = _NO_TASKS, first_pane: str = PANES[0]) -> None:
        super().__init__()
        self._summary = Label(if_empty, id="summary", markup=False)
        self._first_pane = first_pane
        self.diff_pager = DiffPager("diff")
        self._about_diff = Label(id="about-diff", markup=False)
        self._pagers = {
            name: self.diff_pager if name == "diff" else Pager(name, follows=name == "transcript")
            for name in PANES
        }
        self._diff = Diff([])
        self._remarks: Sequence[tuple[str, Remark]] | None = None
        self._task_id: str | None = None
        self._log_offset = 0
        self._diff_of: tuple[object, ...] | None = None
        self._looked_up: tuple[Subject | None, float, Subject | None] = None, 0.0, None

    def compose(self) -> ComposeResult:
        yield self._summary
        with TabbedContent(initial=f"{self._first_pane}-tab"):
            for number, name in enumerate(PANES, 1):
                parts = [*[self._about_diff] * (name == "diff"), self._pagers[name]]
                yield TabPane(f"{number} {name.title()}", *parts, id=f"{name}-tab")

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
        await self._show_diff(subject)

    async def _show_diff(self, subject: Subject) -> None:
        if (wanted := self._diff_key(subject)) != self._diff_of:
            self._diff_of = self._remarks = None
            if self.pager is not self.diff_pager:
                self.diff_pager.show_diff(None, [])
                return
            self._diff = await asyncio.to_thread(self._diff_or_why_not, subject)
            self._diff_of = wanted
            self._about_diff.update(about := _about(self._diff))
            self._about_diff.display = bool(about)
        if (remarks := [*self._diff.findings, *self._comments(subject)]) != self._remarks:
            self._remarks = remarks
            self.diff_pager.show_diff(wanted, diff_lines.with_remarks(self._diff.lines, remarks))

    def _diff_key(self, subject: Subject) -> tuple[object, ...]:
        """The diff is read again when this changes."""
        tasks = (view.task for view in subject.members)
        return subject.id, *((task.result.commit, task.findings) for task in tasks if task.result)

    def _diff_or_why_not(self, subject: Subject) -> Diff:
        tasks = [view.task for view in subject.members]
        if not any(task.files for task in tasks):
            return Diff([DiffLine("No changes are recorded.", "quiet")])
        try:
            shown = self._read_diff(subject)
            ids = {line.task for line in shown.lines}
            found = [(t.id, one) for t in tasks if t.id in ids for one in diff.findings_in_whole(t)]
        except PibridgeError as error:
            return Diff([DiffLine(one_line(str(error), 400), "bad")])
        return shown._replace(findings=found)

    def _read_diff(self, subject: Subject) -> Diff:
        files = subject.members[0].task.files
        return Diff([*diff_lines.parse(subject, diff.patch([subject]), files)])

    def _comments(self, subject: Subject) -> Sequence[tuple[str, Remark]]:
        return ()

    async def _with_presence(self, subject: Subject) -> Subject:
        """It takes git, so it is looked up again only now and then."""
        seen, seen_at, found = self._looked_up
        if seen != subject or time.monotonic() > seen_at + _PRESENCE_SECONDS:
            if subject.live:
                return subject
            (found,) = await asyncio.to_thread(queries.with_presence, [subject])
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
        self._summary.update(self._summary_of(view))
        self._pagers["verify"].show([*details.verify_lines(task)], rewind=is_other)
        self._pagers["attempts"].show([*details.attempt_lines(view, time.time())], rewind=is_other)

    def _summary_of(self, view: TaskView) -> str | Text:
        task = view.task
        step = next_step.next_step(view, next_step.KEYS)
        news = task.title if task.live else f"{task.shown_reason} {step}"
        return one_line(f"{task.id}: {news}", 400)

    def _show_group(self, view: GroupView, is_other: bool) -> None:
        """It has no transcript or verdict of its own, so those panes have its report."""
        self._task_id, now = view.id, time.time()
        self._summary.update(
            one_line(f"{view.id} {group.progress_bar(view)} {view.group.title}", 400)
        )
        short = [*details.group_lines(view, now, whole=False)]
        self._pagers["transcript"].show(short, rewind=is_other)
        self._pagers["verify"].show(short, rewind=is_other)
        self._pagers["attempts"].show(
            [*details.group_lines(view, now, whole=True)], rewind=is_other
        )


def _log(task_id: str, offset: int) -> tuple[list[Line], int]:
    entries, offset = queries.log(task_id, offset)
    return [line for entry in entries for line in details.transcript_lines(entry)], offset


def _about(shown: Diff) -> str:
    """The line above a diff, which names the keys that are of use in it."""
    files = sum(map(diff_lines.is_file_heading, shown.lines))
    parts = [
        shown.note,
        shown.findings and f"{count(len(shown.findings), 'finding')} (f)",
        files > 1 and f"{count(files, 'file')} (n)",
    ]
    return " · ".join(part for part in parts if isinstance(part, str) and part)


class Machines(Static):
    def on_mount(self) -> None:
        self.run_worker(self._keep_current())

    async def _keep_current(self) -> None:
        with suppress(PibridgeError):  # bad settings, which any key will report
            # A daemon, so that a cluster which does not answer does not hold up quitting.
            while roster := await asyncio.shield(
                asyncio.wrap_future(in_background(cluster.look, daemon=True))
            ):
                self.update(machines.roster_line(roster))
                self.display = True
                await asyncio.sleep(_CLUSTER_REFRESH_SECONDS)
