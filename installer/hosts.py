"""The hosts: where each keeps its servers and skills, and how it starts a server."""

import os
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pibridge.installer.formats import Keys, Syntax

SERVER = "pibridge"


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default).expanduser().absolute()


def _xdg_config() -> Path:
    return _folder("XDG_CONFIG_HOME", ".config")


def _zed_folder() -> Path:
    if sys.platform == "win32":
        folder = _folder("APPDATA", "AppData/Roaming") / "Zed"
    elif sys.platform == "darwin":
        folder = Path.home() / ".config" / "zed"
    else:
        folder = _xdg_config() / "zed"
    return folder


def _claude_desktop_folder() -> Path:
    if sys.platform == "win32":
        packages = _folder("LOCALAPPDATA", "AppData/Local") / "Packages"
        from_store = packages.glob("Claude_*/LocalCache/Roaming/Claude")
        folder = next(from_store, _folder("APPDATA", "AppData/Roaming") / "Claude")
    elif sys.platform == "darwin":
        folder = Path.home() / "Library" / "Application Support" / "Claude"
    else:
        folder = _xdg_config() / "Claude"
    return folder


def _codex_trusts(project: Mapping[str, Any]) -> bool:
    return project.get("trust_level") == "trusted"


def _claude_trusts(project: Mapping[str, Any]) -> bool:
    return project.get("hasTrustDialogAccepted") is True


@dataclass(frozen=True, eq=False)
class Host:
    name: str
    title: str
    folder: Callable[[], Path]  # of its user-wide settings
    global_files: tuple[str, ...]  # the first is made when there is none
    project_files: tuple[str, ...] = ()
    global_parent: Callable[[], Path] | None = None  # of `global_files`, if not `folder`
    syntax: Syntax = "json"
    table: str = "mcpServers"
    constants: Mapping[str, str] = field(default_factory=dict)
    command_is_list: bool = False
    env_key: str = "env"
    # What a server gets: the terminal's variables, those named in `env_vars`, or next to none.
    environment: Literal["inherited", "listed", "desktop"] = "desktop"
    reference: str | None = None  # how a value names a variable, as a pattern
    call_limit: int = 60  # seconds, when the entry sets none
    timeout_key: str | None = None
    timeout_units: int = 1  # to the second
    # The seconds that we set there. Each call that runs out costs a request to the host's model.
    raised_limit: int = 3600
    # In the entry, what keeps the host from asking its model again and again during a call.
    direct_calls: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    startup_wait_key: str | None = None  # top-level: how long its first request waits for servers
    skills: Literal[".agents", ".claude"] | None = ".agents"
    trust_step: str = ""  # before it reads a project's file
    trusts: Callable[[Mapping[str, Any]], bool] | None = None  # given its `projects` entry

    @property
    def keys(self) -> Keys:
        return (self.table, SERVER)

    @property
    def detected(self) -> bool:
        return self.folder().is_dir() or bool(shutil.which(self.name))

    def files(self, project: Path | None) -> list[Path]:
        if project:
            return [project / name for name in self.project_files]
        return [(self.global_parent or self.folder)() / name for name in self.global_files]

    def skills_folder(self, project: Path | None) -> Path | None:
        if self.skills == ".claude" and not project:
            return self.folder() / "skills"
        return (project or Path.home()) / self.skills / "skills" if self.skills else None


_DECLARED = (
    Host(
        "codex",
        "Codex",
        lambda: _folder("CODEX_HOME", ".codex"),
        ("config.toml",),
        (".codex/config.toml",),
        syntax="toml",
        table="mcp_servers",
        environment="listed",
        call_limit=300,
        timeout_key="tool_timeout_sec",
        # In code mode, a model calls tools from a script, and has to poll one that takes long.
        # A model without code mode would have to search for "deferred" tools first.
        direct_calls={"omit_tools_from": ("code_mode", "deferred")},
        startup_wait_key="mcp_optional_startup_grace_ms",
        trust_step="trust this folder when it asks",
        trusts=_codex_trusts,
    ),
    Host(
        "zed",
        "Zed",
        _zed_folder,
        ("settings.json",),
        (".zed/settings.json",),
        syntax="jsonc",
        table="context_servers",
        timeout_key="timeout",
        raised_limit=600,  # the most that it allows
        trust_step="trust this folder when it asks",
    ),
    Host(
        "opencode",
        "OpenCode",
        lambda: _xdg_config() / "opencode",
        ("opencode.json", "opencode.jsonc"),
        ("opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"),
        syntax="jsonc",
        table="mcp",
        constants={"type": "local"},
        command_is_list=True,
        env_key="environment",
        environment="inherited",
        reference=r"\{(?:env|file):([^}]+)\}",
        timeout_key="timeout",
        timeout_units=1000,
    ),
    Host(
        "claude",
        "Claude Code",
        lambda: _folder("CLAUDE_CONFIG_DIR", ".claude"),
        (".claude.json",),
        (".mcp.json",),
        global_parent=lambda: _folder("CLAUDE_CONFIG_DIR", ""),
        constants={"type": "stdio"},
        environment="inherited",
        reference=r"\$\{(\w+)(?::-[^}]*)?\}",
        call_limit=1800,
        timeout_key="timeout",
        timeout_units=1000,
        skills=".claude",
        trust_step="trust this folder and approve the server when it asks",
        trusts=_claude_trusts,
    ),
    Host(
        "claude-desktop",
        "Claude Desktop",
        _claude_desktop_folder,
        ("claude_desktop_config.json",),
        skills=None,
    ),
    Host(
        "cursor",
        "Cursor",
        lambda: Path.home() / ".cursor",
        ("mcp.json",),
        (".cursor/mcp.json",),
        constants={"type": "stdio"},
        reference=r"\$\{(?:env:)?([^}]+)\}",
        call_limit=30,
        trust_step="switch the server on in its MCP settings",
    ),
    Host(
        "windsurf",
        "Windsurf",
        lambda: Path.home() / ".codeium" / "windsurf",
        ("mcp_config.json",),
        reference=r"\$\{(?:env:)?([^}]+)\}",
        call_limit=30,
    ),
)
HOSTS = {host.name: host for host in _DECLARED}
# What `setup --print` assumes of a client that it knows nothing about.
ANY_CLIENT = Host("", "any client", Path.home, (), call_limit=30)
