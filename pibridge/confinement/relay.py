"""Runs programs in the tools' sandbox, for a Pi that is outside it. Linux only.

    serve CONTROL LISTENER [HOST:PORT...]    is the first process in that sandbox
    run SOCKET FOLDER PROGRAM [WORD...]      stands in for PROGRAM on Pi's side
    hold SOCKET                              shows Pi the sandbox's root, as /proc/PID/cwd

The program gets the stand-in's environment and descriptors. Each ends when the other does.
Every command pays for this module's start, so it imports only modules that are built in.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket as socket
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    T = TypeVar("T")

assert sys.platform == "linux"
_MOST_DESCRIPTORS = 250


def send(peer: socket.socket, data: bytes, descriptors: list[int]) -> None:
    packed = b"".join(one.to_bytes(4, sys.byteorder) for one in descriptors)
    peer.sendmsg([len(data).to_bytes(4)], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, packed)])
    if data:
        peer.sendall(data)


def receive(peer: socket.socket) -> tuple[bytes, list[int]]:
    room = socket.CMSG_SPACE(4 * _MOST_DESCRIPTORS)
    length, attached, _, _ = peer.recvmsg(4, room, socket.MSG_CMSG_CLOEXEC)
    descriptors = [one for _, _, packed in attached for one in memoryview(packed).cast("i")]
    size = int.from_bytes(length)
    return peer.recv(size, socket.MSG_WAITALL) if size else b"", descriptors


def run(path: str, folder: str, words: list[str]) -> int:
    listed = (name for name in os.listdir("/proc/self/fd"))
    inherited = [int(name) for name in listed if os.path.lexists(f"/proc/self/fd/{name}")]
    with open("/proc/self/environ", "rb") as file:  # Python may have added to its own
        pairs = file.read().split(b"\0")
    server = _connect(path)
    send(server, marshal.dumps((folder, words, pairs, inherited)), inherited)
    status = server.recv(4)
    code = os.waitstatus_to_exitcode(int.from_bytes(status)) if status else -signal.SIGKILL
    return code if code >= 0 else 128 - code


def hold(path: str) -> None:
    """For Node, which cannot take a folder's descriptor from a socket."""
    send(server := _connect(path), b"", [])
    os.fchdir(receive(server)[1][0])
    signal.pause()


def _connect(path: str) -> socket.socket:
    os.chdir(os.path.dirname(path))  # a socket's path must be short
    server = socket.socket(socket.AF_UNIX)
    server.connect(os.path.basename(path))
    return server


def serve(control: socket.socket, listener: socket.socket, places: list[str]) -> None:
    """As the first process, it cannot be ended by a stray `pkill`, and it inherits all orphans."""
    import select

    root = os.open("/", os.O_PATH | os.O_DIRECTORY)
    _hand_over(control, places)
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    running: dict[int, socket.socket] = {}
    while True:
        watched: list[Any] = [control, listener, woken, *running.values()]
        if control in (ready := select.select(watched, [], [])[0]):
            return
        for pid in [pid for pid, client in running.items() if client in ready]:
            running.pop(pid).close()
            _ignoring(os.killpg, pid, signal.SIGKILL)
            _ignoring(os.kill, pid, signal.SIGKILL)  # it may not have its own group yet
        if listener in ready:
            client = socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
            if started := _ignoring(_start, client, root):
                running[started] = client
        if woken in ready:
            os.read(woken, 4096)
            while (ended := _ignoring(os.waitpid, -1, os.WNOHANG)) and ended[0]:
                if waiting := running.pop(ended[0], None):
                    _ignoring(waiting.send, ended[1].to_bytes(4))
                    waiting.close()


def _hand_over(control: socket.socket, places: list[str]) -> None:
    """Give pibridge this network's counters, and a listener for each place in it."""
    listeners = {place: one for place in places if (one := _ignoring(_listen, place))}
    counters = os.open("/proc/net/snmp", os.O_RDONLY)
    send(
        control, " ".join(listeners).encode(), [counters, *(s.fileno() for s in listeners.values())]
    )


def _listen(place: str) -> socket.socket:
    host, _, port = place.rpartition(":")
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.bind((host.encode(), int(port)))
    listener.listen(128)
    return listener


def _start(client: socket.socket, root: int) -> int | None:
    data, received = receive(client)
    if not data:
        send(client, b"", [root])
        return None
    try:
        folder, words, pairs, numbers = marshal.loads(data)
        return os.fork() or _become(folder, words, pairs, dict(zip(numbers, received, strict=True)))
    finally:
        for descriptor in received:
            os.close(descriptor)


def _become(folder: str, words: list[str], pairs: list[bytes], descriptors: dict[int, int]) -> int:
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored, signal.SIG_DFL)
        clear = max([*descriptors, *descriptors.values()]) + 1
        for at, descriptor in enumerate(descriptors.values(), clear):
            os.dup2(descriptor, at, inheritable=False)
        for at, number in enumerate(descriptors, clear):
            os.dup2(at, number)
        os.chdir(folder)
        os.execvpe(words[0], words, dict(p.partition(b"=")[::2] for p in pairs if b"=" in p[1:]))
    except OSError as error:
        os.write(2, os.fsencode(f"{error.filename or words[0]}: {error.strerror}\n"))
    finally:
        os._exit(127)


def _ignoring(call: "Callable[..., T]", *arguments: object) -> "T | None":
    """None if it fails. One command that cannot start, or has gone, must not end the others."""
    try:
        return call(*arguments)
    except (OSError, EOFError):
        return None


def main() -> None:
    match sys.argv[1:]:
        case ["run", path, folder, *words]:
            os._exit(run(path, folder, words))
        case ["hold", path]:
            hold(path)
        case ["serve", control, listener, *places]:
            for number in (control, listener):
                os.set_inheritable(int(number), False)
            serve(socket.socket(fileno=int(control)), socket.socket(fileno=int(listener)), places)
