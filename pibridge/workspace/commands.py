"""Starting commands and workers in a worktree that has been prepared for them.

One of the user's commands, a check or `setup`, is run to an end that can be believed. Its
environment variables are the user's own, as nearly as can be.
"""

import functools
import os
import random
import re
import shutil
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from pibridge.errors import SetupError
from pibridge.git.worktree import Worktree
from pibridge.model.request import Check
from pibridge.model.run import MARK, PORT
from pibridge.pi import install
from pibridge.system import files, processes, shell
from pibridge.system.text import one_line
from pibridge.system.waits import Stopwatch
from pibridge.workspace import ports
from pibridge.workspace.execution_config import ExecutionConfig
from pibridge.workspace.provision import dependencies
from pibridge.workspace.provision.find_ignored import IgnoredFiles
from pibridge.workspace.sandbox import own_path, user_setup
from pibridge.workspace.sandbox.base import Launch, Launcher, WorkerView
from pibridge.workspace.sandbox.bubblewrap import temporary_folders
from pibridge.workspace.sandbox.user_setup import MountPlan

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


class CommandObserver(NamedTuple):
    while_working: Callable[[], None]  # called as work goes on, and may raise to stop it
    progress: Callable[[str], None] = lambda activity: None


class CommandResult(NamedTuple):
    finished: processes.FinishedProcess
    saw_new_files: bool  # the checkout gained files meanwhile, which it may have caught sight of


class PreparedWorktree(NamedTuple):
    """A filled worktree, and how commands are to see it."""

    conditions: ExecutionConfig
    mount_plan: MountPlan

    @property
    def worktree(self) -> Worktree:
        return self.mount_plan.worktree

    @property
    def ignored(self) -> IgnoredFiles:
        return self.mount_plan.ignored

    @property
    def at_own_path(self) -> bool:
        return self.mount_plan.at_own_path

    def launch(
        self, command: Sequence[str], directory: str, env: Mapping[str, str]
    ) -> AbstractContextManager[Launch]:
        self._make_directory(directory)
        return self.conditions.sandbox.launch(self.mount_plan, command, directory, env)

    def for_a_worker(
        self, directory: str, env: Mapping[str, str], programs: Iterable[Path]
    ) -> AbstractContextManager[WorkerView]:
        self._make_directory(directory)
        return self.conditions.sandbox.for_a_worker(self.mount_plan, directory, env, programs)

    def _make_directory(self, directory: str) -> None:
        folder = self.worktree.path / directory
        if folder.resolve() != folder or (os.path.lexists(folder) and not folder.is_dir()):
            raise SetupError(f"The task's directory {directory} is no longer a folder.")
        folder.mkdir(parents=True, exist_ok=True)  # git keeps no empty folder


def run(
    prepared_worktree: PreparedWorktree,
    check: Check,
    env: Mapping[str, str],
    timeout: float,
    observer: CommandObserver,
    *,
    launcher: Launcher | None = None,
    alone: bool = False,
) -> CommandResult:
    """Raises `PortTaken` or `EngineCalled` when the run must be done again, and `DiskFull`.

    A `launcher` starts it somewhere other than in the worktree.
    """
    conditions = prepared_worktree.conditions
    mark = f"{env.get(MARK, '')}/{ports.CHECK}{os.urandom(4).hex()}"
    taken = ports.PortWatch(
        mark, functools.cache(lambda port: _is_mentioned(prepared_worktree, check, env, port))
    )
    _wait_for_ports(taken, observer)
    script = check.command
    if prepared_worktree.at_own_path:
        roots = [
            old
            for old, new in prepared_worktree.mount_plan.moves.items()
            if new == str(prepared_worktree.mount_plan.path)
        ]
        script = shell.move_paths_in_script(script, roots, str(prepared_worktree.mount_plan.path))
    command: Sequence[str] = shell.shell_command(script, conditions.shell)
    disks, full = (
        (prepared_worktree.worktree.own_dir, *temporary_folders(), Path.home()),
        set[Path](),
    )
    start = prepared_worktree.launch
    if launcher:
        start = functools.partial(launcher, prepared_worktree.mount_plan)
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
        command = at_low_priority(command) if conditions.low_priority else command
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
) -> processes.FinishedProcess:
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


def _wait_for_ports(watch: ports.PortWatch, observer: CommandObserver) -> None:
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


def _is_mentioned(
    prepared_worktree: PreparedWorktree, check: Check, env: Mapping[str, str], port: int
) -> bool:
    """To reuse a server, a check must have its port from somewhere."""
    root = prepared_worktree.worktree.checkout.root
    words = (word for command in shell.simple_commands(check.command) for word in command)
    named = [
        *(root / check.directory / w for w in words),
        *(root / n for n in prepared_worktree.ignored.secrets),
    ]
    variables = (value for name, value in env.items() if not name.startswith("PIBRIDGE_"))
    texts = [check.command, *variables, *_small_texts(named)]
    if any(re.search(rf"(?<!\d){port}(?!\d)", text) for text in texts):
        return True
    search = ("grep", "-qIw", "--cached", "-e", str(port))
    return prepared_worktree.worktree.git.run(*search, accept=(0, 1, 128)).returncode != 1


def _small_texts(paths: Iterable[Path]) -> Iterable[str]:
    for path in paths:
        if os.path.isfile(path) and os.path.getsize(path) < 1_000_000 and os.access(path, os.R_OK):
            yield os.fsdecode(path.read_bytes())


def at_low_priority(command: Sequence[str]) -> Sequence[str]:
    nice = shutil.which("nice") if os.name == "posix" else None
    return [nice, "-n", "19", *command] if nice else command


def command_variables(
    prepared_worktree: PreparedWorktree, directory: str, *, activate: bool, syncing: bool = False
) -> dict[str, str]:
    """`activate` is about the project's Python environment, which `syncing` lets uv change."""
    env, project = dict(os.environ), prepared_worktree.mount_plan.environment
    if prepared_worktree.conditions.is_guest and dependencies.is_python_environment(
        prepared_worktree.worktree.path / ".venv"
    ):
        project, activate = prepared_worktree.mount_plan.path / ".venv", True
    if prepared_worktree.at_own_path:
        if cargo := user_setup.named_folders().get("CARGO_TARGET_DIR"):
            env.setdefault("CARGO_TARGET_DIR", str(cargo))  # it is in Cargo's settings
        env = own_path.variables(
            env, prepared_worktree.mount_plan.moves, prepared_worktree.worktree
        )
    if project:
        scripts, path = str(project / dependencies.SCRIPTS), env.get("PATH", os.defpath)
        # Hosts seldom pass an activated environment on, so verify falls back on this one.
        env["PATH"] = os.pathsep.join([scripts, path] if activate else [path, scripts])
        # Poetry and Pipenv would look for their environment by the worktree's path.
        if activate or (
            prepared_worktree.at_own_path
            and not project.is_relative_to(prepared_worktree.mount_plan.path)
        ):
            env["VIRTUAL_ENV"] = str(project)
        if not syncing and _has_users_manifest(prepared_worktree.worktree, directory):
            # uv would build the project again for its new change time, which fails offline.
            env.setdefault("UV_NO_SYNC", "1")
    env["PATH"] = install.with_node(env.get("PATH", os.defpath))
    return env | prepared_worktree.conditions.variables


def _has_users_manifest(worktree: Worktree, directory: str) -> bool:
    tops = (worktree.path, worktree.checkout.root)
    pairs = ((top / folder / "pyproject.toml" for top in tops) for folder in {"", directory})
    return all(len({p.read_bytes() if p.is_file() else None for p in pair}) == 1 for pair in pairs)
