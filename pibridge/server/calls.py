"""What each tool call does: a use case of the supervisor's, and its report."""

import os
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

import anyio
from msgspec import UnsetType

from pibridge.errors import UsageError
from pibridge.report import figures, steps, tables, tasks
from pibridge.server import parsing, tools, workdir
from pibridge.server.threads import in_thread
from pibridge.server.watch import Watch
from pibridge.supervisor import control, diffs, dispatch, reading
from pibridge.task import Request, Task, TaskView

T = TypeVar("T")

_PROGRESS_SECONDS = 1.0
_PAGE = tasks.REPLY_CHARACTERS - 200


class Call:
    """One tool call. Cancelling it stops the waiting, and never the task."""

    def __init__(
        self,
        max_wait: float,
        notify: Callable[[float, str], Awaitable[None]],
        ask_for_roots: workdir.AskForRoots,
        watch: Watch,
    ) -> None:
        self._started, self._max_wait, self._notify = time.monotonic(), max_wait, notify
        self._ask_for_roots, self._watch = ask_for_roots, watch
        self._next_progress = self._started + _PROGRESS_SECONDS

    async def answer(self, arguments: tools.Arguments) -> str:
        match arguments:
            case tools.Execute():
                if not (folder := await workdir.choose(arguments.workdir, self._ask_for_roots)):
                    raise UsageError(workdir.UNKNOWN)
                task = await in_thread(dispatch.execute, _request(arguments, folder))
                views = [TaskView(task)] if arguments.async_ else await self._wait([task.id])
            case tools.Result(ids, wait_ms):
                seconds = min(wait_ms, self._max_wait * 1000) / 1000
                views = await self._wait(parsing.task_ids(ids), seconds)
            case tools.Listing(given):
                return await in_thread(_listing, await workdir.choose(given, self._ask_for_roots))
            case tools.Steer(task_id, message):
                return steps.steered(await in_thread(control.steer, task_id, message))
            case tools.Continue(task_id, message, model):
                views = await self._see_through(dispatch.resume, task_id, message, model or None)
            case tools.Cancel(task_id, discard):
                views = await self._see_through(control.cancel, task_id, discard)
            case tools.Diff(task_id, path, offset):
                return await in_thread(_page, task_id, path, offset)
            case tools.Merge(task_id, undo=True):
                views = [
                    *map(control.require_undone, await self._see_through(dispatch.undo, task_id))
                ]
            case tools.Merge(task_id, verify, edit_tests):
                views = await self._see_through(dispatch.merge, task_id, verify, edit_tests)
        texts = tasks.reports(views, steps.MCP, time.time())
        sizes = {view.task.id: len(text) for view, text in zip(views, texts, strict=False)}
        await in_thread(reading.count_reported, sizes)
        return "\n\n".join(texts)

    async def _see_through(self, action: Callable[..., Task], *arguments: object) -> list[TaskView]:
        return await self._wait([(await in_thread(action, *arguments)).id])

    async def _wait(self, ids: Sequence[str], seconds: float = float("inf")) -> list[TaskView]:
        deadline = self._started + min(seconds, self._max_wait)
        while True:
            views = await in_thread(reading.result, ids)
            live = [view for view in views if view.task.live]
            if not live or (left := deadline - time.monotonic()) <= 0:
                return views
            with anyio.move_on_after(left), self._watch.over(live) as waiter:
                while not waiter.woken.is_set():
                    with anyio.move_on_after(self._next_progress - time.monotonic()):
                        await waiter.woken.wait()
                    await self._tell_progress(waiter.views.values())

    async def _tell_progress(self, views: Iterable[TaskView]) -> None:
        live = [view for view in views if view.task.live]
        if live and (now := time.monotonic()) >= self._next_progress:
            self._next_progress = now + _PROGRESS_SECONDS
            news = (f"{v.task.id} {v.task.status}: {figures.activity(v)}" for v in live[:3])
            await self._notify(now - self._started, "; ".join(news))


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
    )


def _listing(folder: str | None) -> str:
    if folder:
        return tables.status_for_host(reading.status(reading.root_of(folder)), time.time())
    if not (views := reading.status(None)):
        return "No tasks in any repository."
    heading = "Tasks of every repository. For one, pass an absolute workdir."
    return f"{heading}\n{tables.status_for_host(views, time.time())}"


def _page(task_id: str, path: str, offset: int) -> str:
    view = reading.one(task_id)
    if path == tools.REPORT_PATH or not (path or view.task.change):
        text = tasks.report(view, steps.MCP, time.time())
    else:
        text = diffs.patch(view.task, [path] if path else [])
        text = text or diffs.patch(view.task, [os.path.join(view.task.plan.directory, path)])
        text = text or "There is no change there."
    if offset >= len(text):
        raise UsageError(f"The offset is past the end: there are {len(text)} characters.")
    page = text[offset : offset + _PAGE]
    if (end := offset + len(page)) < len(text):
        page += f"\n[{len(text) - end:,} more characters: call pi_diff again with offset {end}]"
    reading.count_reported({view.task.id: len(page)})
    return page
