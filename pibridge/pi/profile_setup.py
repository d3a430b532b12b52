"""Setting up a profile's packages, MCP servers and subagents for one worker.

That is done in a stand-in for the user's Pi agent directory. It links to the user's models, logins
and extensions, so the same providers are there. What packages write lands in the stand-in, and the
user's own MCP servers are not in it.

The profile's servers go in the mcp.json that Pi and pi-mcp-adapter both read. pi-subagents is cut
down to children that the worker waits for, and subagents.js confines them.
"""

import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pibridge.errors import PiError, UsageError
from pibridge.model.profile import VARIABLE, McpServer
from pibridge.model.request import Mode
from pibridge.pi import install
from pibridge.system import files, paths

_NOT_LINKED = (
    r"settings\.json|extensions|sessions|tmp|.*\.lock|.*\.log|mcp([.-].*)?"
    r"|agents|chains|missions|run-history\.jsonl"  # pi-subagents'
    r"|web-search-cache|pi-web-access"
)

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

_READING = ("read", "grep", "find", "ls")
_TOOLS: dict[Mode, tuple[str, ...]] = {
    "explore": _READING,
    "implement": (*_READING, "bash", "edit", "write"),
}
# The package's other roles start other vendors' agents, or need tools that children lack.
_ROLES = ("delegate", "worker", "scout", "reviewer", "oracle")
_FEATURES_OFF = (
    *("agent-management", "watchdog", "panes", "missions", "lane-management", "preflight"),
    *("spawn-budget-grants", "lane-metadata", "gates", "usage-budgets", "tool-budgets"),
    *("control-overrides", "extension-bindings", "external-machines", "workflow-scripts"),
)

# In place of the user's own: those may name other models, and reports that the package would
# write into the working directory by itself, even in explore mode.
SETTINGS = {
    "modelScope": {"enforce": True, "strict": True, "allow": ["inherit"]},
    "disableThinking": True,
    "agentOverrides": {
        role: {"output": False, "defaultReads": False, "defaultContext": "fresh"} for role in _ROLES
    },
}


def mirror_agent_dir(agent: Path, withheld: Collection[str]) -> dict[str, Any]:
    """Fill `agent` without the packages in `withheld`, and return the settings for it."""
    own = paths.pi_agent_dir()
    files.private_dir(agent / "extensions")
    for entry in own.glob("*"):
        if not re.fullmatch(_NOT_LINKED, entry.name):
            _link(entry, agent / entry.name)
    for entry in own.glob("extensions/*"):
        # pi-subagents reads its configuration from a folder named `subagent`.
        if entry.name != "subagent" and install.package_name_at(entry) not in withheld:
            _link(entry, agent / "extensions" / entry.name)
    _link_web_settings(agent)
    settings = _settings(own / "settings.json")
    for key in ("packages", "extensions"):
        if isinstance(entries := settings.get(key), list):
            kept = (entry for entry in entries if _name(_source(entry), own) not in withheld)
            settings[key] = [_anchored(entry, own) for entry in kept]
    return settings


def copy_for_tools(agent: Path, copy: Path) -> None:
    """For the packages' own code, while it runs a tool: what Pi saves in `agent` is kept.

    A link leads into the tools' sandbox. So Pi's logins stay hidden, and only settings are copied.
    """
    shutil.copytree(agent, copy, symlinks=True)
    for link in copy.glob("*.json"):
        if link.is_symlink() and link.name not in ("auth.json", "models.json"):
            files.write_atomically(link, link.read_bytes())


@contextmanager
def for_a_question() -> Iterator[Path]:
    """A stand-in for a Pi that runs no tool. Pi and its packages write there merely on starting."""
    with tempfile.TemporaryDirectory(prefix="pibridge-") as folder:
        agent = Path(folder, "agent")
        write_json(agent / "settings.json", mirror_agent_dir(agent, {install.ADAPTER}))
        if (store := agent / "models-store.json").exists():
            files.write_atomically(store, store.read_bytes())  # a copy, in place of the link
        with saving_back(agent):
            yield agent


@contextmanager
def saving_back(agent: Path) -> Iterator[None]:
    """An extension that saves a file by renaming replaces our link, perhaps with a new token."""
    entries = [*agent.iterdir(), *agent.glob("extensions/*")]
    links = {link: link.resolve() for link in entries if link.is_symlink() and link.is_file()}
    try:
        yield
    finally:
        for link, target in links.items():
            is_replaced = link.is_file() and not link.is_symlink()
            if is_replaced and (not target.exists() or _saved_at(link) >= _saved_at(target)):
                files.write_atomically(target, link.read_bytes(), durable=True)


