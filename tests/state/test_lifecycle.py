"""The table of transitions, and what the operations on a task keep to."""

import pytest
from task_kit import a_task

from pibridge.report import steps
from pibridge.request import Plan
from pibridge.state.lifecycle import Record
from pibridge.state.store import Store
from pibridge.state.transitions import ENDED, TRANSITIONS, IllegalTransition
from pibridge.status import Status
from pibridge.task import MergeJob, MergeRecord
from pibridge.views import TaskView

PLAN = Plan("/", "implement", "mock/weak", 1, ())


@pytest.fixture
def store(in_process):
    with Store() as store:
        yield store


def new_record(store):
    return Record.create(store, a_task(plan=PLAN))


def test_every_status_can_be_reached_and_left():
    reached = {Status.QUEUED}
    for _ in Status:
        reached |= {s for one in TRANSITIONS.values() if one.before & reached for s in one.after}
    assert reached == set(Status) == {s for one in TRANSITIONS.values() for s in one.before}


@pytest.mark.parametrize("status", sorted(ENDED))
def test_every_ending_has_a_next_step(status):
    task = a_task(status, plan=PLAN)
    assert steps.next_step(TaskView(task), steps.CLI).endswith(".")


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
    Record(store, stale.task).merged(MergeRecord(stale.task.id, "a", "b"), None, (), None)
    with pytest.raises(IllegalTransition):
        stale.finish(Status.ERROR, "late")
    stale.note_reported(told=None, characters=5, mark="other")
    assert (stale.task.status, stale.task.merges.count) == (Status.MERGED, 1)
