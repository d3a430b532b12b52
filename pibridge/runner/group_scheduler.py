"""A group's runner: it gives members a process when they can use one, and does no work itself.

It decides when to start another member, to merge those that have passed, or to pause. A member of a
plan starts only once those that it needs are merged.

A member that has not started, or that has passed and waits for others, is parked: a row in the
store. Members inherit this process's environment, which is that of whoever last asked something of
the group. A new request starts a new runner, and the old one then leaves.

The store is opened anew for each look, since a connection must not be carried into a fork.
"""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from pibridge import notification
from pibridge.config import Settings, load_settings
from pibridge.errors import Stalled, StoreFull
from pibridge.model import best_of
from pibridge.model.group import Group
from pibridge.model.results import Outcome
from pibridge.model.status import FAILED, SUCCESS, Status
from pibridge.model.task import Task
from pibridge.model.views import Progress
from pibridge.recovery import cleanup, endings
from pibridge.report.group import failure_signature
from pibridge.runner import budget, escalation, prerequisites
from pibridge.runner.fork import forked
from pibridge.store import dependencies, slots, transcript
from pibridge.store.dependencies import Dependencies
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.slots import Slots
from pibridge.store.tasks import Groups, Store
from pibridge.system import lock_holders, paths, processes, startup, waits
from pibridge.system.detach import start_runner
from pibridge.system.locks import locked

_LOOK_SECONDS = 0.1
_REAP_SECONDS = 0.5

SEVERAL = 5  # members that fail alike, with none passed, put the template in doubt
FULL_BATCH = 32
LULL_SECONDS = 30.0
LULL_FOR_REWORK_SECONDS = 10.0

_NOT_THE_TEMPLATE = {Status.CANCELLED, Status.INTERRUPTED, Status.OVER_BUDGET}


def run(group_id: str, mark: str) -> None:
    with locked(paths.task_lock(group_id), "the group's last runner"):
        with Store() as store, store.transaction():
            if not (group := Groups(store).get(group_id)) or group.run.mark != mark:
                return
            group = Groups(store).write(replace(group, run=replace(group.run, launched=None)))
            members = store.get_all(dict.fromkeys([*group.chosen, *group.members]))
            for task in members:
                if task.is_parked:  # the last runner's next member need not be ours
                    Slots(store).release_all(task.id)
        settings = load_settings()
        patience = max(*(task.plan.timeout for task in members), waits.BRIEF_SECONDS)
        waiter = waits.waiter()._replace(patience=patience, outwaits_runners=True)
        with waits.on_behalf_of(waiter):
            _Runner(group, members, settings).see_through()
    with Store() as store:
        notification.send(store)
        cleanup.tidy(store, settings)


