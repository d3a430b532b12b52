"""What every way of confining a worker's tools does: withhold variables, and explain refusals."""

import functools
import re
import selectors
import socket
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pibridge.confinement import environment, registries
from pibridge.confinement.network import CertificateAuthority, Network, address_of
from pibridge.confinement.refusals import Refusals
from pibridge.model.profile import EVERYTHING, Address, Permissions
from pibridge.system import files
from pibridge.system.background import in_background
from pibridge.workspace.sandbox.base import WorkerView

if TYPE_CHECKING:
    from pibridge.confinement.proxy import Proxy

PYTHON = Path(sys.executable).resolve()
OWN_PROGRAMS = (PYTHON, Path(sys.prefix).resolve(), Path(__file__).resolve().parents[1])
_OUTPUT_READ = 20_000


class ToolNeeds(NamedTuple):
    """What one turn's tools are to have."""

    reach: Permissions
    env: Mapping[str, str]  # Pi's
    path: str  # the PATH of its commands
    programs: Sequence[Path]  # Pi, its packages and ours
    texts: Sequence[str]  # the user's own words and commands, which may name temporary files
    servers: Sequence[str]  # the URLs and commands of a profile's
    folder: Path  # the turn's own
    readable: Sequence[Path]  # in pibridge's state


class Confinement:
    news: Sequence[str] = ()  # for the worker

    def __init__(self, view: WorkerView, needs: ToolNeeds, network_reach: Permissions) -> None:
        self._view, self._needs = view, needs
        self._setup = registries.read(needs.env, view.projects)
        self._network = Network(network_reach, self._setup)
        self._withheld = environment.withheld_variables(needs.env, needs.reach)
        self._env = {k: v for k, v in needs.env.items() if k not in self._withheld}
        self._added = {k: v for k, v in self._setup.variables.items() if k not in self._env}
        self.secrets = self._setup.secrets

    def around_pi(self, command: list[str], start: Path, written: Sequence[Path]) -> list[str]:
        """The command that starts Pi itself. `written` are its own folders in our state."""
        return command

    def start(self) -> None:
        """Call once Pi has been started. Pi waits for this before it runs a tool."""

    @functools.cached_property
    def refusals(self) -> Refusals:
        missing = self._withheld - self._added.keys()
        return Refusals(self._needs.env, missing, self._needs.reach.readable_paths)

    def for_pi(self) -> dict[str, object]:
        """What pi/confine.js is told."""
        shown = [name for name in self._needs.env if name not in self._withheld]
        return {"shown": shown, "variables": self._added}

    def answer(
        self, mask: Callable[[str], str], about: Mapping[str, Any], texts: list[str]
    ) -> object:
        """A question from pi/review.js: about a tool's result, or a connection that it wants."""
        if "host" in about:
            return self._refusal_of(Address.of(about["host"], about["port"]))
        output = "".join(texts)[-_OUTPUT_READ:]
        remark = self.refusals.after_a_call(
            about["tool"], about["arguments"], output, about["hasFailed"]
        )
        return {"texts": list(map(mask, texts)), "remark": remark}

    def _refusal_of(self, address: Address) -> str | None:
        """For a tool that works inside Pi's process, which has the real network."""
        env = self._needs.env
        proxies = (env[name] for name in env if re.fullmatch(r"(?i)https?_proxy", name))
        is_known = address in map(address_of, (*self._needs.servers, *proxies))
        if is_known or self._network.is_opened(address):
            return None
        return self.refusals.of_the_proxy(address)


class VariablesOnly(Confinement):
    """Without a sandbox, all that can be kept from the tools is variables."""

    def __init__(self, view: WorkerView, needs: ToolNeeds) -> None:
        super().__init__(view, needs, Permissions((EVERYTHING,)))
        # No proxy logs in to the registries for the tools, so they keep those variables.
        self._withheld -= {*self._added, *filter(re.compile(r"(?i).*_proxy$").match, needs.env)}
        self._added = {}


class ProxiedConfinement(Confinement):
    """The tools reach the network through our proxy, and have `needs.folder` for the turn."""

    def __init__(self, view: WorkerView, needs: ToolNeeds, stack: ExitStack) -> None:
        super().__init__(view, needs, needs.reach)
        self._stack = stack
        self._authority = CertificateAuthority(self._setup) if self._network.reads_tls else None
        files.remove(needs.folder)
        stack.callback(files.remove, files.private_dir(needs.folder))

    def _serve(
        self,
        listeners: Mapping[socket.socket, Address | None],
        is_own: Callable[[int], bool] = lambda port: True,
    ) -> None:
        """Each listener has the place that it is forwarded to. The proxy's own has none.

        The proxy adds the user's logins, so it serves only a caller whose port `is_own`.
        """
        proxy, (woken, wake) = functools.cache(self._proxy), socket.socketpair()

        def accept(selector: selectors.BaseSelector) -> None:
            while woken not in (ready := [key.fileobj for key, _ in selector.select()]):
                for listener in (one for one in listeners if one in ready):
                    with suppress(OSError):
                        client, (_, port, *_) = listener.accept()
                        if not is_own(port):
                            client.close()
                            continue
                        arguments = client, listeners[listener]
                        threading.Thread(target=proxy().serve, args=arguments, daemon=True).start()

        selector = self._stack.enter_context(selectors.DefaultSelector())
        for one in (self._stack.enter_context(woken), *listeners):
            selector.register(one, selectors.EVENT_READ)
        self._stack.callback(in_background(lambda: accept(selector)).result)
        self._stack.callback(wake.close)

    def _proxy(self) -> "Proxy":
        from pibridge.confinement.proxy import Proxy  # most turns make no connection

        refuse = self.refusals.of_the_proxy
        return Proxy(self._network, self._setup, self._needs.env, self._authority, refuse)
