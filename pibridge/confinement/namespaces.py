"""Confining a worker's tools with bubblewrap. There are two sandboxes, side by side:

    Pi's          the machine as it is, with the task's tree in place of the checkout
    the tools'    the task's view, with a network and temporary folders of its own, and no secrets

pi/confine.js sends each tool's programs and files from the first into the second, through `relay`.
Neither is made inside the other, since Ubuntu's profile for bubblewrap forbids that. So the second
can also be made while Pi loads.
"""

import os
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from pibridge.confinement import environment, mounts, off_limits
from pibridge.confinement.base import PYTHON, ProxiedConfinement, ToolNeeds
from pibridge.confinement.network import PROXY, address_of
from pibridge.errors import SetupError
from pibridge.model.profile import Address
from pibridge.model.run import MARK
from pibridge.system import files, paths, processes, sockets, waits
from pibridge.system.text import one_line
from pibridge.workspace.sandbox import bubblewrap
from pibridge.workspace.sandbox.base import WorkerView
from pibridge.workspace.sandbox.private_network import failed_connections

# Imported, and not run as a script, since only then is its compiled form used.
_MAIN = "import sys; sys.path.append(sys.argv.pop(1)); import relay; relay.main()"
_RELAY = (str(PYTHON), "-BIS", "-c", _MAIN, str(Path(__file__).resolve().parent))
# In the sandbox, whose /tmp is its own. That may still show a folder of the user's, read-only,
# under a name that a program would choose for its own.
_TMPDIR, _TRUST = Path("/tmp/pibridge/tmp"), Path("/tmp/pibridge/trust")
_START_SECONDS, _MOST_STARTS = 60, 3


class BubblewrapConfinement(ProxiedConfinement):
    def __init__(self, bwrap: str, view: WorkerView, needs: ToolNeeds, stack: ExitStack) -> None:
        super().__init__(view, needs, stack)
        self._bwrap = bwrap
        self._listener = stack.enter_context(sockets.listening_at(needs.folder / "relay"))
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
            self._serve({listener: forwarded.get(place) for place, listener in listeners.items()})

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
            added |= environment.for_the_proxy(self._env, self._needs.reach, PROXY, trust)
        return added

    def _mounts(self, forwarded: Mapping[str, Address]) -> mounts.ToolMounts:
        view, needs, is_private = self._view, self._needs, self._network.is_private
        plan = mounts.ToolMounts(needs.folder, needs.reach.readable_paths)
        kept = off_limits.find(view, needs, self._setup, with_services=not is_private)
        plan.stand_in_for(kept.private, kept.needed)
        plan.add([*view.mounts, *map(bubblewrap.read_only, needs.readable)])
        plan.add([bubblewrap.written_through(files.private_dir(needs.folder / "tmp"), at=_TMPDIR)])
        plan.add(
            [bubblewrap.read_only(self._authority.trust, at=_TRUST)] if self._authority else []
        )
        plan.hide(kept.secrets, kept.programs)
        plan.take_out_logins(set(kept.settings_files.values()), always=view.withheld)
        plan.add(map(bubblewrap.written_through, opened := kept.open_sockets))
        decoys = view.decoys.mounts
        plan.add(one for one in decoys if one.at in opened or not is_private or one.at.is_dir())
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
        self.refusals.watch(plan.hidden, lambda: failed_connections(counters) if is_private else 0)
        listeners = (stack.enter_context(socket.socket(fileno=one)) for one in descriptors)
        return dict(zip(names.decode().split(), listeners, strict=True))
