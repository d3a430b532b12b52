"""The command line and environment of a worker's Pi.

They include what it needs of the user's own Pi set-up, to work as `pi -p` would in the checkout.
"""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pibridge.errors import UsageError
from pibridge.model.request import Mode, Plan, Thinking
from pibridge.pi import models
from pibridge.pi.profiles import ProfileExtras
from pibridge.system import files, paths

TOOLS: dict[Mode, tuple[str, ...]] = {
    "implement": ("read", "bash", "edit", "write"),
    "explore": ("read", "grep", "find", "ls"),
}
BASH_SECONDS = 300
# A version manager's shim sets these for what it starts, and they would override the project's pin.
_SET_BY_SHIMS = ("NODENV_VERSION", "ASDF_NODEJS_VERSION", "_VOLTA_TOOL_RECURSION", "__MISE_SHIM")

# An empty text to append keeps Pi from looking for the user's APPEND_SYSTEM.md.
NO_INSTRUCTIONS = ("--no-context-files", "--append-system-prompt", " ")

_REFRESH_SECONDS = 20
_CONTEXT_FILES = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")


def worker_command(
    plan: Plan,
    model: str,
    thinking: Thinking | None,
    session: Path,
    extras: ProfileExtras,
) -> list[str]:
    is_discovered = models.is_discovered(model)  # it is chosen once Pi has found it
    own = ["confine", "guard", "endpoint", *["discover"] * is_discovered]
    # Extensions stay on, since some providers come from them. The tool list hides their tools.
    return [
        *plan.pi,
        *models.FLAGS,
        *(() if is_discovered else ("--model", model)),
        *("--session", str(session)),
        *(("--thinking", thinking) if thinking else ()),
        *("--tools", ",".join([*TOOLS[plan.mode], *extras.tools])),
        *(word for name in own for word in models.extension(name)),
        *extras.arguments,
    ]


class GuardConfig(NamedTuple):
    """What guard.js is told."""

    folder: str  # where the worker works
    root: str | None  # where it may write; None for a read-only task
    checkouts: Sequence[str]  # the paths of the user's checkout, where they do not lead to `root`
    withheld: Sequence[str]  # the user's files that it may not read
    showcase: str | None = None  # the only folder that it may read, if there is such a rule


def worker_environment(
    base: Mapping[str, str], guard: GuardConfig, extras: ProfileExtras
) -> dict[str, str]:
    """`base` is for the project's commands. Pi starts with the PATH that it was found to work
    with, and guard.js then puts theirs in its place."""
    env = models.pi_environment(base)
    for_commands = {name: env.get(name) for name in ("PATH", *_SET_BY_SHIMS)}
    told = guard._asdict() | {"bashSeconds": BASH_SECONDS, "variables": for_commands}
    return {
        **env,
        **extras.env,
        "PATH": models.pi_environment()["PATH"],
        "PIBRIDGE_GUARD": json.dumps(told),
        "PIP_REQUIRE_VIRTUALENV": "1",  # keeps `pip install` out of the user's own Python
    }


def wait_for_refresh() -> None:
    """Before Pi is stopped. A login whose new token was issued and never saved is lost."""
    lock = Path(f"{(paths.pi_agent_dir() / 'auth.json').resolve()}.lock")
    with suppress(OSError):
        # The lock may be one that a crash left long ago.
        deadline = min(lock.stat().st_mtime, time.time()) + _REFRESH_SECONDS
        while lock.exists() and time.time() < deadline:
            time.sleep(0.05)


def users_instructions(workdir: Path, root: Path, seen_at: Path) -> Iterator[str]:
    """Arguments for the instruction files that Pi would find from `workdir`, and does not when it
    trusts no project and has the checkout at `seen_at`."""
    system, appended = (workdir / ".pi" / name for name in ("SYSTEM.md", "APPEND_SYSTEM.md"))
    is_trusted = (system.is_file() or appended.is_file()) and _is_trusted(workdir)
    if is_trusted and system.is_file():
        yield from ("--system-prompt", str(system))
    if not (is_trusted and appended.is_file()):
        appended = paths.pi_agent_dir() / appended.name
    # Once the flag is given, Pi no longer looks for that file by itself.
    wanted = [appended] if appended.is_file() else []
    for folder in reversed(root.parents):
        if folder not in seen_at.parents:
            wanted += [folder / name for name in _CONTEXT_FILES if (folder / name).is_file()][:1]
    for path in wanted:
        yield from ("--append-system-prompt", str(path))


def public_instructions(workdir: Path) -> Iterator[str]:
    """Arguments for the project's own file, and no other: whoever asks can have them read out."""
    own = [str(workdir / name) for name in _CONTEXT_FILES if (workdir / name).is_file()]
    yield from (*NO_INSTRUCTIONS[:-1], own[0]) if own else NO_INSTRUCTIONS


def _is_trusted(workdir: Path) -> bool:
    agent = paths.pi_agent_dir()
    decided = _read(agent / "trust.json")
    for folder in (workdir, *workdir.parents):
        if isinstance(decision := decided.get(str(folder)), bool):
            return decision
    return _read(agent / "settings.json").get("defaultProjectTrust") == "always"


def _text(path: Path) -> str:
    try:
        return files.read_settings(path)
    except UsageError:
        return ""


def _read(path: Path) -> dict[str, Any]:
    with suppress(ValueError, TypeError):  # Pi says what is wrong with its files
        return {**json.loads(_text(path))}
    return {}
