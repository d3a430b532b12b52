"""What each tool call does: a use case of the supervisor's, and its report."""

import math
import os
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

import anyio
from msgspec import UnsetType
from msgspec.structs import replace

from pibridge.commit.message import commits_report
from pibridge.errors import PibridgeError, Refused, Stalled, StoreBusy, UsageError
from pibridge.model.request import Request
from pibridge.model.views import GroupView, Progress, Subject, is_wait_over, tasks_of
from pibridge.report import formatting, group, next_step, status
from pibridge.report.status import status_reply
from pibridge.report.task import REPLY_CHARACTERS
from pibridge.server import tools, workdir
from pibridge.server.host_memory import HostMemory
from pibridge.server.waiting_calls import CallWatcher, in_thread
from pibridge.supervisor import diff, dispatch, follow_up, groups, queries, steer_cancel
from pibridge.supervisor.ended_tasks import FileChoice
from pibridge.system import waits
from pibridge.system.text import head, one_line

T = TypeVar("T")

_PROGRESS_SECONDS = 1.0
_STORE_SECONDS = 2.0
_MOST_KEPT, _MOST_REFUSALS, _MOST_COMMITS = 3, 10, 30
_LEAST_ACTION_SECONDS = 20.0
_STILL_AT_IT = (
    "This is still waiting for git or the task store, and goes on. Ask pi_result later; if "
    "nothing has changed, the same command in a terminal says what it waits for."
)
_PAGE = REPLY_CHARACTERS - 200


