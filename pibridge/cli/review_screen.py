"""The screen of `pibridge review`: that of `watch`, on what nobody has read.

The keys of `watch` keep their meaning, but that `c` takes the comments along, and `k` commits all
that is approved.
"""

import asyncio
import functools
from collections.abc import Callable, Sequence

from textual import work
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.events import Key
from textual.widgets import Label

from pibridge.cli.review_widgets import ReviewDetail, ReviewTable, older_reading
from pibridge.cli.watch_dialogs import ChoiceDialog, NoteDialog, ReportDialog
from pibridge.cli.watch_screen import WatchApp
from pibridge.model.task import Task
from pibridge.model.views import Subject
from pibridge.report.comments import CodeLine, Comment, Draft
from pibridge.report.formatting import count
from pibridge.report.review import Entry, commit_question, progress
from pibridge.supervisor import review
from pibridge.supervisor.ended_tasks import ALL_FILES
from pibridge.system.text import one_line

_KEYS = """\
← →      The task before, or the next; Tab moves to the list and back
↑ ↓      Move in the diff; also Page Up, Page Down, Space, Home and End
f, n     The next finding or comment; the next file. Shift goes back
w        Switch between what is new and the whole change
Enter    Comment on the line, or edit its comment
d        Delete that comment
c        Send the comments to the worker, with a note
a        Approve, and merge it if it is held; or take the approval back
k        Commit all approved tasks, here or on a new branch
u, x     Undo a merged task; discard a held one
m, p, h  Merge it; merge or undo some files; merge it on this branch
t, s     Try it in a shell; steer its worker
1 to 4   The transcript, the diff, the verify output, the attempts
q        Quit. Approvals and unsent comments are kept"""

_OWN_BINDINGS = [
    Binding("a", "approve", "Approve"),
    Binding("a", "take_back", "Unapprove"),
    # With priority, so that what is typed straight after it is not taken for keys.
    Binding("enter", "comment", "Comment", priority=True),
    Binding("c", "continue", "Send back"),
    Binding("u", "undo", "Undo"),
    Binding("k", "commit", "Commit"),
    Binding("right", "step(1)", "Task", key_display="←→"),
    Binding("left", "step(-1)", show=False),
    Binding("question_mark", "keys", "Keys"),
    Binding("q", "quit", "Quit"),
    Binding("d", "delete_comment", show=False),
    Binding("w", "switch_view", show=False),
    Binding("space", "page", show=False),
]
_WATCH_BINDINGS = [
    Binding(one.key, one.action, show=False)
    for one in Binding.make_bindings(WatchApp.BINDINGS)
    if one.key not in {own.key for own in _OWN_BINDINGS}
]


