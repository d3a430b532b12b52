"""What each tool call does: a use case of the supervisor's, and its report."""

import os
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

import anyio
from msgspec import UnsetType
from msgspec.structs import replace

from pibridge.errors import Stalled, StoreBusy, UsageError
from pibridge.report import figures, steps, tables, tasks
from pibridge.server import parsing, tools, workdir
from pibridge.server.threads import in_thread
from pibridge.server.watch import Watch
from pibridge.supervisor import control, diffs, dispatch, reading
from pibridge.system import waits
from pibridge.task import Request, Task
from pibridge.views import Progress, TaskView

T = TypeVar("T")

_PROGRESS_SECONDS = 1.0
_STORE_SECONDS = 2.0
_MOST_KEPT = 3
_LEAST_ACTION_SECONDS = 20.0
_STILL_AT_IT = (
    "This is still waiting for git or the task store, and goes on. Ask pi_result later; if "
    "nothing has changed, the same command in a terminal says what it waits for."
)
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
                views = [TaskView(task)] if arguments.async_ else await self._follow(task)
            case tools.Result(ids, wait_ms):
                seconds = min(wait_ms, self._max_wait * 1000) / 1000
                views = await in_thread(reading.result, parsing.task_ids(ids))
                views = await self._wait(views, seconds)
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
        # It may first have to save a worker's edits, for which a git filter can take long.
        with anyio.move_on_after(max(self._max_wait, _LEAST_ACTION_SECONDS)) as limit:
            task = await in_thread(action, *arguments, may_be_left=True)
        if limit.cancelled_caught:
            raise Stalled(_STILL_AT_IT)
        return await self._follow(task)

    async def _follow(self, task: Task) -> list[TaskView]:
        return await self._wait(await in_thread(_looked_at_again, [TaskView(task)]))

    async def _wait(self, views: list[TaskView], seconds: float = float("inf")) -> list[TaskView]:
        deadline = self._started + min(seconds, self._max_wait)
        while True:
            live = [view for view in views if view.task.live]
            if not live or (left := deadline - time.monotonic()) <= 0:
                return views
            with anyio.move_on_after(left), self._watch.over(live) as waiter:
                while not waiter.woken.is_set():
                    with anyio.move_on_after(self._next_progress - time.monotonic()):
                        await waiter.woken.wait()
                    await self._tell_progress(waiter.views.values())
            views = await in_thread(_looked_at_again, views)

    async def _tell_progress(self, views: Iterable[TaskView]) -> None:
        live = [view for view in views if view.task.live]
        if live and (now := time.monotonic()) >= self._next_progress:
            self._next_progress = now + _PROGRESS_SECONDS
            news = (f"{v.task.id} {v.task.status}: {figures.activity(v)}" for v in live[:3])
            await self._notify(now - self._started, "; ".join(news))


def _looked_at_again(views: list[TaskView]) -> list[TaskView]:
    """The tasks outwait a busy store, and the host must still learn their ids."""
    try:
        with waits.on_behalf_of(waits.Waiter(store_patience=_STORE_SECONDS)):
            return reading.result([view.task.id for view in views])
    except StoreBusy as error:
        busy = [replace(view, progress=Progress(str(error), view.usage)) for view in views]
        return [new if new.task.live else old for new, old in zip(busy, views, strict=True)]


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
    )


def _listing(folder: str | None) -> str:
    views = reading.status(folder and reading.root_of(folder))
    if folder:
        listed = tables.status_for_host(views, time.time())
    elif views:
        heading = "Tasks of every repository. For one, pass an absolute workdir."
        listed = f"{heading}\n{tables.status_for_host(views, time.time())}"
    else:
        listed = "No tasks in any repository."
    return "\n".join([listed, *reading.kept_aside(views)[:_MOST_KEPT]])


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
