"""Getting each answer to its group, once.

`ResultWatcher` follows the tasks that commands wait for, counts their cost, and answers as they
end.

An answer is stored before it is sent, and each of its parts is struck off when the bot confirms it.
OneBot cannot say whether an unconfirmed message went out, so the group's history is searched for it
before it is sent again. Where the bot has no history, it may come twice, and is not lost.
"""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from pibridge.chat import attachments, onebot
from pibridge.chat.background import BackgroundTasks
from pibridge.chat.onebot import (
    Bot,
    BotError,
    Disconnected,
    Json,
    Message,
    MessagePart,
    Unsupported,
)
from pibridge.chat.records import ChatRecords, OpenCommand, PendingPart
from pibridge.chat.replies import Replies
from pibridge.config.chat import Chat
from pibridge.errors import PibridgeError, Refused
from pibridge.model.request import ChatOrigin
from pibridge.model.status import SUCCESS, Status
from pibridge.model.task import Task
from pibridge.model.views import TaskView
from pibridge.report import formatting
from pibridge.supervisor import chat_requests, queries, steer_cancel
from pibridge.supervisor.waiting import AwaitedTasks, sleep
from pibridge.system.text import one_line

_TRIES_OF_TEXT, _TRIES_OF_OTHERS = 150, 2  # the first lasts a day, as while the bot is muted
_LONGEST_PAUSE, _UPLOAD_SECONDS = 600, 120
_LOOKS_BACK, _CLOCKS_DIFFER_BY, _PAUSES_FOR_HISTORY = 100, 300, (0, 1, 4)

_ROUND_SECONDS, _TICK_SECONDS = 0.25, 0.125
_WENT_WELL = SUCCESS | {Status.UNDONE, Status.NEEDS_INPUT}


