"""Gathering what came with a command: a quoted message, forwards, history and attachments.

An attachment's address comes from the chat, so it could name anything.
"""

import asyncio
import base64
import http.client
import re
import string
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import closing, suppress
from fnmatch import fnmatchcase
from urllib.parse import quote, urljoin, urlsplit

from pibridge.chat import onebot
from pibridge.chat.onebot import Bot, BotError, Message, Segment, text_of
from pibridge.config import parsing
from pibridge.config.chat import Chat, endpoint
from pibridge.pi import images
from pibridge.system.text import head, one_line, tail

MOST_ATTACHMENTS, LARGEST_IMAGE, LARGEST_TEXT = 8, 5_000_000, 100_000
MOST_FORWARDS, MOST_NODES = 10, 100
WORDS_CHARACTERS, ALL_CHARACTERS = 30_000, 200_000
_ATTACHED = ("image", "file", "forward")

_SECONDS, _MOST_REDIRECTS = 30, 3
_REDIRECTS = (301, 302, 303, 307, 308)


class AttachmentCollector:
    """For one command. What cannot be had is left out, and `notes` tells the asker so."""

    def __init__(self, bot: Bot, chat: Chat, group: int, message: Message) -> None:
        self._bot, self._chat, self._group, self._message = bot, chat, group, message
        self.attached = [one for one in message.segments if one.type in _ATTACHED]
        self.pictures: list[bytes] = []
        self.notes: list[str] = []
        self._files: list[str] = []
        self._quoted: Message | str | None = None  # a string says why it cannot be had
        self._attachments = self._forwards = 0

    async def quoted(self) -> Message | None:
        if self._quoted is None and self._message.quotes:
            self._quoted = await self._fetch_quoted(self._message.quotes)
        return self._quoted if isinstance(self._quoted, Message) else None

    async def gather(self, history: int, *, with_quote: bool) -> str:
        attached = [await self._shown(one) for one in self.attached]
        sections = {
            "The message that it quotes": await self._quote() if with_quote else "",
            "Attached to it": "\n".join(attached),
            "The group's recent messages": await self._history(history) if history else "",
        }
        words = [
            f"{title}:\n{self._within_limit(text)}" for title, text in sections.items() if text
        ]
        return self._within_limit("\n\n".join([*words, *self._files]), ALL_CHARACTERS)

    def _within_limit(
        self, text: str, limit: int = WORDS_CHARACTERS, cut: Callable[[str, int], str] = head
    ) -> str:
        if len(text) > limit:
            self._note(f"What came with the message was cut at {limit:,} characters.")
        return cut(text, limit)

    def _note(self, note: str) -> None:
        self.notes += [note] * (note not in self.notes)

    def _left_out(self, what: str, why: object) -> str:
        self._note(f"{what[0].upper()}{what[1:]} was left out: {why}.")
        return f"[{what}, left out: {why}]"

    async def _fetch_quoted(self, message_id: str) -> Message | str:
        try:
            answer = await self._bot.call("get_msg", message_id=onebot.as_given(message_id))
        except BotError as error:
            return str(error)
        quoted = onebot.read_message(answer)
        is_ours = answer.get("message_type") != "private" and quoted.group in (None, self._group)
        return quoted if is_ours else "it is not from this group"

    async def _quote(self) -> str:
        if quoted := await self.quoted():
            return await self._said([quoted])
        return self._left_out("the quoted message", self._quoted) if self._quoted else ""

    async def _history(self, count: int) -> str:
        """Words only: its attachments were not meant for the worker."""
        try:
            asked = self._bot.call("get_group_msg_history", group_id=self._group, count=count + 1)
            found = [one for one in onebot.listed_in(await asked) if one.id != self._message.id]
        except BotError as error:
            return self._left_out("the history", error)
        recent = sorted(found, key=lambda one: one.time or 0)[-count:]
        lines = (f"{one.name}: {''.join(s.words for s in one.segments)}" for one in recent)
        return self._within_limit("\n".join(lines), cut=tail)

    async def _said(self, some: Iterable[Message]) -> str:
        lines = []
        for one in some:
            shown = [await self._shown(segment) for segment in one.segments]
            lines.append(f"{one.name}: {''.join(shown)}")
        return "\n".join(lines)

    async def _shown(self, segment: Segment) -> str:
        if segment.type == "forward":
            return await self._forward(segment)
        return await self._attachment(segment) if segment.type in _ATTACHED else segment.words

    async def _forward(self, segment: Segment) -> str:
        self._forwards += 1
        if self._forwards > MOST_FORWARDS:
            return self._left_out("a forward", f"{MOST_FORWARDS} is the most")
        try:
            nodes = await forwarded(self._bot, segment)
        except BotError as error:
            return self._left_out("a forward", error)
        if len(nodes) > MOST_NODES:
            self._left_out("the end of a forward", f"{MOST_NODES} messages is the most")
        return f"[forwarded:\n{await self._said(nodes[:MOST_NODES])}\n]"

    async def _attachment(self, segment: Segment) -> str:
        name = one_line(segment.get("name") or segment.get("file"), 80)
        what = "an image" if segment.type == "image" else f"the file {name}"
        self._attachments += 1
        if self._attachments > MOST_ATTACHMENTS:
            return self._left_out("an attachment", f"{MOST_ATTACHMENTS} is the most")
        is_picture = segment.type == "image" or images.is_named_like_one(name)
        try:
            content = await self._content(segment, LARGEST_IMAGE if is_picture else LARGEST_TEXT)
        except NotFetched as why:
            return self._left_out(what, why)
        if images.kind(content):
            self.pictures.append(content)
            return images.mark(content)
        if is_picture:
            return self._left_out(what, "it is not PNG, JPEG, GIF or WebP")
        with suppress(UnicodeDecodeError):
            if "\0" not in (text := content.decode("utf-8-sig")):
                self._files.append(f"The file {name}:\n{text}")
                return f"[{what}, shown below]"
        return self._left_out(what, "it is not text in UTF-8")

    async def _content(self, segment: Segment, limit: int) -> bytes:
        if (onebot.number_of(segment.get("file_size")) or 0) > limit:
            raise TooLarge(limit)
        failure = NotFetched("the bot gave no address for it that can be used")
        async for source in self._sources(segment):
            try:
                if source.startswith("base64://"):
                    return _decoded(source.removeprefix("base64://"), limit)
                if source.startswith(("http://", "https://")):
                    return await asyncio.to_thread(fetch, source, self._chat, limit)
            except TooLarge:
                raise
            except NotFetched as error:
                failure = error
        raise failure

    async def _sources(self, segment: Segment) -> AsyncIterator[str]:
        """Links expire, so the bot is asked for a fresh one, or for the content itself."""
        yield segment.get("url")
        yield (file := segment.get("file"))
        if segment.type == "file":
            file_id = segment.get("file_id") or segment.get("id")
            asked = self._bot.call("get_group_file_url", group_id=self._group, file_id=file_id)
        elif file and not re.search(r"[/\\:]", file):  # or the bot might read a file of its own
            asked = self._bot.call("get_image", file=file)
        else:
            return
        try:
            answer = await asked
        except BotError:
            return
        if content := text_of(answer.get("base64")):
            yield f"base64://{content}"
        yield text_of(answer.get("url"))


