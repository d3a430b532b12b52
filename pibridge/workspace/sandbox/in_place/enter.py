"""Becomes a confined command: `enter SOCKET PROGRAM [WORD...]`. Linux only.

Over the socket it gets Landlock's rules and a filter for its system calls. It hands back the
descriptor on which those calls then wait for an answer. Every command pays for this module's
start, so it imports as little as it can.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket as socket
import ctypes
import os
import sys

assert sys.platform == "linux"
_NO_NEW_PRIVILEGES, _RESTRICT_SELF, _SET_FILTER = 38, 446, 1
_WITH_A_LISTENER, _ONLY_KILLS_INTERRUPT = 8, 32
_NO_CAPABILITIES = (0x20080522).to_bytes(4, sys.byteorder) + bytes(4), bytes(24)


class _Filter(ctypes.Structure):
    _fields_ = [("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p)]


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), "the sandbox")
    return result


def _confine(path: str) -> None:
    server, folder = socket.socket(socket.AF_UNIX), os.open(os.path.dirname(path), os.O_PATH)
    server.connect(f"/proc/self/fd/{folder}/{os.path.basename(path)}")  # its path must be short
    told, ((_, _, rules),), _, _ = server.recvmsg(4096, 64, socket.MSG_CMSG_CLOEXEC)
    seccomp, program = int.from_bytes(told[:4]), _Filter(len(told[4:]) // 8, told[4:])
    libc, (one, zero) = ctypes.CDLL(None, use_errno=True), map(ctypes.c_ulong, (1, 0))
    _checked(libc.prctl(_NO_NEW_PRIVILEGES, one, zero, zero, zero))
    _checked(libc.capset(*_NO_CAPABILITIES))  # root's would open other processes' variables
    _checked(libc.syscall(_RESTRICT_SELF, int.from_bytes(rules, sys.byteorder), 0))
    flags = _WITH_A_LISTENER | _ONLY_KILLS_INTERRUPT
    listener = _checked(libc.syscall(seccomp, _SET_FILTER, flags, ctypes.byref(program)))
    passed = listener.to_bytes(4, sys.byteorder)
    server.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, passed)])


def main() -> None:
    path, *words = sys.argv[1:]
    with open("/proc/self/environ", "rb") as file:  # Python may have added to its own
        pairs = file.read().split(b"\0")
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    try:
        _confine(path)
        os.execvpe(words[0], words, dict(p.partition(b"=")[::2] for p in pairs if b"=" in p[1:]))
    except OSError as error:
        os.write(2, os.fsencode(f"{error.filename or words[0]}: {error.strerror}\n"))
        os._exit(127)
