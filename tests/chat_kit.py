"""A fake OneBot 11 bot, as LLBot behaves, and a `pibridge chat` for it to dial."""

import base64
import itertools
import json
import os
import re
import struct
import threading
import time
import zlib
from contextlib import suppress

from harness import until
from nonebot.adapters.onebot.v11 import Adapter, GroupMessageEvent, Message, MessageSegment
from nonebot.adapters.onebot.v11.event import Reply
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

BOT, OWNER, MEMBER, GROUP, OTHER_GROUP = 90009, 10001, 10002, 20002, 20003
TOKEN = "a-token-for-the-tests"
RECEIVED, ANSWERED, FAILED = 38, 148, 10060
EXTENSIONS = (
    *("set_msg_emoji_like", "send_group_forward_msg", "upload_group_file"),
    *("get_group_file_url", "get_group_msg_history"),
)


def segment(type, **data):
    return {"type": type, "data": {key: str(value) for key, value in data.items()}}


def png(shade=0):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    rows = zlib.compress((b"\0" + bytes([shade]) * 8) * 8)
    header = struct.pack(">IIBBBBB", 8, 8, 8, 0, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


def words(segments):
    return "".join(one["data"]["text"] for one in segments if one["type"] == "text")


def decoded(file):
    assert file.startswith("base64://")
    return base64.b64decode(file.removeprefix("base64://"))


class Hangup(Exception):
    """Raised by a hook, to drop the connection in place of an answer."""


class Failure(Exception):
    """Raised by a hook, to answer that the action failed."""


class FakeBot:
    """`before` and `after` hold, by action, a function that is called around carrying it out."""

    def __init__(self):
        self.log, self.actions, self.forwards, self.file_urls, self.images = {}, [], {}, {}, {}
        self.lacks, self.before, self.after = set(), {}, {}
        self.as_strings = self.reports_itself = self.reverses = False
        self.socket, self._ids, self._held = None, itertools.count(1), []
        self.answered_in_reverse = 0

    # The connection

    def dial(self, url, token=TOKEN, role="Universal", account=BOT):
        headers = {"X-Self-ID": str(account), "X-Client-Role": role}
        headers |= {} if token is None else {"Authorization": f"Bearer {token}".strip()}
        socket = connect(url, additional_headers=headers, proxy=None, max_size=None).__enter__()
        threading.Thread(target=self._serve, args=(socket,), daemon=True).start()
        if role != "API":
            self.socket = socket
            meta = {"time": int(time.time()), "self_id": account, "post_type": "meta_event"}
            self.emit(meta | {"meta_event_type": "lifecycle", "sub_type": "connect"})
            status = {"online": True, "good": True}
            self.emit(meta | {"meta_event_type": "heartbeat", "interval": 60000, "status": status})
        return socket

    def hang_up(self):
        if self.socket:
            self.socket.close()

    def emit(self, event):
        """Only what another reader of the protocol takes for the same kind of event."""
        checked = event | {"post_type": event["post_type"].removesuffix("_sent")}
        model = Adapter.json_to_event(checked)
        kind = checked.get("meta_event_type") or checked["message_type"]
        assert type(model).__name__.lower().startswith(kind), model
        if isinstance(model, GroupMessageEvent):
            assert str(model.original_message) == event["raw_message"]
        self.socket.send(json.dumps(event))

    def _serve(self, socket):
        with suppress(ConnectionClosed):
            while True:
                try:
                    self._held.append(self._answer(json.loads(socket.recv(0.3))))
                    if self.reverses:
                        continue
                except TimeoutError:
                    pass
                except Hangup:
                    return socket.close()
                self.answered_in_reverse += len(self._held) > 1
                while self._held:
                    socket.send(json.dumps(self._held.pop()))

    def _answer(self, asked):
        action, params = asked["action"], asked["params"]
        code, data = 0, None
        try:
            if action in self.lacks or not hasattr(self, f"do_{action}"):
                code = 1404
            else:
                self.before.get(action, lambda _: None)(params)
                data = getattr(self, f"do_{action}")(**params)
                self.actions.append((action, params))
                self.after.get(action, lambda _: None)(params)
        except (Failure, KeyError):
            code = 1200
        facts = {"status": "failed" if code else "ok", "retcode": code, "data": data}
        return facts | {"message": "", "wording": "", "echo": asked["echo"]}

    # People

    def record(self, *content, user=MEMBER, group=GROUP, name=None):
        """A message in the group's history, of which no event tells. Its id has no order."""
        segments = [segment("text", text=one) if isinstance(one, str) else one for one in content]
        number = next(self._ids)
        message_id = (zlib.crc32(bytes(str(number), "ascii")) >> 1) * (-1) ** number
        self.log[message_id] = {
            "time": int(time.time()),
            "self_id": BOT,
            "post_type": "message_sent" if user == BOT else "message",
            "message_type": "group",
            "sub_type": "normal",
            "message_id": message_id,
            "real_id": message_id,
            "group_id": group,
            "user_id": user,
            "sender": {"user_id": user, "nickname": name or f"user {user}", "card": ""},
            "font": 14,
            "message": segments,
            "raw_message": str(Message([MessageSegment(**one) for one in segments])),
        }
        return message_id

    def event(self, message_id):
        event = self.log[message_id]
        return event | {"message": event["raw_message"]} if self.as_strings else event

    def say(self, *content, to=None, **who):
        quote = [] if to is None else [segment("reply", id=to)]
        self.emit(self.event(message_id := self.record(*quote, *content, **who)))
        return message_id

    def forward(self, *ids):
        self.forwards[name := f"forward-{len(self.forwards)}"] = ids
        return segment("forward", id=name)

    # Actions

    def _post(self, group, segments):
        message_id = self.record(*segments, user=BOT, group=group)
        if self.reports_itself:  # before the answer that gives its id
            self.emit(self.event(message_id))
        return {"message_id": message_id}

    def do_send_group_msg(self, group_id, message):
        assert {one["type"] for one in message} <= {"reply", "text", "image"}
        return self._post(group_id, message)

    def do_send_group_forward_msg(self, group_id, messages):
        nodes = [one["data"] for one in messages if one["type"] == "node"]
        assert {one["type"] for node in nodes for one in node["content"]} == {"text"}
        ids = [self.record(*node["content"], user=int(node["user_id"]), group=0) for node in nodes]
        return self._post(group_id, [self.forward(*ids)])

    def do_upload_group_file(self, group_id, file, name):
        assert "/" not in name
        self._post(group_id, [segment("file", file=name, file_id=name)])
        return {"file_id": name}

    def do_set_msg_emoji_like(self, message_id, emoji_id):
        assert message_id in self.log

    def do_get_msg(self, message_id):
        Reply.model_validate(found := self.event(message_id))
        return found

    def do_get_forward_msg(self, id):
        found = map(self.event, self.forwards[id])
        keys = {"content": "message", "sender": "sender", "time": "time"}
        return {"messages": [{new: one[old] for new, old in keys.items()} for one in found]}

    def do_get_group_msg_history(self, group_id, count=20):
        ids = [key for key, one in list(self.log.items()) if one["group_id"] == group_id]
        return {"messages": list(map(self.event, ids[-count:]))}

    def do_get_group_file_url(self, group_id, file_id):
        return {"url": self.file_urls[file_id]}

    def do_get_image(self, file):
        return {"file": f"/on/the/bots/machine/{file}"} | self.images.get(file, {})

    # What pibridge did

    def did(self, action):
        return [params for name, params in self.actions if name == action]

    def reactions(self, message_id):
        done = self.did("set_msg_emoji_like")
        return [one["emoji_id"] for one in done if one["message_id"] == message_id]

    def posted(self):
        """By id, the text of each message and forward."""

        def text(segments):
            inner = (
                self.forwards[one["data"]["id"]] for one in segments if one["type"] == "forward"
            )
            return words(segments) + "".join(text(self.log[n]["message"]) for n in next(inner, ()))

        own = {
            k: one for k, one in list(self.log.items()) if one["user_id"] == BOT and one["group_id"]
        }
        return {key: text(one["message"]) for key, one in own.items()}

    def quoting(self, message_id):
        quote = segment("reply", id=message_id)
        return {k: text for k, text in self.posted().items() if self.log[k]["message"][0] == quote}

    def outcome(self, message_id):
        """Wait for the reaction that ends an answer."""
        return until(lambda: [r for r in self.reactions(message_id) if r != RECEIVED], 100)[0]

    def answer_to(self, message_id):
        self.outcome(message_id)
        ((key, text),) = self.quoting(message_id).items()
        return Answer(text, key, self.reactions(message_id)[-1])

    def ask(self, *content, **options):
        return self.answer_to(self.say(*content, **options))

    def order(self, *content, **options):
        return self.ask(*content, user=OWNER, **options)


class Answer(str):
    def __new__(cls, text, message_id, reaction):
        self = super().__new__(cls, text)
        self.id, self.failed = message_id, reaction == FAILED
        self.task = next(iter(re.findall(r"t-[0-9a-f]{6}", text)), None)
        return self


class Chat:
    """The real command, in the test's world."""

    def __init__(self, world):
        self.world, self.bot, self.process = world, FakeBot(), None
        self.output = world.folder / "chat.log"
        self.group = {"repo": str(world.repo)}
        self.settings = {"listen": "127.0.0.1:0", "token": "${CHAT_PASS}", "owners": [OWNER]}
        self.settings["groups"] = {str(GROUP): self.group}

    def configure(self, group=None, **settings):
        self.group |= group or {}
        self.settings |= settings
        self.world.configure(chat=self.settings)

    def start(self, group=None, **settings):
        """Returns the bot, connected."""
        self.configure(group, **settings)
        with self.output.open("w") as output, open(os.devnull) as nothing:
            self.process = self.world.spawn(
                "chat",
                cwd=self.world.home,
                env={"CHAT_PASS": TOKEN},
                stdin=nothing,
                stdout=output,
                stderr=output,
            )
        until(lambda: "Listening" in self.said() or self.process.poll() is not None)
        assert self.process.poll() is None, self.said()
        self.url = re.search(r"ws://\S+/ws", self.said())[0]
        self.bot.dial(self.url)
        return self.bot

    def said(self):
        return self.output.read_text(encoding="utf-8")

    def stop(self, *, kill=False):
        if self.process:
            self.process.kill() if kill else self.process.terminate()
            assert self.process.wait(60) == (-9 if kill else 0), self.said()
            self.process = None
            assert "Traceback" not in self.said(), self.said()
        self.bot.hang_up()

    def tasks(self):
        return self.world.json("status", "--all")