class Outbox:
    def __init__(
        self, bot: Bot, records: ChatRecords, background_tasks: BackgroundTasks, command: str
    ) -> None:
        self._bot, self._records, self._background_tasks, self._command = (
            bot,
            records,
            background_tasks,
            command,
        )

    def answer(self, origin: ChatOrigin, said: Sequence[MessagePart], *, went_well: bool) -> None:
        reaction = MessagePart("reaction", onebot.ANSWERED if went_well else onebot.FAILED)
        self._records.answer(origin, [*said, reaction])
        self.deliver(origin)

    def deliver(self, origin: ChatOrigin) -> None:
        self._background_tasks.start(self._deliver(origin))

    async def at_best_effort(self, origin: ChatOrigin, part: MessagePart) -> bool:
        """For what is of no use later. Returns whether the bot took it."""
        try:
            self._records.was_sent(origin, await self._send(origin, part))
        except BotError:
            return False
        return True

    async def _deliver(self, origin: ChatOrigin) -> None:
        while True:
            await self._bot.connected()
            async with self._background_tasks.outlasting("deliver an answer"):
                if not (due := self._records.next_part(origin)):
                    return
                try:
                    await self._try(due)
                except BotError as error:
                    await self._after_a_failure(due, error)

    async def _after_a_failure(self, due: PendingPart, error: BotError) -> None:
        if isinstance(error, Unsupported) and due.part.kind != "text":
            return self._records.done_with(due, instead=onebot.instead_of(due.part))
        if due.part.kind != "reaction":
            self._background_tasks.say(f"Could not send to group {due.origin.group} yet: {error}.")
        pause = 1 if isinstance(error, Disconnected) else 2**due.tries
        await asyncio.sleep(min(pause, _LONGEST_PAUSE))

    async def _try(self, due: PendingPart) -> None:
        part = due.part
        if due.tries and part.kind != "reaction" and (found := await self._in_history(due)):
            self._records.done_with(due, _upload_key(part) if part.kind == "file" else found.id)
        elif due.tries >= (_TRIES_OF_TEXT if part.kind == "text" else _TRIES_OF_OTHERS):
            self._records.done_with(due, instead=onebot.instead_of(part))
        else:
            self._records.will_try(due)
            # The message that it would quote may have been recalled.
            part = replace(part, quotes=False) if due.tries >= _TRIES_OF_OTHERS else part
            self._records.done_with(due, await self._send(due.origin, part))

    async def _send(self, origin: ChatOrigin, part: MessagePart) -> str:
        """Returns the new message's id, if there is one. Words go only in `text` segments."""
        call, group = self._bot.call, origin.group
        match part.kind:
            case "reaction":
                message_id = onebot.as_given(origin.message)
                await call("set_msg_emoji_like", message_id=message_id, emoji_id=int(part.text))
                return ""
            case "file":
                upload = {"group_id": group, "file": onebot.encoded_part(part), "name": part.text}
                await call("upload_group_file", _UPLOAD_SECONDS, **upload)
                return _upload_key(part)
            case "image":
                image = [_segment("image", file=onebot.encoded_part(part))]
                asked = call("send_group_msg", _UPLOAD_SECONDS, group_id=group, message=image)
            case "forward":
                nodes = list(map(self._node, onebot.forward_nodes(part.text)))
                asked = call("send_group_forward_msg", group_id=group, messages=nodes)
            case "text":
                quote = [_segment("reply", id=origin.message)] * part.quotes
                words = _segment("text", text=self._spelled(part.text))
                asked = call("send_group_msg", group_id=group, message=[*quote, words])
        return onebot.text_of((await asked).get("message_id"))

    def _node(self, text: str) -> Json:
        content = [_segment("text", text=text)]
        return _segment(
            "node", user_id=str(self._bot.account), nickname="pibridge", content=content
        )

    def _spelled(self, text: str) -> str:
        """Never as a command: its event may come back before we know its id."""
        return f"> {text}" if text.lstrip().startswith(self._command) else text

    async def _in_history(self, due: PendingPart) -> Message | None:
        """A bot that has only just connected may need a moment before it can tell."""
        for pause in _PAUSES_FOR_HISTORY:
            await asyncio.sleep(pause)
            try:
                return await self._search(due)
            except Disconnected:
                raise
            except Unsupported:
                break
            except BotError:
                continue
        return None

    async def _search(self, due: PendingPart) -> Message | None:
        """Of two uploads with one name, the history cannot tell which it has."""
        group, since = due.origin.group, (due.first_try or 0) - _CLOCKS_DIFFER_BY
        history = await self._bot.call("get_group_msg_history", group_id=group, count=_LOOKS_BACK)
        for one in onebot.listed_in(history):
            is_recent = one.user == self._bot.account and (one.time or since) >= since
            key = _upload_key(due.part) if due.part.kind == "file" else one.id
            if (
                is_recent
                and not self._records.knows(ChatOrigin(group, key))
                and await self._is(one, due)
            ):
                return one
        return None

    async def _is(self, message: Message, due: PendingPart) -> bool:
        part = due.part
        if part.kind == "text":
            is_to_it = message.quotes in (None, due.origin.message)
            return is_to_it and _is_same(message.text, self._spelled(part.text))
        for segment in message.all(part.kind):
            if part.kind == "forward":
                nodes = await attachments.forwarded(self._bot, segment)
                return _is_same("".join(node.text for node in nodes), part.text)
            return part.kind == "image" or part.text in (segment.get("file"), segment.get("name"))
        return False


def _is_same(one: str, other: str) -> bool:
    """QQ may trim and change white space."""
    return "".join(one.split()) == "".join(other.split())


def _upload_key(part: MessagePart) -> str:
    """It stands for the message id, which the bot does not give for an upload."""
    return f"file {part.text}"


def _segment(type: str, **data: object) -> Json:
    return {"type": type, "data": data}


