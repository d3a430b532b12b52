"""What the screen of `pibridge watch` is made of: the table, the panes and the dialogs.

The table has the newest task first, and a group is one row until it is opened. Below it are the
selected task's transcript, diff, verify output and attempts. The pager draws only the lines in
sight, so their number hardly matters. Without a cluster, the line on its machines takes no room.
Escape answers any dialog with None.
"""

import asyncio
import textwrap
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from rich.cells import chop_cells
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.geometry import Size
from textual.screen import ModalScreen
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import (
    Button,
    DataTable,
    Input,
    Label,
    SelectionList,
    Static,
    TabbedContent,
    TabPane,
)

from pibridge.cluster import machines
from pibridge.errors import PibridgeError
from pibridge.model.views import GroupView, Subject, TaskView
from pibridge.report import details, group, next_step
from pibridge.report.details import Line, Tone
from pibridge.report.formatting import colour_of
from pibridge.report.status import status_row
from pibridge.supervisor import (
    cluster,
    diff,
    queries,
)
from pibridge.system.background import in_background
from pibridge.system.text import one_line

_ROOMY = 110  # columns, from which on a model is shown with its provider
_SHORTEST_TASK = 12

PANES = ("transcript", "diff", "verify", "attempts")
_PRESENCE_SECONDS = 3
_NO_TASKS = "No tasks yet. They appear here when a host or `pibridge exec` starts one."

_STYLES: dict[Tone, Style] = {
    "heading": Style(bold=True),
    "file": Style(bold=True, underline=True),
    "warning": Style(bold=True, color="yellow"),
    "plain": Style(),
    "action": Style(color="cyan"),
    "quiet": Style(dim=True),
    "added": Style(color="green"),
    "removed": Style(color="red"),
    "bad": Style(color="red"),
}
_LONGEST_PROSE = 2000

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

    def toggle(self, group_id: str) -> None:
        self.move_cursor(row=list(self._shown).index(group_id))
        self._open ^= {group_id}
        self.show(self._views)

    def show(self, views: Sequence[Subject]) -> None:
        """The selection stays with its task: a key must never land on one that has just arrived."""
        self._views, now = views, time.time()
        listed: list[Subject] = []
        for view in reversed(views):
            listed += [view, *(view.members if view.id in self._open else ())]
        rows = {view.id: self._cells(view, now) for view in listed}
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

    def _cells(self, view: Subject, now: float) -> list[Text]:
        row, roomy = status_row(view, now), self.size.width >= _ROOMY
        model = one_line(row.model, 36) if roomy else one_line(row.model.rpartition("/")[2], 14)
        place = [one_line(row.repository, 20 if roomy else 8)] * self._repositories
        if isinstance(view, GroupView):
            margin = "▾ " if view.id in self._open else "▸ "
        else:
            margin = "  " * (view.task.group in self._open)
        texts = [margin + row.id, row.status, model, row.time, row.cost, *place, row.doing]
        cells = [Text(text, overflow="ellipsis") for text in texts]
        cells[1].stylize(colour_of(view))
        return cells

    def _fitted(self, rows: list[list[Text]]) -> dict[str, int]:
        """The width of each column. The task's text gets what the others leave."""
        least = {"ID": 8, "STATUS": 9, "MODEL": 5, "TIME": 5, "COST": 7}
        least |= {"REPO": 4} if self._repositories else {}
        widths = {
            heading: max([width, *(cells[at].cell_len for cells in rows)])
            for at, (heading, width) in enumerate(least.items())
        }
        padding = 2 * self.cell_padding * (len(widths) + 1) + self.styles.scrollbar_size_vertical
        room = self.size.width - sum(widths.values()) - padding
        return widths | {"TASK": max(room, _SHORTEST_TASK)}


