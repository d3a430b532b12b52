"""Fetching what another machine has made of an attempt, after the task's run has ended here.

Nothing is merged by that. The task keeps its status, and `merge` or `continue` goes on from there.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from msgspec.structs import replace

from pibridge.attempt import evidence
from pibridge.cluster import protocol
from pibridge.cluster.client import cancel, remote_attempt
from pibridge.cluster.client.connection import Connection
from pibridge.cluster.client.remote_attempt import RemoteJob
from pibridge.config import load_settings
from pibridge.errors import (
    GitError,
    MachineGone,
    NothingThere,
    OutOfReach,
    PibridgeError,
    Refused,
    SetupError,
)
from pibridge.git import refs
from pibridge.git.checkout import Checkout
from pibridge.merge import rounds
from pibridge.model.results import Usage
from pibridge.model.status import Status
from pibridge.model.task import Task
from pibridge.store import transcript
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.tasks import Store
from pibridge.system import paths, waits
from pibridge.system.locks import locked
from pibridge.verify.protection.protected_files import ProtectedFiles

_ANSWER_SECONDS, _STOPPING_SECONDS, _FINISHING_SECONDS, _FETCHING_SECONDS = 5, 6, 10, 60
_RETURN_SECONDS = 3  # for a machine to find a scheduler that has just been restarted


def try_to_fetch(store: Store, tasks: Sequence[Task], *, stop: bool = False) -> None:
    """For whoever looks. With `stop`, an attempt that is still under way is cancelled."""
    left = {task.id: task for task in tasks}
    with suppress(PibridgeError, OSError), _link() as connection:
        for task in tasks:
            with suppress(PibridgeError, OSError):
                _collect(store, connection, task.id, _STOPPING_SECONDS if stop else 0, stop)
                del left[task.id]
    for task in left.values():
        if stop or task.status is Status.CANCELLED:
            cancel.start(task)


def fetch_or_refuse(store: Store, task: Task, *, may_do_without: bool) -> None:
    """Before the task goes on. It `may_do_without` an attempt whose machine has left."""
    assert task.away
    try:
        with _link() as connection:
            is_fetched = _collect(store, connection, task.id, _FINISHING_SECONDS, stop=False)
    except (SetupError, GitError) as error:
        if may_do_without and isinstance(error, MachineGone):
            return
        raise Refused(
            f"The work of {task.id} cannot be fetched yet. {error} To give that attempt up, use "
            "`retry`, or `cancel --discard`."
        ) from None
    if not is_fetched:
        raise Refused(
            f"{task.id} is still at work on {task.away.machine}. Wait for that, or cancel it."
        )


@contextmanager
def _link() -> Iterator[Connection]:
    if not (join_file := load_settings().join_file):
        raise OutOfReach("`cluster` is no longer set in config.toml.")
    with closing(Connection(join_file)) as connection, waits.briefly(_ANSWER_SECONDS):
        connection.machines()  # or each task would wait for a cluster that is away
        yield connection


def _collect(
    store: Store, connection: Connection, task_id: str, seconds: float, stop: bool
) -> bool:
    """Returns whether there is nothing left to fetch."""
    with locked(paths.task_lock(task_id), task_id, _ANSWER_SECONDS):
        task = store.get(task_id)
        if task.live or not (away := task.away):
            return True
        lifecycle, patience = (
            TaskLifecycle(store, task),
            _RETURN_SECONDS if seconds and not stop else 0,
        )
        remote_job = RemoteJob(connection, away.job, away.machine_id, away.machine, patience)
        remote_job.offset = remote_attempt.last_offset(task.id, away.job)
        try:
            if stop or task.status is Status.CANCELLED:
                remote_job.put(protocol.CANCEL, b"")
            if not (worked := _until_done(lifecycle, remote_job, seconds)):
                return False
            with waits.briefly(_FETCHING_SECONDS):
                _keep(lifecycle, remote_job, worked)
        except NothingThere as error:
            reason = f"{task.reason} Nothing came back from {away.machine}: {error}".strip()
            lifecycle.collected(
                task.worker.answer, task.attempts[-1].usage, reason, is_complete=False
            )
        remote_job.end()
        return True


def _until_done(
    lifecycle: TaskLifecycle, remote_job: RemoteJob, seconds: float
) -> protocol.Worked | None:
    watch, task_id = waits.Stopwatch(), lifecycle.task.id
    while True:
        for event in (events := remote_job.events()):
            if isinstance(event, protocol.Worked):
                return event
            if isinstance(event, protocol.Logged):
                transcript.append(task_id, event.kind, event.text)
        remote_attempt.note_offset(task_id, remote_job)
        if watch.read() >= (seconds if not events else max(seconds, _ANSWER_SECONDS)):
            return None


def _keep(lifecycle: TaskLifecycle, remote_job: RemoteJob, worked: protocol.Worked) -> None:
    task = lifecycle.task
    assert task.away
    checkout = Checkout.at(task.plan.root)
    result = remote_attempt.fetch_result(remote_job, checkout, task.id, task.away, worked)
    problem = result.outcome if result.is_workers_ending else None
    if worked.tree:
        number, base = len(task.attempts), task.away.base
        change = refs.save(checkout, task.id, number, base, worked.tree, task.title)
        protected_files = ProtectedFiles(checkout.git, base.tree, task.plan)
        change, _ = evidence.examined(change, task.away.conflicted, protected_files)
        change = replace(change, findings=tuple(f for f in result.bulk if f.severity == "minor"))
        lifecycle.change_saved(change, rounds.whole(task, change))
        problem = problem or evidence.out_of_scope(task.plan, change)
    usage = result.usage if result.usage != Usage() else task.attempts[-1].usage
    how = problem.reason if problem else "Its worker had finished."
    reason = (
        f"The attempt has since been fetched from {remote_job.name}, and is not verified. {how}"
    )
    lifecycle.collected(result.answer, usage, reason.strip(), is_complete=not problem)