class ToolCall:
    """One tool call. Cancelling it stops the waiting, and never the task."""

    def __init__(
        self,
        max_wait: float,
        notify: Callable[[float, str], Awaitable[None]],
        ask_for_roots: workdir.AskForRoots,
        watch: CallWatcher,
        memory: HostMemory,
    ) -> None:
        self._started, self._max_wait, self._notify = time.monotonic(), max_wait, notify
        self._ask_for_roots, self._watch, self._memory = ask_for_roots, watch, memory
        self._next_progress = self._started + _PROGRESS_SECONDS

    async def with_news(self, reply: str) -> str:
        return "\n".join(filter(None, [reply, await in_thread(self._memory.news)]))

    async def answer(self, arguments: tools.Arguments) -> str:
        match arguments:
            case tools.Execute():
                if not (
                    folder := await workdir.choose_workdir(arguments.workdir, self._ask_for_roots)
                ):
                    raise UsageError(workdir.UNKNOWN)
                started = await in_thread(_execute, arguments, folder)
                subjects = [started] if arguments.async_ else await self._follow(started)
            case tools.Result(ids, wait_ms):
                seconds = min(wait_ms, self._max_wait * 1000) / 1000
                subjects = await in_thread(queries.look, tools.task_ids(ids))
                return await self._reply(await self._wait(subjects, seconds), is_poll=True)
            case tools.ListTasks(given):
                folder = await workdir.choose_workdir(given, self._ask_for_roots)
                return await in_thread(_listing, folder, self._memory)
            case tools.Steer(task_id, message):
                return next_step.after_steering(
                    await in_thread(steer_cancel.steer, task_id, message)
                )
            case tools.Continue(task_id, message, model, fresh, verify, scope):
                action = follow_up.retry if fresh else follow_up.resume
                asked = task_id, message, model or None, follow_up.Correction(verify, scope)
                subjects = await self._see_through(action, *asked)
            case tools.Cancel(task_id, discard):
                subjects = await self._see_through(steer_cancel.cancel, task_id, discard)
            case tools.Diff():
                return await in_thread(_page, arguments, self._memory)
            case tools.Merge():
                return await self._take(arguments)
        return await self._reply(subjects, just_merged=not isinstance(arguments, tools.Cancel))

    async def _reply(
        self, subjects: list[Subject], *, is_poll: bool = False, just_merged: bool = False
    ) -> str:
        return await in_thread(_reply, subjects, is_poll, just_merged, self._memory)

    async def _take(self, given: tools.Merge) -> str:
        """One id that is refused does not keep the others from being merged or undone."""
        ids, choice = tools.task_ids(given.task_id), FileChoice(given.only, given.except_)
        queries.refuse_bad_count(ids := list(dict.fromkeys(ids)))
        if tools.asks_to_commit(given):
            return await self._commit(ids, given)
        from pibridge.supervisor import merge, undo

        here = None
        if given.here:
            here = merge.UserLocation(
                await workdir.choose_workdir("", self._ask_for_roots), is_a_guess=True
            )
        subjects, refusals = [], []
        for at, name in enumerate(ids := await in_thread(undo.in_order, ids, given.undo), 1):
            try:
                if given.undo:
                    (subject,) = await self._see_through(undo.undo, name, choice, ids[at:])
                    subjects.append(steer_cancel.require_undone(subject))
                else:
                    asked = name, given.verify, given.edit_tests, choice, here, given.suite
                    subjects.append(await self._start(merge.merge, *asked, given.holdout))
            except PibridgeError as error:
                if len(ids) == 1:
                    raise
                refusals.append(f"{name}: {one_line(str(error), 300)}")
        if not subjects:
            raise Refused(head("\n".join(refusals), REPLY_CHARACTERS))
        subjects = await self._wait(await in_thread(_looked_at_again, subjects))
        reply = await self._reply(subjects, just_merged=not given.undo)
        if more := len(refusals[_MOST_REFUSALS:]):
            refusals[_MOST_REFUSALS:] = [f"{more} more were refused."]
        return head("\n\n".join([*refusals, reply]), REPLY_CHARACTERS)

    async def _commit(self, ids: list[str], given: tools.Merge) -> str:
        from pibridge.supervisor import commit

        asked = ids, given.message or None, given.branch or None, FileChoice(given.with_)
        lead = await self._start(commit.commit, *asked)
        if lead and not commit.has_own_report(lead := (await self._follow(lead))[0]):
            return await self._reply([lead])
        return commits_report(steer_cancel.commits_made(lead), _MOST_COMMITS)

    async def _see_through(self, action: Callable[..., Subject], *given: object) -> list[Subject]:
        return await self._follow(await self._start(action, *given))

    async def _start(self, action: Callable[..., T], *given: object) -> T:
        # It may first have to save a worker's edits, for which a git filter can take long.
        with anyio.move_on_after(max(self._max_wait, _LEAST_ACTION_SECONDS)):
            return await in_thread(action, *given, may_be_left=True)
        raise Stalled(_STILL_AT_IT)

    async def _follow(self, subject: Subject) -> list[Subject]:
        return await self._wait(await in_thread(_looked_at_again, [subject]))

    async def _wait(self, subjects: list[Subject], seconds: float = math.inf) -> list[Subject]:
        deadline = self._started + min(seconds, self._max_wait)
        while True:
            if is_wait_over(subjects, "mcp") or (left := deadline - time.monotonic()) <= 0:
                return subjects
            live = [subject for subject in subjects if subject.live]
            with anyio.move_on_after(left), self._watch.over(live) as waiter:
                while not waiter.woken.is_set():
                    with anyio.move_on_after(self._next_progress - time.monotonic()):
                        await waiter.woken.wait()
                    await self._tell_progress(waiter.views.values())
            subjects = await in_thread(_looked_at_again, subjects)

    async def _tell_progress(self, subjects: Iterable[Subject]) -> None:
        live = [subject for subject in subjects if subject.live]
        if live and (now := time.monotonic()) >= self._next_progress:
            self._next_progress = now + _PROGRESS_SECONDS
            await self._notify(now - self._started, "; ".join(map(_doing, live[:3])))


def _doing(subject: Subject) -> str:
    doing = (
        group.status_counts(subject)
        if isinstance(subject, GroupView)
        else formatting.activity(subject)
    )
    return f"{subject.id} {status_reply(subject)}: {doing}"


def _execute(given: tools.Execute, folder: str) -> Subject:
    request, items = _request(given, folder), _given(given.each)
    # Some models fill in every argument. An empty list is meant only if there is a place for items.
    is_meant = items or (groups.is_template(request) and not request.best_of)
    if given.tasks:
        return dispatch.start(request, items or None, given.tasks)
    if not given.task:
        raise UsageError("pi_execute: `task` is empty, and it is required. Give it a value.")
    return dispatch.start(request, items if is_meant else None)


