"""Where a call works when it gives no absolute workdir, and asking the client for its open folders.

Desktop apps start their servers in the home folder or in `/`. Neither is a project, and a worker
sent there by default could read all of the user's files.

The client's open folders are its roots. With a handshake protocol, the server sends a request and
waits. From 2026-07-28 it cannot. It replies to the call with a question, and the client sends the
call again with the answer.
"""

import json
import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import anyio
from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

from pibridge.system import paths

AskForRoots = Callable[[], Awaitable[list[Path]]]

UNKNOWN = (
    "The server was not started in a project, and the host does not name one. "
    "Pass an absolute workdir."
)

_ANSWER_SECONDS = 3.0
_KEY = "roots"


async def choose_workdir(given: str, ask_for_roots: AskForRoots) -> str | None:
    """The folder that the call means, or None if there is no telling."""
    here = paths.current_dir()
    if os.path.isabs(os.path.expanduser(given)) or (here and not _is_too_wide(here)):
        return given or "."
    roots = set(await ask_for_roots())
    if len(roots) != 1:
        return None
    folder = roots.pop() / given
    return None if _is_too_wide(folder) else str(folder)


def _is_too_wide(folder: Path) -> bool:
    try:
        real = Path(os.path.realpath(folder))
    except ValueError:  # no path at all, which the supervisor will say
        return False
    return real in (real.parent, Path(os.path.realpath(os.path.expanduser("~"))))


class RootsNeeded(Exception):
    """The call cannot go on until the client has answered `reply`."""

    reply = types.InputRequiredResult(input_requests={_KEY: types.ListRootsRequest()})


class ClientRoots:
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
            raise RootsNeeded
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