class _Runner:
    def __init__(self, group: Group, members: Iterable[Task], settings: Settings) -> None:
        self._group, self._settings = group, settings
        self._members = {task.id: task for task in members}
        self._awaited: dict[str, Task] = {}  # by id: those that members wait for
        self._in_line: str | None = None  # the member that has asked for a slot
        self._children: dict[int, float] = {}  # by process id: when each was started
        self._others: list[int | None] = []  # the runners outside the group that it waits for
        self._stopped: set[str] = set()
        self._passed: set[str] = set()
        self._due: set[str] = set()  # have waited enough, so each gets its turn at once
        self._last_passed = self._next_reap = 0.0
        # Where models are measured, failures are results like any other.
        only_measures = any(task.plan.only_measures for task in self._members.values())
        self._doubt = None if only_measures else CommonFailure()
        self._activity: str | None = None
        self._wait = self._new_wait()

    def see_through(self) -> None:
        while True:
            with Store() as store:
                self._refresh(store)
                if not self._is_ours(store) or not self._live():
                    return
                try:
                    chosen = self._next(store)
                except Stalled as stalled:
                    return self._give_up(store, str(stalled))
            if chosen:
                self._launch(chosen)
            else:
                time.sleep(_LOOK_SECONDS)

    def _next(self, store: Store) -> Task | None:
        """The member that gets a process now, if any."""
        self._reap(store)
        unstarted = self._ready(store)
        may_start = bool(unstarted) and self._may_start(store, unstarted)
        head = self._head(store, unstarted, may_start)
        places = self._places_away((unstarted or [*self._members.values()])[0])
        has_room = len(self._children) < self._settings.max_workers + places
        if has_room and head:
            return head
        if has_room and may_start:
            escalation.apply_learnt_ladder(store, lifecycle := TaskLifecycle(store, unstarted[0]))
            self._members[lifecycle.task.id], self._in_line = lifecycle.task, lifecycle.task.id
            if self._has_a_slot(store, lifecycle.task):
                return lifecycle.task
        elif unstarted:  # a ticket that is not used would hold up those behind it
            away = slots.on_the_cluster(unstarted[0].model)
            Slots(store).release(unstarted[0].id, slots.WORKERS, slots.LOCAL, away)
        self._wait.go_on()
        return None

    def _ready(self, store: Store) -> list[Task]:
        """The unstarted members that wait for no other task. Blocks those that wait in vain."""
        unstarted = self._parked(Status.QUEUED)
        look = Dependencies(store, self._members.values())
        awaited = {task.id: one for task in unstarted if (one := look.awaited(task))}
        if not all(map(dependencies.is_coming, awaited.values())):
            with suppress(StoreFull):  # we will be back
                dependencies.block(store, (task for task in unstarted if task.id in awaited))
        needed = {name for task in unstarted for name in task.request.after}
        self._awaited = {one.id: one for one in awaited.values()}
        self._awaited |= {task.id: task for task in self._live() if task.id in needed}
        others = (one.id for one in awaited.values() if one.group != self._group.id)
        self._say(next((f"waiting for {name}" for name in others), ""))
        ready = (task for task in unstarted if task.id not in awaited)
        return sorted(ready, key=lambda task: task.id != self._in_line)

    def _may_start(self, store: Store, ready: list[Task]) -> bool:
        """Ends all that are unstarted instead, if they are never to start."""
        unstarted, following = self._parked(Status.QUEUED), ready[0]
        if lost := list(filter(store.is_cancelled, best_of.tries(unstarted))):
            return self._end(store, lost, Outcome(Status.CANCELLED))
        started = len(self._live()) - len(unstarted)
        if (left := budget.left(store, self._settings, following, following.model)).dollars <= 0:
            return self._end(store, unstarted, Outcome(Status.OVER_BUDGET, left.reason))
        if reason := reason_to_pause(self._doubt, started):
            return self._end(store, unstarted, Outcome(Status.BLOCKED, reason))
        if started and keep_clashing(list(self._members.values())):
            return False
        return may_start(self._doubt, started, self._settings.max_workers)

    def _has_a_slot(self, store: Store, task: Task) -> bool:
        """The next member stands in line with all other tasks, though it has no process yet."""
        pools, places = Slots(store), self._places_away(task)
        if task.may_run_here(task.model) or not places:
            pools.request(task.id, slots.to_work(task.model, self._settings))
            if not pools.claim(task.id):
                return True
        if not places or not pools.has_or_takes(task.id, slots.on_the_cluster(task.model), places):
            return False
        # Members are forks of this process, and so share the time and the memory that Dask takes.
        with suppress(ImportError), startup.importing():
            import pibridge.cluster.node.agent
            import pibridge.runner.cluster_executor  # noqa: F401
        return True

    def _places_away(self, task: Task) -> int:
        if not self._settings.cluster or task.request.where == "local":
            return 0
        from pibridge.cluster.client import connection

        return connection.cluster_slots(task.model)

    def _head(self, store: Store, unstarted: list[Task], may_start: bool) -> Task | None:
        """The member that is to lead a batch of all those that have passed."""
        passed = self._parked(Status.MERGING)
        if (ids := {task.id for task in passed}) - self._passed:
            self._last_passed = time.monotonic()
        self._passed, self._due = ids, self._due & ids
        if not passed or _has_a_head(self._live()):
            return None
        if not self._due and self._is_time(store, passed, unstarted, may_start):
            self._due = ids
        return next((task for task in passed if task.id in self._due), None)

    def _is_time(
        self, store: Store, passed: list[Task], unstarted: list[Task], may_start: bool
    ) -> bool:
        # The first to pass goes ahead, so that a template that fails in the queue is found out.
        if unstarted and (self._doubt or share_a_file(passed, [*self._members.values()])):
            return True
        if any(task.id in self._awaited for task in passed):  # another member waits for it
            return True
        at_work = [t for t in self._live() if not t.is_parked and t.id not in self._stopped]
        since = min(task.change.base.first.last_merge if task.change else 0 for task in passed)
        merges = (one for task in self._members.values() for one in task.merges.records)
        earlier = len({one.check for one in merges if one.number > since})
        coming = [*at_work, *unstarted] if may_start else at_work
        return is_time_to_merge(passed, coming, time.monotonic() - self._last_passed, earlier)

    def _launch(self, seen: Task) -> None:
        with forked() as spare, Store() as store, store.transaction():
            self._refresh(store, also=seen.id)
            task = self._members.get(seen.id)
            if task != seen or not self._is_ours(store):
                return
            if task.status is Status.MERGING and _has_a_head(self._live()):
                return
            pid, is_detached = start_runner(task.id, task.run.mark, spare)
            self._children[pid] = now = time.time()
            (lifecycle := TaskLifecycle(store, task)).runner_launched(pid, now, is_detached)
            self._members[task.id] = lifecycle.task
        self._wait = self._new_wait()

    def _refresh(self, store: Store, also: str = "") -> None:
        """A member that is parked or has ended is read again only when its status changes."""
        statuses = store.statuses(self._members)
        self._members = {key: task for key, task in self._members.items() if key in statuses}
        moved = [key for key, task in self._members.items() if task.status is not statuses[key]]
        running = [task.id for task in self._members.values() if task.live and not task.is_parked]
        fresh = store.get_all([*moved, *running, also])
        self._members |= {task.id: task for task in fresh}
        if self._doubt and any(not task.live for task in fresh):
            since = self._group.resumed
            self._doubt = common_failure(
                [t for t in self._members.values() if (t.run.ended or 0) >= since]
            )
        children = self._children.items()
        self._children = {pid: at for pid, at in children if processes.is_starting(pid, at)}

    def _reap(self, store: Store) -> None:
        """Nobody else may be looking: at the members, or at those who hold the next one's slot."""
        if (now := time.monotonic()) >= self._next_reap:
            self._next_reap = now + _REAP_SECONDS
            running = [task for task in self._live() if not task.is_parked]
            first = [task for task in self._parked(Status.QUEUED) if task.id == self._in_line]
            ahead = store.get_all({key for task in first for key in Slots(store).ahead_of(task.id)})
            ahead = [*ahead, *self._awaited.values()]
            ahead = [task for task in ahead if task.id not in self._members or not task.run.grouped]
            endings.reap(store, [*running, *ahead])
            self._others = [prerequisites.runner_of(store, task) for task in ahead]
            self._stopped = {task.id for task in running if endings.is_stopped(task)}

    def _give_up(self, store: Store, reason: str) -> None:
        self._end(store, self._parked(Status.QUEUED), Outcome(Status.SETUP_FAILED, reason))
        self._end(store, self._parked(Status.MERGING), Outcome(Status.BLOCKED, reason))

    def _end(self, store: Store, tasks: list[Task], outcome: Outcome) -> bool:
        with suppress(StoreFull):  # we will be back
            endings.end_parked(store, tasks, outcome)
        return False

    def _say(self, activity: str) -> None:
        if activity != self._activity:
            self._activity = activity
            transcript.set_progress(self._group.id, Progress(activity))

    def _new_wait(self) -> waits.Wait:
        def runners() -> list[lock_holders.LockHolder]:
            return lock_holders.of_pids([*(task.run.pid for task in self._live()), *self._others])

        return waits.Wait("the group's next turn", runners)

    def _is_ours(self, store: Store) -> bool:
        group = Groups(store).get(self._group.id)
        return bool(group and group.run.mark == self._group.run.mark)

    def _live(self) -> list[Task]:
        return [task for task in self._members.values() if task.live and task.run.grouped]

    def _parked(self, status: Status) -> list[Task]:
        return [t for t in self._members.values() if t.is_parked and t.status is status]