class ResultWatcher:
    def __init__(
        self,
        chat: Chat,
        records: ChatRecords,
        outbox: Outbox,
        replies: Mapping[int, Replies],
        background_tasks: BackgroundTasks,
    ) -> None:
        self._chat, self._records, self._outbox = chat, records, outbox
        self._replies, self._background_tasks = replies, background_tasks
        self._looking, self._has_work = asyncio.Lock(), asyncio.Event()
        self._waiters: list[AwaitedTasks] = []

    def pick_up(self) -> None:
        """Go on from where the last process stopped. None of its commands is carried out again."""
        for origin in self._records.undelivered():
            if origin.group in self._chat.groups:
                self._outbox.deliver(origin)
        for command in self._open("taken"):
            task = self._started_by(command)
            if task and not self._records.has_waited_for(task.run.mark):
                self._records.waits_for(command.origin, task)
            else:
                self._fail(command, "pibridge was restarted before it could answer. Ask again.")
        self._has_work.set()

    def _started_by(self, command: OpenCommand) -> Task | None:
        number = command.origin.group
        for task in (
            view.task for view in chat_requests.tasks_of(number, self._chat.groups[number])
        ):
            is_new = task.request.origin == command.origin and not task.run.before
            if is_new or (task.id == command.task and task.run.mark != command.run):
                return task
        return None

    def wait_for(self, origin: ChatOrigin, task: Task) -> None:
        self._records.waits_for(origin, task)
        self._has_work.set()

    def is_awaited(self, origin: ChatOrigin) -> bool:
        return any(command.origin == origin for command in self._open("waiting"))

    def refuse_past_the_limits(self, number: int) -> None:
        group = self._chat.groups[number]
        if self._records.today(number).tasks >= group.daily_tasks:
            limit = formatting.count(group.daily_tasks, "task")
            raise Refused(f"This group has reached its limit of {limit} for today.")
        if why := self._over_its_cost(number):
            raise Refused(why)
        if sum(one.origin.group == number for one in self._open("waiting")) >= group.at_once:
            limit = formatting.count(group.at_once, "task")
            raise Refused(f"This group has {limit} under way, which is its limit. Wait for one.")

    def _over_its_cost(self, group: int) -> str | None:
        limit = self._chat.groups[group].daily_cost
        if self._records.today(group).cost < limit:
            return None
        return f"This group has reached its limit of {formatting.dollars(limit)} for today."

    async def follow(self) -> None:
        while await self._has_work.wait():
            async with self._background_tasks.outlasting("follow the tasks"):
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
            views = {view.id: view for view in await asyncio.to_thread(queries.still_stored, ids)}
            self._waiters = [AwaitedTasks(views.values())]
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

    async def _limit(self, command: OpenCommand, view: TaskView) -> None:
        """One that is running has a limit of its own, and what it has cost is not thrown away."""
        if view.task.status is Status.QUEUED and (why := self._over_its_cost(command.origin.group)):
            self._records.note(command.origin, [why])
            with suppress(PibridgeError):
                await asyncio.to_thread(steer_cancel.cancel, view.id)

    async def _tell(self, command: OpenCommand, view: TaskView) -> None:
        task, group = view.task, command.origin.group
        self._background_tasks.say(
            f"Group {group}: {task.id} is {task.status}. {one_line(task.shown_reason, 300)}"
        )
        news = (view, command.notes.splitlines(), command.tree_before)
        try:
            said = await asyncio.to_thread(self._replies[group].result, *news)
        except Exception as bug:  # or this one would keep every later result from its group
            self._background_tasks.report(bug)
            said = self._replies[group].saying(f"{task.id} is {task.status}.")
        went_well = task.status in _WENT_WELL and not task.run.refusal
        self._outbox.answer(command.origin, said, went_well=went_well)

    def _fail(self, command: OpenCommand, why: str) -> None:
        said = self._replies[command.origin.group].saying(why)
        self._outbox.answer(command.origin, said, went_well=False)

    def _open(self, state: str) -> list[OpenCommand]:
        """A group that has been taken out of the settings hears nothing more."""
        return [one for one in self._records.open(state) if one.origin.group in self._chat.groups]
