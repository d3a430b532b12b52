"""Starting an entry as its host would. No model is asked anything."""

import asyncio
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from pibridge.installer.doctor.result import Diagnosis
from pibridge.installer.host_config import HostFile
from pibridge.system import processes
from pibridge.system.redaction import Redactor
from pibridge.system.text import one_line, tail

SECONDS = 60
_BY_HAND = "Run `pibridge update`. If that does not help, run the entry's command by hand."


def start(host_file: HostFile, command: list[str], env: dict[str, str]) -> Iterator[Diagnosis]:
    cwd = host_file.project or Path.home()
    server = StdioServerParameters(command=command[0], args=command[1:], env=env, cwd=cwd)
    yield _mcp(host_file.host.name, server)
    yield from _pi(host_file.host.name, cwd, env)


def _mcp(subject: str, server: StdioServerParameters) -> Diagnosis:
    with (
        tempfile.TemporaryDirectory(prefix="pibridge-") as folder,
        Path(folder, "log").open("w+", encoding="utf-8", errors="replace") as log,
    ):

        async def handshake() -> list[str]:
            async with asyncio.timeout(SECONDS), Client(stdio_client(server, log)) as client:
                return [tool.name for tool in (await client.list_tools()).tools]

        try:
            tools = asyncio.run(handshake())
        except Exception as error:  # the SDK wraps whatever went wrong in exception groups
            log.seek(0)
            said = _gist(log.read()) or f"it gave no reason ({type(error).__name__})"
            return Diagnosis("problem", subject, f"probe: no MCP handshake: {said}", _BY_HAND)
    if "pi_execute" not in tools:
        return Diagnosis("problem", subject, "probe: the server has no pi_execute", _BY_HAND)
    return Diagnosis("ok", subject, f"probe: the server offers {len(tools)} tools")


def _pi(subject: str, cwd: Path, env: dict[str, str]) -> Iterator[Diagnosis]:
    command = [sys.executable, "-P", "-m", "pibridge.installer.doctor.from_host"]
    done = processes.run(command, cwd, env, 2 * SECONDS)
    if done.exit_code != 0:
        said = _gist(done.output) or "it ran out of time"
        yield Diagnosis("problem", subject, f"probe: no Pi handshake: {said}", _BY_HAND)
        return
    problems = [Diagnosis(*fields) for fields in json.loads(done.output.splitlines()[-1])]
    for problem in problems:
        yield problem._replace(subject=subject, message=f"probe: {problem.message}")
    if not problems:
        yield Diagnosis("ok", subject, "probe: git and Pi answer, and Pi has your models")


def _gist(output: str) -> str:
    return one_line(tail(Redactor()(output).strip(), 300), 300)
