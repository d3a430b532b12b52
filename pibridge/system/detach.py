"""Starting a process that outlives whoever started it."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from pibridge.model.run import RUNNER
from pibridge.system import paths
from pibridge.system.files import private_dir, private_opener
from pibridge.system.waits import LONG_SECONDS


class SpareProcess:
    """A detached process that is running already, and waits to be told what it is for."""

    def __init__(self, pid: int, pipe: int) -> None:
        self.pid, self._pipe, self.is_taken = pid, pipe, False

    def send(self, *words: str) -> bool:
        """Return whether it is still there to hear them."""
        with suppress(BrokenPipeError):
            os.write(self._pipe, " ".join(words).encode())
            self.is_taken = True
        return self.is_taken


def start_runner(name: str, mark: str, spare: SpareProcess | None) -> tuple[int, bool]:
    """For a task or a group. Return the process id, and whether it will outlive the host.

    Call it in a transaction. The runner waits for that, and leaves if it was never committed.
    """
    private_dir(paths.task_dir(name))
    if spare and spare.send(name, mark):
        return spare.pid, True
    # -P keeps a folder named pibridge in the working directory from shadowing ours.
    command = [sys.executable, "-P", "-m", RUNNER, name, mark]
    return launch_detached(command, os.environ | paths.absolute_variables(), paths.runner_log(name))


if sys.platform == "win32":

    def launch_detached(command: list[str], env: dict[str, str], log: Path) -> tuple[int, bool]:
        """Return the process id, and whether the process escaped the host's job object."""
        detached = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        with open(log, "ab", opener=private_opener) as output:

            def start(flags: int) -> int:
                return subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd=log.parent,
                    env=env,
                    creationflags=flags,
                ).pid

            try:
                return start(detached | subprocess.CREATE_BREAKAWAY_FROM_JOB), True
            except PermissionError:
                return start(detached), False

else:

    def launch_detached(command: list[str], env: dict[str, str], log: Path) -> tuple[int, bool]:
        """Return the process id, and that the process will outlive the host.

        Some hosts end all their descendants, whatever the session. A shell that exits at once
        takes the process out of that family.
        """
        with open(log, "ab", opener=private_opener) as output:
            launcher = subprocess.run(
                ["/bin/sh", "-c", '"$@" >&2 & echo $!', "sh", *command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=output,
                cwd=log.parent,
                env=env,
                start_new_session=True,
                check=True,
                timeout=LONG_SECONDS,
            )
        return int(launcher.stdout), True
