"""The official MCP client, talking to `pibridge serve` over stdio."""

import re
import sys
from contextlib import asynccontextmanager
from io import TextIOWrapper
from subprocess import PIPE

import anyio
from harness import PIBRIDGE
from mcp import Client, StdioServerParameters
from mcp.server.stdio import stdio_server


class Host:
    def __init__(self, client):
        self.client = client

    async def call(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result.content[0].text
        assert len(result.content) == 1 and result.structured_content is None
        assert len(result.content[0].text) <= 10_000
        return result.content[0].text

    async def refusal(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error
        return result.content[0].text

    async def start(self, task, **arguments):
        return id_in(await self.call("pi_execute", task=task, **arguments, **{"async": True}))


def id_in(text):
    return re.match(r"t-[0-9a-f]{6}", text)[0]


@asynccontextmanager
async def host(world, max_wait="120s", cwd=None, **options):
    arguments = ["serve", "--max-wait", max_wait]
    cwd = cwd or world.repo
    if world.preloaded:
        server = _forked(world, arguments, cwd)
    else:
        server = StdioServerParameters(command=PIBRIDGE, args=arguments, env=world.env, cwd=cwd)
    async with Client(server, **options) as client:
        yield Host(client)


@asynccontextmanager
async def _forked(world, arguments, cwd):
    """The SDK's client only talks to a program that it starts. Its server's end takes any pipes."""
    process = world.spawn(*arguments, cwd=cwd, stdin=PIPE, stdout=PIPE, stderr=sys.__stderr__)
    hears, says = (TextIOWrapper(pipe, "utf-8") for pipe in (process.stdout, process.stdin))
    async with stdio_server(anyio.wrap_file(hears), anyio.wrap_file(says)) as streams:
        try:
            async with streams[0], streams[1]:
                yield streams
        finally:
            process.kill()
