"""The table of tasks, the newest first. A group is one row, until it is opened."""

import time
from collections.abc import Sequence

from rich.text import Text
from textual.widgets import DataTable

from pibridge.report import tables
from pibridge.report.colours import colour_of
from pibridge.system.text import one_line
from pibridge.views import GroupView, Subject

_ROOMY = 110  # columns, from which on a model is shown with its provider
_SHORTEST_TASK = 12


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
        row, roomy = tables.row(view, now), self.size.width >= _ROOMY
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
