"""A profile's MCP servers, as the mcp.json that Pi and pi-mcp-adapter both read."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from pibridge.pi import extras_agent, runtime
from pibridge.profile import VARIABLE, McpServer
from pibridge.system import paths

Servers = Mapping[str, McpServer]

TOOLS = ("tool_search", "mcp__*", "list_mcp_resource*", "read_mcp_resource")
# One small tool, and no model but the task's: servers may not ask for one, nor search use one.
_ADAPTER_SETTINGS = {
    "scriptMode": False,
    "namespaceProxyTools": False,
    "sampling": False,
    "elicitation": False,
    "jev": {"semanticSearch": False},
}
_SECRET_NAME = r"(?i:KEY|TOKEN|SECRET|PASSW|CREDENTIAL|COOKIE|AUTH)"
_SECRET_WITHIN = rf"://[^/:@\s]*:([^/@\s]+)@|{_SECRET_NAME}\w*=([^&\s]+)"


def lacks(servers: Servers) -> Iterator[str]:
    path = runtime.search_path(os.environ.get("PATH", os.defpath))
    for name, server in servers.items():
        unset = [variable for variable in server.variables() if not os.environ.get(variable)]
        for variable in unset:
            yield f"{variable} is not set (the server {name} needs it in the environment)"
        program = _path(server.command or "")
        in_workdir = os.path.dirname(program) and not os.path.isabs(program)
        if program and not unset and not in_workdir and not shutil.which(program, path=path):
            yield f"{server.command} is no program (install it, or correct `mcp.{name}.command`)"


def configure(agent: Path, servers: Servers, through_adapter: bool) -> dict[str, str]:
    """Write the server list into `agent`, and return the variables that it refers to."""
    variables: dict[str, str] = {}

    def by_reference(values: Mapping[str, str]) -> dict[str, str]:
        # This keeps keys off the disk, and Pi from running a value that starts with `!`.
        references = dict.fromkeys(values, "")
        for key, value in values.items():
            if value:
                variable = f"PIBRIDGE_MCP_{len(variables)}"
                variables[variable], references[key] = _filled(value), f"${{{variable}}}"
        return references

    def entry(server: McpServer) -> dict[str, object]:
        if server.url:
            return {"url": _filled(server.url), "headers": by_reference(server.headers)}
        command, *arguments = map(_path, [server.command or "", *server.args])
        # By this, confine.js knows a server, and the variables that are meant for it.
        env = by_reference(server.env) | {"PIBRIDGE_SERVER": ",".join(["1", *server.env])}
        return {"command": command, "args": arguments, "env": env}

    on_demand = {} if through_adapter else {"exposure": "deferred"}
    listed = {name: entry(server) | on_demand for name, server in servers.items()}
    extras_agent.write_json(
        agent / "mcp.json", {"mcpServers": listed, "settings": _ADAPTER_SETTINGS}
    )
    return variables


def secrets(servers: Servers) -> dict[str, str]:
    """By name: what the servers take from the environment, and written values that look secret."""
    found: dict[str, str] = {}
    for name, server in servers.items():
        found |= {variable: os.environ.get(variable, "") for variable in server.variables()}
        for key, value in (server.env | server.headers).items():
            if re.search(_SECRET_NAME, key) and not re.search(VARIABLE, value):
                found[f"{name} {key}"] = re.sub(r"(?i)^(Bearer|Basic|Token) +", "", value)
        within = re.findall(_SECRET_WITHIN, _filled("\n".join(server.texts())))
        found |= {f"{name} secret {n}": "".join(groups) for n, groups in enumerate(within, 1)}
    # ${HOME} and ${USER} are no secrets, and a conversation without its paths cannot be resumed.
    state = str(paths.state_dir())
    return {k: v for k, v in found.items() if v not in state and not os.path.exists(v)}


def addresses(servers: Servers) -> list[str]:
    """Their URLs, and the words that start them."""
    words = ([one.url] if one.url else [one.command or "", *one.args] for one in servers.values())
    return [_path(word) for some in words for word in some]


def _filled(text: str) -> str:
    return re.sub(VARIABLE, lambda found: os.environ.get(found[1], ""), text)


def _path(text: str) -> str:
    return _filled(os.path.expanduser(text) if text.startswith("~/") else text)
