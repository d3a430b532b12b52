"""When a group pauses, and when its members stop waiting for each other."""

import pytest
from task_kit import a_task

from pibridge.model.request import Check
from pibridge.model.results import Attempt, CheckResult
from pibridge.model.status import Status
from pibridge.model.task import Membership, Verification
from pibridge.runner import group_scheduler

ITEMS = ["a", "1", "src/dates.py", "src/io/money.py", "user_accounts"]


def member(status, item="a", output=None, attempts=1, reason=""):
    verdict = None if output is None else CheckResult(Check("x"), 1, output)
    return a_task(
        status,
        reason=reason,
        attempts=(Attempt("p/m", status),) * attempts,
        verification=Verification(verdict),
        member=Membership("g-3f9a2c", item, 0),
    )


def failing(output):
    def filled(item):
        stem = item.rpartition("/")[2].removesuffix(".py")
        return output.format(item=item, stem=stem, line="_" * len(item) + "___", n=len(item))

    return [member(Status.VERIFY_FAILED, item, filled(item)) for item in ITEMS]


@pytest.mark.parametrize(
    ("ended", "pauses"),
    [
        (failing(""), True),
        (failing("ERROR: not found: tests/{item}\nno tests ran in 0.{n}s"), True),
        (failing("{line} test_{stem} {line}\nassert {n} == 0"), True),
        ([member(Status.VERIFY_FAILED, "a", f"in {w}\nE KeyError: 1\n{w}") for w in "vwxyz"], True),
        ([member(Status.GAVE_UP, item, reason=item[::-1] * 2) for item in ITEMS], True),
        ([member(Status.NEEDS_INPUT, item) for item in ITEMS], True),
        ([*failing(""), member(Status.TESTS_CHANGED)], True),
        (failing("")[:4], False),
        ([*failing(""), member(Status.MERGED)], False),
        (
            [member(Status.VERIFY_FAILED, "a", word) for word in "vwxyz"],
            False,
        ),
        ([member(Status.CANCELLED)] * 5, False),
        ([member(Status.TESTS_CHANGED)] * 5, False),
    ],
)
def test_a_pause_takes_several_alike_and_no_success(ended, pauses):
    doubt = group_scheduler.common_failure(ended)
    assert bool(group_scheduler.reason_to_pause(doubt, started=0)) == pauses
    assert group_scheduler.may_start(doubt, started=0, max_workers=8) != pauses
    assert not group_scheduler.reason_to_pause(doubt, started=1)


PASSED, FIRST = member(Status.MERGING), member(Status.RUNNING)
REWORKED = member(Status.RUNNING, attempts=2)


@pytest.mark.parametrize(
    ("passed", "coming", "lull", "earlier", "is_time"),
    [
        (1, [], 0, 400, True),
        (31, [FIRST], 5, 0, False),
        (32, [FIRST], 0, 400, True),
        (3, [FIRST], 31, 3, True),
        (3, [FIRST], 31, 4, False),
        (3, [REWORKED], 11, 400, True),
        (3, [REWORKED, FIRST], 11, 0, False),
    ],
)
def test_members_wait_while_that_saves_runs(passed, coming, lull, earlier, is_time):
    assert group_scheduler.is_time_to_merge([PASSED] * passed, coming, lull, earlier) == is_time
