"""A runner's life: take the task, do the job that its record asks for, end it, and tidy up."""

import sys
import traceback
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from pibridge.commit import on_merge, series
from pibridge.config import load_settings
from pibridge.errors import Cancelled, Interrupted, PibridgeError, SetupError
from pibridge.group import is_group
from pibridge.merge import queue, undo
from pibridge.merge.context import MergeContext
from pibridge.recovery import endings, upkeep
from pibridge.repo.checkout import Checkout
from pibridge.repo.redirects import drop_redirects
from pibridge.runner import conditions, group, verification, work
from pibridge.state import reserve
from pibridge.state.lifecycle import Record
from pibridge.state.live import LiveTask
from pibridge.state.store import Store
from pibridge.status import Status
from pibridge.system import background, files, paths, processes, startup, waits
from pibridge.system.locks import locked
from pibridge.system.text import Redactor
from pibridge.task import CommitJob, MemberMergeJob, MergeJob, Outcome, Rung, UndoJob, WorkJob
from pibridge.workspace.commands import DiskFull
from pibridge.workspace.vocabulary import Vocabulary


def main(task_id: str, mark: str) -> None:
    processes.restore_signals()
    startup.hear_exit_statuses()
    drop_redirects()
    try:
        with waits.on_behalf_of(waits.Waiter(store_patience=waits.LONG_SECONDS, mark=mark)):
            (group.run if is_group(task_id) else _run)(task_id, mark)
    except (PibridgeError, OSError) as error:  # whoever finds us dead will end the task
        with suppress(OSError):
            print(error, file=sys.stderr, flush=True)


def _run(task_id: str, mark: str) -> None:
    with Store() as store:
        with locked(paths.task_lock(task_id), "the task's last runner"):
            if not (record := _claim(store, task_id, mark)):
                return
            reserve.renew()
            redactor = Redactor(is_ordinary=Vocabulary(record.task.plan).has_word)
            live = LiveTask(store, record, endings.reap, redactor)
            with waits.on_behalf_of(live.waiter()):
                outcome = _outcome(live)
            processes.end_adopted()
            if isinstance(outcome, Rung):
                endings.park(store, record.task, outcome)
            else:
                outcome = replace(outcome, reason=redactor(outcome.reason))
                last = record.task
                endings.conclude(store, last, outcome)
                if last.away and outcome.status is Status.CANCELLED:
                    from pibridge.cluster import recall

                    recall.start(last)
        background.wait_for_all()
        if not record.task.run.grouped:  # the group's runner does it once for all
            upkeep.tidy(store, load_settings())


def _claim(store: Store, task_id: str, mark: str) -> Record | None:
    """The task's record, unless its dispatch was never committed or it has been ended since."""
    with store.transaction():
        task = store.get(task_id) if store.status(task_id) else None
        if not task or not task.live or task.is_parked or task.run.mark != mark:
            return None
        record = Record(store, task)
        record.runner_holds_lock()
        return record


def _outcome(live: LiveTask) -> Outcome | Rung:
    try:
        return _do_job(live)
    except Cancelled as reason:
        return Outcome(Status.CANCELLED, str(reason))
    except Interrupted as error:
        return Outcome(Status.INTERRUPTED, str(error))
    except SetupError as error:
        return Outcome(Status.SETUP_FAILED, str(error))
    except (PibridgeError, OSError) as error:
        if live.store.is_cancelled(live.task):  # and could not even tidy up
            return Outcome(Status.CANCELLED)
        if not Path(live.task.plan.root).is_dir():
            return Outcome(Status.ERROR, "The checkout was moved or deleted while the task ran.")
        places = (paths.state_dir(), *paths.worktrees_dirs(), Path(live.task.plan.root))
        if full := next(filter(files.is_full, places), None):
            return Outcome(Status.SETUP_FAILED, f"{DiskFull(full)}\n{error}")
        return Outcome(Status.ERROR, str(error))
    except Exception as error:
        traceback.print_exc()
        log = paths.runner_log(live.task.id)
        return Outcome(Status.ERROR, f"A bug in pibridge: {error!r}. The traceback is in {log}.")


def _do_job(live: LiveTask) -> Outcome | Rung:
    match live.task.run.job:
        case WorkJob() as job:
            return work.work(live, load_settings(), job)
        case MemberMergeJob() as job:
            return work.merge_member(live, load_settings(), job)
        case MergeJob():
            return queue.merge(_merge_context(live), on_merge.prepare)
        case CommitJob(commits=commits):
            return series.commit(_merge_context(live), commits)
        case UndoJob() as job:
            return undo.undo(live, Checkout.at(live.task.plan.root), job)


def _merge_context(live: LiveTask) -> MergeContext:
    settings, checkout = load_settings(), Checkout.at(live.task.plan.root)
    return verification.merge_context(
        live, settings, checkout, conditions.establish(live, settings)
    )
