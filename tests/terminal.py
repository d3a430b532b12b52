"""pibridge on a pseudo-terminal."""

import fcntl
import os
import pty
import select
import signal
import subprocess
import termios
import time

from harness import PIBRIDGE

from pibridge.system.text import uncoloured


class Terminal:
    def __init__(self, world, *arguments, env=None, size=(40, 400), has_jobs=False):
        """With `has_jobs`, Ctrl-C becomes a signal, and a shell can control jobs."""

        def prepare():
            # Tests that run in the background would pass on their deafness to Ctrl-C.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            if has_jobs:
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        self.side, inner = pty.openpty()
        termios.tcsetwinsize(inner, size)
        self.process = subprocess.Popen(
            [PIBRIDGE, *arguments],
            cwd=world.repo,
            env=world.env | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"} | (env or {}),
            stdin=inner,
            stdout=inner,
            stderr=inner,
            start_new_session=True,
            preexec_fn=prepare,
        )
        os.close(inner)
        self.raw, self.deadline = b"", time.monotonic() + 120

    @property
    def shown(self):
        return uncoloured(self.raw.decode(errors="replace"))

    def _read(self):
        assert time.monotonic() < self.deadline, self.shown
        try:
            if select.select([self.side], [], [], 0.1)[0]:
                self.raw += (chunk := os.read(self.side, 65536))
                return bool(chunk)
        except OSError:  # how Linux says that the other side has closed
            return False
        return True

    def read_until(self, condition):
        while not condition():
            assert self._read(), self.shown

    def answer(self, question, keys=""):
        self.read_until(lambda: question in self.shown)
        os.write(self.side, keys.encode())

    def finish(self):
        while self._read():
            pass
        os.close(self.side)
        assert "Traceback" not in self.shown, self.shown
        return self.process.wait()
