"""Which members of a group a request applies to. Decisions only."""

from collections.abc import Sequence

from pibridge import best_of
from pibridge.report import likeness
from pibridge.status import FAILED, FELL_SHORT, HELD, SUCCESS, Status
from pibridge.task import Task


def to_continue(members: Sequence[Task]) -> list[Task]:
    """The paused come first: if the failed ones were at fault, they would only pause it again.

    With none failed, the message is an answer, if one question is open and it has been reported.
    Of several tries, it is for the one that is merged.
    """
    if winner := best_of.winner(members):
        return [winner]
    failed = [task for task in members if task.status in FELL_SHORT]
    asking = [task for task in members if task.asks]
    is_one = len(set(map(likeness.question, asking))) == 1 and any(task.run.told for task in asking)
    return [*(task for task in members if task.is_paused), *(failed or asking * is_one)]


def to_retry(members: Sequence[Task]) -> list[Task]:
    fell_short = (task for task in members if task.status in FELL_SHORT and not task.lost_to)
    paused = (task for task in members if task.is_paused)
    return [*paused, *(task for task in fell_short if not task.rounds.is_merged)]


def to_merge(members: Sequence[Task], has_new_check: bool, edit_tests: bool) -> list[Task]:
    """Those that may pass as they are. A conflict needs a look, and so a `merge` of its own."""

    def applies(task: Task) -> bool:
        if task.change and task.change.serious and not task.rounds.is_merged:
            return False  # accepting that takes its own id
        match task.status:
            case Status.VERIFIED | Status.UNVERIFIED | Status.UNDONE | Status.MERGED:
                return True  # of a merged one, there may be a rest, or it may be gone
            case Status.TESTS_CHANGED:
                return edit_tests
            case Status.VERIFY_FAILED:
                return has_new_check or task.was_merged_otherwise
        return (task.status is Status.BLOCKED or task.status in FAILED) and task.worker_finished

    return best_of.only_the_best(
        [task for task in members if task.files and not task.live and applies(task)]
    )


def to_review(members: Sequence[Task]) -> list[Task]:
    """Those whose change is merged or held, as they ended. If there are none, all with a change."""
    changed = sorted((task for task in members if task.files), key=lambda task: task.run.ended or 0)
    changed = [task for task in changed if not task.lost_to] or changed
    return [task for task in changed if task.status in SUCCESS | HELD] or changed
