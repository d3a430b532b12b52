"""A worker profile: the extras that a task opts in to."""

import os
import re

from msgspec import Struct

from pibridge.reach import Reach
from pibridge.request import Mode

# An exact version only: a range would mean other code on every machine.
PINNED_PACKAGE = r"npm:((?:@[a-z0-9][\w.-]*/)?[a-z0-9][\w.-]*)@(\d+\.\d+\.\d+(?:-[\w.-]+)?)"
VARIABLE = r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}"


class McpServer(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("Expected either `command` or `url`")
        if self.command and self.headers:
            raise ValueError("`headers` goes with `url`; give a `command` its values in `env`")
        if self.url and (self.args or self.env):
            raise ValueError("`args` and `env` go with `command`; give a `url` its `headers`")
        if self.url and not self.url.startswith(("http://", "https://", "${")):
            raise ValueError("`url` must start with http:// or https://")
        if any("\0" in text for text in self.texts()):
            raise ValueError("A value holds a NUL character; remove it")

    def texts(self) -> list[str]:
        """Every value in which `${VAR}` stands for a variable of the environment."""
        return [self.command or self.url or "", *self.args, *(self.env | self.headers).values()]

    def variables(self) -> list[str]:
        return list(dict.fromkeys(re.findall(VARIABLE, "\n".join(self.texts()))))


class Profile(Struct, frozen=True, forbid_unknown_fields=True):
    """Profiles may hold secrets, so a task stores only the name of its own."""

    description: str = ""
    mode: Mode | None = None
    model: str | None = None
    instructions: str = ""
    packages: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    collect: tuple[str, ...] = ()
    command: str | None = None
    mcp: dict[str, McpServer] = {}
    network: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    worker_variables: tuple[str, ...] = ()

    @property
    def reach(self) -> Reach:
        return Reach(self.network, self.readable, self.worker_variables)

    def __post_init__(self) -> None:
        for package in self.packages:
            is_path = (package.startswith("~") or os.path.isabs(package)) and "\0" not in package
            if not is_path and not re.fullmatch(PINNED_PACKAGE, package, re.ASCII):
                raise ValueError(
                    f"`packages` has {package!r}. Write npm:NAME@1.2.3 with an exact version, "
                    "or a path that is absolute or starts with ~"
                )
        for tool in self.tools:
            if not re.fullmatch(r"[\w*][\w*.-]*", tool, re.ASCII):
                raise ValueError(f"`tools` has {tool!r}. Give one tool's name in each entry")
        if len({name.replace("-", "_") for name in self.mcp}) < len(self.mcp):
            raise ValueError("Two `mcp` servers differ only in - and _. Rename one")
