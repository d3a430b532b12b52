"""Reports keep to their limits, whatever a task holds."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st
from task_kit import a_task

from pibridge.model.change import Base, Change, FileChange
from pibridge.model.request import Check, Plan
from pibridge.model.results import Attempt, CheckResult
from pibridge.model.rounds import Rounds
from pibridge.model.status import Status
from pibridge.model.task import Verification, WorkerReport
from pibridge.model.views import TaskView
from pibridge.report import next_step, status

texts = st.builds(
    lambda piece, count: piece * count,
    st.text("a \n\x1b\x07é", max_size=12),
    st.sampled_from([1, 20, 2000]),
)


@st.composite
def views(draw):
    check, status = Check(draw(texts)), draw(st.sampled_from(Status))
    files = (FileChange(draw(texts)[:4096], "added", 1, 0),) * draw(st.sampled_from([0, 1, 300]))
    change = Change(Base("", ""), "", "", files, tuple(file.path for file in files))
    verdict = CheckResult(check, draw(st.sampled_from([0, 1, None])), draw(texts))
    task = a_task(
        status,
        text=draw(texts),
        plan=Plan("/", "implement", "p/m", 1, (), check=check),
        reason=draw(texts),
        attempts=(Attempt("provider/model", status),) * draw(st.integers(1, 40)),
        rounds=Rounds(change),
        verification=Verification(verdict),
        worker=WorkerReport(
            answer=draw(texts),
            commands=(draw(texts),) * 5,
            notes=(draw(texts),) * draw(st.integers(0, 5)),
        ),
    )
    return TaskView(task)


@settings(max_examples=50)
@given(views())
def test_a_report_keeps_to_its_limit_and_to_plain_text(view):
    (text,) = status.joint_report([view], next_step.MCP, 0)
    limits = {Status.MERGED: 800, Status.VERIFIED: 800, Status.ANSWERED: 10_000}

    assert len(text) <= limits.get(view.task.status, 3000)
    assert text.startswith(f"t-3f9a2c {view.task.status}")
    assert text.rpartition("\n")[2].startswith("Next: ")
    assert not re.search("[\x1b\x07]", text)


@settings(max_examples=20)
@given(views(), st.sampled_from([2, 5, 19, 40, 250]))
def test_a_reply_about_many_tasks_names_each_and_keeps_to_its_limit(view, count):
    reply = "\n\n".join(status.joint_report([view] * count, next_step.MCP, 0))

    assert len(reply) <= 10_000
    assert len(re.findall(rf"(?m)^t-3f9a2c {view.task.status}", reply)) == count
    assert len(status.status_for_host([view] * count, 0)) <= 10_000
