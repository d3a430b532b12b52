"""A stand-in for the user's Pi agent directory, in which packages can be set up for one worker.

It links to the user's models, logins and extensions, so the same providers are there. What
packages write lands in the stand-in, and the user's own MCP servers are not in it.
"""

import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pibridge.errors import PiError, UsageError
from pibridge.pi import packages
from pibridge.system import files, paths

_NOT_LINKED = (
    r"settings\.json|extensions|sessions|tmp|.*\.lock|.*\.log|mcp([.-].*)?"
    r"|agents|chains|missions|run-history\.jsonl"  # pi-subagents'
    r"|web-search-cache|pi-web-access"
)


def mirror(agent: Path, withheld: Collection[str]) -> dict[str, Any]:
    """Fill `agent` without the packages in `withheld`, and return the settings for it."""
    own = paths.pi_agent_dir()
    files.private_dir(agent / "extensions")
    for entry in own.glob("*"):
        if not re.fullmatch(_NOT_LINKED, entry.name):
            _link(entry, agent / entry.name)
    for entry in own.glob("extensions/*"):
        # pi-subagents reads its configuration from a folder named `subagent`.
        if entry.name != "subagent" and packages.name_at(entry) not in withheld:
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
        write_json(agent / "settings.json", mirror(agent, {packages.ADAPTER}))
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
    return packages.name_at(own / os.path.expanduser(source))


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
