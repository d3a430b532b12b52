"""Carrying out the chat's commands: who may give which, within what limits, and what each does."""

import asyncio
import re
import sqlite3
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from pibridge.chat import door, parts
from pibridge.chat.bot import Bot
from pibridge.chat.commands import ABOUT_A_TASK
from pibridge.chat.courier import Courier
from pibridge.chat.door import Call
from pibridge.chat.errands import Errands
from pibridge.chat.material import Gatherer
from pibridge.chat.messages import Json
from pibridge.chat.parts import Part
from pibridge.chat.records import Records
from pibridge.chat.replies import DIFF_NAME, Replies
from pibridge.chat.results import Results
from pibridge.config.chat import Chat
from pibridge.errors import PibridgeError, Refused, UsageError
from pibridge.report import figures, steps
from pibridge.request import Mode, Origin
from pibridge.supervisor import chats, control, merging
from pibridge.supervisor.chats import Asked
from pibridge.task import Task
from pibridge.views import TaskView

_NO_WORDS = "Say what this means for the repository."

Answer = list[Part] | Task  # something to say now, or a run to wait for


class _Quoted(NamedTuple):
    """What the message that a command replies to is about."""

    task: str
    at: float  # when that was said


class Desk:
    def __init__(
        self,
        chat: Chat,
        bot: Bot,
        records: Records,
        courier: Courier,
        results: Results,
        replies: Mapping[int, Replies],
        errands: Errands,
    ) -> None:
        self._chat, self._bot, self._records, self._courier = chat, bot, records, courier
        self._results, self._replies, self._errands = results, replies, errands
        self._pace = door.Pace(chat.per_minute)
        # A group's runs start one at a time, so that two cannot both take the last of a limit.
        self._starting = defaultdict[int, asyncio.Lock](asyncio.Lock)

    def hear(self, event: Json) -> None:
        """Whether to take a command is settled here, before anything else can happen."""
        try:
            if call := door.call_in(event, self._chat, self._bot.account):
                self._take(call)
        except sqlite3.Error as error:  # a command that is not on record could be repeated
            self._errands.say(f"Cannot take a command just now: {error}")

    def _take(self, call: Call) -> None:
        if self._records.knows(call.origin) or (verdict := self._pace.judge(call)) == "ignore":
            return
        self._records.take(call.origin)
        if verdict == "serve":
            self._errands.start(self._serve(call))
        else:
            limit = figures.count(self._chat.per_minute, "command")
            self._refuse(call, f"The limit is {limit} a minute for each person. Wait a minute.")

    async def _serve(self, call: Call) -> None:
        origin, courier = call.origin, self._courier
        reacted = self._errands.start(
            courier.at_best_effort(origin, Part("reaction", parts.RECEIVED))
        )
        try:
            answer = await self._carry_out(call)
        except (PibridgeError, OSError) as error:
            return self._refuse(call, str(error))
        except Exception as bug:
            self._errands.report(bug)
            return self._refuse(call, "A bug in pibridge stopped that. Its terminal has more.")
        if isinstance(answer, list):
            self._log(call, "answered.")
            return courier.answer(origin, answer, went_well=True)
        self._log(call, f"{answer.id} is {answer.status}.")
        if not await reacted and self._results.is_awaited(origin):
            await courier.at_best_effort(origin, *self._saying(call, f"{answer.id} is under way."))

    async def _carry_out(self, call: Call) -> Answer:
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
                await asyncio.to_thread(chats.tasks_of, call.origin.group, call.group)
            )
        if verb == "do" and not text:
            raise UsageError(f"Say what to change: `{self._chat.command} do TASK`.")
        gatherer = Gatherer(self._bot, self._chat, call.origin.group, call.message)
        quoted = None if verb == "help" else await self._quoted(call, gatherer)
        if verb in ABOUT_A_TASK:
            return await self._act_on(call, await self._named(call, quoted))
        is_about_a_quote = call.message.quotes and not quoted
        if verb == "help" or not (text or history or gatherer.attached or is_about_a_quote):
            return replies.help()
        if quoted:
            task = (await self._find(call, quoted.task)).task
            if verb == "ask" or task.plan.mode == "implement":  # `do` on an answer is a new task
                return await self._follow_up(call, task, gatherer)
        return await self._start(call, "implement" if verb == "do" else "explore", gatherer)

    async def _quoted(self, call: Call, gatherer: Gatherer) -> _Quoted | None:
        """Until a command has its result, a reply to the command itself stands for one to that."""
        if not call.message.quotes:
            return None
        origin = Origin(call.origin.group, call.message.quotes)
        if self._results.is_awaited(origin) and (task := self._records.task_of_command(origin)):
            return _Quoted(task, time.time())
        if found := self._records.result_in(origin):
            return _Quoted(*found)
        # The bot gives no message id for a file that it uploads.
        if (message := await gatherer.quoted()) and message.user == self._bot.account:
            for file in message.all("file"):
                if named := re.fullmatch(DIFF_NAME, file.get("name") or file.get("file")):
                    return _Quoted(named[1], (message.time or 0) + 1)
        return None

    async def _start(self, call: Call, mode: Mode, gatherer: Gatherer) -> Task:
        self._results.refuse_past_the_limits(call.origin.group)
        asked = await self._asked(call, gatherer, with_quote=True)
        async with self._starting[call.origin.group]:
            self._results.refuse_past_the_limits(call.origin.group)
            task = await asyncio.to_thread(chats.start, call.group, call.origin, mode, asked)
            self._results.wait_for(call.origin, task)
        return task

    async def _follow_up(self, call: Call, task: Task, gatherer: Gatherer) -> Answer:
        if task.plan.mode != "explore" and not call.is_by_an_owner:
            raise Refused(f"Only owners can go on with {task.id}, as it changes files.")
        asked = await self._asked(call, gatherer, with_quote=False)
        async with self._starting[call.origin.group]:
            seen = await self._settled(call, task.id)
            if not seen.live:
                self._results.refuse_past_the_limits(call.origin.group)
            task = await asyncio.to_thread(chats.follow_up, call.group, seen, asked)
            if seen.live:
                said = f"{steps.steered(task)} Its result will cover both."
                return self._saying(call, "\n".join([said, *gatherer.notes]))
            self._results.wait_for(call.origin, task)
        return task

    async def _act_on(self, call: Call, view: TaskView) -> Answer:
        verb = call.command.verb
        self._records.concerns(call.origin, view.task)
        if verb == "diff":
            return await asyncio.to_thread(self._replies[call.origin.group].diff, view)
        if verb == "cancel":
            if not view.live:
                raise Refused(f"{view.id} has ended already, as {view.task.status}.")
            stopped = (await asyncio.to_thread(control.cancel, view.id)).members[0].task
            return self._saying(call, f"{stopped.id} is {stopped.status}.")
        async with self._starting[call.origin.group]:
            if (seen := await self._settled(call, view.id)).live:
                raise Refused(f"{seen.id} is still {seen.status}. Wait for it to end.")
            act = merging.merge if verb == "merge" else merging.undo
            task = (await asyncio.to_thread(act, view.id)).members[0].task
            self._results.wait_for(call.origin, task)
        return task

    async def _settled(self, call: Call, task_id: str) -> Task:
        """The task, once the result of its last run is on its way: the next run replaces that."""
        task = (await self._find(call, task_id)).task
        await self._results.look()
        self._records.concerns(call.origin, task)
        return task

    async def _named(self, call: Call, quoted: _Quoted | None) -> TaskView:
        verb, written, _ = call.command
        if len(written.split()) == 1:
            return await self._find(call, written)
        if written or not quoted:
            raise UsageError(f"Give one id, and nothing else: `{self._chat.command} {verb} ID`.")
        task = (view := await self._find(call, quoted.task)).task
        if verb == "merge" and task.run.work and (task.run.ended or 0) > quoted.at:
            raise Refused(f"{task.id} has changed since that message. Read its diff again.")
        return view

    async def _find(self, call: Call, written: str) -> TaskView:
        return await asyncio.to_thread(chats.find, call.origin.group, call.group, written)

    async def _asked(self, call: Call, gatherer: Gatherer, *, with_quote: bool) -> Asked:
        material = await gatherer.gather(call.command.history, with_quote=with_quote)
        self._records.note(call.origin, gatherer.notes)
        return Asked(call.command.text or _NO_WORDS, material, gatherer.pictures)

    def _refuse(self, call: Call, why: str) -> None:
        self._log(call, f"refused. {why}")
        self._courier.answer(call.origin, self._saying(call, why), went_well=False)

    def _saying(self, call: Call, text: str) -> list[Part]:
        return self._replies[call.origin.group].saying(text)

    def _log(self, call: Call, outcome: str) -> None:
        self._errands.say(
            f"Group {call.origin.group}, user {call.user}: {call.command.verb}: {outcome}"
        )
