"""The table of transitions, and what the operations on a task keep to."""

import pytest
from task_kit import a_task

from pibridge.model.request import Plan
from pibridge.model.rounds import MergeRecord
from pibridge.model.run import MergeJob
from pibridge.model.status import Status
from pibridge.model.views import TaskView
from pibridge.report import next_step
from pibridge.store.lifecycle import ENDED, TRANSITIONS, IllegalTransition, TaskLifecycle
from pibridge.store.tasks import Store

PLAN = Plan("/", "implement", "mock/weak", 1, ())


@pytest.fixture
def store(in_process):
    with Store() as store:
        yield store


def new_record(store):
    return TaskLifecycle.create(store, a_task(plan=PLAN))


def test_every_status_can_be_reached_and_left():
    reached = {Status.QUEUED}
    for _ in Status:
        reached |= {s for one in TRANSITIONS.values() if one.before & reached for s in one.after}
    assert reached == set(Status) == {s for one in TRANSITIONS.values() for s in one.before}


@pytest.mark.parametrize("status", sorted(ENDED))
def test_every_ending_has_a_next_step(status):
    task = a_task(status, plan=PLAN)
    assert next_step.next_step(TaskView(task), next_step.CLI).endswith(".")


@pytest.mark.parametrize(
    "operation",
    [
        lambda record: record.join_merge_queue(None),
        lambda record: record.finish(Status.MERGED, ""),
        lambda record: record.finish(Status.RUNNING, ""),
        lambda record: record.ask_to_merge(MergeJob(), PLAN),
    ],
    ids=["to the queue unverified", "merged without a write", "ended as live", "a second run"],
)
def test_an_illegal_transition_changes_nothing(store, operation):
    record = new_record(store)
    before = record.task
    with pytest.raises(IllegalTransition):
        operation(record)
    assert store.get(before.id) == before


def test_a_runner_that_has_not_heard_of_the_merge_cannot_overwrite_it(store):
    stale = new_record(store)
    stale.start_attempt("mock/weak", "none")
    stale.worker_stops_listening()
    stale.join_merge_queue(None)
    TaskLifecycle(store, stale.task).merged(MergeRecord(stale.task.id, "a", "b"), None, (), None)
    with pytest.raises(IllegalTransition):
        stale.finish(Status.ERROR, "late")
    stale.note_reported(told=None, characters=5, mark="other")
    assert (stale.task.status, stale.task.merges.count) == (Status.MERGED, 1)