def _reply(subjects: list[Subject], is_poll: bool, just_merged: bool, memory: HostMemory) -> str:
    is_asked_for = is_poll and len(tasks_of(subjects)) == 1  # so it gets its diff once more
    now, is_poll = time.time(), is_poll and any(subject.live for subject in subjects)
    news = status.news(subjects, "mcp") if is_poll else subjects
    news = queries.with_presence(news, just_merged=just_merged)
    news = diff.with_short_diffs(news, () if is_asked_for else memory.diffs)
    texts = status.joint_report(news, next_step.MCP, now, "mcp" if is_poll else None)
    sizes = {subject.id: len(text) for subject, text in zip(news, texts, strict=False)}
    if rest := [subject for subject in subjects if subject.id not in sizes]:
        texts.append(status.no_news(rest, next_step.MCP, now))
        sizes[rest[0].id] = len(texts[-1])
    queries.note_reported(subjects, "mcp", sizes)
    memory.told_of(subjects)
    reply = "\n\n".join(texts)
    views = (view for subject in news for view in subject.members)
    memory.diffs.update(diff.key(view.task) for view in views if view.diff and view.diff in reply)
    return reply


def _looked_at_again(subjects: list[Subject]) -> list[Subject]:
    """With those that a request has let go on, which saves the host a call to wait for them.

    The tasks outwait a busy store, and the host must still learn their ids.
    """
    ids = [*(one.id for one in subjects), *(name for one in subjects for name in one.released)]
    try:
        with waits.on_behalf_of(waits.WaitPolicy(store_patience=_STORE_SECONDS)):
            return queries.look(ids[: queries.MAX_IDS])
    except StoreBusy as error:
        return [_saying(one, str(error)) if one.live else one for one in subjects]


def _saying(subject: Subject, activity: str) -> Subject:
    if isinstance(subject, GroupView):
        return replace(subject, activity=activity)
    return replace(subject, progress=Progress(activity, subject.usage))


def _given(value: T | UnsetType) -> T | None:
    return None if isinstance(value, UnsetType) else value


def _request(given: tools.Execute, folder: str) -> Request:
    return Request(
        task=given.task,
        workdir=folder,
        mode=_given(given.mode),
        model=given.model or None,
        thinking=_given(given.thinking),
        files=tuple(given.files),
        constraints=given.constraints or None,
        verify=given.verify or None,
        scope=tuple(given.scope),
        rework=_given(given.rework),
        escalate=given.escalate,
        merge=given.merge,
        edit_tests=given.edit_tests,
        after=tuple(given.after),
        profile=given.profile or None,
        max_cost=_given(given.max_cost),
        timeout_ms=_given(given.timeout_ms),
        include_context=given.include_context,
        title=given.title or None,
        suite=given.suite or None,
        holdout=given.holdout or None,
        hide=tuple(given.hide),
        reproduce=given.reproduce,
        reviewer=given.reviewer or None,
        best_of=_given(given.best_of),
        where=given.where,
    )


def _listing(folder: str | None, memory: HostMemory) -> str:
    memory.told_of(subjects := queries.listing(folder and queries.root_of(folder)))
    if folder:
        listed = status.status_for_host(subjects, time.time())
    elif subjects:
        heading = "Tasks of every repository. For one, pass an absolute workdir."
        listed = f"{heading}\n{status.status_for_host(subjects, time.time())}"
    else:
        listed = "No tasks in any repository."
    kept = queries.kept_aside(tasks_of(subjects))[:_MOST_KEPT]
    return "\n".join([listed, *status.spent_today(queries.spent_today()), *kept])


def _page(given: tools.Diff, memory: HostMemory) -> str:
    subjects, path, offset = queries.look(tools.task_ids(given.task_id)), given.path, given.offset
    tasks = [view.task for view in tasks_of(subjects)]
    if path == tools.REPORT_PATH or not (path or any(task.result for task in tasks)):
        memory.told_of(subjects := queries.with_presence(subjects))
        now = time.time()
        text = "\n\n".join(status.subject_report(one, next_step.MCP, now, None) for one in subjects)
    else:
        readings = [[path], [os.path.join(tasks[0].plan.directory, path)]] if path else [[]]
        patches = (diff.patch(subjects, diff.Part(one, last=given.last)) for one in readings)
        text = next(filter(None, patches), "There is no change there.")
    if offset >= len(text):
        raise UsageError(f"The offset is past the end: there are {len(text)} characters.")
    page = text[offset : offset + _PAGE]
    if (end := offset + len(page)) < len(text):
        page += f"\n[{len(text) - end:,} more characters: call pi_diff again with offset {end}]"
    queries.note_reported(subjects[:1], None, {subjects[0].id: len(page)})
    return page
