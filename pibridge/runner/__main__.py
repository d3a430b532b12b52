"""`python -m pibridge.runner ID MARK`: do the job that the task's record asks for."""

import sys
import traceback
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from pibridge.errors import Cancelled, PibridgeError, SetupError
from pibridge.runner import queue, undo, work
from pibridge.runner.runner import Runner
from pibridge.state.store import Store
from pibridge.supervisor import recovery, upkeep
from pibridge.system import files, paths, processes
from pibridge.system.locks import locked
from pibridge.system.text import Redactor
from pibridge.task import Outcome, Status, Task
from pibridge.workspace.commands import DiskFull
from pibridge.workspace.workspace import wait_until_tidy

_JOBS = {"work": work.work, "merge": queue.merge, "undo": undo.undo}


def main(task_id: str, mark: str) -> None:
    processes.restore_signals()
    with Store() as store:
        with locked(paths.task_lock(task_id)):
            if not (task := _claim(store, task_id, mark)):
                return
            runner = Runner(store, task)
            outcome = _outcome(runner)
            runner.stop_baseline()
            processes.end_adopted()
            outcome = replace(outcome, reason=Redactor()(outcome.reason))
            recovery.conclude(store, runner.task, outcome)
        runner.join_baseline()
        wait_until_tidy()
        with suppress(PibridgeError, OSError):  # the next task's end will try again
            upkeep.tidy(store, spare_worktrees=runner.settings.max_workers + 1)


def _claim(store: Store, task_id: str, mark: str) -> Task | None:
    """From here on the lock shows that the task is alive, and no longer the process id."""
    with store.transaction():
        task = store.get(task_id) if store.status(task_id) else None
        if not task or not task.live or task.run.mark != mark:
            return None
        return store.update(task_id, run=replace(task.run, launched=None))


def _outcome(runner: Runner) -> Outcome:
    try:
        return _JOBS[runner.task.run.job](runner)
    except Cancelled as reason:
        return Outcome(Status.CANCELLED, str(reason))
    except SetupError as error:
        return Outcome(Status.SETUP_FAILED, str(error))
    except (PibridgeError, OSError) as error:
        places = (paths.state_dir(), *paths.worktrees_dirs(), Path(runner.task.plan.root))
        if full := next(filter(files.is_full, places), None):
            return Outcome(Status.SETUP_FAILED, f"{DiskFull(full)}\n{error}")
        return Outcome(Status.ERROR, str(error))
    except Exception as error:
        traceback.print_exc()
        log = paths.runner_log(runner.task.id)
        return Outcome(Status.ERROR, f"A bug in pibridge: {error!r}. The traceback is in {log}.")


main(*sys.argv[1:])
