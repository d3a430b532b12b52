"""A process of the pool: it runs trial after trial in its own lane, and keeps each failure."""

import traceback
from contextlib import closing, suppress

from injection.commits import CommitTrial
from injection.groups import GroupTrial
from injection.results import Result
from injection.scene import staged
from injection.shapes import COMMIT, GROUP, PLAN, TASKS
from injection.tether import Tether
from injection.trial import Trial
from injection.waiting import Violation

TRIALS = {TASKS: Trial, GROUP: GroupTrial, PLAN: GroupTrial, COMMIT: CommitTrial}
_lane = _machine = _failures = None


def take_one(free, machine, failures):
    global _lane, _machine, _failures
    _lane, _machine, _failures = free.get(), machine, failures


def run(plan):
    try:
        with staged(_lane, _machine) as world, closing(Tether(world)) as tether:
            return _play(TRIALS[plan.shape.way](plan, world, _lane, tether))
    except Exception:  # in making the world or in clearing it away, which spoils the lane
        print(Result(plan, traceback.format_exc()).kept(_failures, {}), flush=True)
        raise


def _play(trial):
    scene, failure = trial.scene, None
    try:
        trial.play()
    except Violation as violation:
        failure = str(violation).strip()
    except Exception:  # a command that prints a traceback, or a bug in the benchmark
        failure = traceback.format_exc().strip()
    if failure and not scene.tasks:
        with suppress(Exception):  # only for the tasks' reasons
            scene.ask("result")
    result = Result(
        plan=trial.plan,
        failure=failure,
        has_struck=trial.has_struck,
        struck_at=trial.step,
        ending=trial.ending,
        tasks=tuple(scene.tasks),
        steps=tuple(trial.tether.steps()),
        wrote_a_batch=trial.wrote_a_batch(),
    )
    if failure:  # now, while the logs are still there
        result = result.kept(_failures, scene.logs())
    return result._replace(steps=()) if trial.plan.kind else result