def _saved_at(path: Path) -> int:
    return path.stat().st_mtime_ns


def write_json(path: Path, value: object) -> None:
    files.private_dir(path.parent)
    files.write_atomically(path, json.dumps(value).encode())


def _settings(path: Path) -> dict[str, Any]:
    try:
        return {**json.loads(files.read_settings(path))} if path.exists() else {}
    except UsageError as error:
        raise PiError(str(error)) from None
    except (ValueError, TypeError):
        raise PiError(f"{path} is not a JSON object. Correct it.") from None


def _source(entry: object) -> str:
    return str(entry.get("source") if isinstance(entry, dict) else entry)


def _name(source: str, own: Path) -> str | None:
    """The package behind an entry of Pi's `packages` or `extensions` setting."""
    if found := re.match(r"npm:(@?[^@]+)", source):
        return found[1]
    if found := re.fullmatch(r"(?:git[:@]|\w+://).*?/([^/@]+?)(?:\.git)?/?(?:@[^:]*)?", source):
        return found[1]
    return install.package_name_at(own / os.path.expanduser(source))


def _anchored(entry: Any, own: Path) -> Any:
    """Paths inside the agent directory hold in the stand-in; those that lead out of it do not."""
    found = re.fullmatch(r"([!+-]?)(\.\.[\\/].*)", _source(entry))
    if not found:
        return entry
    source = found[1] + os.path.normpath(own / found[2])
    return entry | {"source": source} if isinstance(entry, dict) else source


def _link_web_settings(agent: Path) -> None:
    """pi-web-access has two more places for its keys, but ignores them once a directory is set."""
    name = "web-search.json"
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    for folder in (config / "pi", Path.home() / ".pi"):
        if not os.environ.get("PI_CODING_AGENT_DIR") and not (agent / name).exists():
            _link(folder / name, agent / name)


def _link(target: Path, link: Path) -> None:
    if not target.exists():
        return
    if target.is_dir():
        files.link_folder(link, target)
    elif sys.platform == "win32":  # it reserves symlinks for administrators
        link.hardlink_to(target)
    else:
        link.symlink_to(target)


def mcp_lacks(servers: Servers) -> Iterator[str]:
    path = install.search_path(os.environ.get("PATH", os.defpath))
    for name, server in servers.items():
        unset = [variable for variable in server.variables() if not os.environ.get(variable)]
        for variable in unset:
            yield f"{variable} is not set (the server {name} needs it in the environment)"
        program = _path(server.command or "")
        in_workdir = os.path.dirname(program) and not os.path.isabs(program)
        if program and not unset and not in_workdir and not shutil.which(program, path=path):
            yield f"{server.command} is no program (install it, or correct `mcp.{name}.command`)"


def configure_mcp(agent: Path, servers: Servers, through_adapter: bool) -> dict[str, str]:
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
    write_json(agent / "mcp.json", {"mcpServers": listed, "settings": _ADAPTER_SETTINGS})
    return variables


def mcp_secrets(servers: Servers) -> dict[str, str]:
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


def mcp_addresses(servers: Servers) -> list[str]:
    """Their URLs, and the words that start them."""
    words = ([one.url] if one.url else [one.command or "", *one.args] for one in servers.values())
    return [_path(word) for some in words for word in some]


def _filled(text: str) -> str:
    return re.sub(VARIABLE, lambda found: os.environ.get(found[1], ""), text)


def _path(text: str) -> str:
    return _filled(os.path.expanduser(text) if text.startswith("~/") else text)


def configure_subagents(agent: Path, package: Path, mode: Mode, model: str) -> dict[str, str]:
    """Write the package's configuration into `agent`, and return the variables for it."""
    # Children's transcripts may show secrets, so they go when the worker ends.
    scratch = agent.with_name("children")
    config = {
        "asyncByDefault": False,
        "autoResume": False,
        "maxSubagentDepth": 1,
        "toolActivation": "eager",
        "disabledFeatures": _FEATURES_OFF,
        "scheduledRuns": {"enabled": False},
        "missions": {"enabled": False},
        "intercomBridge": {"mode": "off"},
        "artifactDir": "temp",
        "defaultSessionDir": str(scratch / "sessions"),
    }
    write_json(agent / "extensions" / "subagent" / "config.json", config)
    limits = {"package": str(package), "model": model, "roles": _ROLES, "tools": _TOOLS[mode]}
    return {"PIBRIDGE_SUBAGENTS": json.dumps(limits), "PI_SUBAGENTS_TEMP_ROOT": str(scratch)}
