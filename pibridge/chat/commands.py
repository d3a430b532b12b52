"""The chat's commands: which events are commands, what each asks, and carrying them out.

`CommandHandler` decides who may give which, and within what limits.
"""

import asyncio
import re
import sqlite3
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Literal, NamedTuple, cast

from pibridge.chat import onebot
from pibridge.chat.attachments import AttachmentCollector
from pibridge.chat.background import BackgroundTasks
from pibridge.chat.onebot import Bot, Json, Message, MessagePart
from pibridge.chat.outbox import Outbox, ResultWatcher
from pibridge.chat.records import ChatRecords
from pibridge.chat.replies import DIFF_NAME, Replies
from pibridge.config.chat import Chat, ChatGroup
from pibridge.errors import PibridgeError, Refused, UsageError
from pibridge.model.request import ChatOrigin, Mode
from pibridge.model.task import Task
from pibridge.model.views import TaskView
from pibridge.report import formatting, next_step
from pibridge.supervisor import chat_requests, merge, steer_cancel, undo
from pibridge.supervisor.chat_requests import ChatRequest

Verb = Literal["ask", "do", "merge", "undo", "cancel", "diff", "status", "help"]

ABOUT_A_TASK = ("merge", "undo", "cancel", "diff")
USUAL_HISTORY, MOST_HISTORY = 20, 100
_HISTORY = r"--history(?:[= ]([0-9]{1,9}))?(?:\s+|$)"
_DO = r"do(?:[\s:\uff1a]+|(?=[\u4e00-\u9fff])|$)"  # Chinese needs no space after a word
_FULL_STOPS = ".?!\u3002\uff1f\uff01"

_MINUTE = 60

_NO_WORDS = "Say what this means for the repository."

Answer = list[MessagePart] | Task  # something to say now, or a run to wait for


class ChatCommand(NamedTuple):
    verb: Verb
    text: str = ""  # the question, the task, or the id
    history: int = 0  # how many recent messages the worker is to get


def addressed(message: Message, chat: Chat, bot: int | None) -> str | None:
    """The text after the command word, if the message starts with that."""
    is_mentioned = any(segment.get("qq") == str(bot) for segment in message.all("at"))
    if chat.require_mention and not is_mentioned and message.user != bot:
        return None
    pieces: list[str] = []
    for segment in message.segments:
        if segment.type == "text" and (pieces or segment.get("text").strip()):
            pieces.append(segment.get("text"))
        elif segment.type == "at" and pieces:
            is_ours = segment.get("qq") == str(bot)
            pieces.append(" " if is_ours else f" {segment.words}")
    word, rest = _first_word("".join(pieces))
    return rest if word == chat.command else None


def parse(text: str) -> ChatCommand:
    """A question may begin with any word, as in `help me find it` or `Do we retry?`."""
    word, rest = _first_word(text.rstrip(_FULL_STOPS))
    verb = cast(Verb, word.lower().removeprefix("--"))
    if verb in ("status", "help") and re.fullmatch(r"|t-[0-9a-f]+", rest):
        return ChatCommand(verb)
    if verb in ABOUT_A_TASK and re.fullmatch(r"(?is)[!-~]*|[tg]-[0-9a-f]+\b.*", rest):
        return ChatCommand(verb, rest)
    is_an_order = re.match(_DO, text)
    verb, rest = ("do", text[is_an_order.end() :]) if is_an_order else ("ask", text)
    if not (flag := re.match(_HISTORY, rest)):
        return ChatCommand(verb, rest)
    return ChatCommand(verb, rest[flag.end() :], min(int(flag[1] or USUAL_HISTORY), MOST_HISTORY))


def _first_word(text: str) -> tuple[str, str]:
    word, rest = [*text.split(maxsplit=1), "", ""][:2]
    return word, rest.strip()


class Invocation(NamedTuple):
    origin: ChatOrigin
    user: int
    message: Message
    command: ChatCommand
    group: ChatGroup
    is_by_an_owner: bool


def invocation_in(event: Json, chat: Chat, bot: int | None) -> Invocation | None:
    kind, message = event.get("post_type"), onebot.read_message(event)
    if kind not in ("message", "message_sent") or event.get("message_type") != "group":
        return None
    user = bot if kind == "message_sent" else message.user
    if not (user and message.id and message.group and message.group in chat.groups):
        return None
    if user == bot and not chat.own_account:
        return None
    if (text := addressed(message._replace(user=user), chat, bot)) is None:
        return None
    return Invocation(
        origin=ChatOrigin(message.group, message.id),
        user=user,
        message=message,
        command=parse(text),
        group=chat.groups[message.group],
        is_by_an_owner=user in chat.owners_of(message.group),
    )


