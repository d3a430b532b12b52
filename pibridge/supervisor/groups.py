"""A group's members: how they are made, and which of them a later request applies to.

Their requests come from one template and its items. An item always stays text.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from pibridge.errors import UsageError
from pibridge.model import best_of
from pibridge.model.group import MAX_ITEMS
from pibridge.model.request import Request
from pibridge.model.status import FAILED, FELL_SHORT, HELD, SUCCESS, Status
from pibridge.model.task import Task
from pibridge.report import group
from pibridge.supervisor.planning import refuse_bad_text
from pibridge.system.templates import command_for, filled, places, refuse_unquotable
from pibridge.verify import scope

MAX_ITEM_BYTES = 10_000
MAX_CHARACTERS = 20_000_000  # of all members' texts together


def is_template(request: Request) -> bool:
    """A title alone would leave the members all doing the same."""
    return any(map(places, (request.task, request.verify or "", *request.files, *request.scope)))


def member_requests(
    template: Request, items: Sequence[str], shell: str | None
) -> dict[str, Request]:
    """By item. One that is listed twice counts once."""
    _refuse_bad_items(items)
    if not is_template(template):
        raise UsageError(
            "With `each`, the task needs a {} where the item goes: in its text, files, scope or "
            "verify command."
        )
    _refuse_too_much(template, items)
    refuse_unquotable("verify command", template.verify or "", shell)
    refuse_unquotable("holdout", template.holdout or "", shell)
    return {item: _filled_in(template, item, shell) for item in items}


def _filled_in(template: Request, item: str, shell: str | None) -> Request:
    def as_text(text: str) -> str:
        return filled(text, lambda at: item)

    return replace(
        template,
        task=as_text(template.task),
        title=template.title and as_text(template.title),
        files=tuple(map(as_text, template.files)),
        scope=scope_for(template.scope, item),
        verify=template.verify and command_for(template.verify, [item], shell),
        holdout=template.holdout and command_for(template.holdout, [item], shell),
        hide=scope_for(template.hide, item),
    )


def _refuse_bad_items(items: Sequence[str]) -> None:
    if not items:
        raise UsageError("The list for `each` is empty. Give an item, or leave `each` out.")
    if len(items) > MAX_ITEMS:
        raise UsageError(
            f"`each` has {len(items):,} items, and a group takes {MAX_ITEMS}. Split the list."
        )
    for number, item in enumerate(items, 1):
        if not item.strip():
            raise UsageError(f"Item {number} of `each` is empty. Leave it out.")
        refuse_bad_text(f"item {number} of `each`", item, MAX_ITEM_BYTES)


def _refuse_too_much(template: Request, items: Sequence[str]) -> None:
    paths = (*template.files, *template.scope, *template.hide)
    texts = (template.task, template.title, template.verify, template.holdout, *paths)
    braces = sum(len(places(text or "")) for text in texts)
    size = sum(len(text or "") for text in (*texts, template.constraints, template.suite))
    if size * len(items) + braces * sum(map(len, items)) > MAX_CHARACTERS:
        raise UsageError(
            f"The group's tasks come to over {MAX_CHARACTERS:,} characters. Put the bulk in a file "
            "and name it."
        )


def members_to_continue(members: Sequence[Task]) -> list[Task]:
    """The paused come first: if the failed ones were at fault, they would only pause it again.

    With none failed, the message is an answer, if one question is open and it has been reported.
    Of several tries, it is for the one that is merged.
    """
    if winner := best_of.winner(members):
        return [winner]
    failed = [task for task in members if task.status in FELL_SHORT]
    asking = [task for task in members if task.asks]
    is_one = len(set(map(group.question_of, asking))) == 1 and any(task.run.told for task in asking)
    chosen = [*(task for task in members if task.is_paused), *(failed or asking * is_one)]
    return chosen or _blocked_from_outside(members)


def members_to_retry(members: Sequence[Task]) -> list[Task]:
    fell_short = (task for task in members if task.status in FELL_SHORT and not task.lost_to)
    paused = (task for task in members if task.is_paused)
    chosen = [*paused, *(task for task in fell_short if not task.rounds.is_merged)]
    return chosen or _blocked_from_outside(members)


def _blocked_from_outside(members: Sequence[Task]) -> list[Task]:
    ids = {task.id for task in members}
    return [task for task in members if task.blocked_by and task.blocked_by not in ids]


def command_for_its_item(command: str, task: Task, shell: str | None) -> str:
    """For a command that is given later, to a whole group."""
    return command_for(command, [task.item], shell) if task.item else command


def scope_for(entries: Iterable[str], item: str) -> tuple[str, ...]:
    return tuple(filled(entry, lambda at: scope.literal(item)) for entry in entries)


def members_to_merge(members: Sequence[Task], has_new_check: bool, edit_tests: bool) -> list[Task]:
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


def members_to_review(members: Sequence[Task]) -> list[Task]:
    """Those whose change is merged or held, as they ended. If there are none, all with a change."""
    changed = sorted((task for task in members if task.files), key=lambda task: task.run.ended or 0)
    changed = [task for task in changed if not task.lost_to] or changed
    return [task for task in changed if task.status in SUCCESS | HELD] or changed
