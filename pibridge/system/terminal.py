"""Lending our terminal to a command that the user works with."""

import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

# Runs in the sandbox, whose own processes must stay deaf to Ctrl-C: they would kill the command.
# A shell gets a group of its own there. It cannot see ours, and would fail on returning to that.
_ATTACH = """
import os, signal, sys
_, is_shell, *command = sys.argv
if is_shell and os.isatty(0):
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    try:
        os.setpgid(0, 0)
        os.tcsetpgrp(0, os.getpid())
    except OSError:
        pass
for name in "INT", "QUIT", "PIPE", "XFSZ", "TTOU":
    signal.signal(getattr(signal, "SIG" + name), signal.SIG_DFL)
try:
    os.execvp(command[0], command)
except OSError as error:
    print(f"pibridge: {command[0]!r}: {error.strerror}", file=sys.stderr)
    sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
"""


def users_shell() -> str:
    name, usual = ("COMSPEC", "cmd.exe") if sys.platform == "win32" else ("SHELL", "/bin/sh")
    return os.environ.get(name) or usual


def attached(command: Sequence[str] | str, *, is_shell: bool) -> Sequence[str] | str:
    """The command in the form in which to start it while the terminal is `lent`."""
    if sys.platform == "win32":
        return command
    return [os.path.realpath(sys.executable), "-IS", "-c", _ATTACH, "yes" * is_shell, *command]


@contextmanager
def lent() -> Iterator[None]:
    """Ctrl-C is the command's meanwhile. A request to end unwinds us, so that it is ended too."""
    with ExitStack() as stack:

        def handle(number: int, handler: Any) -> None:
            stack.callback(signal.signal, number, signal.signal(number, handler))

        handle(signal.SIGINT, signal.SIG_IGN)
        handle(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        if sys.platform != "win32":
            handle(signal.SIGQUIT, signal.SIG_IGN)
            handle(signal.SIGHUP, lambda number, _: sys.exit(128 + number))
            with suppress(OSError):  # there is no terminal
                if os.tcgetpgrp(0) == os.getpgrp():
                    stack.callback(_take_back)
        yield


def _take_back() -> None:
    """From the group of a shell that has ended."""
    if sys.platform != "win32":
        before = signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        with suppress(OSError):
            os.tcsetpgrp(0, os.getpgrp())
        signal.signal(signal.SIGTTOU, before)
