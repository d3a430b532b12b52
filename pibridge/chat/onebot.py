"""OneBot 11: the bot's connections, the messages that come, and the parts that go out.

`Bot` lets the bot in, hears its events, and asks it for actions. The shapes of messages differ from
bot to bot, so nothing here trusts a type. A part that the bot will not take has a stand-in.
"""

import asyncio
import base64
import hmac
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any, Literal, NamedTuple

from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from pibridge.config.chat import PATH
from pibridge.model import Value
from pibridge.system.text import one_line

Json = Mapping[str, Any]

_CODE = r"\[CQ:([\w.-]+)((?:,[^\[\]]*)?)\]"
_ESCAPES = {"&#91;": "[", "&#93;": "]", "&#44;": ",", "&amp;": "&"}

RECEIVED, ANSWERED, FAILED = "38", "148", "10060"
FOLDED_FROM, NODE_CHARACTERS, MOST_NODES = 600, 400, 100
PLAIN_CHARACTERS, MOST_PLAIN = 3000, 10

LARGEST_FRAME = 32_000_000
ANSWER_SECONDS = 30.0
_BAD_PARAMETERS, _UNKNOWN_ACTION = 1400, 1404


class Segment(NamedTuple):
    type: str
    data: Json

    def get(self, key: str) -> str:
        return text_of(self.data.get(key))

    @property
    def words(self) -> str:
        """As a worker reads it, without any content that would have to be fetched."""
        if self.type == "at":
            return f"@{self.get('name') or self.get('qq')}"
        return {"text": self.get("text"), "reply": ""}.get(self.type, f"[{self.type[:20]}]")


class Message(NamedTuple):
    id: str
    group: int | None
    user: int | None
    name: str
    time: int | None
    segments: tuple[Segment, ...]

    def all(self, type: str) -> list[Segment]:
        return [segment for segment in self.segments if segment.type == type]

    @property
    def text(self) -> str:
        return "".join(segment.get("text") for segment in self.all("text"))

    @property
    def quotes(self) -> str | None:
        return next((segment.get("id") for segment in self.all("reply")), None)


def text_of(value: object) -> str:
    """Half an emoji, as a bot leaves when it cuts a name short, can be neither stored nor sent."""
    if isinstance(value, bool) or not isinstance(value, str | int):
        return ""
    return str(value).encode(errors="replace").decode().replace("\0", "")


def number_of(value: object) -> int | None:
    return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text := text_of(value)) else None


