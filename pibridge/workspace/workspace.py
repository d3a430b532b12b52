"""A leased worktree, ready to run a task's commands on a given tree as the user would.

`leased` takes one from the pool, and gives it back once its edits are saved.
"""

import hashlib
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

from pibridge.errors import PibridgeError, SetupError
from pibridge.git import snapshot, trees
from pibridge.git.checkout import Checkout
from pibridge.git.command import nul_separated
from pibridge.git.worktree import Worktree
from pibridge.model.change import Base
from pibridge.model.request import Check, Plan
from pibridge.model.results import CheckResult
from pibridge.system import processes, shell
from pibridge.system.background import in_background, result_of
from pibridge.system.redaction import Redactor
from pibridge.system.text import storable, tail, uncoloured
from pibridge.workspace import commands, hiding, pool, relative_paths, secrets
from pibridge.workspace.commands import CommandObserver, PreparedWorktree
from pibridge.workspace.execution_config import ExecutionConfig, fingerprint
from pibridge.workspace.pool_entries import PoolEntry
from pibridge.workspace.provision import directory_sync, find_ignored, generated_files, git_dir
from pibridge.workspace.provision.dependencies import DependencyInstaller, InstallCommand
from pibridge.workspace.provision.fill_worktree import Provisioner, clock
from pibridge.workspace.provision.find_ignored import IgnoredFiles, find_ignored_files
from pibridge.workspace.sandbox import overlay, own_path, user_setup
from pibridge.workspace.sandbox.base import Launcher
from pibridge.workspace.sandbox.container_engines import EngineCalled
from pibridge.workspace.sandbox.private_network import NetworkNeeded
from pibridge.workspace.secrets import ProjectVocabulary

T = TypeVar("T")

OUTPUT_CHARACTERS = 8000
SETUP_SECONDS = 1800

# A merge need not wait while the output of a build is deleted.
_tidying: list[Future[None]] = []


class RegeneratedTree(NamedTuple):
    tree: str
    paths: tuple[str, ...]  # the task's files that `setup` wrote over


class PreparedTree(NamedTuple):
    """A tree in the workspace, and how setting it up went."""

    prepared_worktree: PreparedWorktree
    left_out: list[str]  # ignored files that the user has and commands do not
    failed_installs: list[tuple[InstallCommand, str]]  # each with the reason
    failed_setup: processes.FinishedProcess | None
    setup_seconds: float
    regenerated: RegeneratedTree | None = None