class RateLimiter:
    def __init__(self, per_minute: int) -> None:
        self._served = defaultdict[int, deque[float]](lambda: deque(maxlen=per_minute))
        self._refused_at: dict[int, float] = {}

    def judge(self, call: Invocation) -> Literal["serve", "refuse", "ignore"]:
        """A person is refused once a minute at most: to answer a flood would flood the group."""
        if call.is_by_an_owner and call.command.verb in ABOUT_A_TASK:
            return "serve"
        now, served = time.monotonic(), self._served[call.user]
        if len(served) != served.maxlen or now - served[0] >= _MINUTE:
            served.append(now)
            return "serve"
        if call.user in self._refused_at and now - self._refused_at[call.user] < _MINUTE:
            return "ignore"
        self._refused_at[call.user] = now
        return "refuse"


class _Quoted(NamedTuple):
    """What the message that a command replies to is about."""

    task: str
    at: float  # when that was said


class CommandHandler:
    def __init__(
        self,
        chat: Chat,
        bot: Bot,
        records: ChatRecords,
        outbox: Outbox,
        results: ResultWatcher,
        replies: Mapping[int, Replies],
        background_tasks: BackgroundTasks,
    ) -> None:
        self._chat, self._bot, self._records, self._outbox = chat, bot, records, outbox
        self._results, self._replies, self._background_tasks = results, replies, background_tasks
        self._rate_limiter = RateLimiter(chat.per_minute)
        # A group's runs start one at a time, so that two cannot both take the last of a limit.
        self._starting = defaultdict[int, asyncio.Lock](asyncio.Lock)

    def hear(self, event: Json) -> None:
        """Whether to take a command is settled here, before anything else can happen."""
        try:
            if call := invocation_in(event, self._chat, self._bot.account):
                self._take(call)
        except sqlite3.Error as error:  # a command that is not on record could be repeated
            self._background_tasks.say(f"Cannot take a command just now: {error}")

    def _take(self, call: Invocation) -> None:
        if (
            self._records.knows(call.origin)
            or (verdict := self._rate_limiter.judge(call)) == "ignore"
        ):
            return
        self._records.take(call.origin)
        if verdict == "serve":
            self._background_tasks.start(self._serve(call))
        else:
            limit = formatting.count(self._chat.per_minute, "command")
            self._refuse(call, f"The limit is {limit} a minute for each person. Wait a minute.")

    async def _serve(self, call: Invocation) -> None:
        origin, outbox = call.origin, self._outbox
        reacted = self._background_tasks.start(
            outbox.at_best_effort(origin, MessagePart("reaction", onebot.RECEIVED))
        )
        try:
            answer = await self._carry_out(call)
        except (PibridgeError, OSError) as error:
            return self._refuse(call, str(error))
        except Exception as bug:
            self._background_tasks.report(bug)
            return self._refuse(call, "A bug in pibridge stopped that. Its terminal has more.")
        if isinstance(answer, list):
            self._log(call, "answered.")
            return outbox.answer(origin, answer, went_well=True)
        self._log(call, f"{answer.id} is {answer.status}.")
        if not await reacted and self._results.is_awaited(origin):
            await outbox.at_best_effort(origin, *self._saying(call, f"{answer.id} is under way."))

    async def _carry_out(self, call: Invocation) -> Answer:
        (verb, text, history), replies = call.command, self._replies[call.origin.group]
        if len(text) > (limit := self._chat.max_characters):
            raise UsageError(
                f"That is too long: the limit is {limit:,} characters. Send it as a file, and "
                "reply to that with your question."
            )
        if verb in ("do", *ABOUT_A_TASK) and not call.is_by_an_owner:
            raise Refused(f"Only owners can use `{self._chat.command} {verb}`.")
        if verb == "status":
            return replies.status(
                await asyncio.to_thread(chat_requests.tasks_of, call.origin.group, call.group)
            )
        if verb == "do" and not text:
            raise UsageError(f"Say what to change: `{self._chat.command} do TASK`.")
        collector = AttachmentCollector(self._bot, self._chat, call.origin.group, call.message)
        quoted = None if verb == "help" else await self._quoted(call, collector)
        if verb in ABOUT_A_TASK:
            return await self._act_on(call, await self._named(call, quoted))
        is_about_a_quote = call.message.quotes and not quoted
        if verb == "help" or not (text or history or collector.attached or is_about_a_quote):
            return replies.help()
        if quoted:
            task = (await self._find(call, quoted.task)).task
            if verb == "ask" or task.plan.mode == "implement":  # `do` on an answer is a new task
                return await self._follow_up(call, task, collector)
        return await self._start(call, "implement" if verb == "do" else "explore", collector)

    async def _quoted(self, call: Invocation, collector: AttachmentCollector) -> _Quoted | None:
        """Until a command has its result, a reply to the command itself stands for one to that."""
        if not call.message.quotes:
            return None
        origin = ChatOrigin(call.origin.group, call.message.quotes)
        if self._results.is_awaited(origin) and (task := self._records.task_of_command(origin)):
            return _Quoted(task, time.time())
        if found := self._records.result_in(origin):
            return _Quoted(*found)
        # The bot gives no message id for a file that it uploads.
        if (message := await collector.quoted()) and message.user == self._bot.account:
            for file in message.all("file"):
                if named := re.fullmatch(DIFF_NAME, file.get("name") or file.get("file")):
                    return _Quoted(named[1], (message.time or 0) + 1)
        return None

    async def _start(self, call: Invocation, mode: Mode, collector: AttachmentCollector) -> Task:
        self._results.refuse_past_the_limits(call.origin.group)
        asked = await self._asked(call, collector, with_quote=True)
        async with self._starting[call.origin.group]:
            self._results.refuse_past_the_limits(call.origin.group)
            task = await asyncio.to_thread(
                chat_requests.start, call.group, call.origin, mode, asked
            )
            self._results.wait_for(call.origin, task)
        return task

    async def _follow_up(
        self, call: Invocation, task: Task, collector: AttachmentCollector
    ) -> Answer:
        if task.plan.mode != "explore" and not call.is_by_an_owner:
            raise Refused(f"Only owners can go on with {task.id}, as it changes files.")
        asked = await self._asked(call, collector, with_quote=False)
        async with self._starting[call.origin.group]:
            seen = await self._settled(call, task.id)
            if not seen.live:
                self._results.refuse_past_the_limits(call.origin.group)
            task = await asyncio.to_thread(chat_requests.follow_up, call.group, seen, asked)
            if seen.live:
                said = f"{next_step.after_steering(task)} Its result will cover both."
                return self._saying(call, "\n".join([said, *collector.notes]))
            self._results.wait_for(call.origin, task)
        return task

    async def _act_on(self, call: Invocation, view: TaskView) -> Answer:
        verb = call.command.verb
        self._records.concerns(call.origin, view.task)
        if verb == "diff":
            return await asyncio.to_thread(self._replies[call.origin.group].diff, view)
        if verb == "cancel":
            if not view.live:
                raise Refused(f"{view.id} has ended already, as {view.task.status}.")
            stopped = (await asyncio.to_thread(steer_cancel.cancel, view.id)).members[0].task
            return self._saying(call, f"{stopped.id} is {stopped.status}.")
        async with self._starting[call.origin.group]:
            if (seen := await self._settled(call, view.id)).live:
                raise Refused(f"{seen.id} is still {seen.doing}. Wait for it to end.")
            act = merge.merge if verb == "merge" else undo.undo
            task = (await asyncio.to_thread(act, view.id)).members[0].task
            self._results.wait_for(call.origin, task)
        return task

    async def _settled(self, call: Invocation, task_id: str) -> Task:
        """The task, once the result of its last run is on its way: the next run replaces that."""
        task = (await self._find(call, task_id)).task
        await self._results.look()
        self._records.concerns(call.origin, task)
        return task

    async def _named(self, call: Invocation, quoted: _Quoted | None) -> TaskView:
        verb, written, _ = call.command
        if len(written.split()) == 1:
            return await self._find(call, written)
        if written or not quoted:
            raise UsageError(f"Give one id, and nothing else: `{self._chat.command} {verb} ID`.")
        task = (view := await self._find(call, quoted.task)).task
        if verb == "merge" and task.run.work and (task.run.ended or 0) > quoted.at:
            raise Refused(f"{task.id} has changed since that message. Read its diff again.")
        return view

    async def _find(self, call: Invocation, written: str) -> TaskView:
        return await asyncio.to_thread(chat_requests.find, call.origin.group, call.group, written)

    async def _asked(
        self, call: Invocation, collector: AttachmentCollector, *, with_quote: bool
    ) -> ChatRequest:
        material = await collector.gather(call.command.history, with_quote=with_quote)
        self._records.note(call.origin, collector.notes)
        return ChatRequest(call.command.text or _NO_WORDS, material, collector.pictures)

    def _refuse(self, call: Invocation, why: str) -> None:
        self._log(call, f"refused. {why}")
        self._outbox.answer(call.origin, self._saying(call, why), went_well=False)

    def _saying(self, call: Invocation, text: str) -> list[MessagePart]:
        return self._replies[call.origin.group].saying(text)

    def _log(self, call: Invocation, outcome: str) -> None:
        self._background_tasks.say(
            f"Group {call.origin.group}, user {call.user}: {call.command.verb}: {outcome}"
        )
