"""The command line and environment of a worker's Pi."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pibridge.pi import catalog
from pibridge.pi.extras import Extras
from pibridge.request import Mode, Plan, Thinking

TOOLS: dict[Mode, tuple[str, ...]] = {
    "implement": ("read", "bash", "edit", "write"),
    "explore": ("read", "grep", "find", "ls"),
}
BASH_SECONDS = 300
# A version manager's shim sets these for what it starts, and they would override the project's pin.
_SET_BY_SHIMS = ("NODENV_VERSION", "ASDF_NODEJS_VERSION", "_VOLTA_TOOL_RECURSION", "__MISE_SHIM")


def command(
    plan: Plan,
    model: str,
    thinking: Thinking | None,
    session: Path,
    extras: Extras,
) -> list[str]:
    is_discovered = catalog.is_discovered(model)  # it is chosen once Pi has found it
    own = ["confine", "guard", "endpoint", *["discover"] * is_discovered]
    # Extensions stay on, since some providers come from them. The tool list hides their tools.
    return [
        *plan.pi,
        *catalog.FLAGS,
        *(() if is_discovered else ("--model", model)),
        *("--session", str(session)),
        *(("--thinking", thinking) if thinking else ()),
        *("--tools", ",".join([*TOOLS[plan.mode], *extras.tools])),
        *(word for name in own for word in catalog.extension(name)),
        *extras.arguments,
    ]


class Guard(NamedTuple):
    """What guard.js is told."""

    folder: str  # where the worker works
    root: str | None  # where it may write; None for a read-only task
    checkouts: Sequence[str]  # the paths of the user's checkout, where they do not lead to `root`
    withheld: Sequence[str]  # the user's files that it may not read
    showcase: str | None = None  # the only folder that it may read, if there is such a rule


def environment(base: Mapping[str, str], guard: Guard, extras: Extras) -> dict[str, str]:
    """`base` is for the project's commands. Pi starts with the PATH that it was found to work
    with, and guard.js then puts theirs in its place."""
    env = catalog.environment(base)
    for_commands = {name: env.get(name) for name in ("PATH", *_SET_BY_SHIMS)}
    told = guard._asdict() | {"bashSeconds": BASH_SECONDS, "variables": for_commands}
    return {
        **env,
        **extras.env,
        "PATH": catalog.environment()["PATH"],
        "PIBRIDGE_GUARD": json.dumps(told),
        "PIP_REQUIRE_VIRTUALENV": "1",  # keeps `pip install` out of the user's own Python
    }
