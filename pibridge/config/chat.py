"""The `[chat]` table of the user's settings."""

import os
import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from msgspec import Meta, Struct
from msgspec.structs import replace

from pibridge.config import parsing
from pibridge.config.parsing import bad_value, convert, refuse_relative_path
from pibridge.errors import UsageError
from pibridge.model.profile import VARIABLE
from pibridge.system import paths

Account = Annotated[int, Meta(ge=1, le=2**63 - 1)]
Limit = Annotated[int, Meta(ge=1, le=100_000)]
Dollars = Annotated[float, Meta(gt=0, le=1e6)]

PATH = "/onebot/v11/ws"
_HOST = r"(\*\.)?([A-Za-z0-9.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?"


class ChatGroup(Struct, frozen=True, forbid_unknown_fields=True):
    repo: str
    owners: tuple[Account, ...] = ()
    verify: str | None = None
    model: str | None = None
    profile: str | None = None
    question_model: str | None = None
    question_profile: str | None = None
    at_once: Limit = 20
    daily_tasks: Limit = 200
    daily_cost: Dollars = 10.0
    max_cost: Dollars = 2.0


class Chat(Struct, frozen=True, forbid_unknown_fields=True):
    listen: str = "127.0.0.1:3001"
    token: str = ""
    owners: tuple[Account, ...] = ()
    command: str = "/pi"
    require_mention: bool = False
    own_account: bool = False
    per_minute: Limit = 20
    max_characters: Limit = 8000
    bot_url: str | None = None
    # Where QQ keeps pictures and files. Some other names below qq.com lead to this machine.
    attachment_hosts: tuple[str, ...] = ("multimedia.nt.qq.com.cn", "gchat.qpic.cn", "*.ftn.qq.com")
    groups: dict[int, ChatGroup] = {}

    @property
    def address(self) -> tuple[str, int]:
        return parsing.host_and_port(self.listen, usual_host="127.0.0.1")

    def owners_of(self, group: int) -> tuple[int, ...]:
        return (*self.owners, *self.groups[group].owners)

    def token_variables(self) -> list[str]:
        return re.findall(VARIABLE, self.token)

    def actual_token(self) -> str:
        """Only the chat asks for this: other commands must work where its variable is not set."""
        if unset := [name for name in self.token_variables() if not os.environ.get(name)]:
            raise UsageError(
                f"`chat.token` names {unset[0]}, which is not set. Set it to a long random text, "
                "and give the bot the same."
            )
        if re.fullmatch(r"\$[A-Z_][A-Z0-9_]*", self.token):
            raise UsageError(
                f"`chat.token` is {self.token}, which would be the token itself. To name a "
                f"variable, write ${{{self.token[1:]}}}."
            )
        token = re.sub(VARIABLE, lambda found: os.environ[found[1]], self.token).strip()
        if not token:
            raise UsageError(
                "The chat has no token, so anyone could connect. Set `token` under [chat] in "
                "config.toml, and give the bot the same."
            )
        if not re.fullmatch(r"[!-~]+", token):
            raise UsageError(
                "The chat's token cannot go in an HTTP header. Use ASCII only, with no spaces."
            )
        return token


def read_chat(table: dict[str, Any]) -> Chat:
    source, written = paths.config_file(), table.get("groups", {})
    chat = convert(table | {"groups": {}}, Chat, source, "chat")
    _refuse_bad_values(chat)
    if not isinstance(written, dict):
        raise _bad("groups", "write a table for each group, as in [chat.groups.20002].")
    groups = {}
    for number, facts in written.items():
        if not re.fullmatch(r"[1-9][0-9]{0,17}", number):
            raise _bad("groups", f"{number!r} is not the number of a group.")
        group = groups[int(number)] = convert(facts, ChatGroup, source, f"chat.groups.{number}")
        refuse_relative_path(source, f"chat.groups.{number}.repo", group.repo)
    return replace(chat, groups=groups)


def _refuse_bad_values(chat: Chat) -> None:
    try:
        parsing.host_and_port(chat.listen)
    except UsageError:
        raise _bad("listen", "write HOST:PORT, as in 127.0.0.1:3001.") from None
    if not re.fullmatch(r"[^\s{}]{1,32}", chat.command) or not chat.command.isprintable():
        raise _bad("command", "write one word, such as /pi.")
    if strays := [host for host in chat.attachment_hosts if not re.fullmatch(_HOST, host)]:
        raise _bad("attachment_hosts", f"write {strays[0]!r} as HOST, HOST:PORT or *.DOMAIN.")
    if chat.bot_url is not None and not endpoint(chat.bot_url):
        raise _bad("bot_url", "write it as in http://127.0.0.1:3000.")


def endpoint(url: str) -> tuple[str, int] | None:
    """The host and port of an http or https address; None for any other."""
    try:
        parts = urlsplit(url)
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
    except (KeyError, ValueError):
        return None
    is_plain = parts.scheme in ("http", "https") and re.fullmatch(_HOST, parts.netloc)
    return (parts.hostname, port) if is_plain and parts.hostname else None


def _bad(key: str, problem: str) -> UsageError:
    return bad_value(paths.config_file(), f"chat.{key}", problem)
