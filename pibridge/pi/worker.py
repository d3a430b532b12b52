"""The command line and environment of a worker's Pi."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pibridge.pi import catalog
from pibridge.pi.extras import Extras
from pibridge.task import Mode, Plan, Thinking

GUARD = Path(__file__).with_name("guard.js")
TOOLS: dict[Mode, tuple[str, ...]] = {
    "implement": ("read", "bash", "edit", "write"),
    "explore": ("read", "grep", "find", "ls"),
}
BASH_SECONDS = 300
_CONTEXT_FILES = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md")


def command(
    plan: Plan, model: str, thinking: Thinking | None, session: Path, extras: Extras
) -> list[str]:
    # Extensions stay on, since some providers come from them. The tool list hides their tools.
    return [
        *plan.pi,
        *catalog.FLAGS,
        *("--model", model, "--session", str(session)),
        *(("--thinking", thinking) if thinking else ()),
        *("--tools", ",".join([*TOOLS[plan.mode], *extras.tools])),
        *("-e", str(GUARD)),
        *extras.arguments,
    ]


def context_above(root: Path) -> list[str]:
    """Arguments that bring in the instructions above a checkout, for a worktree elsewhere."""
    arguments = []
    for folder in reversed(root.parents):
        if found := next((folder / n for n in _CONTEXT_FILES if (folder / n).is_file()), None):
            arguments += ["--append-system-prompt", str(found)]
    return arguments


class Guard(NamedTuple):
    """What guard.js is told."""

    root: str | None  # where the worker may write; None for a read-only task
    checkouts: Sequence[str]  # the paths of the user's checkout, where they do not lead to `root`
    withheld: Sequence[str]  # the user's files that it may not read
    sandboxed: bool


def environment(base: Mapping[str, str], guard: Guard, extras: Extras) -> dict[str, str]:
    return {
        **catalog.environment(base),
        **extras.env,
        "PIBRIDGE_GUARD": json.dumps(guard._asdict() | {"bashSeconds": BASH_SECONDS}),
        "PIP_REQUIRE_VIRTUALENV": "1",  # keeps `pip install` out of the user's own Python
    }
