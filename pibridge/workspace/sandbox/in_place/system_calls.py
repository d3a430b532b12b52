"""Answering the system calls by which confined commands connect, listen, signal and change modes.

Landlock knows a connection by its port alone, nothing of modes, and on most kernels nothing of a
socket's file or of signals. So these calls wait for us; see seccomp_unotify(2). A program that
changes a call's arguments meanwhile gets past, which a careless one does not do.

The commands also get ports of their own. A server that asks for port 3000 is given a free one,
and their calls to 3000 are led there. So it never answers for the user's, or for another task's.
"""

import errno
import fcntl
import functools
import ipaddress
import os
import platform
import re
import select
import socket
import struct
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from pibridge.system import processes, sockets
from pibridge.system.background import in_background
from pibridge.workspace.sandbox.bubblewrap import is_inside
from pibridge.workspace.sandbox.in_place import landlock
from pibridge.workspace.sandbox.in_place.rules import Access, Enforcement, Rules

assert sys.platform == "linux"


class _Numbers(NamedTuple):
    architecture: int
    seccomp: int
    bind: int
    connect: int
    getsockname: int
    kill: int
    fchmodat: int
    chmod: int = -1  # where there is none
    fchmodat2: int = 452
    pidfd_send_signal: int = 424
    io_uring_setup: int = 425


_MACHINES = {
    "x86_64": _Numbers(0xC000003E, 317, 49, 42, 51, 62, 268, 90),
    "aarch64": _Numbers(0xC00000B7, 277, 200, 203, 204, 129, 53),
}
_RECEIVE, _SEND, _GO_ON = 0xC0502100, 0xC0182101, 1
_MAIN = "import sys; sys.path.append(sys.argv.pop(1)); import enter; enter.main()"
_ENTER = (os.path.realpath(sys.executable), "-BIS", "-c", _MAIN, str(Path(__file__).parent))
_CURRENT_FOLDER, _LONGEST_PATH = -100 & 0xFFFFFFFF, 4096
_INTERNET, _DNS = (socket.AF_INET, socket.AF_INET6), 53


@contextmanager
def supervised(rules: Rules, folder: Path) -> Iterator[Enforcement]:
    if not (numbers := _MACHINES.get(platform.machine())):
        raise OSError(f"pibridge does not know the system calls of {platform.machine()}")
    processes.adopt_orphans()  # only a descendant's memory can be read
    with ExitStack() as stack:
        doors = {}
        for name, of in (("usual", rules), ("strict", rules.strict)):
            stack.callback(os.close, ruleset := landlock.ruleset(of.files))
            doors[stack.enter_context(sockets.listening_at(folder / name))] = ruleset
        woken, wake = map(stack.enter_context, socket.socketpair())
        supervisor = _Supervisor(rules, numbers)
        stack.callback(in_background(lambda: supervisor.serve(doors, woken)).result)
        stack.callback(wake.close)
        usual, strict = ((*_ENTER, str(folder / name)) for name in ("usual", "strict"))
        yield Enforcement(usual, strict, lambda: supervisor.refused, supervisor.is_own)


def _filter(numbers: _Numbers, watched: Iterable[int]) -> bytes:
    """In classic BPF. io_uring could connect unseen, and its users do without it."""
    load, if_equal, answer = 0x20, 0x15, 0x06
    allow, ask, fail = 0x7FFF0000, 0x7FC00000, 0x00050000 | errno.ENOSYS
    verdicts = {number: ask for number in watched if number >= 0}
    program = [(load, 0, 0, 4), (if_equal, 1, 0, numbers.architecture), (answer, 0, 0, allow)]
    program.append((load, 0, 0, 0))
    for number, verdict in (verdicts | {numbers.io_uring_setup: fail}).items():
        program += [(if_equal, 0, 1, number), (answer, 0, 0, verdict)]
    return b"".join(struct.pack("HBBI", *line) for line in [*program, (answer, 0, 0, allow)])


