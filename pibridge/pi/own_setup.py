"""What of the user's own Pi set-up a worker needs, to work as `pi -p` would in the checkout."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pibridge.errors import UsageError
from pibridge.system import files, paths

_REFRESH_SECONDS = 20
_CONTEXT_FILES = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")


def wait_for_refresh() -> None:
    """Before Pi is stopped. A login whose new token was issued and never saved is lost."""
    lock = Path(f"{(paths.pi_agent_dir() / 'auth.json').resolve()}.lock")
    with suppress(OSError):
        # The lock may be one that a crash left long ago.
        deadline = min(lock.stat().st_mtime, time.time()) + _REFRESH_SECONDS
        while lock.exists() and time.time() < deadline:
            time.sleep(0.05)


def instructions(workdir: Path, root: Path, seen_at: Path) -> Iterator[str]:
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
    # An empty one keeps Pi from looking for the user's APPEND_SYSTEM.md.
    yield from ("--no-context-files", "--append-system-prompt", own[0] if own else " ")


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
