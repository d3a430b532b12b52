"""Running a check on a tree, as often as it takes to get a verdict that can be believed."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from pibridge.errors import Cancelled
from pibridge.model.request import Check
from pibridge.model.results import CheckResult, TestResults
from pibridge.system import processes
from pibridge.system.text import storable, uncoloured
from pibridge.workspace import commands
from pibridge.workspace.provision.fill_worktree import clock
from pibridge.workspace.sandbox.container_engines import EngineCalled
from pibridge.workspace.sandbox.private_network import NetworkNeeded
from pibridge.workspace.workspace import PreparedTree, Workspace

_MOST_RUNS = 3  # of one check, while the user's own work keeps disturbing it


class MovedToOwnPath(Cancelled):
    """The check is to be run again, at the worktree's own path. The message says why."""


class Recorder(Protocol):
    """Gets the results of a check's tests. A run that is void is started again."""

    def start(self, env: Mapping[str, str]) -> dict[str, str]:
        """Just before the run. Returns the environment for it."""

    def finish(
        self, done: processes.FinishedProcess, clean: Callable[[str], str]
    ) -> tuple[TestResults, str]:
        """The results, passed through `clean`, and the output as the user would have seen it."""


class CheckRun(NamedTuple):
    tree: str
    verdict: CheckResult
    prepared: PreparedTree
    fingerprint: str | None  # of its conditions; None if those changed while it ran


def verify(
    workspace: Workspace, tree: str, check: Check, recorder: Recorder, timeout: float | None = None
) -> CheckRun:
    """Raises `MovedToOwnPath`: ask again."""
    run = _verify_undisturbed(workspace, tree, check, recorder, timeout)
    if (
        run.verdict.passed
        and (again := run.prepared.regenerated)
        and (
            again.tree == workspace.base.tree
            or not _verify_undisturbed(
                workspace, again.tree, check, recorder, timeout
            ).verdict.passed
        )
    ):
        return run._replace(verdict=replace(run.verdict, regenerated=again.paths))
    return run


def _verify_undisturbed(
    workspace: Workspace, tree: str, check: Check, recorder: Recorder, timeout: float | None
) -> CheckRun:
    runs = 0
    while True:
        try:
            conditions, began = workspace.fingerprint(), clock(workspace.worktree.own_dir)
            run, saw_new_files = _verify_once(workspace, tree, check, recorder, timeout)
        except NetworkNeeded:
            continue
        except EngineCalled:
            workspace.move_to_own_path()
            raise MovedToOwnPath("calls a container engine or a daemon") from None
        except commands.DiskFull:
            workspace.provisioner.tidy()  # the store needs room to say so
            raise
        seen = run.prepared.prepared_worktree.mount_plan
        moved = workspace.rescan_ignored()
        # The user's changes during the run show through an overlay, but not in a copy.
        # A file that they added meanwhile matters only if the check failed.
        is_disturbed = bool(seen.shown) and any(name not in seen.copies for name in moved)
        is_disturbed |= saw_new_files and not run.verdict.passed
        is_disturbed = is_disturbed or workspace.conditions.sandbox.outputs_changed_since(
            began, seen, workspace.plan, check
        )
        if is_disturbed and (runs := runs + 1) < _MOST_RUNS:
            continue
        if is_disturbed and run.verdict.passed:
            workspace.move_to_own_path()  # where everything is a copy
            raise MovedToOwnPath("uses files that keep changing")
        is_repeatable = not is_disturbed and not saw_new_files
        return run._replace(fingerprint=conditions if is_repeatable else None)


def _verify_once(
    workspace: Workspace, tree: str, check: Check, recorder: Recorder, timeout: float | None
) -> tuple[CheckRun, bool]:
    """Also returns whether the checkout gained files that the check may have seen."""
    prepared = workspace.prepare(tree, f"{workspace.base.commit}^", check.without)
    if done := prepared.failed_setup:
        failure = CheckResult(check, done.exit_code, done.output, done.seconds, in_setup=True)
        return CheckRun(tree, failure, prepared, None), False
    place, timeout = prepared.prepared_worktree, timeout or workspace.conditions.verify_timeout
    env = workspace.environment(place, activate=False, directory=check.directory)
    ran = workspace.run(place, check, recorder.start(env), timeout)
    done, redactor = ran.finished, workspace.redactor()
    tests, shown = recorder.finish(
        done._replace(output=uncoloured(done.output)),
        lambda text: redactor(workspace.outward(text)),
    )
    done = workspace.cleaned(done._replace(output=shown), redactor)
    rewrote = tuple(map(storable, workspace.provisioner.modified())) if done.exit_code == 0 else ()
    verdict = CheckResult(check, done.exit_code, done.output, done.seconds, rewrote)
    verdict = replace(verdict, tests=tests, called_a_service=ran.called_a_service)
    return CheckRun(tree, verdict, prepared, None), ran.saw_new_files