async def forwarded(bot: Bot, segment: Segment) -> list[Message]:
    """Some bots give the nodes of a forward along with it."""
    if nodes := onebot.listed_in({"messages": segment.data.get("content")}):
        return nodes
    return onebot.listed_in(await bot.call("get_forward_msg", id=segment.get("id")))


def _decoded(encoded: str, limit: int) -> bytes:
    try:
        content = base64.b64decode(encoded)
    except ValueError:
        raise NotFetched("the bot gave it garbled") from None
    if len(content) > limit:
        raise TooLarge(limit)
    return content


class NotFetched(Exception):
    """The message says why, as the end of a sentence."""


class TooLarge(NotFetched):
    def __init__(self, limit: int) -> None:
        super().__init__(f"it is over {limit // 1000:,} KB")


def is_allowed(place: tuple[str, int], chat: Chat) -> bool:
    with_port = parsing.address_of(*place)
    spellings = (with_port, with_port.rpartition(":")[0])
    patterns = (host.lower().replace("[", "[[]") for host in chat.attachment_hosts)
    is_listed = any(fnmatchcase(one, pattern) for pattern in patterns for one in spellings)
    return is_listed or place == endpoint(chat.bot_url or "")


def fetch(url: str, chat: Chat, limit: int) -> bytes:
    """Each hop is checked, and the connection goes to the very host that was: there is no proxy."""
    deadline = time.monotonic() + _SECONDS
    try:
        for _ in range(_MOST_REDIRECTS + 1):
            if not (place := endpoint(url)) or not is_allowed(place, chat):
                raise NotFetched("its address is neither `bot_url` nor in `attachment_hosts`")
            parts = urlsplit(url)
            is_secure = parts.scheme == "https"
            kind = http.client.HTTPSConnection if is_secure else http.client.HTTPConnection
            with closing(kind(*place, timeout=_SECONDS)) as connection:
                target = (parts.path or "/") + f"?{parts.query}" * bool(parts.query)
                connection.request("GET", quote(target, safe=string.punctuation))
                response = connection.getresponse()
                if response.status not in _REDIRECTS:
                    return _body(response, limit, deadline)
                url = urljoin(url, response.getheader("Location", ""))
    except (OSError, ValueError, http.client.HTTPException):
        raise NotFetched("its server did not deliver it") from None
    raise NotFetched("its address leads in circles")


def _body(response: http.client.HTTPResponse, limit: int, deadline: float) -> bytes:
    if response.status != 200:
        raise NotFetched(f"its server answered {response.status}")
    body = bytearray()
    while piece := response.read1(1 << 16):
        body += piece
        if len(body) > limit:
            raise TooLarge(limit)
        if time.monotonic() > deadline:
            raise TimeoutError
    if response.length:
        raise http.client.IncompleteRead(bytes(body))
    return bytes(body)
