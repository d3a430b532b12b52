"""`on_event`: telling a person, with a command of theirs, that a task or a group has ended.

The command runs in a detached process, `python -m pibridge.notification FILE`, so that it can
neither hold up nor fail a task. What it prints goes to the runner's log.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from pibridge.config import load_settings
from pibridge.errors import PibridgeError
from pibridge.store import events
from pibridge.store.tasks import Store
from pibridge.system import files, paths

_MOST_SECONDS = 60


def send(store: Store) -> None:
    """Call after a run has ended, once this process has no more children to end."""
    with suppress(PibridgeError, OSError):
        for line in events.take(store):
            from pibridge.system.detach import launch_detached

            name = msgspec.json.decode(line)["id"]
            file = files.private_dir(paths.task_dir(name)) / f"event-{os.urandom(4).hex()}"
            files.write_atomically(file, line.encode())
            command = [sys.executable, "-P", "-m", "pibridge.notification", str(file)]
            launch_detached(
                command, os.environ | paths.absolute_variables(), paths.runner_log(name)
            )


def _run(file: Path) -> None:
    import subprocess

    from pibridge.system import processes, shell

    line, settings = file.read_bytes(), load_settings()
    file.unlink()
    repository = Path(msgspec.json.decode(line)["repo"])
    process = subprocess.Popen(
        shell.shell_command(settings.on_event or "", settings.verify_shell),
        stdin=subprocess.PIPE,
        cwd=repository if repository.is_dir() else Path.home(),
        start_new_session=True,
    )
    try:
        process.communicate(line, _MOST_SECONDS)
    except subprocess.TimeoutExpired:
        processes.end_family(process)
        sys.exit(f"on_event was stopped after {_MOST_SECONDS} seconds.")
    if process.returncode:
        sys.exit(f"on_event exited {process.returncode}.")


if __name__ == "__main__":
    _run(Path(sys.argv[1]))
