"""What a group is told, with this machine's paths and secrets kept out of all of it.

Paths to hide come from a list. Asking whether a path exists would let anyone in the chat ask too.
"""

import os
import re
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from pibridge.chat import onebot
from pibridge.chat.onebot import MessagePart
from pibridge.config.chat import Chat
from pibridge.errors import PibridgeError
from pibridge.model.run import MergeJob
from pibridge.model.status import Status
from pibridge.model.task import Task
from pibridge.model.views import TaskView
from pibridge.pi import images
from pibridge.report import next_step
from pibridge.report.formatting import indented
from pibridge.report.task import task_headline, task_report, words_of
from pibridge.supervisor import chat_requests, diff, queries
from pibridge.system import paths, shell
from pibridge.system.redaction import Redactor
from pibridge.system.text import head, listing, one_line, printable, tail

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

# These say nothing about the machine, and code is full of them.
_COMMON = r"/|/usr(/.*)?|/s?bin|/opt|/var|/home|/Users|/srv|/tmp|[A-Za-z]:\\"
_LETTER = r"""[^\s/\\"'`<>|:;,()\[\]{}，。；：、！？（）“”]"""  # noqa: RUF001
_SUFFIX = r"\.[A-Za-z0-9]{1,8}(?=[\u4e00-\u9fff])"  # a Chinese sentence goes on with no space
_NAME = rf"(?:(?!{_SUFFIX}){_LETTER})*(?:{_SUFFIX}|{_LETTER})"
_ANY_NAME = r"""[^\n/\\"'`]{1,255}"""  # within quotes, it may have spaces


class ChatRedactor:
    """A path in the group's repository becomes relative, and any other keeps only its last name."""

    def __init__(self, chat: Chat, group: int, token: str) -> None:
        written = Path(os.path.expanduser(chat.groups[group].repo))
        root = paths.enclosing_checkout(written) or written
        roots = {str(root), *([str(written)] if paths.real_folder(written) == root else [])}
        self._in_repository = re.compile(
            rf"(?:{_any_of(roots)})(?:[/\\]+|(?![A-Za-z0-9_.-]*[A-Za-z0-9_]))"
        )
        private = {s for p in _places(chat) for s in (str(p), os.path.realpath(p))}
        choices = _any_of(place for place in private if not re.fullmatch(_COMMON, place))
        temporary = rf"{_any_of({tempfile.gettempdir()})}[/\\]+{_NAME}(?=[/\\]+{_NAME})"
        start = rf"(?:(?:{choices})(?![A-Za-z0-9_])(?:[.-]+[A-Za-z0-9_]+)*|{temporary})"
        self._elsewhere = (
            re.compile(rf"""(?<=["'`]){start}(?:[/\\]+({_ANY_NAME}))+(?=["'`])"""),
            re.compile(rf"{start}(?:[/\\]+({_NAME}))*"),
        )
        self._redactor = Redactor({"token": token})

    def __call__(self, text: str) -> str:
        text = self._in_repository.sub(lambda found: "." * (found[0][-1] not in "/\\"), text)
        for pattern in self._elsewhere:
            text = pattern.sub(lambda found: f"…/{found[1]}" if found[1] else "…", text)
        return self._redactor(text)


