"""How the table and the panes of `pibridge review` differ from those of `watch`."""

from collections.abc import Mapping, Sequence

from rich.text import Text

from pibridge.cli.watch_widgets import ROOMY, Detail, Diff, TaskTable
from pibridge.model.rounds import Reading
from pibridge.model.task import Task
from pibridge.model.views import Subject, TaskView
from pibridge.report import diff_lines, review
from pibridge.report.diff_lines import Remark
from pibridge.report.review import Entry, Stage
from pibridge.report.status import status_row
from pibridge.supervisor import diff
from pibridge.system.text import one_line

_EMPTY = "Results appear here as tasks end. `pibridge watch` shows all tasks."
_STYLES: dict[Stage, str] = {"unread": "bold", "approved": "green", "sent back": "cyan"}


class ReviewTable(TaskTable):
    """One row for each task, in the order of reading."""

    def __init__(self, entries: Mapping[str, Entry], repositories: bool) -> None:
        super().__init__(repositories)
        self._entries = entries

    def _listed(self) -> list[Subject]:
        return list(self._views)

    def _least_widths(self) -> dict[str, int]:
        least = {"ID": 8, "STATUS": 8, "REVIEW": 11, "LINES": 7}
        least |= {"FINDINGS": 8, "MODEL": 5} if self.size.width >= ROOMY else {}
        return least | ({"REPO": 4} if self._repositories else {})

    def _cells(self, view: Subject, now: float) -> list[Text]:
        row, entry = status_row(view, now), self._entries[view.id]
        task = entry.view.task
        cells = {
            "ID": (row.id, ""),
            "STATUS": (row.status, self._colour_of(view)),
            "REVIEW": (
                review.mark(entry),
                "yellow" if entry.draft else _STYLES.get(entry.stage, ""),
            ),
            "LINES": (review.size(task), ""),
            "FINDINGS": (str(len(task.findings) or ""), "yellow"),
            "MODEL": (one_line(row.model, 36), ""),
            "REPO": (one_line(row.repository, 20 if self.size.width >= ROOMY else 8), ""),
            "TASK": (row.doing, ""),
        }
        headings = [*self._least_widths(), "TASK"]
        return [Text.assemble(cells[heading], overflow="ellipsis") for heading in headings]


class ReviewDetail(Detail):
    def __init__(self, entries: Mapping[str, Entry]) -> None:
        super().__init__(_EMPTY, first_pane="diff")
        self._entries = entries
        self._whole: set[str] = set()  # the tasks of which the reader wants more than what is new
        self.seen: Task | None = None  # the task as it was when its diff was drawn

    def switch_view(self, task_id: str) -> None:
        self._whole ^= {task_id}

    async def _show_diff(self, subject: Subject) -> None:
        await super()._show_diff(subject)
        self.seen = subject.members[0].task if self._diff_of else None

    async def _with_presence(self, subject: Subject) -> Subject:
        return subject  # the list has looked it up

    def _summary_of(self, view: TaskView) -> Text:
        width = max(self.size.width - 2, 20)
        title = one_line(f"{view.id}: {view.task.title}", width)
        return Text.assemble((title, "bold"), "\n", one_line(review.standing(view), width))

    def _diff_key(self, subject: Subject) -> tuple[object, ...]:
        reading = older_reading(subject.members[0].task)
        return *super()._diff_key(subject), reading, reading and subject.id in self._whole

    def _read_diff(self, subject: Subject) -> Diff:
        task = subject.members[0].task
        if not older_reading(task):
            note = ""
        elif task.id in self._whole:
            note = "The whole change (w shows what is new)"
        elif not (news := diff.since_read(task)):
            note = "The whole change: what is new in it cannot be told"
        elif not news.files:
            note = "The whole change: nothing in it is new"
        else:
            lines = [*diff_lines.parse(subject, news.patch, news.files)]
            return Diff(lines, note="New since it was last read (w shows the whole)")
        return super()._read_diff(subject)._replace(note=note)

    def _comments(self, subject: Subject) -> Sequence[tuple[str, Remark]]:
        return [(subject.id, one) for one in self._entries[subject.id].draft.comments]


def older_reading(task: Task) -> Reading | None:
    """One that is not of its present change."""
    return None if task.response else task.rounds.reading