class ReviewApp(WatchApp, inherit_bindings=False):
    TITLE = "pibridge review"
    AUTO_FOCUS = "DiffPager"
    BINDINGS = [*_OWN_BINDINGS, *_WATCH_BINDINGS, *App.BINDINGS]

    def __init__(self, root: str | None) -> None:
        self.entries: dict[str, Entry] = {}  # shared with the table and the panes
        self._panes = ReviewDetail(self.entries)
        super().__init__(root)
        self._list = review.ReviewList(root)
        self._progress = Label(id="progress", markup=False)
        self._is_responding = False

    def _parts(self) -> tuple[ReviewTable, ReviewDetail]:
        return ReviewTable(self.entries, repositories=self._root is None), self._panes

    def compose(self) -> ComposeResult:
        yield self._progress
        yield from super().compose()

    @property
    def _entry(self) -> Entry | None:
        return self.entries.get(self._table.selected or "")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        entry = self._entry
        stage = entry.stage if entry else ""
        match action:
            case "comment" if self._has_dialog:
                return False
            case "comment":
                return self._panes.diff_pager.has_focus or None
            case "approve":
                return stage != "approved" and (stage in ("unread", "accepted") or None)
            case "take_back":
                return stage == "approved"
            case "commit":
                return any(one.stage == "approved" for one in self.entries.values()) or None
            case "switch_view":
                return bool(entry and older_reading(entry.view.task))
        return super().check_action(action, parameters)

    def action_keys(self) -> None:
        self.push_screen(ReportDialog(_KEYS))

    def action_step(self, step: int) -> None:
        self._table.move_cursor(row=max(self._table.cursor_row + step, 0))

    def action_page(self) -> None:
        self._panes.pager.post_message(Key("pagedown", None))

    def action_switch_view(self) -> None:
        self._panes.switch_view(self._subject().id)
        self._look_again()

    def _seen(self) -> Task | None:
        """The selected task as its diff shows it. Nobody responds to what they were not shown."""
        seen = self._panes.seen
        if not seen or seen.id != self._table.selected:
            self._panes.open("diff")
            return None
        return None if self._is_responding else seen

    async def _respond(self, task_id: str, use_case: Callable[[], Subject], *, tells: bool) -> None:
        """Then go on to the next task that is unread."""
        self._is_responding = True  # a key that is pressed twice acts once
        try:
            is_done = await self._act(use_case, tells=tells)
        finally:
            self._is_responding = False
        if is_done and self._table.selected == task_id:
            ids = list(self.entries)
            later = ids[ids.index(task_id) + 1 :] + ids[: ids.index(task_id)]
            unread = (key for key in later if self.entries[key].stage == "unread")
            self._table.select(next(unread, task_id))

    @work
    async def action_approve(self) -> None:
        if not (seen := self._seen()):
            return
        view, _, draft = self.entries[seen.id]
        if draft:
            question = f"{seen.id} has {count(len(draft), 'unsent comment')}."
            choices = {"send": "Send back instead", "drop": "Drop them and approve"}
            if (choice := await self.push_screen_wait(ChoiceDialog(question, choices))) == "send":
                await self._send_back(seen, draft)
            if choice != "drop":
                return
        merge = None
        if seen.has_open_round and not (merge := await self._how_to_merge(view, ALL_FILES, None)):
            return
        approve = functools.partial(review.approve, seen, merge, drops_comments=bool(draft))
        await self._respond(seen.id, approve, tells=bool(merge))

    @work
    async def action_take_back(self) -> None:
        task = self._subject().members[0].task
        await self._act(lambda: review.take_back(task), tells=False)

    @work
    async def action_continue(self) -> None:
        if seen := self._seen():
            await self._send_back(seen, self.entries[seen.id].draft)

    async def _send_back(self, seen: Task, draft: Draft) -> None:
        question = f"Send {seen.id} back with a note. (To comment on a line, press Enter on it.)"
        if comments := len(draft.comments):
            question = f"Send {count(comments, 'comment')} to {seen.id}. Add a note, or none."
        note = await self.push_screen_wait(NoteDialog(question, draft.note, "sends"))
        if note is not None:
            await self._respond(seen.id, lambda: review.send_back(seen, note), tells=True)

    def action_comment(self) -> None:
        if not (seen := self._seen()):
            return
        if not (comment := self._panes.diff_pager.comment):
            self.notify("Move to a line of code, to comment on it.")
            return
        line = comment.line
        question = f"Comment on {one_line(str(line), 200)}\n{one_line(line.sign + line.code, 130)}"
        dialog = NoteDialog(question, comment.text, "keeps it")
        self.push_screen(dialog, functools.partial(self._keep_comment, seen.id, line))

    def action_delete_comment(self) -> None:
        if (seen := self._seen()) and (comment := self._panes.diff_pager.comment):
            self._keep_comment(seen.id, comment.line, "")

    def _keep_comment(self, task_id: str, line: CodeLine, text: str | None) -> None:
        if text is None:
            return
        try:
            review.comment(task_id, Comment(line, text))
        except OSError as error:
            self._complain(f"The comment on {line} could not be kept: {error}\n\n{text}")
        self._look_again()

    @work
    async def action_commit(self) -> None:
        # Git is asked only after the dialog: until that is open, a branch's name would be keys.
        root = self._subject().members[0].task.plan.root
        if tasks := review.to_commit(self.entries.values(), root):
            question = commit_question(tasks, names_checkout=self._root is None)
            ids = [task.id for task in tasks]
            await self._commit(question, functools.partial(review.commit_approved, ids))

    async def _read_tasks(self) -> Sequence[Subject]:
        entries = await asyncio.to_thread(self._list.entries)
        is_first, before = not self.entries, [one.stage for one in self.entries.values()]
        self.entries.clear()
        self.entries.update({entry.view.id: entry for entry in entries})
        views = [entry.view for entry in entries]
        if is_first and (unread := [one for one in entries if one.stage == "unread"]):
            self._table.show(views)
            self._table.select(unread[0].view.id)
        if before != [entry.stage for entry in entries]:
            self.refresh_bindings()
        if (text := progress(entries)) != self._progress.content:
            self._progress.update(text, layout=False)
        return views

    def _alert(self, subjects: Sequence[Subject]) -> None:
        """Whoever is reading needs no bell."""
        self._set_title(sum(entry.stage == "unread" for entry in self.entries.values()))
