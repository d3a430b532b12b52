"""Fetching what another machine has made of an attempt, after the task's run has ended here.

Nothing is merged by that. The task keeps its status, and `merge` or `continue` goes on from there.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from msgspec.structs import replace

from pibridge.attempt import evidence
from pibridge.cluster import attempts, messages, recall
from pibridge.cluster.link import Link
from pibridge.cluster.visit import Visit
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
from pibridge.merge import rounds
from pibridge.protection.rules import Rules
from pibridge.repo import refs
from pibridge.repo.checkout import Checkout
from pibridge.state import transcript
from pibridge.state.lifecycle import Record
from pibridge.state.store import Store
from pibridge.status import Status
from pibridge.system import paths, waits
from pibridge.system.locks import locked
from pibridge.task import Task, Usage

_ANSWER_SECONDS, _STOPPING_SECONDS, _FINISHING_SECONDS, _FETCHING_SECONDS = 5, 6, 10, 60
_RETURN_SECONDS = 3  # for a machine to find a scheduler that has just been restarted


def try_to(store: Store, tasks: Sequence[Task], *, stop: bool = False) -> None:
    """For whoever looks. With `stop`, an attempt that is still under way is cancelled."""
    left = {task.id: task for task in tasks}
    with suppress(PibridgeError, OSError), _link() as link:
        for task in tasks:
            with suppress(PibridgeError, OSError):
                _collect(store, link, task.id, _STOPPING_SECONDS if stop else 0, stop)
                del left[task.id]
    for task in left.values():
        if stop or task.status is Status.CANCELLED:
            recall.start(task)


def insist(store: Store, task: Task, *, may_do_without: bool) -> None:
    """Before the task goes on. It `may_do_without` an attempt whose machine has left."""
    assert task.away
    try:
        with _link() as link:
            is_fetched = _collect(store, link, task.id, _FINISHING_SECONDS, stop=False)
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
def _link() -> Iterator[Link]:
    if not (join_file := load_settings().join_file):
        raise OutOfReach("`cluster` is no longer set in config.toml.")
    with closing(Link(join_file)) as link, waits.briefly(_ANSWER_SECONDS):
        link.machines()  # or each task would wait for a cluster that is away
        yield link


def _collect(store: Store, link: Link, task_id: str, seconds: float, stop: bool) -> bool:
    """Returns whether there is nothing left to fetch."""
    with locked(paths.task_lock(task_id), task_id, _ANSWER_SECONDS):
        task = store.get(task_id)
        if task.live or not (away := task.away):
            return True
        record, patience = Record(store, task), _RETURN_SECONDS if seconds and not stop else 0
        visit = Visit(link, away.job, away.machine_id, away.machine, patience)
        visit.offset = attempts.last_offset(task.id, away.job)
        try:
            if stop or task.status is Status.CANCELLED:
                visit.put(messages.CANCEL, b"")
            if not (worked := _until_done(record, visit, seconds)):
                return False
            with waits.briefly(_FETCHING_SECONDS):
                _keep(record, visit, worked)
        except NothingThere as error:
            reason = f"{task.reason} Nothing came back from {away.machine}: {error}".strip()
            record.collected(task.worker.answer, task.attempts[-1].usage, reason, is_complete=False)
        visit.end()
        return True


def _until_done(record: Record, visit: Visit, seconds: float) -> messages.Worked | None:
    watch, task_id = waits.Stopwatch(), record.task.id
    while True:
        for event in (events := visit.events()):
            if isinstance(event, messages.Worked):
                return event
            if isinstance(event, messages.Logged):
                transcript.append(task_id, event.kind, event.text)
        attempts.note_offset(task_id, visit)
        if watch.read() >= (seconds if not events else max(seconds, _ANSWER_SECONDS)):
            return None


def _keep(record: Record, visit: Visit, worked: messages.Worked) -> None:
    task = record.task
    assert task.away
    checkout = Checkout.at(task.plan.root)
    result = attempts.fetch(visit, checkout, task.id, task.away, worked)
    problem = result.outcome if result.is_workers_ending else None
    if worked.tree:
        number, base = len(task.attempts), task.away.base
        change = refs.save(checkout, task.id, number, base, worked.tree, task.title)
        rules = Rules(checkout.git, base.tree, task.plan)
        change, _ = evidence.examined(change, task.away.conflicted, rules)
        change = replace(change, findings=tuple(f for f in result.bulk if f.severity == "minor"))
        record.change_saved(change, rounds.whole(task, change))
        problem = problem or evidence.out_of_scope(task.plan, change)
    usage = result.usage if result.usage != Usage() else task.attempts[-1].usage
    how = problem.reason if problem else "Its worker had finished."
    reason = f"The attempt has since been fetched from {visit.name}, and is not verified. {how}"
    record.collected(result.answer, usage, reason.strip(), is_complete=not problem)
