"""Confining the tools of one turn of a worker: their sandbox, their proxy and their variables."""

import functools
import os
import re
import selectors
import socket
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pibridge.confinement import credentials, environment, mounts, registries
from pibridge.confinement.network import PROXY, CertificateAuthority, Network, address_of
from pibridge.confinement.refusals import Refusals
from pibridge.errors import SetupError
from pibridge.model.profile import EVERYTHING, Address, Permissions
from pibridge.model.run import MARK
from pibridge.system import files, paths, processes, waits
from pibridge.system.background import in_background
from pibridge.system.text import one_line
from pibridge.workspace.sandbox import bubblewrap
from pibridge.workspace.sandbox.base import WorkerView

if TYPE_CHECKING:
    from pibridge.confinement.proxy import Proxy


_PYTHON, _HERE = Path(sys.executable).resolve(), Path(__file__).resolve().parent
# Imported, and not run as a script, since only then is its compiled form used.
_MAIN = "import sys; sys.path.append(sys.argv.pop(1)); import relay; relay.main()"
_RELAY = (str(_PYTHON), "-BIS", "-c", _MAIN, str(_HERE))
OWN_PROGRAMS = (_PYTHON, Path(sys.prefix).resolve(), _HERE.parent)
# In the sandbox, whose /tmp is its own. That may still show a folder of the user's, read-only,
# under a name that a program would choose for its own.
_TMPDIR, _TRUST = Path("/tmp/pibridge/tmp"), Path("/tmp/pibridge/trust")
_START_SECONDS, _MOST_STARTS = 60, 3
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


@contextmanager
def confined(view: WorkerView, needs: ToolNeeds) -> Iterator["Confinement"]:
    """Whatever the tools have started, or left in their temporary folders, goes at the end."""
    with ExitStack() as stack:
        if view.bwrap:
            yield BubblewrapConfinement(view.bwrap, view, needs, stack)
        else:
            yield VariablesOnly(view, needs)


class Confinement(ABC):
    """What every way of confining tools does: withhold variables, and explain refusals."""

    def __init__(self, view: WorkerView, needs: ToolNeeds, network_reach: Permissions) -> None:
        self._view, self._needs = view, needs
        self._setup = registries.read(needs.env, view.projects)
        self._network = Network(network_reach, self._setup)
        self._withheld = environment.withheld_variables(needs.env, needs.reach)
        self._env = {k: v for k, v in needs.env.items() if k not in self._withheld}
        self._added = {k: v for k, v in self._setup.variables.items() if k not in self._env}
        self.secrets = self._setup.secrets

    @abstractmethod
    def around_pi(self, command: list[str], start: Path, written: Sequence[Path]) -> list[str]:
        """The command that starts Pi itself. `written` are its own folders in our state."""

    @abstractmethod
    def start(self) -> None:
        """Call once Pi has been started. Pi waits for this before it runs a tool."""

    @cached_property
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

    def around_pi(self, command: list[str], start: Path, written: Sequence[Path]) -> list[str]:
        return command

    def start(self) -> None:
        pass


