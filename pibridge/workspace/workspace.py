"""A leased worktree, ready to run a task's commands on a given tree as the user would."""

import hashlib
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

from pibridge.change import Base
from pibridge.errors import SetupError
from pibridge.repo import snapshot, trees
from pibridge.repo.git import nul_separated
from pibridge.repo.worktree import Worktree
from pibridge.request import Check, Plan
from pibridge.system import processes, shell
from pibridge.system.text import Redactor, storable, tail, uncoloured
from pibridge.task import Verdict
from pibridge.workspace import (
    commands,
    git_dir,
    junit,
    own_path,
    secrets,
    times,
    variables,
    view,
)
from pibridge.workspace.commands import Observer
from pibridge.workspace.conditions import Conditions, fingerprint
from pibridge.workspace.entries import PoolEntry
from pibridge.workspace.installs import Install, Installer
from pibridge.workspace.junit import Tests
from pibridge.workspace.launch import Stage
from pibridge.workspace.outsiders import OutsiderCalled
from pibridge.workspace.ports import PortTaken, UnseenServer
from pibridge.workspace.provision import Provisioner
from pibridge.workspace.survey import Survey, survey
from pibridge.workspace.vocabulary import Vocabulary

T = TypeVar("T")

OUTPUT_CHARACTERS = 8000
SETUP_SECONDS = 1800
_MOST_RUNS = 3  # of one check, while the user's own work keeps disturbing it


class Prepared(NamedTuple):
    """A tree in the workspace, and how setting it up went."""

    stage: Stage
    left_out: list[str]  # ignored files that the user has and commands do not
    failed_installs: list[tuple[Install, str]]  # each with the reason
    failed_setup: processes.Finished | None
    setup_seconds: float


class CheckRun(NamedTuple):
    tree: str
    verdict: Verdict
    prepared: Prepared
    fingerprint: str | None  # of its conditions; None if those changed while it ran
    tests: Tests = Tests()


