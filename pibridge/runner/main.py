"""A runner's life: take the task, do the job that its record asks for, end it, and tidy up."""

import functools
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from pibridge import notification
from pibridge.commit import series
from pibridge.config import load_settings
from pibridge.errors import Cancelled, Interrupted, PibridgeError, SetupError
from pibridge.git.checkout import Checkout
from pibridge.merge import undo
from pibridge.merge.context import MergeContext
from pibridge.model.group import is_group
from pibridge.model.results import EscalationState, Outcome
from pibridge.model.run import CommitJob, MemberMergeJob, MergeJob, UndoJob, WorkJob
from pibridge.model.status import Status
from pibridge.recovery import cleanup, endings
from pibridge.runner import group_scheduler, review, rework_loop, verification
from pibridge.runner.rework_loop import run_rework_loop
from pibridge.store import backups
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.run_context import RunContext
from pibridge.store.tasks import Store
from pibridge.system import background, files, paths, processes, startup, waits
from pibridge.system.locks import locked
from pibridge.system.redaction import Redactor
from pibridge.system.startup import drop_git_redirects
from pibridge.workspace.commands import DiskFull
from pibridge.workspace.secrets import ProjectVocabulary


def main(task_id: str, mark: str) -> None:
    processes.restore_signals()
    startup.hear_exit_statuses()
    drop_git_redirects()
    try:
        with waits.on_behalf_of(waits.WaitPolicy(store_patience=waits.LONG_SECONDS, mark=mark)):
            (group_scheduler.run if is_group(task_id) else _run)(task_id, mark)
    except (PibridgeError, OSError) as error:  # whoever finds us dead will end the task
        with suppress(OSError):
            print(error, file=sys.stderr, flush=True)


def _run(task_id: str, mark: str) -> None:
    with Store() as store:
        with locked(paths.task_lock(task_id), "the task's last runner"):
            if not (lifecycle := _claim(store, task_id, mark)):
                return
            backups.renew_reserve()
            redactor = Redactor(is_ordinary=ProjectVocabulary(lifecycle.task.plan).has_word)
            run_context = RunContext(store, lifecycle, endings.reap, redactor)
            with waits.on_behalf_of(run_context.waiter()):
                outcome = _outcome(run_context)
            processes.end_adopted()
            if isinstance(outcome, EscalationState):
                endings.park(store, lifecycle.task, outcome)
            else:
                outcome = replace(outcome, reason=redactor(outcome.reason))
                last = lifecycle.task
                endings.conclude(store, last, outcome)
                if last.away and outcome.status is Status.CANCELLED:
                    from pibridge.cluster.client import cancel

                    cancel.start(last)
        notification.send(store)
        background.wait_for_all()
        if not lifecycle.task.run.grouped:  # the group's runner does it once for all
            cleanup.tidy(store, load_settings())


def _claim(store: Store, task_id: str, mark: str) -> TaskLifecycle | None:
    """The task's record, unless its dispatch was never committed or it has been ended since."""
    with store.transaction():
        task = store.get(task_id) if store.status(task_id) else None
        if not task or not task.live or task.is_parked or task.run.mark != mark:
            return None
        lifecycle = TaskLifecycle(store, task)
        lifecycle.runner_holds_lock()
        return lifecycle


def _outcome(run_context: RunContext) -> Outcome | EscalationState:
    try:
        return _do_job(run_context)
    except Cancelled as reason:
        return Outcome(Status.CANCELLED, str(reason))
    except Interrupted as error:
        return Outcome(Status.INTERRUPTED, str(error))
    except SetupError as error:
        return Outcome(Status.SETUP_FAILED, str(error))
    except (PibridgeError, OSError) as error:
        if run_context.store.is_cancelled(run_context.task):  # and could not even tidy up
            return Outcome(Status.CANCELLED)
        if not Path(run_context.task.plan.root).is_dir():
            return Outcome(Status.ERROR, "The checkout was moved or deleted while the task ran.")
        places = (paths.state_dir(), *paths.worktrees_dirs(), Path(run_context.task.plan.root))
        if full := next(filter(files.is_full, places), None):
            return Outcome(Status.SETUP_FAILED, f"{DiskFull(full)}\n{error}")
        return Outcome(Status.ERROR, str(error))
    except Exception as error:
        traceback.print_exc()
        log = paths.runner_log(run_context.task.id)
        return Outcome(Status.ERROR, f"A bug in pibridge: {error!r}. The traceback is in {log}.")


def _do_job(run_context: RunContext) -> Outcome | EscalationState:
    @functools.cache
    def merge_context() -> MergeContext:
        settings = load_settings()
        conditions = verification.prepare_to_run(run_context, settings)
        return verification.merge_context(run_context, settings, conditions)

    job = run_context.task.run.job
    if isinstance(job, UndoJob):
        return undo.undo(run_context, Checkout.at(run_context.task.plan.root), job, merge_context)
    settings = load_settings()
    match job:
        case WorkJob():
            return run_rework_loop(run_context, settings, job)
        case MemberMergeJob():
            return rework_loop.merge_member(run_context, settings, job)
        case MergeJob():
            conditions = verification.prepare_to_run(run_context, settings)
            return review.merge_once_reviewed(run_context, settings, conditions)
        case CommitJob(commits=commits):
            return series.commit(merge_context(), commits)