def _has_a_head(live: Iterable[Task]) -> bool:
    return any(task.status is Status.MERGING and not task.is_parked for task in live)


class CommonFailure(NamedTuple):
    """The most common way in which members have failed, as long as none has done well."""

    members: int = 0
    status: Status | None = None


def common_failure(ended: Sequence[Task]) -> CommonFailure | None:
    """None once a member has shown that the template can work."""
    unchecked = (task.status is Status.UNVERIFIED and not task.check for task in ended)
    if any(unchecked) or any(task.status in SUCCESS for task in ended):
        return None
    fell_short = FAILED - _NOT_THE_TEMPLATE | {Status.UNVERIFIED}  # its check judged nothing
    failed = (task for task in ended if task.status in fell_short or task.asks)
    # A reason is in the worker's own words, or names the member's files. A command's output is not.
    ways = Counter(failure_signature(task)._replace(reason="") for task in failed)
    return next(
        (CommonFailure(count, way.status) for way, count in ways.most_common(1)), CommonFailure()
    )


def may_start(failure: CommonFailure | None, started: int, max_workers: int) -> bool:
    """Until one does well, a member that fails like the others is not replaced by the next."""
    if not failure:
        return True
    return failure.members < SEVERAL and failure.members + started < max(SEVERAL, max_workers)