class Workspace:
    def __init__(
        self,
        worktree: Worktree,
        plan: Plan,
        base: Base,
        conditions: ExecutionConfig,
        first_survey: IgnoredFiles,
        observer: CommandObserver,
    ) -> None:
        self.worktree, self.plan, self.base, self.conditions = worktree, plan, base, conditions
        self.first_survey = self.ignored = first_survey
        self.at_own_path = not conditions.sandbox.has_mounts
        self._head, self._held = base.commit, {base.tree}
        self._also_private: tuple[Path, ...] = ()  # folders outside the checkout
        self.provisioner = Provisioner(worktree, observer.while_working)
        self.observer, self.vocabulary = observer, ProjectVocabulary(plan, base.first.tree)
        self._moving: set[str] = set()  # the ignored entries that the user has changed meanwhile

    def fingerprint(self) -> str:
        usual = fingerprint(self.plan, self.conditions, self.ignored)
        return " ".join([usual, *map(str, self._also_private)])

    def hold(self, tree: str) -> str:
        """Keep `tree` from being pruned for as long as the workspace is in use, and return it."""
        if tree not in self._held:
            commit = self.worktree.checkout.git.whole_commit(tree, self._head, "in use")
            self.worktree.point_head(commit, self._head)
            self._head = commit
            self._held.add(tree)
        return tree

    def worker_starts(self, task_id: str) -> None:
        """From here on the worktree is kept, until `saved` says that its edits are in a ref."""
        PoolEntry(self.worktree.own_dir).mark_precious(task_id)

    def saved(self, tree: str) -> None:
        PoolEntry(self.worktree.own_dir).mark_expendable()
        self._held.add(tree)

    @contextmanager
    def with_private(self, folder: Path) -> Iterator[None]:
        """Inside the block, commands may also write `folder`, and those writes are thrown away."""
        self._also_private = (folder,)
        try:
            yield
        finally:
            self._also_private = ()

    def rescan_ignored(self) -> set[str]:
        """List the checkout's ignored files anew, and return those that changed."""
        earlier, self.ignored = self.ignored, find_ignored_files(self.worktree.checkout, self.plan)
        changed = self.ignored.changed_since(earlier)
        self._moving |= changed
        return changed

    def move_to_own_path(self) -> None:
        """From here on, commands see copies, at a path that means the same outside the sandbox."""
        self.at_own_path = True
        overlay.sweep(self.worktree.path)
        pool.move_beside(self.worktree)

    def persisting(self, step: Callable[[], T]) -> T:
        """Run `step` until it gets through.

        It is repeated if it turns out to need the real network. If it called a daemon outside the
        sandbox, such as Docker, it is repeated at the worktree's own path.
        """
        while True:
            try:
                return step()
            except EngineCalled:
                self.move_to_own_path()
            except NetworkNeeded:
                continue

    def prepare_for_worker(self, tree: str) -> PreparedTree:
        """Raises only if `setup` fails on the base: a worker must mend what its edits broke."""
        hide = self.plan.hide
        prepared = self.persisting(lambda: self.prepare(tree, self.base.commit, hide))
        if prepared.failed_setup and tree == self.base.tree:
            raise self.setup_error(prepared.failed_setup.exit_code, prepared.failed_setup.output)
        self.provisioner.withhold(prepared.prepared_worktree.ignored.withheld)
        return self._without_history(prepared, tree) if hide else prepared

    def _without_history(self, prepared: PreparedTree, tree: str) -> PreparedTree:
        """The repository's objects hold the hidden files, and so do its other worktrees."""
        worktree, place = self.worktree, prepared.prepared_worktree
        git_dir.make_without_history(worktree, self.base.commit, tree, self.plan.hide)
        seen = place.mount_plan
        links = [f"{name}/.git" for name in seen.ignored.submodules]  # which now lead nowhere
        self.provisioner.withhold(links)
        seen = seen._replace(
            ignored=seen.ignored.without(links),
            hidden=self.conditions.sandbox.hide_repository(worktree.checkout, seen.environment),
        )
        return prepared._replace(prepared_worktree=place._replace(mount_plan=seen))

    @property
    def can_try_in_checkout(self) -> bool:
        return bool(self.conditions.sandbox.launch_in_checkout) and not self.at_own_path

    def try_in_checkout(self, check: Check) -> CheckResult | None:
        """The check in a throwaway view of the real checkout, where such a view can be had."""
        if not self.can_try_in_checkout:
            return None
        launcher = self.conditions.sandbox.launch_in_checkout
        self.provisioner.tidy()
        prepared_worktree = self._arrange([])
        self.provisioner.fill_outside(prepared_worktree.mount_plan)
        env, timeout = (
            self.environment(prepared_worktree, activate=False, directory=check.directory),
            self.conditions.verify_timeout,
        )
        while True:
            try:
                ran = self.run(prepared_worktree, check, env, timeout, launcher=launcher)
            except NetworkNeeded:
                continue
            except EngineCalled:
                return None
            done = self.cleaned(ran.finished)
            return CheckResult(check, done.exit_code, done.output, done.seconds)

    def installs(self, tree: str) -> list[InstallCommand]:
        """What `tree` needs beyond the packages that the user has."""
        checkout = self.worktree.checkout
        environment = user_setup.users_environment(checkout.root, self.ignored)
        installer = DependencyInstaller(checkout, environment, self.conditions.merged_dependencies)
        return installer.needed(self.base.tree, tree)

    def holds(self, prepared: PreparedTree, test: str, directory: str) -> bool:
        """Whether a short shell test passes where the check runs."""
        env = self.environment(prepared.prepared_worktree, activate=False, directory=directory)
        with prepared.prepared_worktree.launch(
            shell.shell_command(test, self.conditions.shell), directory, env
        ) as launched:
            return not processes.run(launched.command, launched.folder, launched.env, 30).exit_code

    def lacks_program(self, prepared: PreparedTree, name: str, directory: str) -> bool:
        """Whether the check's shell cannot run `name`, as a program, keyword or builtin."""
        if sys.platform == "win32":
            return not self.holds(prepared, f'where "{name}"', directory)
        return not self.holds(prepared, f"command -v {shlex.quote(name)}", directory)

    def seems_to_have(self, prepared: PreparedTree, name: str) -> bool:
        """A guess that starts no command. The sandbox may yet hide the program's folder."""
        path = self.environment(prepared.prepared_worktree, activate=False)["PATH"]
        found = "/" not in name and shutil.which(name, path=path)
        return bool(found and not Path(found).is_relative_to(self.plan.root))

    def environment(
        self,
        prepared_worktree: PreparedWorktree,
        *,
        activate: bool,
        syncing: bool = False,
        directory: str | None = None,
    ) -> dict[str, str]:
        """For a command in `directory`, which by default is the task's."""
        own = self.plan.directory
        directory = own if directory is None else directory
        return commands.command_variables(
            prepared_worktree, own, directory, activate=activate, syncing=syncing
        )

    def secret_values(self, names: Sequence[str]) -> list[tuple[str, str]]:
        root = self.worktree.checkout.root
        return [pair for name in names for pair in secrets.values(root, name)]

    def outward(self, text: str) -> str:
        """Replace the worktree's path with the checkout's, since other tasks reuse the worktree."""
        if sys.platform != "win32" and str(self.worktree.path) not in text:
            return text  # it may be many megabytes
        return shell.move_paths(text, [str(self.worktree.path)], self.plan.root)

    def setup_error(self, exit_code: int | None, output: str) -> SetupError:
        how = "ran out of time" if exit_code is None else f"exited {exit_code}"
        return SetupError(
            f"`{self.plan.setup}` {how} while preparing the worktree. Mend it, or change `setup` "
            f"in .pibridge.toml.\n{tail(output.strip(), 1200)}"
        )

    def prepare(self, tree: str, head: str | None, hide: Sequence[str] = ()) -> PreparedTree:
        """Leave `tree` in the worktree, with the user's set-up around it and nothing else.

        What matches the patterns of `hide` is left out of both.
        """
        worktree, plan, git = self.worktree, self.plan, self.worktree.checkout.git
        prepared_worktree = self._arrange(self._reset(self.hold(tree), hide), hide)
        renamed = self._renamed_folders(tree)
        prepared_worktree = prepared_worktree._replace(
            mount_plan=prepared_worktree.mount_plan.following(renamed)
        )
        ignored = prepared_worktree.ignored
        conditions = f"{self.fingerprint()} {self.at_own_path}{renamed or ''}{hide or ''}"
        kept = self.provisioner.kept(conditions) if plan.setup else None
        uncopied = self.provisioner.fill(
            prepared_worktree.mount_plan, ignored, prepared_worktree.mount_plan.tracked, kept
        )
        rebuilt = {delta.path for delta in trees.deltas(git, kept.tree, tree)} if kept else set()
        if uncopied and self.at_own_path:  # make a build redo the outputs that were not copied
            rebuilt = set(prepared_worktree.mount_plan.tracked)
        newest = max(
            (fingerprint.newest for fingerprint in self.ignored.entries.values()), default=0
        )
        directory_sync.align_times(worktree, prepared_worktree.mount_plan.tracked, rebuilt, newest)
        if plan.isolated:
            git_dir.make_without_history(worktree, self.base.commit, tree, hide)
        else:
            seen_at = prepared_worktree.mount_plan.users_git_dir
            git_dir.make(worktree, seen_at, plan.branch, head, hide)
        if self.at_own_path:
            self._repoint(git_dir.submodule_settings(worktree))

        installs = self.installs(tree)
        failed = [(one, why) for one in installs if (why := self._install(prepared_worktree, one))]
        done = regenerated = None
        if plan.setup:
            inputs = self._setup_inputs(tree)
            is_due = bool(installs) or not kept or kept.inputs != inputs
            known = kept.generated if kept else ()
            began = clock(worktree.own_dir)
            done, regenerated = self._run_setup(prepared_worktree, tree, known, is_due=is_due)
        is_pristine = bool(done and done.exit_code == 0 and tree == self.base.tree)
        tracked = prepared_worktree.mount_plan.tracked if is_pristine else ()
        written = generated_files.written_since(began, worktree.path, tracked) if tracked else []
        if done or installs:
            self._reset(tree, hide)  # they may have edited tracked files
            self.provisioner.note_made(ignored)
        if is_pristine:
            self.provisioner.keep(conditions, inputs, tree, self.ignored, {*written, *known})
        left_out = [*self.ignored.excluded, *prepared_worktree.mount_plan.left_out, *uncopied]
        failure = done if done and done.exit_code != 0 else None
        return PreparedTree(
            prepared_worktree, left_out, failed, failure, done.seconds if done else 0.0, regenerated
        )

    def recorded(self, tree: str, names: Collection[str]) -> str:
        """The `tree` that was prepared, with these files as a command has left them."""
        worktree = self.worktree
        git = worktree.checkout.git
        own_path.repoint(worktree.path, names, [str(worktree.path)], self.plan.root)
        # The index has the worktree's path in other files too.
        deltas = trees.deltas(git, tree, worktree.capture(tree, (), names))
        edits = {one.path: one.new for one in deltas if one.path in names}
        return trees.edited(git, tree, edits) if edits else tree

    def _renamed_folders(self, tree: str) -> dict[str, str]:
        """Those that `tree` renames, if the user has ignored files in any."""
        git = self.worktree.checkout.git
        deleted = (one.path for one in trees.deltas(git, self.base.tree, tree) if not one.new)
        around = relative_paths.all_parents(self.ignored.entries)
        if around.isdisjoint(relative_paths.all_parents(deleted)):
            return {}
        return trees.renamed_folders(git, self.base.tree, tree)

    def _reset(self, tree: str, hide: Sequence[str]) -> list[str]:
        worktree = self.worktree
        tracked = worktree.reset(tree)
        if hidden := set(hiding.in_index(worktree.git, hide)):
            worktree.take_away(hidden)
            tracked = [name for name in tracked if name not in hidden]
        if self.at_own_path:  # `capture` stored the checkout's path in place of the worktree's
            changed = [d.path for d in trees.deltas(worktree.checkout.git, self.base.tree, tree)]
            links = [name for name in tracked if os.path.islink(f"{worktree.path}/{name}")]
            if moved := self._repoint({*changed, *links}):
                worktree.git.run("update-index", "-z", "--stdin", input=nul_separated(moved))
        return tracked

    def _repoint(self, names: Iterable[str]) -> list[str]:
        top = self.worktree.path
        return own_path.repoint(top, names, [self.plan.root], str(top))

    def _arrange(self, tracked: list[str], hide: Sequence[str] = ()) -> PreparedWorktree:
        hidden = find_ignored.matching(
            self.worktree.checkout, hiding.among_ignored(hide), self.ignored.entries
        )
        arranged = self.conditions.sandbox.arrange(
            self.worktree,
            self.plan,
            self.ignored.without(hidden) if hidden else self.ignored,
            set(tracked),
            at_own_path=self.at_own_path,
            moving=self._moving,
            also_private=self._also_private,
        )
        return PreparedWorktree(self.conditions, arranged)

    def _install(self, prepared_worktree: PreparedWorktree, install: InstallCommand) -> str:
        """Return why the install failed, or "". The check may pass all the same."""
        if not install.run:
            return "the project has no virtual environment to install into"
        done = self._set_up(prepared_worktree, install.run, only_downloads=True)
        said = tail(done.output.strip(), 600)
        return f"`{install.run.command}` failed: {said}" if done.exit_code != 0 else ""

    def _set_up(
        self, prepared_worktree: PreparedWorktree, command: Check, *, only_downloads: bool = False
    ) -> processes.FinishedProcess:
        env = self.environment(prepared_worktree, activate=True, syncing=True)
        ran = self.run(
            prepared_worktree, command, env, SETUP_SECONDS, only_downloads=only_downloads
        )
        return self.cleaned(ran.finished)

    def _run_setup(
        self, place: PreparedWorktree, tree: str, generated: Collection[str], *, is_due: bool
    ) -> tuple[processes.FinishedProcess | None, RegeneratedTree | None]:
        """It is also run if the task has edited a file that it seems to generate."""
        worktree, setup = self.worktree, Check(self.plan.setup or "")
        deltas = trees.deltas(worktree.checkout.git, self.base.tree, tree)
        changed = {one.path for one in deltas if one.new}
        times = generated_files.make_outdated(
            worktree.path, worktree.checkout.root, changed, set(generated)
        )
        if not is_due and not times:
            return None, None
        done = self._set_up(place, setup)
        if generated_files.restore_times(times):  # they are sources, which a build must not miss
            done = self._set_up(place, setup)
        if not changed or done.exit_code != 0:
            return done, None
        there = {name for name in changed if os.path.isfile(worktree.path / name)}
        made = worktree.capture(tree, (), there)
        paths = tuple(storable(one.path) for one in trees.deltas(worktree.checkout.git, tree, made))
        return done, RegeneratedTree(self.hold(made), paths) if paths else None

    def run(
        self,
        prepared_worktree: PreparedWorktree,
        check: Check,
        env: dict[str, str],
        timeout: float,
        *,
        launcher: Launcher | None = None,
        only_downloads: bool = False,
    ) -> commands.CommandResult:
        return commands.run(
            prepared_worktree,
            check,
            env,
            timeout,
            self.observer,
            launcher=launcher,
            only_downloads=only_downloads,
        )

    def _setup_inputs(self, tree: str) -> str:
        """A digest of the files that `setup` depends on. The worktree must hold `tree`."""
        if not (patterns := self.plan.setup_inputs):
            return tree
        listed = self.worktree.git.run("ls-files", "-zsci", *snapshot.excluding(patterns)).stdout
        return hashlib.sha256(listed).hexdigest()

    def redactor(self) -> Redactor:
        known = self.secret_values(self.ignored.secrets)
        known += secrets.sure_values(self.worktree.checkout.root, self.ignored.unignored_secrets)
        return Redactor({}, known, self.vocabulary.has_word)

    def cleaned(
        self, done: processes.FinishedProcess, redactor: Redactor | None = None
    ) -> processes.FinishedProcess:
        end = uncoloured(done.output[-4 * OUTPUT_CHARACTERS :])
        output = (redactor or self.redactor())(self.outward(end))
        return done._replace(output=tail(output, OUTPUT_CHARACTERS))


@contextmanager
def leased(
    checkout: Checkout,
    plan: Plan,
    base: Base,
    conditions: ExecutionConfig,
    observer: CommandObserver,
    surveyed: IgnoredFiles | None = None,
) -> Iterator[Workspace]:
    """`surveyed` is for a caller that has just looked at the checkout's ignored files."""
    wait_for_tidying()  # the worktree that this process used last is the warmest
    first_look = in_background(lambda: surveyed or find_ignored_files(checkout, plan))
    lease = pool.lease(checkout, base.commit, at_own_path=not conditions.sandbox.has_mounts)
    workspace = None
    try:
        lease.worktree.point_head(base.commit)
        surveyed = result_of(first_look)
        workspace = Workspace(lease.worktree, plan, base, conditions, surveyed, observer)
        yield workspace
    finally:
        if workspace and not lease.entry.may_hold_edits:
            _tidying.append(in_background(lambda: _hand_back(lease)))
        else:
            lease.abandon()


def wait_for_tidying() -> None:
    for tidying in _tidying.copy():
        result_of(tidying)


def _hand_back(lease: pool.Lease) -> None:
    try:
        Provisioner(lease.worktree).tidy()
        lease.hand_back()
    except (PibridgeError, OSError):
        lease.abandon()
