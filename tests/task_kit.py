"""Tasks made by hand, for tests of decisions and of wording."""

from pibridge.request import Plan, Request
from pibridge.status import LIVE, Status
from pibridge.task import Run, Task, WorkJob

PLAN = Plan("/", "implement", "p/m", 1, ())


def a_task(status=Status.QUEUED, id="t-3f9a2c", text="x", plan=PLAN, **fields):
    run = Run(WorkJob(), f"{id}-mark", ended=None if status in LIVE else 0)
    return Task(id, Request(text), plan, run, 0, status, **fields)