def keep_clashing(members: Sequence[Task]) -> bool:
    """Whether members get in each other's way so often that they must go one at a time."""
    clashed = list(filter(_has_clashed, members))
    if len(clashed) < 2:
        return False
    # Going one at a time ends the clashes, so what counts is how many members change those files.
    touches = Counter(file.path for task in members for file in task.files)
    most = max((touches[file.path] for task in clashed for file in task.files), default=0)
    return 2 * most > sum(bool(task.files) for task in members)


def _has_clashed(task: Task) -> bool:
    return Status.CONFLICT in (task.status, *(attempt.status for attempt in task.attempts))


def share_a_file(passed: Sequence[Task], members: Sequence[Task]) -> bool:
    """Then waiting would keep those that start next from seeing a change that they clash with."""
    kept = (task for task in members if task.status in (Status.MERGING, Status.MERGED))
    touches = Counter(file.path for task in kept for file in task.files)
    return any(touches[file.path] > 1 for task in passed for file in task.files)


def reason_to_pause(failure: CommonFailure | None, started: int) -> str | None:
    """`started` counts the live members that have had a worker: one of them may yet do well."""
    if not failure or failure.members < SEVERAL or started:
        return None
    return (
        f"Paused when {failure.members} had ended as {failure.status} in the same way and none had "
        "passed: the template is probably wrong."
    )


def is_time_to_merge(
    passed: Sequence[Task], coming: Sequence[Task], lull: float, earlier_checks: int
) -> bool:
    """Members wait for each other, since each batch runs the checks of those before it again.

    `coming` are at work or may start, `lull` is the time since a member last passed, and
    `earlier_checks` is how many a batch would run again now.
    """
    if not coming or len(passed) >= FULL_BATCH or not all(task.run.work for task in passed):
        return True
    if min(map(_round, coming)) > min(map(_round, passed)):  # only rework is left to wait for
        return lull >= LULL_FOR_REWORK_SECONDS
    return lull >= LULL_SECONDS and len(passed) >= earlier_checks


def _round(task: Task) -> int:
    """The number of the attempt that it is making, has just made, or waits to make."""
    return len(task.attempts) + (task.status is Status.QUEUED)
