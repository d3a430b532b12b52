"""The rules as a profile for macOS's `sandbox-exec`. Of two lines that match, the later decides.

A profile is fixed before a command starts. It cannot tell the command's own server from another,
so it closes the ports on which something listens already.
"""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from pibridge.system import sockets
from pibridge.workspace.sandbox.in_place.rules import Access, Enforcement, Rules

SANDBOX_EXEC = "/usr/bin/sandbox-exec"
_KEYCHAIN = ("SecurityServer", "securityd", "secd", "security.keychaind", "security.agent")
_ALWAYS = (
    "(version 1)",
    "(allow default)",
    "(deny file-write*)",
    "(deny signal)",
    "(allow signal (target self) (target same-sandbox))",
    # By these, another program could be made to act for the command.
    "(deny appleevent-send lsopen user-preference-write)",
    *(f'(deny mach-lookup (global-name "com.apple.{name}"))' for name in _KEYCHAIN),
    '(deny sysctl-read (sysctl-name-prefix "kern.procargs"))',  # other processes' variables
)
# Apple's own tools ask the system for these places, whatever TMPDIR says.
_FOR_APPLES_TOOLS = r"^/private/var/folders/[^/]+/[^/]+/(C/|T/(xcrun_db|TemporaryItems|tmp\.))"
_RESOLVER = Path("/private/var/run/mDNSResponder")


def enforcement(rules: Rules, folder: Path) -> Enforcement:
    listening = sockets.listening_ports()

    def prefix(name: str, of: Rules) -> tuple[str, ...]:
        (folder / name).write_bytes(os.fsencode("\n".join(profile(of, listening))))
        return SANDBOX_EXEC, "-f", str(folder / name), "--"

    return Enforcement(prefix("usual.sb", rules), prefix("strict.sb", rules.strict))


def profile(rules: Rules, listening: Collection[int]) -> Iterator[str]:
    yield from _ALWAYS
    for path, access in sorted(rules.files.items(), key=lambda rule: len(rule[0].parts)):
        for operation, needed in (("file-read-data", Access.READ), ("file-write*", Access.WRITE)):
            yield f"({'allow' if access >= needed else 'deny'} {operation} {_below(path)})"
    yield f'(allow file-read-data file-write* (regex #"{_FOR_APPLES_TOOLS}"))'
    if not rules.is_offline:
        yield from (_to_socket("deny", path) for path in rules.closed_sockets)
        return
    yield "(deny network-outbound)"
    for port in sorted({address.port for address in rules.hosts}):
        yield f'(allow network-outbound (remote ip "*:{port}"))'  # no other host can be named
    yield '(allow network-outbound (remote ip "localhost:*"))'
    for port in sorted(set(listening) - {*rules.ports, *rules.ports.values()}):
        yield f'(deny network-outbound (remote ip "localhost:{port}"))'
    for path in (*rules.own, *rules.open_sockets, *[_RESOLVER] * bool(rules.hosts)):
        yield _to_socket("allow", path)


def _to_socket(verdict: str, path: Path) -> str:
    return f"({verdict} network-outbound (remote unix-socket {_below(path)}))"


def _below(path: Path) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", str(path))
    return f'(subpath "{escaped}")'
