"""What the user has opened to a worker's tools, beyond what every worker gets."""

import fnmatch
import os
import re
from pathlib import Path
from typing import NamedTuple

from pibridge.value import Value

EVERYTHING = "*"
LOOPBACK = "localhost"
_PLACE = re.compile(r"(?a)(\*|(?:\*\.)?[\w-]+(?:\.[\w-]+)*|\[[\dA-Fa-f:.]+\])(?::(\d{1,5}))?")


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def of(cls, host: str, port: int) -> "Address":
        return cls(plain_host(host), port)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Reach(Value):
    """The three keys that config.toml and each profile have."""

    network: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    worker_variables: tuple[str, ...] = ()

    def __add__(self, other: "Reach") -> "Reach":
        return Reach(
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
