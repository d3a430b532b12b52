"""Asking the client which folders it has open: its roots.

With a handshake protocol, the server sends a request and waits. From 2026-07-28 it cannot. It
replies to the call with a question, and the client sends the call again with the answer.
"""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import anyio
from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

_ANSWER_SECONDS = 3.0
_KEY = "roots"


class Question(Exception):
    """The call cannot go on until the client has answered `reply`."""

    reply = types.InputRequiredResult(input_requests={_KEY: types.ListRootsRequest()})


class Roots:
    """The roots of one client. They are asked for each time, since they may change."""

    def __init__(self) -> None:
        self._unanswered: set[int] = set()

    async def ask(
        self, context: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> list[Path]:
        """The client's roots, or none if it cannot tell."""
        capabilities = context.session.client_capabilities
        if capabilities is None or capabilities.roots is None:
            return []
        if context.session.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS:
            answer = await _request(context)
        else:
            answer = self._answer_in(call)
        folders = [_folder(str(root.uri)) for root in answer.roots] if answer else []
        return [folder for folder in folders if folder] if all(folders) else []

    def _answer_in(self, call: types.CallToolRequestParams) -> types.ListRootsResult | None:
        # A client that fails to answer tells only its model. When that repeats the call, asking
        # again would fail again, and it would never hear what to do instead.
        identity = hash(json.dumps([call.name, call.arguments], sort_keys=True))
        if call.input_responses is None and identity not in self._unanswered:
            self._unanswered.add(identity)
            raise Question
        self._unanswered.discard(identity)
        answer = (call.input_responses or {}).get(_KEY)
        return answer if isinstance(answer, types.ListRootsResult) else None


async def _request(context: ServerRequestContext[Any]) -> types.ListRootsResult | None:
    with anyio.move_on_after(_ANSWER_SECONDS), suppress(MCPError, ValueError):
        return await context.session.send_request(types.ListRootsRequest(), types.ListRootsResult)
    return None


def _folder(uri: str) -> Path | None:
    """The folder that a `file:` URI names, unless this machine has no path to it."""
    from urllib.request import url2pathname

    parts = urlsplit(uri)
    if parts.netloc in ("", "localhost"):
        return Path(url2pathname(parts.path))
    is_share = sys.platform == "win32"
    return Path(url2pathname(f"//{parts.netloc}{parts.path}")) if is_share else None
