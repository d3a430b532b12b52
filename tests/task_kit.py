"""Tasks made by hand, for tests of decisions and of wording."""

from pibridge.model.request import Plan, Request
from pibridge.model.run import Run, WorkJob
from pibridge.model.status import LIVE, Status
from pibridge.model.task import Task

PLAN = Plan("/", "implement", "p/m", 1, ())


def a_task(status=Status.QUEUED, id="t-3f9a2c", text="x", plan=PLAN, **fields):
    run = Run(WorkJob(), f"{id}-mark", ended=None if status in LIVE else 0)
    return Task(id, Request(text), plan, run, 0, status, **fields)
