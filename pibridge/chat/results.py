"""Following the tasks that commands wait for, counting their cost, and answering as they end."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from pibridge.chat.courier import Courier
from pibridge.chat.errands import Errands
from pibridge.chat.records import Open, Records
from pibridge.chat.replies import Replies
from pibridge.config.chat import Chat
from pibridge.errors import PibridgeError, Refused
from pibridge.report import figures
from pibridge.request import Origin
from pibridge.status import SUCCESS, Status
from pibridge.supervisor import chats, control, reading
from pibridge.supervisor.waiting import Waiter, sleep
from pibridge.system.text import one_line
from pibridge.task import Task
from pibridge.views import TaskView

_ROUND_SECONDS, _TICK_SECONDS = 0.25, 0.125
_WENT_WELL = SUCCESS | {Status.UNDONE, Status.NEEDS_INPUT}


class Results:
    def __init__(
        self,
        chat: Chat,
        records: Records,
        courier: Courier,
        replies: Mapping[int, Replies],
        errands: Errands,
    ) -> None:
        self._chat, self._records, self._courier = chat, records, courier
        self._replies, self._errands = replies, errands
        self._looking, self._has_work = asyncio.Lock(), asyncio.Event()
        self._waiters: list[Waiter] = []

    def pick_up(self) -> None:
        """Go on from where the last process stopped. None of its commands is carried out again."""
        for origin in self._records.undelivered():
            if origin.group in self._chat.groups:
                self._courier.deliver(origin)
        for command in self._open("taken"):
            task = self._started_by(command)
            if task and not self._records.has_waited_for(task.run.mark):
                self._records.waits_for(command.origin, task)
            else:
                self._fail(command, "pibridge was restarted before it could answer. Ask again.")
        self._has_work.set()

    def _started_by(self, command: Open) -> Task | None:
        number = command.origin.group
        for task in (view.task for view in chats.tasks_of(number, self._chat.groups[number])):
            is_new = task.request.origin == command.origin and not task.run.before
            if is_new or (task.id == command.task and task.run.mark != command.run):
                return task
        return None

    def wait_for(self, origin: Origin, task: Task) -> None:
        self._records.waits_for(origin, task)
        self._has_work.set()

    def is_awaited(self, origin: Origin) -> bool:
        return any(command.origin == origin for command in self._open("waiting"))

    def refuse_past_the_limits(self, number: int) -> None:
        group = self._chat.groups[number]
        if self._records.today(number).tasks >= group.daily_tasks:
            limit = figures.count(group.daily_tasks, "task")
            raise Refused(f"This group has reached its limit of {limit} for today.")
        if why := self._over_its_cost(number):
            raise Refused(why)
        if sum(one.origin.group == number for one in self._open("waiting")) >= group.at_once:
            limit = figures.count(group.at_once, "task")
            raise Refused(f"This group has {limit} under way, which is its limit. Wait for one.")

    def _over_its_cost(self, group: int) -> str | None:
        limit = self._chat.groups[group].daily_cost
        if self._records.today(group).cost < limit:
            return None
        return f"This group has reached its limit of {figures.dollars(limit)} for today."

    async def follow(self) -> None:
        while await self._has_work.wait():
            async with self._errands.outlasting("follow the tasks"):
                await self.look()
                if self._open("waiting"):
                    await asyncio.to_thread(
                        sleep, lambda: self._waiters, _ROUND_SECONDS, _TICK_SECONDS
                    )
                else:
                    self._has_work.clear()

    async def look(self) -> None:
        async with self._looking:
            waiting = self._open("waiting")
            ids = list({command.task for command in waiting if command.task})
            views = {view.id: view for view in await asyncio.to_thread(reading.still_stored, ids)}
            self._waiters = [Waiter(views.values())]
            for command in waiting:
                view = views.get(command.task or "")
                if not view:
                    self._fail(command, f"{command.task} is no longer stored.")
                elif view.task.run.mark != command.run:
                    news = f"It is {view.task.status} now."
                    self._fail(
                        command, f"An owner has taken {view.id} over outside this chat. {news}"
                    )
                else:
                    self._records.has_cost(command.origin, view.usage.cost)
                    await (self._limit(command, view) if view.live else self._tell(command, view))

    async def _limit(self, command: Open, view: TaskView) -> None:
        """One that is running has a limit of its own, and what it has cost is not thrown away."""
        if view.task.status is Status.QUEUED and (why := self._over_its_cost(command.origin.group)):
            self._records.note(command.origin, [why])
            with suppress(PibridgeError):
                await asyncio.to_thread(control.cancel, view.id)

    async def _tell(self, command: Open, view: TaskView) -> None:
        task, group = view.task, command.origin.group
        self._errands.say(
            f"Group {group}: {task.id} is {task.status}. {one_line(task.reason, 300)}"
        )
        news = (view, command.notes.splitlines(), command.tree_before)
        try:
            said = await asyncio.to_thread(self._replies[group].result, *news)
        except Exception as bug:  # or this one would keep every later result from its group
            self._errands.report(bug)
            said = self._replies[group].saying(f"{task.id} is {task.status}.")
        went_well = task.status in _WENT_WELL and not task.run.refusal
        self._courier.answer(command.origin, said, went_well=went_well)

    def _fail(self, command: Open, why: str) -> None:
        said = self._replies[command.origin.group].saying(why)
        self._courier.answer(command.origin, said, went_well=False)

    def _open(self, state: str) -> list[Open]:
        """A group that has been taken out of the settings hears nothing more."""
        return [one for one in self._records.open(state) if one.origin.group in self._chat.groups]
