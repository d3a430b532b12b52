"""Serving the tools over standard input and output."""

import traceback
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup
from mcp import types
from mcp.server import Server, ServerRequestContext

from pibridge import __version__
from pibridge.config import Settings, load_settings
from pibridge.errors import PibridgeError
from pibridge.server import tools, wire
from pibridge.server.roots import Question, Roots
from pibridge.system.text import head, printable, storable

if TYPE_CHECKING:
    from pibridge.server.watch import Watch

_LONGEST_ERROR = 3000


def serve(max_wait: float) -> None:
    async def run() -> None:
        async with wire.connected() as (incoming, outgoing), anyio.create_task_group() as group:
            server = _server(max_wait, group)
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(run)


def _server(max_wait: float, group: TaskGroup) -> Server[Any]:
    roots = Roots()

    @cache
    def shared_watch() -> "Watch":
        from pibridge.server.watch import Watch

        return Watch(group)

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        from pibridge.server import calls, parsing  # hosts wait only a moment for the list of tools

        async def notify(seconds: float, message: str) -> None:
            await context.session.report_progress(seconds, message=message)

        try:
            arguments = parsing.parse(params.name, params.arguments or {})
            call = calls.Call(max_wait, notify, partial(roots.ask, context, params), shared_watch())
            return _result(await call.answer(arguments))
        except Question as question:
            return question.reply
        except (PibridgeError, OSError) as error:
            return _result(head(printable(str(error)), _LONGEST_ERROR), is_error=True)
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