def table_of(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_given(message_id: str) -> int | str:
    """Segments carry an id as a string, and actions want the number."""
    number = number_of(message_id)
    return message_id if number is None else number


def read_message(value: object) -> Message:
    """An event, the answer to `get_msg`, an entry of the history, or a node of a forward."""
    fields = table_of(value)
    if fields.get("type") == "node":
        fields = table_of(fields.get("data"))
    sender = table_of(fields.get("sender"))
    user = number_of(fields.get("user_id")) or number_of(sender.get("user_id"))
    names = (sender.get("card"), sender.get("nickname"), fields.get("nickname"), user)
    return Message(
        id=text_of(fields.get("message_id"))[:100],
        group=number_of(fields.get("group_id")),
        user=user,
        name=one_line(next(filter(None, map(text_of, names)), "someone"), 40),
        time=number_of(fields.get("time")),
        segments=tuple(_segments(fields.get("message") or fields.get("content"))),
    )


def listed_in(answer: Json) -> list[Message]:
    """The specification calls the nodes of a forward `message`, and LLBot `messages`."""
    found = answer.get("messages") or answer.get("message")
    return list(map(read_message, found)) if isinstance(found, list) else []


def _segments(content: object) -> Iterator[Segment]:
    if isinstance(content, str):
        yield from _from_codes(content)
        return
    for one in map(table_of, content if isinstance(content, list) else [content]):
        if type := text_of(one.get("type")):
            yield Segment(type, table_of(one.get("data")))


def _from_codes(text: str) -> Iterator[Segment]:
    pieces = re.split(_CODE, text)
    for at in range(0, len(pieces), 3):
        if pieces[at]:
            yield Segment("text", {"text": _unescaped(pieces[at])})
        if at + 1 < len(pieces):
            pairs = (pair.partition("=") for pair in pieces[at + 2].split(",")[1:])
            yield Segment(pieces[at + 1], {key: _unescaped(value) for key, _, value in pairs})


def _unescaped(text: str) -> str:
    return re.sub("|".join(_ESCAPES), lambda found: _ESCAPES[found[0]], text)


class MessagePart(Value):
    kind: Literal["text", "forward", "image", "file", "reaction"]
    text: str  # for an image or a file, its name; for a reaction, the emoji
    content: bytes = b""
    is_readable: bool = False  # a file that could be shown as text
    quotes: bool = False


def text_parts(first: str, body: str = "", last: str = "") -> list[MessagePart]:
    """A forward cannot quote, so the lines around a long body go ahead of it in a message."""
    if len(body) <= FOLDED_FROM:
        return [MessagePart("text", "\n".join(filter(None, [first, body, last])), quotes=True)]
    around = "\n".join(filter(None, [first, last]))
    return [MessagePart("text", around, quotes=True), MessagePart("forward", body)]


def instead_of(part: MessagePart) -> list[MessagePart]:
    if part.kind == "image":
        return [MessagePart("file", part.text, part.content)]
    if part.kind == "file" and part.is_readable:
        return [MessagePart("forward", f"{part.text}:\n{part.content.decode()}")]
    if part.kind == "file":
        return [MessagePart("text", f"The bot could not send {part.text}.", quotes=True)]
    if part.kind != "forward":
        return []
    pieces = list(split_text(part.text, PLAIN_CHARACTERS))
    if len(pieces) > MOST_PLAIN:
        pieces[MOST_PLAIN:] = ["Cut short. An owner has the rest on their machine."]
    return [MessagePart("text", piece, quotes=not at) for at, piece in enumerate(pieces)]


def forward_nodes(text: str) -> list[str]:
    """A piece is over half as long as it may be, so there are never too many."""
    return list(split_text(text, max(NODE_CHARACTERS, 2 * len(text) // (MOST_NODES - 1) + 1)))


def split_text(text: str, size: int) -> Iterator[str]:
    """Into pieces that make up the text, and end with a line or a word where one is near."""
    start = 0
    while start < len(text):
        end = start + size
        if end < len(text):
            breaks = (text.rfind(sign, start + size // 2, end) + 1 for sign in "\n。 ")
            end = next(filter(None, breaks), end)
        yield text[start:end]
        start = end


def encoded_part(part: MessagePart) -> str:
    """The bot may be on another machine."""
    return f"base64://{base64.b64encode(part.content).decode()}"


class BotError(Exception):
    """An action has failed, or went unanswered. It may have been carried out all the same."""


class Unsupported(BotError):
    """The bot lacks the action, or does not take it in this form."""


class Disconnected(BotError):
    """There is no connection, or it dropped before the answer came."""


class Bot:
    """One account. It may have a socket for events and another for actions."""

    def __init__(self, token: str, say: Callable[[str], None]) -> None:
        self._token, self._say = token.encode(), say
        self.on_event: Callable[[Json], None] = lambda event: None
        self.account: int | None = None
        self._for_actions: list[ServerConnection] = []  # the newest last
        self._is_connected = asyncio.Event()
        self._echoes = map(str, itertools.count(1))
        self._asked: dict[str, tuple[ServerConnection, asyncio.Future[Json]]] = {}
        self._last_refusal = ""

    def admit(self, connection: ServerConnection, request: Request) -> Response | None:
        given = [one.partition(" ")[2].strip() for one in request.headers.get_all("Authorization")]
        account = number_of("".join(request.headers.get_all("X-Self-ID")))
        if not any(hmac.compare_digest(one.encode(errors="replace"), self._token) for one in given):
            status, why = HTTPStatus.UNAUTHORIZED, "The token is wrong."
        elif request.path.partition("?")[0].rstrip("/") != PATH:
            status, why = HTTPStatus.NOT_FOUND, f"The path is {PATH}."
        elif self._for_actions and account and self.account not in (None, account):
            status, why = HTTPStatus.CONFLICT, "Another account is connected."
        else:
            self.account, self._last_refusal = account or self.account, ""
            return None
        if why != self._last_refusal:  # a bot tries again every few seconds
            self._say(f"Refused a connection. {why}")
        self._last_refusal = why
        return connection.respond(status, f"{why}\n")

    async def attend(self, connection: ServerConnection) -> None:
        assert connection.request
        if "".join(connection.request.headers.get_all("X-Client-Role")).lower() != "event":
            self._for_actions.append(connection)
            self._is_connected.set()
        self._say("The bot has connected.")
        try:
            with suppress(ConnectionClosed):
                async for frame in connection:
                    self._take(frame)
        finally:
            self._part_with(connection)

    async def connected(self) -> None:
        while not self._for_actions:
            await self._is_connected.wait()

    async def call(self, action: str, seconds: float = ANSWER_SECONDS, **params: object) -> Json:
        """Returns the answer's data. Answers come in any order."""
        echo, answer = next(self._echoes), asyncio.Future[Json]()
        frame = json.dumps({"action": action, "params": params, "echo": echo}, ensure_ascii=False)
        try:
            async with asyncio.timeout(seconds):
                await self.connected()
                self._asked[echo] = (connection := self._for_actions[-1]), answer
                await connection.send(frame)
                got = await answer
        except ConnectionClosed:
            raise Disconnected("the connection dropped") from None
        except TimeoutError:
            kind = BotError if self._for_actions else Disconnected
            raise kind(f"the bot did not answer within {seconds:g} s") from None
        finally:
            self._asked.pop(echo, None)
        return _data_of(got)

    def _take(self, frame: str | bytes) -> None:
        try:
            fields = table_of(json.loads(frame))
        except (ValueError, RecursionError):
            return
        if "post_type" in fields:
            self.account = self.account or number_of(fields.get("self_id"))
            self.on_event(fields)
        elif (asked := self._asked.get(text_of(fields.get("echo")))) and not asked[1].done():
            asked[1].set_result(fields)

    def _part_with(self, connection: ServerConnection) -> None:
        self._say("The bot has disconnected.")
        self._for_actions = [one for one in self._for_actions if one is not connection]
        if not self._for_actions:
            self._is_connected.clear()
        for sent_on, answer in self._asked.values():
            if sent_on is connection and not answer.done():
                answer.set_result({})


def _data_of(answer: Json) -> Json:
    if not answer:
        raise Disconnected("the connection dropped")
    code = number_of(answer.get("retcode"))
    if code == 0 or answer.get("status") in ("ok", "async"):
        return table_of(answer.get("data"))
    said = one_line(text_of(answer.get("wording")) or text_of(answer.get("message")), 200)
    kind = Unsupported if code in (_BAD_PARAMETERS, _UNKNOWN_ACTION) else BotError
    raise kind(f"the bot answered {code} {said}".strip())
