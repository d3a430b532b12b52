"""Serving the tools over standard input and output.

The SDK writes the lines. It does not read them, since it meets most bad lines with silence, and
replaces bytes that are not UTF-8, even in a command that is to be run.
"""

import codecs
import json
import os
import sys
import time
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, Any, BinaryIO

import anyio
from anyio.abc import TaskGroup
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from pibridge import __version__
from pibridge.config import Settings, load_settings
from pibridge.errors import PibridgeError
from pibridge.server import tools
from pibridge.server.workdir import ClientRoots, RootsNeeded
from pibridge.system.text import head, printable, storable

if TYPE_CHECKING:
    from pibridge.server.host_memory import HostMemory
    from pibridge.server.waiting_calls import CallWatcher


_LONGEST_ERROR = 3000


def serve(max_wait: float) -> None:
    async def run() -> None:
        async with connected() as (incoming, outgoing), anyio.create_task_group() as group:
            server = _server(max_wait, group)
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(run)


def _server(max_wait: float, group: TaskGroup) -> Server[Any]:
    roots, started = ClientRoots(), time.time()

    @cache
    def memory() -> "HostMemory":
        from pibridge.server.host_memory import HostMemory

        return HostMemory(started)

    @cache
    def shared_watch() -> "CallWatcher":
        from pibridge.server.waiting_calls import CallWatcher

        return CallWatcher(group)

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        from pibridge.server import calls  # hosts wait only a moment for the list of tools

        async def notify(seconds: float, message: str) -> None:
            await context.session.report_progress(seconds, message=message)

        ask_for_roots = partial(roots.ask, context, params)
        call = calls.ToolCall(max_wait, notify, ask_for_roots, shared_watch(), memory())
        try:
            arguments = tools.parse_arguments(params.name, params.arguments or {})
            return _result(await call.with_news(await call.answer(arguments)))
        except RootsNeeded as question:
            return question.reply
        except (PibridgeError, OSError) as error:
            refusal = head(printable(str(error)), _LONGEST_ERROR)
            return _result(await call.with_news(refusal), is_error=True)
        except Exception as error:
            traceback.print_exc()
            return _result(head(f"A bug in pibridge: {error!r}", _LONGEST_ERROR), is_error=True)

    return Server(
        "pibridge",
        version=__version__,
        instructions=tools.INSTRUCTIONS,
        on_list_tools=_list_tools,
        on_call_tool=call_tool,
    )


async def _list_tools(
    context: ServerRequestContext[Any], params: types.PaginatedRequestParams | None
) -> types.ListToolsResult:
    try:
        settings = load_settings()
    except PibridgeError:  # the first call will say what is wrong, where the user can see it
        settings = Settings()
    listed = [types.Tool.model_validate(tool) for tool in tools.definitions(settings)]
    return types.ListToolsResult(tools=listed)


def _result(text: str, is_error: bool = False) -> types.CallToolResult:
    content = types.TextContent(type="text", text=storable(text))
    return types.CallToolResult(content=[content], is_error=is_error)


class _BadLine(Exception):
    def __init__(self, code: int, message: str, request_id: types.RequestId | None = None) -> None:
        error = types.ErrorData(code=code, message=head(storable(message), 300))
        self.reply = types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error)


@asynccontextmanager
async def connected() -> AsyncIterator[tuple[Any, Any]]:
    """The SDK's two streams: of the messages that come in, and of those that go out."""
    lines = anyio.wrap_file(_take_standard_input())
    received, incoming = anyio.create_memory_object_stream[SessionMessage]()

    async def relay() -> None:
        with received:
            async for line in lines:
                if line := line.removeprefix(codecs.BOM_UTF8).strip():
                    try:
                        await received.send(SessionMessage(_message(line)))
                    except _BadLine as bad:
                        await outgoing.send(SessionMessage(bad.reply))

    async with stdio_server() as (_, outgoing), anyio.create_task_group() as group:
        group.start_soon(relay)
        yield incoming, outgoing


def _take_standard_input() -> BinaryIO:
    """The SDK, and any program that we start, find it empty from now on."""
    taken = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), sys.stdin.fileno())
    return taken


def _message(line: bytes) -> types.JSONRPCMessage:
    # This first reading takes more than the SDK's does, so that a refusal can have its id.
    try:
        fields = json.loads(line.decode(errors="surrogateescape"))
    except (ValueError, RecursionError) as error:
        raise _BadLine(types.PARSE_ERROR, f"Parse error: {error}") from None
    if not isinstance(fields, dict):
        raise _BadLine(types.INVALID_REQUEST, "Invalid request: send one JSON object on each line")
    kind = _kind(fields)
    # The id of a response is one of ours, and the client may have a call with the same.
    request_id = _usable_id(fields) if kind is types.JSONRPCRequest else None
    try:
        return kind.model_validate_json(line.decode())
    except UnicodeDecodeError:
        raise _BadLine(types.PARSE_ERROR, "Parse error: not UTF-8", request_id) from None
    except ValidationError as error:
        first = error.errors()[0]
        why = ": ".join(["Invalid request", *map(str, first["loc"][:1]), first["msg"]])
        raise _BadLine(types.INVALID_REQUEST, why, request_id) from None


def _kind(fields: dict[str, Any]) -> type[types.JSONRPCMessage]:
    """What the sender meant. A bad request may well pass for a kind that gets no answer."""
    match fields:
        case {"method": str(method), "id": None} if method.startswith("notifications/"):
            return types.JSONRPCNotification
        case {"method": _}:
            return types.JSONRPCRequest if "id" in fields else types.JSONRPCNotification
        case {"error": _}:
            return types.JSONRPCError
        case {"result": _}:
            return types.JSONRPCResponse
    return types.JSONRPCRequest


def _usable_id(fields: dict[str, Any]) -> types.RequestId | None:
    given = fields.get("id")
    if isinstance(given, str):
        return given if storable(given) == given else None
    return given if type(given) is int else None