class Replies:
    """For one group. `result` and `diff` read from git, so call those in a thread."""

    def __init__(self, redactor: ChatRedactor, chat: Chat) -> None:
        self._redactor, command = redactor, chat.command
        self._help = _HELP.format(command) + "\nMention the bot in each." * chat.require_mention
        own = {verb: f"`{command} {verb} {{id}}`" for verb in ("diff", "merge", "undo", "cancel")}
        own |= {"wait": f"`{command} status`", "resume": f"`{command} TEXT` in reply to this"}
        self._wording = next_step.CLI._replace(**own)

    def saying(self, first: str, body: str = "", last: str = "") -> list[MessagePart]:
        first, body, last = (printable(self._redactor(text)) for text in (first, body, last))
        return onebot.text_parts(head(first, onebot.PLAIN_CHARACTERS), body, last)

    def help(self) -> list[MessagePart]:
        return [MessagePart("text", self._help, quotes=True)]

    def status(self, views: Sequence[TaskView]) -> list[MessagePart]:
        """The newest, and of those first the ones that are under way or wait for somebody."""
        if not views:
            return self.saying("This group has no tasks.")
        chosen = sorted(views, key=lambda view: (view.live, view.task.unmerged))[-LISTED_TASKS:]
        lines = [
            f"{view.id} {view.task.status}: {one_line(self._redactor(view.task.request.task), 40)}"
            for view in sorted(chosen, key=lambda view: view.created)
        ]
        older = len(views) - len(chosen)
        return self.saying(
            "This group's tasks:", "\n".join(lines), f"And {older} more." * bool(older)
        )

    def result(
        self, view: TaskView, notes: Sequence[str], tree_before: str | None
    ) -> list[MessagePart]:
        files, notes = [], list(notes)
        if view.task.run.work:
            try:
                found = list(chat_requests.output_files(view.task, tree_before))
            except (PibridgeError, OSError) as error:
                found, notes = [], [*notes, f"Its files could not be read: {error}"]
            files = [self._file(one.name, one.content) for one in found if one.content]
            if unsent := [one.name for one in found if one.content is None]:
                limits = (
                    f"{chat_requests.MOST_FILES} files of {chat_requests.LARGEST_FILE // 10**6} MB"
                )
                notes.append(f"Not sent, as {limits} is the most: {listing(unsent, 3)}.")
        return [*self._report(view, notes), *files]

    def _report(self, view: TaskView, notes: Sequence[str]) -> list[MessagePart]:
        """What pibridge found stays in sight. The worker's words and the check's may fold."""
        (seen,) = queries.with_presence([view], just_merged=True)
        task = (view := replace(seen.members[0], task=self._censored(view.task))).task
        if task.run.refusal:
            return self.saying(f"{task.id}: {task.shown_reason}")
        is_question = task.plan.mode == "explore"
        first, body, step = self._on_an_answer(view) if is_question else self._on_a_change(view)
        notes = [*notes, *(task.worker.notes if is_question else ())]
        remarks = [f"Note: {one_line(self._redactor(note), 300)}" for note in dict.fromkeys(notes)]
        if len(remarks) > _MOST_NOTES:
            remarks[_MOST_NOTES - 1 :] = [f"And {len(remarks) - _MOST_NOTES + 1} more notes."]
        return self.saying(first, body, "\n".join(filter(None, [*remarks, step])))

    def _on_an_answer(self, view: TaskView) -> tuple[str, str, str]:
        """Whoever asked may be no owner, so it advises nothing that takes the CLI."""
        task = view.task
        first = f"{task_headline(view, time.time())}\n{head(task.shown_reason, 600)}".rstrip()
        step = f"Answer with {self._wording.resume}." * task.asks
        return first, words_of(task), step

    def _on_a_change(self, view: TaskView) -> tuple[str, str, str]:
        task, verdict = view.task, view.task.verification.verdict
        bare = replace(
            task,
            worker=replace(task.worker, answer="", commands=()),
            verification=replace(
                task.verification, verdict=verdict and replace(verdict, output=""), withheld=None
            ),
        )
        report = task_report(
            replace(view, task=bare), self._wording, time.time(), _REPORT_CHARACTERS
        )
        first, _, step = report.rpartition("\n")
        failed = (
            tail(verdict.output.strip("\n"), _OUTPUT_CHARACTERS)
            if verdict and not verdict.passed
            else ""
        )
        claim = words_of(task) if task.run.work else ""
        body = [indented(failed), claim and f"Worker's claim:\n{indented(claim)}"]
        if isinstance(task.run.job, MergeJob) and task.status is not Status.MERGED:
            first = f"Not merged: {first}"
        return first, "\n".join(filter(None, body)), step

    def _censored(self, task: Task) -> Task:
        """Before a report cuts its texts, and leaves half a path that nothing would know."""
        clean, verdict = self._redactor, task.verification.verdict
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

    def diff(self, view: TaskView) -> list[MessagePart]:
        first, patch = f"The change of {view.id}:", diff.patch([view])
        if len(patch.encode()) > chat_requests.LARGEST_FILE:
            return self.saying(f"{first} too large to send.", diff.patch([view], stat=True))
        if not patch:
            return self.saying(f"{first} none.")
        if len(patch) <= INLINE_DIFF:
            return [
                MessagePart("text", f"{first}\n{printable(self._redactor(patch))}", quotes=True)
            ]
        return [*self.saying(first), self._file(f"{view.id}.diff", patch.encode())]

    def _file(self, name: str, content: bytes) -> MessagePart:
        name = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", name)
        if images.kind(content):
            return MessagePart("image", name, content)
        with suppress(UnicodeDecodeError):
            if b"\0" not in content:
                return MessagePart(
                    "file", name, self._redactor(content.decode()).encode(), is_readable=True
                )
        return MessagePart("file", name, content)


def _places(chat: Chat) -> Iterable[Path]:
    repositories = [Path(os.path.expanduser(group.repo)) for group in chat.groups.values()]
    repositories += filter(None, [paths.enclosing_checkout(one) for one in repositories])
    yield from (*repositories, *(one.parent for one in repositories), Path.home())
    yield from (paths.config_file().parent, paths.state_dir(), paths.data_dir())
    yield from (*paths.worktrees_dirs(), paths.pi_agent_dir())
    yield from (Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[2])
    programs = (Path(one) for one in os.get_exec_path() if os.path.isabs(one))
    yield from (one.parent if one.name == "bin" else one for one in programs)


def _any_of(folders: Iterable[str]) -> str:
    """A folder such as /app is also the end of other paths, so it counts only where one starts."""

    def pattern(folder: str) -> str:
        start = r"(?<![A-Za-z0-9_.~-])" * (len(Path(folder).parts) <= 2)
        return start + shell.spellings(folder)

    return "|".join(map(pattern, sorted(folders, key=len, reverse=True))) or "(?!)"
