"""The table of transitions, and what the operations on a task keep to."""

import pytest
from task_kit import a_task

from pibridge.errors import StoreFull
from pibridge.model.change import CommitRequest
from pibridge.model.request import Plan
from pibridge.model.results import Outcome
from pibridge.model.rounds import MergeRecord
from pibridge.model.run import MergeJob, UndoJob
from pibridge.model.status import Status
from pibridge.model.views import TaskView
from pibridge.recovery import endings
from pibridge.report import next_step
from pibridge.store.lifecycle import ENDED, TRANSITIONS, IllegalTransition, TaskLifecycle
from pibridge.store.tasks import Store

COMMITS = CommitRequest(("t-3f9a2c",))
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
    passed = Outcome(Status.MERGED)
    TaskLifecycle(store, stale.task).merged(MergeRecord(stale.task.id, "a", "b"), passed, None)
    with pytest.raises(IllegalTransition):
        stale.finish(Status.ERROR, "late")
    stale.note_reported(told=None, characters=5, mark="other")
    assert (stale.task.status, stale.task.merges.count) == (Status.MERGED, 1)


@pytest.mark.parametrize(
    "ask", [lambda t: t.ask_to_undo(UndoJob()), lambda t: t.ask_to_commit(COMMITS)]
)
def test_a_side_job_that_died_is_refused_though_the_store_cannot_note_it(store, monkeypatch, ask):
    def full(*_):
        raise StoreFull("No room.")

    lifecycle = TaskLifecycle.recover(store, a_task(Status.MERGED, plan=PLAN))
    ask(lifecycle)
    monkeypatch.setattr(endings, "conclude", full)
    seen = endings.current(store, lifecycle.task.id)
    assert (seen.status, seen.live) == (Status.MERGED, False) and "No room." in seen.run.refusal


def test_a_commit_leaves_the_status_alone_and_keeps_other_jobs_out(store):
    lifecycle = TaskLifecycle.recover(store, a_task(Status.VERIFIED, plan=PLAN))
    lifecycle.ask_to_commit(COMMITS)
    lifecycle.join_merge_queue(None)
    assert [task.status for task in store.live_tasks()] == [Status.VERIFIED]
    with pytest.raises(IllegalTransition):
        lifecycle.ask_to_merge(MergeJob(), PLAN)
    lifecycle.refuse("A hook said no.")
    assert not store.live_tasks() and lifecycle.task.status is Status.VERIFIED
    assert lifecycle.task.shown_reason == "Not committed. A hook said no."
