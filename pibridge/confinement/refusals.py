"""Noticing what a worker was kept from, to tell both the worker and the user.

The kernel does the refusing, and says nothing. So apart from what the proxy refuses, this goes by
what a command and its output mention. Nothing depends on it but the explanation.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Literal

from pibridge.model.profile import LOOPBACK, Address
from pibridge.system.sockets import listening_ports
from pibridge.system.text import listing, one_line

Setting = Literal["network", "readable", "worker_variables"]

_ADVICE = "Do not work around it. Your check is run for you afterwards, with the user's own access."
_UNKNOWN = "HOST:PORT"
_ABOUT_CONNECTING = re.compile(r"(?i)refused|unreachable|connect|resol|name or service|eai_again")
_MOST_KEPT, _MOST_NAMED = 50, 6


class Refusals:
    def __init__(
        self, env: Mapping[str, str], variables: Collection[str], readable: Collection[Path]
    ) -> None:
        """`variables` are the withheld ones of `env`."""
        self._env, self._variables = env, variables
        self._readable = readable
        self._paths: list[tuple[Setting, Path]] = []
        self._failed_connections: Callable[[], int] | None = lambda: 0
        self._failed_before = 0
        self._untold: list[tuple[Setting, str]] = []  # the proxy's threads add to it
        self._all: dict[tuple[Setting, str], None] = {}

    def watch(self, hidden: Iterable[Path], failed: Callable[[], int] | None) -> None:
        """`failed` counts the tools' connections that did not get through, where that can be."""
        self._paths = [("network" if path.is_socket() else "readable", path) for path in hidden]
        self._failed_connections = failed

    def of_the_proxy(self, address: Address, is_an_upload: bool = False) -> str:
        self._untold.append(("network", str(address)))
        what = f"send anything to {address}" if is_an_upload else f"reach {address}"
        return f"This task may not {what}. {_ADVICE}"

    def after_a_call(self, tool: str, arguments: str, output: str, has_failed: bool) -> str:
        """What to add to the call's result, if it met with a refusal."""
        found, self._untold = self._untold, []
        said = f"{arguments}\n{output if has_failed else ''}"
        if tool not in ("write", "edit"):
            found += self._mentioned_paths(said)
        if tool == "bash":
            used = {*re.findall(r"\$\{?(\w+)", arguments), *re.findall(r"\w+", output * has_failed)}
            found += (("worker_variables", name) for name in sorted(used & {*self._variables}))
        failed = self._failed_connections() if self._failed_connections else 0
        may_have_failed = failed > self._failed_before or (
            not self._failed_connections and "not permitted" in output
        )
        if may_have_failed and _ABOUT_CONNECTING.search(output) and not found:
            found += (
                ("network", one) for one in self._services(f"{arguments}\n{output}", has_failed)
            )
        self._failed_before = failed
        if not found:
            return ""
        self._all.update(dict.fromkeys(found[: _MOST_KEPT - len(self._all)]))
        named = dict.fromkeys(thing for _, thing in found if thing != _UNKNOWN)
        what = listing(named, 5) or "anything outside its own network, such as the user's services"
        return f"[pibridge] This task does not get {what}. {_ADVICE}"

    def notes(self) -> list[str]:
        """For the report: what was refused, as the setting that would open it."""
        by_setting: dict[Setting, list[str]] = {}
        for setting, thing in {**self._all, **dict.fromkeys(self._untold)}:
            by_setting.setdefault(setting, []).append(f'"{one_line(thing, 100)}"')
        entries = [
            f"`{key} = [{', '.join(things[:_MOST_NAMED])}]`" for key, things in by_setting.items()
        ]
        opens = f"The worker was refused what config.toml opens with {' and '.join(entries)}."
        return [opens] if entries else []

    def _mentioned_paths(self, said: str) -> Iterable[tuple[Setting, str]]:
        for path in self._readable:  # which may be in a folder that is hidden
            said = re.sub(_spellings(path), "", said)
        for setting, path in self._paths:
            if path.name in said and re.search(_spellings(path), said):
                yield setting, _shown(path)

    def _services(self, said: str, has_failed: bool) -> list[str]:
        """The user's local services that a failed connection may have been meant for."""
        listening = listening_ports()
        for text in (said, *["\n".join(self._env.values())] * has_failed):
            if ports := listening.intersection(map(int, re.findall(r"(?<![\d.])\d{2,5}\b", text))):
                return [str(Address(LOOPBACK, port)) for port in sorted(ports)]
        return [_UNKNOWN] * has_failed


def _shown(path: Path) -> str:
    home = Path.home().resolve()
    return f"~/{path.relative_to(home)}" if path.is_relative_to(home) else str(path)


def _spellings(path: Path) -> str:
    home, shown = re.escape(os.fspath(Path.home().resolve())), _shown(path)
    start = rf"(?:~|HOME\}}?\W?|{home})" * shown.startswith("~")
    return rf"{start}{re.escape(shown.removeprefix('~'))}(?![\w.-])"
