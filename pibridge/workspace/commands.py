"""Starting commands and workers in a worktree that has been prepared for them.

One of the user's commands, a check or `setup`, is run to an end that can be believed. Its
environment variables are the user's own, as nearly as can be.
"""

import functools
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple

from pibridge.errors import SetupError
from pibridge.git.worktree import Worktree
from pibridge.model.request import Check
from pibridge.model.run import MARK
from pibridge.pi import install
from pibridge.system import files, processes, shell
from pibridge.system.text import one_line
from pibridge.system.waits import Stopwatch
from pibridge.workspace import real_network
from pibridge.workspace.execution_config import ExecutionConfig
from pibridge.workspace.other_servers import OF_A_CHECK, OtherServers
from pibridge.workspace.provision import dependencies
from pibridge.workspace.provision.find_ignored import IgnoredFiles
from pibridge.workspace.sandbox import own_path, user_setup
from pibridge.workspace.sandbox.base import Launch, Launcher, WorkerView
from pibridge.workspace.sandbox.bubblewrap import temporary_folders
from pibridge.workspace.sandbox.private_network import (
    NetworkNeeded,
    PrivateNetwork,
    private_network,
)
from pibridge.workspace.sandbox.user_setup import MountPlan

MOST_OUTPUT_BYTES = 50_000_000
_MOUNT_SECONDS = 60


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
    called_a_service: bool = False  # as far as a private network has shown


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
    only_downloads: bool = False,
) -> CommandResult:
    """Raises `NetworkNeeded` or `EngineCalled` when the run must be done again, and `DiskFull`.

    It gets a private network, or else its turn on the real one, unless it `only_downloads`.
    A `launcher` starts it somewhere other than in the worktree.
    """
    conditions, seen = prepared_worktree
    checkout, script = seen.worktree.checkout, check.command
    if seen.at_own_path:
        roots = [old for old, new in seen.moves.items() if new == str(seen.path)]
        script = shell.move_paths_in_script(script, roots, str(seen.path))
    command = shell.shell_command(script, conditions.shell)
    disks = seen.worktree.own_dir, seen.worktree.path, *temporary_folders(), Path.home()
    full = set[Path]()
    start = functools.partial(launcher, seen) if launcher else prepared_worktree.launch
    # At its own path it may call a container engine, whose containers are on the real network.
    may_be_private = conditions.sandbox.has_private_networks and not seen.at_own_path
    is_needed = may_be_private and real_network.is_needed(checkout, check)
    is_private = may_be_private and not is_needed and not only_downloads
    others = None
    if not conditions.sandbox.hides_workers_servers and not only_downloads and MARK in env:
        env = {**env, MARK: env[MARK] + OF_A_CHECK}
        others = OtherServers(seen.worktree, check.command, env)
        others.wait(*observer)
    with (
        nullcontext() if is_private or only_downloads else real_network.turn(checkout),
        start(command, check.directory, env) as launched,
    ):

        def watch() -> None:
            observer.while_working()
            launched.watch()
            if others:
                others.raise_if_one_began()
            full.update(filter(files.is_full, disks))

        observer.while_working()  # the wait for its turn may have been long
        try:
            done = _start(prepared_worktree, check, launched, timeout, watch, is_private=is_private)
        except NetworkNeeded as need:
            if is_private:
                real_network.note_need(checkout, check, for_a_service=need.for_a_service)
            raise
        if others:
            others.raise_if_one_began(at_once=True)
        # A run at low priority has a worker beside it, whose commands must go on.
        if not conditions.sandbox.contains_processes and not conditions.low_priority:
            processes.end_adopted()
        launched.watch()
        if launched.mask:
            launched.mask.keep_up(at_once=True)
    full.update(files.full_among(disks, done.output))
    if done.exit_code != 0 and full:
        raise DiskFull(min(full))
    has_called = is_needed and real_network.is_needed_for_a_service(checkout, check)
    return CommandResult(done, bool(launched.mask and launched.mask.was_outrun), has_called)


def _start(
    prepared_worktree: PreparedWorktree,
    check: Check,
    launched: Launch,
    timeout: float,
    watch: Callable[[], None],
    *,
    is_private: bool,
) -> processes.FinishedProcess:
    is_nice, mounting = prepared_worktree.conditions.low_priority, Stopwatch()
    while True:
        named = "\n".join([check.command, *launched.env.values()])
        with (
            private_network(prepared_worktree.mount_plan, named)
            if is_private
            else nullcontext() as network
        ):
            try:
                done = _run_in(network, launched, timeout, watch, is_nice=is_nice)
            except OSError as error:
                raise SetupError(
                    f"Cannot start the shell for `{check.command}`: {error}."
                ) from None
            if done.exit_code != 1 or not re.fullmatch(r"bwrap: .*\n", done.output):
                if network:
                    network.raise_if_in_doubt(done.exit_code, done.output)
                return done
        # The kernel may still be taking down the overlays of the last command.
        if "busy" not in done.output or mounting.read() > _MOUNT_SECONDS:
            raise SetupError(
                f"The sandbox did not start: {one_line(done.output, 400)}. Run `pibridge doctor`."
            )
        time.sleep(0.2)


def _run_in(
    network: PrivateNetwork | None,
    launched: Launch,
    timeout: float,
    watch: Callable[[], None],
    *,
    is_nice: bool,
) -> processes.FinishedProcess:
    command = network.around(launched.command) if network else launched.command
    command = at_low_priority(command) if is_nice else command
    run = functools.partial(
        processes.run, command, launched.folder, launched.env, timeout, most_bytes=MOST_OUTPUT_BYTES
    )
    if not network:
        return run(watch)

    def watch_both() -> None:
        watch()
        network.raise_if_missed()  # it may be waiting for a service for ever

    return run(watch_both, pass_fds=network.passed_on, once_started=network.started)


def at_low_priority(command: Sequence[str]) -> Sequence[str]:
    nice = shutil.which("nice") if os.name == "posix" else None
    return [nice, "-n", "19", *command] if nice else command


def command_variables(
    prepared_worktree: PreparedWorktree,
    tasks_directory: str,
    directory: str,
    *,
    activate: bool,
    syncing: bool = False,
) -> dict[str, str]:
    """For a command in `directory`, which is not the task's if the command is another task's.

    `activate` is about the project's Python environment, which `syncing` lets uv change.
    """
    env, project = dict(os.environ), prepared_worktree.mount_plan.environment
    root, environments = (
        prepared_worktree.worktree.checkout.root,
        prepared_worktree.ignored.environments,
    )
    own = dependencies.nearest_environment(environments, directory)
    if own and own != dependencies.nearest_environment(environments, tasks_directory):
        active = dependencies.activated_environment()
        activate |= bool(active and active.resolve().is_relative_to(root))
        project = prepared_worktree.mount_plan.path / own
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
        if not syncing and dependencies.is_built_as_it_is(prepared_worktree.worktree, directory):
            # uv would build the project again for its new change time, which fails offline.
            env.setdefault("UV_NO_SYNC", "1")
    env["PATH"] = install.with_node(env.get("PATH", os.defpath))
    return env | prepared_worktree.conditions.variables