class Workspace:
    def __init__(
        self,
        worktree: Worktree,
        plan: Plan,
        base: Base,
        conditions: Conditions,
        first_survey: Survey,
        observer: Observer,
    ) -> None:
        self.worktree, self.plan, self.base, self.conditions = worktree, plan, base, conditions
        self.first_survey = self.survey = first_survey
        self.at_own_path = not conditions.sandbox.has_mounts
        self._head, self._held = base.commit, {base.tree}
        self._also_private: tuple[Path, ...] = ()  # folders outside the checkout
        self.provisioner = Provisioner(worktree, observer.while_working)
        self.observer, self.vocabulary = observer, Vocabulary(plan, base.first.tree)
        self._runs_alone = False
        self._moving: set[str] = set()  # the ignored entries that the user has changed meanwhile

    def fingerprint(self) -> str:
        usual = fingerprint(self.plan, self.conditions, self.survey)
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

    def survey_again(self) -> set[str]:
        """Survey the checkout's ignored files anew, and return those that changed."""
        earlier, self.survey = self.survey, survey(self.worktree.checkout, self.plan)
        changed = self.survey.changed_since(earlier)
        self._moving |= changed
        return changed

    def persisting(self, step: Callable[[], T]) -> T:
        """Run `step` until it gets through.

        It is repeated if another task held one of its ports. If it called a daemon outside the
        sandbox, such as Docker, it is repeated at the worktree's own path.
        """
        while True:
            try:
                return step()
            except OutsiderCalled:
                self.at_own_path = True
            except PortTaken:
                continue

    def prepare_for_worker(self, tree: str) -> Prepared:
        """Raises only if `setup` fails on the base: a worker must mend what its edits broke."""
        prepared = self.persisting(lambda: self.prepare(tree, head=self.base.commit))
        if prepared.failed_setup and tree == self.base.tree:
            raise self.setup_error(prepared.failed_setup.exit_code, prepared.failed_setup.output)
        self.provisioner.withhold(self.survey.withheld)
        return prepared

    def verify(
        self, tree: str, check: Check, timeout: float | None = None, *, per_test: bool = False
    ) -> CheckRun:
        """Raises `OutsiderCalled` after moving to the worktree's own path: ask again."""
        runs = 0
        while True:
            try:
                conditions = self.fingerprint()
                run, saw_new_files = self._verify_once(tree, check, timeout, per_test)
            except PortTaken:
                continue
            except OutsiderCalled:
                self.at_own_path = True
                raise
            except commands.DiskFull:
                self.provisioner.tidy()  # the store needs room to say so
                raise
            seen = run.prepared.stage.view
            moved = self.survey_again()
            # The user's changes during the run show through an overlay, but not in a copy.
            # A file that they added meanwhile matters only if the check failed.
            is_disturbed = bool(seen.shown) and any(name not in seen.copies for name in moved)
            is_disturbed |= saw_new_files and not run.verdict.passed
            if not is_disturbed or (runs := runs + 1) == _MOST_RUNS:
                is_repeatable = not is_disturbed and not saw_new_files
                return run._replace(fingerprint=conditions if is_repeatable else None)

    @property
    def can_try_in_checkout(self) -> bool:
        return self.conditions.sandbox.can_run_in_checkout and not self.at_own_path

    def try_in_checkout(self, check: Check) -> Verdict | None:
        """The check in a throwaway view of the real checkout, where such a view can be had."""
        if not self.can_try_in_checkout:
            return None
        self.provisioner.tidy()
        stage = self._arrange([])
        self.provisioner.fill_outside(stage.view)
        env, timeout = self.environment(stage, activate=False), self.conditions.verify_timeout
        while True:
            try:
                ran = self.run(stage, check, env, timeout, in_checkout=True)
            except PortTaken:
                continue
            except OutsiderCalled:
                return None
            done = self.cleaned(ran.finished)
            return Verdict(check, done.exit_code, done.output, done.seconds)

    def installs(self, tree: str) -> list[Install]:
        """What `tree` needs beyond the packages that the user has."""
        checkout = self.worktree.checkout
        environment = view.users_environment(checkout.root, self.survey)
        installer = Installer(checkout, environment, self.conditions.merged_dependencies)
        return installer.needed(self.base.tree, tree)

    def holds(self, prepared: Prepared, test: str, directory: str) -> bool:
        """Whether a short shell test passes where the check runs."""
        env = self.environment(prepared.stage, activate=False)
        with prepared.stage.launch(
            shell.shell_command(test, self.conditions.shell), directory, env
        ) as launched:
            return not processes.run(launched.command, launched.folder, launched.env, 30).exit_code

    def lacks_program(self, prepared: Prepared, name: str, directory: str) -> bool:
        """Whether the check's shell cannot run `name`, as a program, keyword or builtin."""
        if sys.platform == "win32":
            return not self.holds(prepared, f'where "{name}"', directory)
        path = self.environment(prepared.stage, activate=False)["PATH"]
        found = "/" not in name and shutil.which(name, path=path)
        if found and not Path(found).is_relative_to(self.plan.root):
            return False
        return not self.holds(prepared, f"command -v {shlex.quote(name)}", directory)

    def environment(self, stage: Stage, *, activate: bool, syncing: bool = False) -> dict[str, str]:
        return variables.for_command(stage, self.plan.directory, activate=activate, syncing=syncing)

    def secret_values(self, names: Sequence[str]) -> list[tuple[str, str]]:
        root = self.worktree.checkout.root
        return [pair for name in names for pair in secrets.values(root, name)]

    def outward(self, text: str) -> str:
        """Replace the worktree's path with the checkout's, since other tasks reuse the worktree."""
        return shell.move_paths(text, [str(self.worktree.path)], self.plan.root)

    def setup_error(self, exit_code: int | None, output: str) -> SetupError:
        how = "ran out of time" if exit_code is None else f"exited {exit_code}"
        return SetupError(
            f"`{self.plan.setup}` {how} while preparing the worktree. Mend it, or change `setup` "
            f"in .pibridge.toml.\n{tail(output.strip(), 1200)}"
        )

    def _verify_once(
        self, tree: str, check: Check, timeout: float | None, per_test: bool
    ) -> tuple[CheckRun, bool]:
        """Also returns whether the checkout gained files that the check may have seen."""
        prepared = self.prepare(tree, head=f"{self.base.commit}^")
        if done := prepared.failed_setup:
            failure = Verdict(check, done.exit_code, done.output, done.seconds, in_setup=True)
            return CheckRun(tree, failure, prepared, None), False
        env = self.environment(prepared.stage, activate=False)
        timeout = timeout or self.conditions.verify_timeout
        if per_test:
            ran, tests = self._run_per_test(prepared.stage, check, env, timeout)
        else:
            ran, tests = self.run(prepared.stage, check, env, timeout), Tests()
        done = self.cleaned(ran.finished)
        rewrote = tuple(map(storable, self.provisioner.modified())) if done.exit_code == 0 else ()
        verdict = Verdict(check, done.exit_code, done.output, done.seconds, rewrote)
        return CheckRun(tree, verdict, prepared, None, tests), ran.saw_new_files

    def _run_per_test(
        self, stage: Stage, check: Check, env: dict[str, str], timeout: float
    ) -> tuple[commands.CommandResult, Tests]:
        with junit.reports(self.worktree.checkout.root) as reports:
            for asks_pytest in (True, False):  # a project may have switched its reports off
                asked = reports.variables(env, asks_pytest=asks_pytest)
                ran = self.run(stage, check, asked, timeout, also=reports.look)
                if f"unrecognized arguments: {junit.PYTEST_OPTION}" not in ran.finished.output:
                    break
            masked = self._redactor()  # a test's name may hold its parameters
            return ran, Tests(*(frozenset(map(masked, names)) for names in reports.tests()))

    def prepare(self, tree: str, head: str | None) -> Prepared:
        """Leave `tree` in the worktree, with the user's set-up around it and nothing else."""
        worktree, plan, git = self.worktree, self.plan, self.worktree.checkout.git
        stage = self._arrange(self._reset(self.hold(tree)))
        conditions = f"{self.fingerprint()} {self.at_own_path}"
        kept = self.provisioner.kept(conditions) if plan.setup else None
        uncopied = self.provisioner.fill(stage.view, self.survey, stage.view.tracked, kept)
        if self.at_own_path:
            own_path.link_neighbours(worktree)
        rebuilt = {delta.path for delta in trees.deltas(git, kept.tree, tree)} if kept else set()
        if uncopied and self.at_own_path:  # make a build redo the outputs that were not copied
            rebuilt = set(stage.view.tracked)
        newest = max((stamp.newest for stamp in self.survey.entries.values()), default=0)
        times.align(worktree, stage.view.tracked, rebuilt, newest)
        if plan.isolated:
            git_dir.make_without_history(worktree, self.base.commit, tree)
        else:
            git_dir.make(worktree, stage.view.users_git_dir, plan.branch, head)
        if self.at_own_path:
            self._repoint(git_dir.submodule_settings(worktree))

        installs = self.installs(tree)
        failed = [(one, why) for one in installs if (why := self._install(stage, one))]
        inputs = self._setup_inputs(tree) if plan.setup else ""
        done = None
        if plan.setup and (installs or not kept or kept.inputs != inputs):
            done = self._set_up(stage, Check(plan.setup))
        if done or installs:
            self._reset(tree)  # they may have edited tracked files
            self.provisioner.note_made(self.survey)
        if done and done.exit_code == 0 and tree == self.base.tree:
            self.provisioner.keep(conditions, inputs, tree, self.survey)
        left_out = [*self.survey.excluded, *stage.view.left_out, *uncopied]
        failure = done if done and done.exit_code != 0 else None
        return Prepared(stage, left_out, failed, failure, done.seconds if done else 0.0)

    def _reset(self, tree: str) -> list[str]:
        worktree = self.worktree
        tracked = worktree.reset(tree)
        if self.at_own_path:  # `capture` stored the checkout's path in place of the worktree's
            changed = [d.path for d in trees.deltas(worktree.checkout.git, self.base.tree, tree)]
            links = [name for name in tracked if os.path.islink(f"{worktree.path}/{name}")]
            if moved := self._repoint({*changed, *links}):
                worktree.git.run("update-index", "-z", "--stdin", input=nul_separated(moved))
        return tracked

    def _repoint(self, names: Iterable[str]) -> list[str]:
        top = self.worktree.path
        return own_path.repoint(top, names, [self.plan.root], str(top))

    def _arrange(self, tracked: list[str]) -> Stage:
        arranged = self.conditions.sandbox.arrange(
            self.worktree,
            self.plan,
            self.survey,
            set(tracked),
            at_own_path=self.at_own_path,
            moving=self._moving,
            also_private=self._also_private,
        )
        return Stage(self.conditions, arranged)

    def _install(self, stage: Stage, install: Install) -> str:
        """Return why the install failed, or "". The check may pass all the same."""
        if not install.run:
            return "the project has no virtual environment to install into"
        done = self._set_up(stage, install.run)
        said = tail(done.output.strip(), 600)
        return f"`{install.run.command}` failed: {said}" if done.exit_code != 0 else ""

    def _set_up(self, stage: Stage, command: Check) -> processes.Finished:
        env = self.environment(stage, activate=True, syncing=True)
        ran = self.run(stage, command, env, SETUP_SECONDS)
        return self.cleaned(ran.finished)

    def run(
        self,
        stage: Stage,
        check: Check,
        env: dict[str, str],
        timeout: float,
        *,
        in_checkout: bool = False,
        also: Callable[[], None] = lambda: None,
    ) -> commands.CommandResult:
        def while_working() -> None:
            self.observer.while_working()
            also()

        alone, observer = self._runs_alone, Observer(while_working, self.observer.progress)
        try:
            return commands.run(
                stage, check, env, timeout, observer, in_checkout=in_checkout, alone=alone
            )
        except UnseenServer:
            self._runs_alone = True
            raise

    def _setup_inputs(self, tree: str) -> str:
        """A digest of the files that `setup` depends on. The worktree must hold `tree`."""
        if not (patterns := self.plan.setup_inputs):
            return tree
        listed = self.worktree.git.run("ls-files", "-zsci", *snapshot.excluding(patterns)).stdout
        return hashlib.sha256(listed).hexdigest()

    def _redactor(self) -> Redactor:
        known = self.secret_values(self.survey.secrets)
        known += secrets.sure_values(self.worktree.checkout.root, self.survey.unignored_secrets)
        return Redactor({}, known, self.vocabulary.has_word)

    def cleaned(self, done: processes.Finished) -> processes.Finished:
        output = self._redactor()(self.outward(uncoloured(done.output)))
        return done._replace(output=tail(output, OUTPUT_CHARACTERS))
