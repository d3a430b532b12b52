"""What a group is told. All of it passes the group's censor here."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from pibridge.chat import parts
from pibridge.chat.parts import Part
from pibridge.chat.privacy import Censor
from pibridge.config.chat import Chat
from pibridge.errors import PibridgeError
from pibridge.pi import images
from pibridge.report import steps, tasks
from pibridge.report.fitting import indented
from pibridge.status import Status
from pibridge.supervisor import diffs, made, reading
from pibridge.system.text import head, listing, one_line, printable, tail
from pibridge.task import MergeJob, Task
from pibridge.views import TaskView

LISTED_TASKS, INLINE_DIFF = 15, 1500
DIFF_NAME = r"(t-[0-9a-f]{6})\.diff"
_REPORT_CHARACTERS, _OUTPUT_CHARACTERS, _MOST_NOTES = 1500, 2000, 6
_UNREACHABLE = "The model could not be reached. pibridge's terminal says why."
_HELP = """Commands for anyone:
{0} QUESTION: ask about the repository
{0} --history QUESTION: the same, with the recent messages
{0} TEXT, in reply to a result: go on with that task
{0} status: this group's tasks
{0} help: this list
For owners:
{0} do TASK: make a change, verify it, and hold it
{0} diff ID: show a task's change
{0} merge ID: put it in the checkout
{0} undo ID: take it back out
{0} cancel ID: stop a task"""


class Replies:
    """For one group. `result` and `diff` read from git, so call those in a thread."""

    def __init__(self, censor: Censor, chat: Chat) -> None:
        self._censor, command = censor, chat.command
        self._help = _HELP.format(command) + "\nMention the bot in each." * chat.require_mention
        own = {verb: f"`{command} {verb} {{id}}`" for verb in ("diff", "merge", "undo", "cancel")}
        own |= {"wait": f"`{command} status`", "resume": f"`{command} TEXT` in reply to this"}
        self._voice = steps.CLI._replace(**own)

    def saying(self, first: str, body: str = "", last: str = "") -> list[Part]:
        first, body, last = (printable(self._censor(text)) for text in (first, body, last))
        return parts.saying(head(first, parts.PLAIN_CHARACTERS), body, last)

    def help(self) -> list[Part]:
        return [Part("text", self._help, quotes=True)]

    def status(self, views: Sequence[TaskView]) -> list[Part]:
        """The newest, and of those first the ones that are under way or wait for somebody."""
        if not views:
            return self.saying("This group has no tasks.")
        chosen = sorted(views, key=lambda view: (view.live, view.task.unmerged))[-LISTED_TASKS:]
        lines = [
            f"{view.id} {view.task.status}: {one_line(self._censor(view.task.request.task), 40)}"
            for view in sorted(chosen, key=lambda view: view.created)
        ]
        older = len(views) - len(chosen)
        return self.saying(
            "This group's tasks:", "\n".join(lines), f"And {older} more." * bool(older)
        )

    def result(self, view: TaskView, notes: Sequence[str], tree_before: str | None) -> list[Part]:
        files, notes = [], list(notes)
        if view.task.run.work:
            try:
                found = list(made.by(view.task, tree_before))
            except (PibridgeError, OSError) as error:
                found, notes = [], [*notes, f"Its files could not be read: {error}"]
            files = [self._file(one.name, one.content) for one in found if one.content]
            if unsent := [one.name for one in found if one.content is None]:
                limits = f"{made.MOST_FILES} files of {made.LARGEST_FILE // 10**6} MB"
                notes.append(f"Not sent, as {limits} is the most: {listing(unsent, 3)}.")
        return [*self._report(view, notes), *files]

    def _report(self, view: TaskView, notes: Sequence[str]) -> list[Part]:
        """What pibridge found stays in sight. The worker's words and the check's may fold."""
        (seen,) = reading.with_presence([view], just_merged=True)
        task = (view := replace(seen.members[0], task=self._censored(view.task))).task
        if task.run.refusal:
            return self.saying(f"{task.id}: {task.shown_reason}")
        is_question = task.plan.mode == "explore"
        first, body, step = self._on_an_answer(view) if is_question else self._on_a_change(view)
        notes = [*notes, *(task.worker.notes if is_question else ())]
        remarks = [f"Note: {one_line(self._censor(note), 300)}" for note in dict.fromkeys(notes)]
        if len(remarks) > _MOST_NOTES:
            remarks[_MOST_NOTES - 1 :] = [f"And {len(remarks) - _MOST_NOTES + 1} more notes."]
        return self.saying(first, body, "\n".join(filter(None, [*remarks, step])))

    def _on_an_answer(self, view: TaskView) -> tuple[str, str, str]:
        """Whoever asked may be no owner, so it advises nothing that takes the CLI."""
        task = view.task
        first = f"{tasks.headline(view, time.time())}\n{head(task.shown_reason, 600)}".rstrip()
        step = f"Answer with {self._voice.resume}." * task.asks
        return first, tasks.words_of(task), step

    def _on_a_change(self, view: TaskView) -> tuple[str, str, str]:
        task, verdict = view.task, view.task.verification.verdict
        bare = replace(
            task,
            worker=replace(task.worker, answer="", commands=()),
            verification=replace(
                task.verification, verdict=verdict and replace(verdict, output="")
            ),
        )
        report = tasks.report(
            replace(view, task=bare), self._voice, time.time(), _REPORT_CHARACTERS
        )
        first, _, step = report.rpartition("\n")
        failed = (
            tail(verdict.output.strip("\n"), _OUTPUT_CHARACTERS)
            if verdict and not verdict.passed
            else ""
        )
        claim = tasks.words_of(task) if task.run.work else ""
        body = [indented(failed), claim and f"Worker's claim:\n{indented(claim)}"]
        if isinstance(task.run.job, MergeJob) and task.status is not Status.MERGED:
            first = f"Not merged: {first}"
        return first, "\n".join(filter(None, body)), step

    def _censored(self, task: Task) -> Task:
        """Before a report cuts its texts, and leaves half a path that nothing would know."""
        clean, verdict = self._censor, task.verification.verdict
        if verdict:
            check = replace(verdict.check, command=clean(verdict.check.command))
            is_its_own = verdict.check == task.plan.check
            task = replace(task, plan=replace(task.plan, check=check)) if is_its_own else task
            verdict = replace(verdict, check=check, output=clean(verdict.output))
        if task.run.refusal:
            job = replace(task.run.job, refusal=clean(task.run.refusal))
            task = replace(task, run=replace(task.run, job=job))
        return replace(
            task,
            verification=replace(task.verification, verdict=verdict),
            worker=replace(task.worker, answer=clean(task.worker.answer), outputs=()),
            # A provider's error may tell of the owner's account.
            reason=_UNREACHABLE if task.status is Status.UNREACHABLE else clean(task.reason),
        )

    def diff(self, view: TaskView) -> list[Part]:
        first, patch = f"The change of {view.id}:", diffs.patch(view)
        if len(patch.encode()) > made.LARGEST_FILE:
            return self.saying(f"{first} too large to send.", diffs.patch(view, stat=True))
        if not patch:
            return self.saying(f"{first} none.")
        if len(patch) <= INLINE_DIFF:
            return [Part("text", f"{first}\n{printable(self._censor(patch))}", quotes=True)]
        return [*self.saying(first), self._file(f"{view.id}.diff", patch.encode())]

    def _file(self, name: str, content: bytes) -> Part:
        name = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", name)
        if images.kind(content):
            return Part("image", name, content)
        with suppress(UnicodeDecodeError):
            if b"\0" not in content:
                return Part("file", name, self._censor(content.decode()).encode(), is_readable=True)
        return Part("file", name, content)