class BubblewrapConfinement(Confinement):
    """Pi and its tools each get a sandbox, and the tools reach the network through our proxy."""

    def __init__(self, bwrap: str, view: WorkerView, needs: ToolNeeds, stack: ExitStack) -> None:
        super().__init__(view, needs, needs.reach)
        self._bwrap, self._stack = bwrap, stack
        self._authority = CertificateAuthority(self._setup) if self._network.reads_tls else None
        files.remove(needs.folder)
        stack.callback(files.remove, files.private_dir(needs.folder))
        self._listener = stack.enter_context(_listening(needs.folder / "relay"))
        self._added |= self._sandbox_variables()

    def for_pi(self) -> dict[str, object]:
        return super().for_pi() | {
            "relay": _RELAY,
            "socket": str(self._needs.folder / "relay"),
            "tree": self._view.tree and str(self._view.tree),
            "isOffline": self._network.is_private,
        }

    def around_pi(self, command: list[str], start: Path, written: Sequence[Path]) -> list[str]:
        """Pi refreshes logins and shares their locks with every other Pi, and key commands and
        extensions keep files of their own. So it may write all but the checkout and our state."""
        agent = paths.pi_agent_dir().resolve()
        own = [
            *written,
            self._needs.folder,
            *([agent] if bubblewrap.is_inside(agent, self._view.guarded) else []),
        ]
        places = [*self._view.for_pi, *map(bubblewrap.written_through, own)]
        return bubblewrap.wrap_as_it_is(self._bwrap, places, start, command)

    def start(self) -> None:
        forwarded = self._network.forwarded() if self._network.is_private else {}
        if listeners := self._start_sandbox(forwarded):
            places = {listener: forwarded.get(place) for place, listener in listeners.items()}
            self._stack.enter_context(_serving_connections(places, self._proxy))

    def _sandbox_variables(self) -> dict[str, str]:
        network, added = self._network, environment.without_signing(self._env)
        added["TMPDIR"] = self._env.get("TMPDIR") or str(_TMPDIR)
        for name, decoy in self._view.decoys.variables.items():
            # A container engine on a port that is opened is still met by its decoy first.
            real, ours = address_of(self._env.get(name, "")), address_of(decoy)
            if ours and real and network.is_opened(real):
                network.also_open(ours)
                added[name] = decoy
            elif not ours:
                added[name] = decoy
        if network.is_private:
            trust = _TRUST if self._authority else None
            added |= environment.for_the_proxy(self._env, self._needs.reach, trust)
        return added

    def _mounts(self, forwarded: Mapping[str, Address]) -> mounts.ToolMounts:
        view, needs, is_private = self._view, self._needs, self._network.is_private
        plan = mounts.ToolMounts(needs.folder, needs.reach.readable_paths)
        private = mounts.private_folders(needs.env, view.root, with_services=not is_private)
        programs = mounts.programs_on(needs.path, private) + list(needs.programs)
        named = mounts.paths_in([*self._env.values(), *needs.texts, *needs.servers], private)
        plan.stand_in_for(private, [view.root, Path.home().resolve(), *programs, *named])
        plan.add([*view.mounts, *map(bubblewrap.read_only, needs.readable)])
        plan.add([bubblewrap.written_through(files.private_dir(needs.folder / "tmp"), at=_TMPDIR)])
        plan.add(
            [bubblewrap.read_only(self._authority.trust, at=_TRUST)] if self._authority else []
        )

        # Programs need these, so they are given without their logins, and not hidden.
        found = (*self._setup.files, *view.git_settings, *mounts.git_settings(needs.env))
        settings_files = {path.resolve() for path in found if not view.is_in_the_tree(path)}
        skipped = [*view.guarded, *private, *settings_files]
        stores = credentials.find(needs.env, view.neighbours, skipped, programs)
        stores = [path for path in stores if not view.is_in_the_tree(path)]
        sockets = mounts.open_sockets(needs.reach.sockets, needs.env, everything=not is_private)
        off_limits = {*stores, *view.secrets, *bubblewrap.listening_sockets()}
        plan.hide(off_limits - sockets - settings_files, programs)
        plan.take_out_logins(settings_files, always=view.withheld)
        plan.add(map(bubblewrap.written_through, sockets))
        decoys = view.decoys.mounts
        plan.add(one for one in decoys if one.at in sockets or not is_private or one.at.is_dir())
        plan.name_hosts(forwarded)
        return plan

    def _start_sandbox(self, forwarded: Mapping[str, Address]) -> dict[str, socket.socket]:
        """Returns the listeners in its network, by place."""
        if sys.platform != "linux":
            return {}
        from pibridge.confinement import relay

        is_private, stack = self._network.is_private, self._stack
        places = [str(PROXY), *forwarded] if is_private else []
        options = ["--as-pid-1", *["--unshare-net"] * is_private]
        env = {k: v for k, v in self._env.items() if k in (MARK, "HOME", "PATH", "LD_LIBRARY_PATH")}
        watch, starts = waits.Stopwatch(), 0
        while True:
            plan, (ours, theirs) = self._mounts(forwarded), socket.socketpair()
            stack.enter_context(ours).settimeout(_START_SECONDS)
            with theirs:
                passed = theirs.fileno(), self._listener.fileno()
                words = [*_RELAY, "serve", *map(str, passed), *places]
                command = bubblewrap.wrap(self._bwrap, plan.mounts, Path("/"), words, options)
                child = processes.ProcessTree(command, self._needs.folder, env, pass_fds=passed)
            assert child.process.stdout
            output = stack.enter_context(child.process.stdout)
            stack.callback(child.end)
            with suppress(TimeoutError):
                if ours.recv(1, socket.MSG_PEEK):
                    break
            child.end()
            said, starts = output.read().decode(errors="replace"), starts + 1
            # The kernel may still be taking down the last command's overlays, or a file that was
            # to be hidden may have gone meanwhile.
            if watch.read() > _START_SECONDS or ("busy" not in said and starts >= _MOST_STARTS):
                why = one_line(said, 400) or "it gave no reason"
                raise SetupError(f"The sandbox did not start: {why}. Run `pibridge doctor`.")
            time.sleep(0.2 * ("busy" in said))
        ours.settimeout(None)
        names, (counters, *descriptors) = relay.receive(ours)
        stack.callback(os.close, counters)
        self.refusals.watch(plan.hidden, counters if is_private else None)
        listeners = (stack.enter_context(socket.socket(fileno=one)) for one in descriptors)
        return dict(zip(names.decode().split(), listeners, strict=True))

    def _proxy(self) -> "Proxy":
        from pibridge.confinement.proxy import Proxy

        refuse = self.refusals.of_the_proxy
        return Proxy(self._network, self._setup, self._needs.env, self._authority, refuse)


@contextmanager
def _listening(path: Path) -> Iterator[socket.socket]:
    """A socket's path must be short, and the task's folder need not be."""
    if sys.platform != "linux":
        raise SetupError("The sandbox needs Linux.")
    with ExitStack() as stack:
        stack.callback(os.close, folder := os.open(path.parent, os.O_PATH))
        short = f"/proc/self/fd/{folder}/{path.name}"
        yield stack.enter_context(socket.create_server(short, family=socket.AF_UNIX))


@contextmanager
def _serving_connections(
    listeners: Mapping[socket.socket, Address | None], make_proxy: Callable[[], "Proxy"]
) -> Iterator[None]:
    """Each listener has the place that it is forwarded to. The proxy's own has none.

    Most turns make no connection, and so never load the proxy.
    """
    proxy, (woken, wake) = functools.cache(make_proxy), socket.socketpair()

    def accept(selector: selectors.BaseSelector) -> None:
        while woken not in (ready := [key.fileobj for key, _ in selector.select()]):
            for listener in (one for one in listeners if one in ready):
                with suppress(OSError):
                    client = listener.accept()[0], listeners[listener]
                    threading.Thread(target=proxy().serve, args=client, daemon=True).start()

    with woken, selectors.DefaultSelector() as selector:
        for one in (woken, *listeners):
            selector.register(one, selectors.EVENT_READ)
        accepting = in_background(lambda: accept(selector))
        try:
            yield
        finally:
            wake.close()
            accepting.result()