class _Call(NamedTuple):
    pid: int
    arguments: tuple[int, ...]

    @property
    def descriptor(self) -> str:
        return f"/proc/{self.pid}/fd/{self.arguments[0] & 0xFFFFFFFF}"

    @property
    def inode(self) -> int:
        return os.stat(self.descriptor).st_ino

    @property
    def is_tcp(self) -> bool:
        return b"TCP" in os.getxattr(self.descriptor, "system.sockprotoname")

    def address(self) -> tuple[int, bytes]:
        """The family, and the whole `sockaddr`."""
        whole = self.read(self.arguments[1], min(self.arguments[2] & 0xFFFFFFFF, 128))
        return int.from_bytes(whole[:2], sys.byteorder), whole

    def set_port(self, port: int) -> None:
        self.write(self.arguments[1] + 2, port.to_bytes(2))

    def read(self, at: int, size: int) -> bytes:
        with open(f"/proc/{self.pid}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, at)

    def write(self, at: int, data: bytes) -> None:
        with open(f"/proc/{self.pid}/mem", "r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), data, at)


class _Supervisor:
    """Each answer is an error's number, 0 for a call that we have done, or None to let it go on."""

    def __init__(self, rules: Rules, numbers: _Numbers) -> None:
        self._rules, self._numbers, self.refused = rules, numbers, 0
        self._ports = dict(rules.ports)  # as commands know each, to the real one
        self._callable = set(rules.ports.values())
        self._inodes: set[int] = set()  # of the commands' sockets
        self._names: set[bytes] = set()  # of those that have no file
        self._asked_for: dict[int, bytes] = {}  # by inode, where a socket was given another port
        self._addresses_of = functools.cache(_addresses_of)
        self._answers = {
            numbers.bind: self._bind,
            numbers.connect: self._connect,
            numbers.getsockname: self._getsockname,
            numbers.kill: self._kill,
            numbers.pidfd_send_signal: self._signal_by_descriptor,
            numbers.chmod: self._chmod,
            numbers.fchmodat: self._fchmodat,
            numbers.fchmodat2: self._fchmodat,
        }

    def serve(self, doors: Mapping[socket.socket, int], woken: socket.socket) -> None:
        """A command that comes in by a door gets that door's ruleset."""
        told = self._numbers.seccomp.to_bytes(4) + _filter(self._numbers, self._answers)
        waiting, entering, listeners = select.poll(), dict[int, socket.socket](), set[int]()
        for one in (*doors, woken):
            waiting.register(one, select.POLLIN)
        while woken.fileno() not in (ready := dict(waiting.poll())):
            for descriptor, events in ready.items():
                with suppress(OSError):  # the command has been killed
                    if door := next((one for one in doors if one.fileno() == descriptor), None):
                        client = door.accept()[0]
                        entering[client.fileno()] = client
                        waiting.register(client, select.POLLIN)
                        socket.send_fds(client, [told], [doors[door]])
                    elif descriptor in entering:
                        waiting.unregister(descriptor)
                        with entering.pop(descriptor) as client:
                            for listener in socket.recv_fds(client, 1, 1)[1]:
                                os.set_inheritable(listener, False)
                                listeners.add(listener)
                                waiting.register(listener, select.POLLIN)
                    elif events & select.POLLIN:
                        self._answer(descriptor)
                    else:  # it has ended, and so has all that it started
                        waiting.unregister(descriptor)
                        listeners.remove(descriptor)
                        os.close(descriptor)
        for descriptor in (*listeners, *(client.detach() for client in entering.values())):
            os.close(descriptor)

    def is_own(self, port: int) -> bool:
        for kind in ("tcp", "tcp6", "udp", "udp6"):
            with suppress(FileNotFoundError):
                line = rb"(?m)^ *\d+: \w+:%04X(?: +\S+){7} +(\d+)" % port
                inodes = re.findall(line, Path("/proc/net", kind).read_bytes())
                if not self._inodes.isdisjoint(map(int, inodes)):
                    return True
        return False

    def _answer(self, listener: int) -> None:
        fcntl.ioctl(listener, _RECEIVE, notice := bytearray(80))
        ticket, pid, number, *arguments = struct.unpack("QI4xi12x6Q", notice)
        try:
            error = self._answers[number](_Call(pid, tuple(arguments)))
        except (OSError, ValueError, OverflowError, psutil.Error):
            error = errno.EACCES if number == self._numbers.connect else None
        reply = struct.pack("QqiI", ticket, 0, -(error or 0), _GO_ON * (error is None))
        fcntl.ioctl(listener, _SEND, reply)

    def _bind(self, call: _Call) -> int | None:
        family, address = call.address()
        if family == socket.AF_UNIX:
            self._names.add(address[2:])
        if family not in _INTERNET or not self._rules.is_offline:
            return None
        self._inodes.add(call.inode)
        port = int.from_bytes(address[2:4])
        # A call that a signal has interrupted comes again, with the port that we gave it.
        is_settled = port in (0, self._rules.own_port, *self._ports.values())
        if not is_settled and call.is_tcp and not self.is_own(port):
            call.set_port(self._ports.setdefault(port, sockets.free_port()))
            self._asked_for[call.inode] = address[: 16 if family == socket.AF_INET else 28]
        return None

    def _getsockname(self, call: _Call) -> int | None:
        if not (address := self._asked_for.get(call.inode)):
            return None
        (room,) = struct.unpack("I", call.read(call.arguments[2], 4))
        call.write(call.arguments[1], address[:room])
        call.write(call.arguments[2], struct.pack("I", len(address)))
        return 0

    def _connect(self, call: _Call) -> int | None:
        family, address = call.address()
        if family == socket.AF_UNIX:
            return None if self._may_call_socket(call.pid, address[2:]) else errno.ECONNREFUSED
        if family not in _INTERNET or not self._rules.is_offline:
            return None
        self._inodes.add(call.inode)
        port, hosts = int.from_bytes(address[2:4]), self._rules.hosts
        ip = ipaddress.ip_address(address[4:8] if family == socket.AF_INET else address[8:24])
        ip = getattr(ip, "ipv4_mapped", None) or ip
        if port == _DNS and hosts:
            return None
        if any(port == one.port and str(ip) in self._addresses_of(one.host) for one in hosts):
            return None
        if not (ip.is_loopback or ip.is_unspecified):
            self.refused += 1
            return errno.ENETUNREACH
        real = self._ports.get(port, port) if call.is_tcp else port
        if real and real not in self._callable and not self.is_own(real):
            self.refused += 1
            return errno.ECONNREFUSED
        self._callable.add(real)
        if real != port:
            call.set_port(real)
        return None

    def _may_call_socket(self, pid: int, name: bytes) -> bool:
        rules = self._rules
        if name.startswith(b"\0"):
            return name in self._names or not rules.is_offline
        path = _real_path(pid, f"/proc/{pid}/cwd", name)
        if path in rules.open_sockets or is_inside(path, rules.own) or not path.exists():
            return True
        return not rules.is_offline and path not in rules.closed_sockets

    def _chmod(self, call: _Call) -> int | None:
        return self._fchmodat(call._replace(arguments=(_CURRENT_FOLDER, *call.arguments)))

    def _fchmodat(self, call: _Call) -> int | None:
        is_from_here = call.arguments[0] & 0xFFFFFFFF == _CURRENT_FOLDER
        start = f"/proc/{call.pid}/cwd" if is_from_here else call.descriptor
        path = _real_path(call.pid, start, call.read(call.arguments[1], _LONGEST_PATH))
        is_refused = self._rules.access_to(path) < Access.WRITE and path.exists()
        return errno.EPERM if is_refused else None

    def _kill(self, call: _Call) -> int | None:
        """A process group is judged by its leader."""
        (target,) = struct.unpack("i", struct.pack("I", call.arguments[0] & 0xFFFFFFFF))
        is_harmless = not call.arguments[1] & 0xFFFFFFFF or not target
        return None if is_harmless or _is_confined_by_us(abs(target)) else errno.EPERM

    def _signal_by_descriptor(self, call: _Call) -> int | None:
        about = Path(call.descriptor.replace("/fd/", "/fdinfo/")).read_text(encoding="ascii")
        named = re.findall(r"Pid:\s+(\d+)", about) or re.findall(
            r"\d+", os.readlink(call.descriptor)
        )
        return self._kill(call._replace(arguments=(int([*named, 0][0]), call.arguments[1])))


def _real_path(pid: int, start: str, name: bytes) -> Path:
    """Of a name, as that process means it."""
    written = os.fsdecode(name.partition(b"\0")[0]).replace("/proc/self/", f"/proc/{pid}/")
    return Path(os.path.realpath(os.path.join(start, written)))


def _is_confined_by_us(pid: int) -> bool:
    """Pi and the user's commands descend from us too, and have no filter of ours."""
    process = psutil.Process(pid)
    if all(parent.pid != os.getpid() for parent in process.parents()):
        return False
    return _filters(pid) > _filters(os.getpid()) or process.status() == psutil.STATUS_ZOMBIE


def _filters(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_bytes()
    return int(status.partition(b"Seccomp_filters:")[2].split(maxsplit=1)[0])


def _addresses_of(host: str) -> set[str]:
    with suppress(OSError):
        return {str(found[4][0]) for found in socket.getaddrinfo(host, None)}
    return set()