class Pager(ScrollView, can_focus=True):
    def __init__(self, id: str, *, is_prose: bool = True, follows: bool = False) -> None:
        """Prose is broken between words. One that `follows` stays at its end while it is there."""
        super().__init__(id=id)
        self._is_prose, self._follows = is_prose, follows
        self.lines: list[Line] = []
        self._rows: list[Line] = []
        self._width = 0

    def show(self, lines: list[Line], *, rewind: bool) -> None:
        if rewind or lines != self.lines:
            self.lines, self._rows = [], []
            self.add(lines, rewind=rewind)

    def add(self, lines: list[Line], *, rewind: bool = False) -> None:
        at_end = self.scroll_y >= self.max_scroll_y
        self.lines += lines
        self._rows += self._broken(lines)
        self.virtual_size = Size(self._width, len(self._rows))
        if self._follows and (at_end or rewind):
            self.scroll_end(animate=False)
        elif rewind:
            self.scroll_home(animate=False)
        self.refresh()

    def on_resize(self) -> None:
        if (width := self.scrollable_content_region.width) not in (0, self._width):
            self._width, lines, self.lines, self._rows = width, self.lines, [], []
            self.add(lines)

    def render_line(self, y: int) -> Strip:
        at, base = round(self.scroll_y) + y, self.rich_style
        margin, text, tone = self._rows[at] if at < len(self._rows) else ("", "", "plain")
        parts = [Segment(margin, base + _STYLES["quiet"]), Segment(text, base + _STYLES[tone])]
        return Strip(parts).adjust_cell_length(self.size.width, base)

    def _broken(self, lines: Iterable[Line]) -> Iterator[Line]:
        for line in lines if self._width else ():  # a hidden pane has no width yet
            margin, text, tone = line
            room = max(self._width - len(margin), 10)
            if len(text) <= (room if text.isascii() else room // 2):
                yield line
                continue
            by_words = self._is_prose and len(text) < _LONGEST_PROSE
            for part in textwrap.wrap(text, room) if by_words else [text]:
                for piece in chop_cells(part, room):
                    yield margin, piece, tone
                    margin = " " * len(margin)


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
        news = (
            task.title
            if task.live
            else f"{task.shown_reason} {next_step.next_step(view, next_step.KEYS)}"
        )
        self._summary.update(one_line(f"{task.id}: {news}", 400))
        self._pagers["verify"].show([*details.verify_lines(task)], rewind=is_other)
        self._pagers["attempts"].show([*details.attempt_lines(view, time.time())], rewind=is_other)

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


def _diff(subject: Subject) -> list[Line]:
    if not any(view.task.files for view in subject.members):
        return [("", "No changes are recorded.", "quiet")]
    try:
        return list(details.diff_lines(subject, diff.patch([subject])))
    except PibridgeError as error:
        return [("", one_line(str(error), 400), "bad")]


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


class Dialog(ModalScreen[str | None]):
    BINDINGS = [("escape", "dismiss", "Back")]

    def __init__(self, question: str) -> None:
        super().__init__()
        self._question = Label(question, markup=False)


class TextDialog(Dialog):
    """Answers with a line of text."""

    AUTO_FOCUS = "Input"

    def compose(self) -> ComposeResult:
        yield Vertical(self._question, Input(), Label("Enter sends, Escape goes back", id="hint"))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)


class ChoiceDialog(Dialog):
    """Answers with the id of a button. A stray Enter only goes back."""

    AUTO_FOCUS = "#back"
    BINDINGS = [("left", "app.focus_previous"), ("right", "app.focus_next")]

    def __init__(self, question: str, choices: Mapping[str, str]) -> None:
        super().__init__(question)
        self._buttons = [Button(label, "warning", id=id) for id, label in choices.items()]

    def compose(self) -> ComposeResult:
        yield Vertical(self._question, Horizontal(Button("Back", id="back"), *self._buttons))

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.dismiss(None if event.button.id == "back" else event.button.id)


class ChecklistDialog(ChoiceDialog):
    """The same, below a list of which some entries can be marked."""

    AUTO_FOCUS = "SelectionList"

    def __init__(
        self, question: str, entries: Mapping[str, str], choices: Mapping[str, str]
    ) -> None:
        super().__init__(question, choices)
        self._list = SelectionList(*((Text(label), value) for label, value in entries.items()))

    @property
    def picked(self) -> list[str]:
        return self._list.selected

    def compose(self) -> ComposeResult:
        buttons = Horizontal(Button("Back", id="back"), *self._buttons)
        yield Vertical(self._question, self._list, buttons)
