"""A worker profile: the extras that a task opts in to, and what the user opens to its tools."""

import fnmatch
import os
import re
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from pibridge.model import Value
from pibridge.model.request import Mode

# An exact version only: a range would mean other code on every machine.
PINNED_PACKAGE = r"npm:((?:@[a-z0-9][\w.-]*/)?[a-z0-9][\w.-]*)@(\d+\.\d+\.\d+(?:-[\w.-]+)?)"
VARIABLE = r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}"

EVERYTHING = "*"
LOOPBACK = "localhost"
_PLACE = re.compile(r"(?a)(\*|(?:\*\.)?[\w-]+(?:\.[\w-]+)*|\[[\dA-Fa-f:.]+\])(?::(\d{1,5}))?")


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


class Permissions(Value):
    """The three keys that config.toml and each profile have."""

    network: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    worker_variables: tuple[str, ...] = ()

    def __add__(self, other: "Permissions") -> "Permissions":
        return Permissions(
            self.network + other.network,
            self.readable + other.readable,
            self.worker_variables + other.worker_variables,
        )

    @property
    def places(self) -> list[tuple[str, int | None]]:
        """Each host or pattern of `network`, with its port if it names one."""
        found = filter(None, map(_PLACE.fullmatch, self.network))
        return [(plain_host(one[1]), int(one[2]) if one[2] else None) for one in found]

    @property
    def sockets(self) -> list[str]:
        return [os.path.expanduser(entry) for entry in self.network if _is_a_path(entry)]

    @property
    def readable_paths(self) -> list[Path]:
        return [Path(os.path.expanduser(name)).resolve() for name in self.readable]

    def has_variable(self, name: str) -> bool:
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in self.worker_variables)

    def mistake(self) -> tuple[str, str] | None:
        """The key that has a bad value, and what is wrong with it."""
        for entry in self.network:
            place = _PLACE.fullmatch(entry)
            if entry.isdigit():
                return "network", f'{entry!r} lacks a host. Write "{LOOPBACK}:{entry}".'
            if not _is_a_path(entry) and not (place and 0 < int(place[2] or 1) < 65536):
                forms = "host, host:port, *.example.com, the path of a socket, or * for all"
                return "network", f"{entry!r} is no place. Write {forms}."
        for entry in self.readable:
            if not _is_a_path(entry):
                return "readable", f"{entry!r} must be an absolute path, or start with ~/."
            if "*" in entry:
                return "readable", f"{entry!r} has a wildcard. Name the file or the whole folder."
        for entry in self.worker_variables:
            if not re.fullmatch(r"[^\s=$,]+", entry):
                return "worker_variables", f"{entry!r} is no name. Give one name in each entry."
        return None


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
    def reach(self) -> Permissions:
        return Permissions(self.network, self.readable, self.worker_variables)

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


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def of(cls, host: str, port: int) -> "Address":
        return cls(plain_host(host), port)

    @property
    def is_loopback(self) -> bool:
        return self.host == LOOPBACK or self.host.startswith("127.")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def plain_host(host: str) -> str:
    """In lower case, without brackets, and with one name for this machine."""
    import ipaddress  # every command reads the settings, and few get here

    host = host.lower().strip("[]").removesuffix(".")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host
    return LOOPBACK if str(address) in ("127.0.0.1", "::1", "0.0.0.0") else str(address)


def _is_a_path(entry: str) -> bool:
    return "\0" not in entry and os.path.isabs(os.path.expanduser(entry))
