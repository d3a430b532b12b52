"""Confining a worker's tools without namespaces.

They see the real machine, so what they must not have is refused, and not replaced. Variables lead
them to a home folder and a temporary folder of their own. Pi itself is not confined: pi/confine.js
starts each tool's programs under the kernel's rules, and holds the rest to the same rules.
"""

import json
import socket
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from pibridge.confinement import clean_settings, environment, file_rules, off_limits
from pibridge.confinement.base import ProxiedConfinement, ToolNeeds
from pibridge.confinement.off_limits import OffLimits
from pibridge.confinement.stand_in_home import StandInHome
from pibridge.errors import SetupError
from pibridge.model.profile import LOOPBACK, Address
from pibridge.model.run import PORT
from pibridge.system import files, paths
from pibridge.workspace.sandbox import in_place
from pibridge.workspace.sandbox.base import WorkerView
from pibridge.workspace.sandbox.in_place.rules import Access, Rules


class InPlaceConfinement(ProxiedConfinement):
    def __init__(self, view: WorkerView, needs: ToolNeeds, stack: ExitStack) -> None:
        super().__init__(view, needs, stack)
        start = paths.temporary_turns()
        made = tempfile.mkdtemp(prefix=start.name, dir=start.parent)
        stack.callback(files.remove, own := Path(made).resolve())
        kept = off_limits.find(view, needs, self._setup, with_services=True)
        readable, caches = needs.reach.readable_paths, file_rules.caches(view)
        settings = clean_settings.write(kept.settings_files, view, readable, own / "settings")
        access = file_rules.access(view, needs, kept, [*map(Path.resolve, settings)], caches)
        access[own] = Access.WRITE
        if self._authority:
            access[self._authority.trust] = Access.READ
        caches = {cache for cache in caches if access.get(cache) == Access.WRITE}
        home = StandInHome(own, access, settings, caches)
        temporary = files.private_dir(own / "tmp")
        self._added |= home.variables(self._env | self._added, view.root)
        self._added |= self._variables(home.path, temporary)
        self._added |= clean_settings.for_node(settings, view.root, self._env)

        rules = Rules(access, [own, *filter(None, [view.tree])], caches)
        listeners, rules = self._network_rules(rules, kept)
        try:
            enforcement = stack.enter_context(in_place.enforced(rules, needs.folder))
        except OSError as error:
            raise SetupError(
                f"The sandbox did not start: {error}. Run `pibridge doctor`."
            ) from None
        self._serve(listeners, enforcement.is_own)
        hidden = (p for p in kept.secrets if p.is_socket() or access.get(p) == Access.NONE)
        self.refusals.watch(sorted(hidden), enforcement.refused)
        if view.tree and access.get(Path("/tmp").resolve()) != Access.WRITE:
            self.news = ["Keep temporary files in $TMPDIR. You cannot write to /tmp itself."]

        moves = {Path.home().resolve(): home.path} | dict.fromkeys(kept.private, temporary)
        for_pi = {
            "usual": enforcement.prefix,
            "strict": enforcement.strict_prefix,
            "namesACache": file_rules.naming_pattern(caches, home.path),
            "access": {str(path): may.name for path, may in rules.strict.files.items()},
            "moves": {str(old): str(new) for old, new in moves.items()},
        }
        self._rules_file = needs.folder / "rules.json"  # it may be too long for a variable
        self._rules_file.write_text(json.dumps(for_pi), encoding="ascii")

    def for_pi(self) -> dict[str, object]:
        told = {"rules": str(self._rules_file), "isOffline": self._network.is_private}
        return super().for_pi() | told

    def _network_rules(
        self, rules: Rules, kept: OffLimits
    ) -> tuple[dict[socket.socket, Address | None], Rules]:
        """Also returns our listeners, each with the place that it is forwarded to."""
        network, env = self._network, self._needs.env
        agents = map(Path, filter(None, [env.get("SSH_AUTH_SOCK")]))
        closed = {*filter(Path.is_socket, kept.secrets), *map(Path.resolve, agents)}
        rules = rules._replace(
            is_offline=network.is_private,
            open_sockets=kept.open_sockets,
            closed_sockets=closed - kept.open_sockets,
            own_port=int(env.get(PORT, 0)),
        )
        if not network.is_private:
            return {}, rules
        listeners: dict[socket.socket, Address | None] = {}
        ports, hosts = dict[int, int](), list[Address]()

        def listen(host: str, forwarded: Address | None) -> int:
            listener = self._stack.enter_context(socket.create_server((host, 0)))
            listeners[listener] = forwarded
            return int(listener.getsockname()[1])

        for address in dict.fromkeys(network.forwarded().values()):
            if not address.is_loopback:
                hosts.append(address)
            elif network.access(address) == "all":
                ports[address.port] = address.port
            else:
                ports[address.port] = listen(address.host.replace(LOOPBACK, "127.0.0.1"), address)
        proxy = Address("127.0.0.1", listen("127.0.0.1", None))
        trust = self._authority.trust if self._authority else None
        self._added |= environment.for_the_proxy(self._env, self._needs.reach, proxy, trust)
        return listeners, rules._replace(ports=ports | {proxy.port: proxy.port}, hosts=hosts)

    def _variables(self, home: Path, temporary: Path) -> dict[str, str]:
        java = f'-Duser.home="{home}" -Djava.io.tmpdir="{temporary}"'  # it reads neither variable
        if sys.platform == "darwin":  # to Seatbelt, Java's ::ffff:127.0.0.1 is not the loopback
            java += " -Djava.net.preferIPv4Stack=true"
        named = [name for name in ("TMP", "TEMP", "XDG_RUNTIME_DIR") if name in self._env]
        return {
            **environment.without_signing(self._env),
            **dict.fromkeys(["TMPDIR", *named], str(temporary)),
            "JAVA_TOOL_OPTIONS": f"{self._env.get('JAVA_TOOL_OPTIONS', '')} {java}".strip(),
        }
