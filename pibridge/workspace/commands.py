"""Running one of the user's commands, a check or `setup`, to an end that can be believed."""

import functools
import os
import random
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pibridge.errors import SetupError
from pibridge.request import Check
from pibridge.system import files, processes, shell
from pibridge.system.text import one_line
from pibridge.system.waits import Stopwatch
from pibridge.task import MARK, PORT
from pibridge.workspace import launch, ports
from pibridge.workspace.launch import Stage
from pibridge.workspace.sandbox.base import Launch
from pibridge.workspace.sandbox.filesystem import temporary_folders

PORT_SECONDS = 1800
_MOUNT_SECONDS = 60
# A check whose server lost its port may wait for it for ever, and the trace lasts only a minute.
_LOOK_BACK_SECONDS = 5


class DiskFull(SetupError):
    def __init__(self, folder: Path) -> None:
        super().__init__(
            f"The disk that holds {folder} is full, or filled while the task ran. Free some "
            "space; `pibridge gc` removes idle worktrees."
        )


class Observer(NamedTuple):
    while_working: Callable[[], None]  # called as work goes on, and may raise to stop it
    progress: Callable[[str], None] = lambda activity: None


class CommandResult(NamedTuple):
    finished: processes.Finished
    saw_new_files: bool  # the checkout gained files meanwhile, which it may have caught sight of


def run(
    stage: Stage,
    check: Check,
    env: Mapping[str, str],
    timeout: float,
    observer: Observer,
    *,
    in_checkout: bool = False,
    alone: bool = False,
) -> CommandResult:
    """Raises `PortTaken` or `OutsiderCalled` when the run must be done again, and `DiskFull`."""
    conditions = stage.conditions
    mark = f"{env.get(MARK, '')}/{ports.CHECK}{os.urandom(4).hex()}"
    taken = ports.Watch(mark, functools.cache(lambda port: _is_mentioned(stage, check, env, port)))
    _wait_for_ports(taken, observer)
    script = check.command
    if stage.at_own_path:
        roots = [old for old, new in stage.view.moves.items() if new == str(stage.view.path)]
        script = shell.move_paths_in_script(script, roots, str(stage.view.path))
    command: Sequence[str] = shell.shell_command(script, conditions.shell)
    disks, full = (stage.worktree.own_dir, *temporary_folders(), Path.home()), set[Path]()
    start = stage.launch_in_checkout if in_checkout else stage.launch
    with (
        ports.turn(mark, alone=alone) as was_shared,
        start(command, check.directory, {**env, MARK: mark}) as launched,
    ):
        began = looked_back = time.monotonic()

        def look_back() -> None:
            nonlocal looked_back
            taken.raise_if_taken(at_once=True)
            looked_back = time.monotonic()
            if was_shared():
                taken.raise_if_one_was_missed(looked_back - began, env.get(PORT))
            else:
                taken.note_alone()

        def watch() -> None:
            observer.while_working()
            launched.watch()
            taken.raise_if_taken()
            if time.monotonic() > looked_back + _LOOK_BACK_SECONDS:
                look_back()
            full.update(filter(files.is_full, disks))

        command = launched.command
        command = launch.at_low_priority(command) if conditions.low_priority else command
        done = _start(check, launched._replace(command=command), timeout, watch)
        # A run at low priority has a worker beside it, whose commands must go on.
        if not conditions.sandbox.contains_processes and not conditions.low_priority:
            processes.end_adopted()
        launched.watch()
        look_back()
        if launched.mask:
            launched.mask.keep_up(at_once=True)
    full.update(files.full_among(disks, done.output))
    if done.exit_code != 0 and full:
        raise DiskFull(min(full))
    return CommandResult(done, bool(launched.mask and launched.mask.was_outrun))


def _start(
    check: Check, launched: Launch, timeout: float, watch: Callable[[], None]
) -> processes.Finished:
    mounting = Stopwatch()
    while True:
        try:
            done = processes.run(launched.command, launched.folder, launched.env, timeout, watch)
        except OSError as error:
            raise SetupError(f"Cannot start the shell for `{check.command}`: {error}.") from None
        if done.exit_code != 1 or not re.fullmatch(r"bwrap: .*\n", done.output):
            return done
        # The kernel may still be taking down the overlays of the last command.
        if "busy" not in done.output or mounting.read() > _MOUNT_SECONDS:
            raise SetupError(
                f"The sandbox did not start: {one_line(done.output, 400)}. Run `pibridge doctor`."
            )
        time.sleep(0.2)


def _wait_for_ports(watch: ports.Watch, observer: Observer) -> None:
    waited = Stopwatch()
    while True:
        observer.while_working()
        try:
            return watch.raise_if_taken(at_once=True)
        except ports.PortTaken as taken:
            observer.progress(f"waiting for {taken}")
            if waited.read() > PORT_SECONDS:
                raise SetupError(
                    f"The check waited {PORT_SECONDS // 60} minutes for {taken}. Have the "
                    "project's servers listen on $PIBRIDGE_PORT."
                ) from None
        time.sleep(random.uniform(0.05, 0.3))  # so that those who wait do not all start at once


def _is_mentioned(stage: Stage, check: Check, env: Mapping[str, str], port: int) -> bool:
    """To reuse a server, a check must have its port from somewhere."""
    root = stage.worktree.checkout.root
    words = (word for command in shell.simple_commands(check.command) for word in command)
    named = [
        *(root / check.directory / w for w in words),
        *(root / n for n in stage.survey.secrets),
    ]
    variables = (value for name, value in env.items() if not name.startswith("PIBRIDGE_"))
    texts = [check.command, *variables, *_small_texts(named)]
    if any(re.search(rf"(?<!\d){port}(?!\d)", text) for text in texts):
        return True
    search = ("grep", "-qIw", "--cached", "-e", str(port))
    return stage.worktree.git.run(*search, accept=(0, 1, 128)).returncode != 1


def _small_texts(paths: Iterable[Path]) -> Iterable[str]:
    for path in paths:
        if os.path.isfile(path) and os.path.getsize(path) < 1_000_000 and os.access(path, os.R_OK):
            yield os.fsdecode(path.read_bytes())
