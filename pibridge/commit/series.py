"""`pibridge commit`: a commit for each task, on the user's branch or on a new one.

1. Each task's change is taken out of the uncommitted work, and put on the commit before it.
2. That is a new tree, so it must pass the task's check. The last must pass those of all the tasks.
3. The user's hooks run on it in a workspace. They may change the message, and nothing else.
4. The commit is made as the user, and signed if they sign.
5. Only when all commits exist does the branch move, once. No file of the checkout is written.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from pibridge.change import Commits, Made
from pibridge.commit import create
from pibridge.commit.splitter import CommitSplitter, PlannedCommit
from pibridge.errors import Refused
from pibridge.merge import batch, landed, line, receipts
from pibridge.merge.batch import Member, Requirement
from pibridge.merge.branch import Commit
from pibridge.merge.candidates import CandidateChecks
from pibridge.merge.context import MergeContext
from pibridge.merge.journal import Moved
from pibridge.repo.checkout import Checkout
from pibridge.repo.git import retried
from pibridge.repo.traces import Trace
from pibridge.report import messages
from pibridge.status import Status
from pibridge.system.text import listing, one_line, tail
from pibridge.task import Outcome, Task
from pibridge.verify import verdicts
from pibridge.workspace import hooks

_MOST_TRIES = 3
_OUTPUT_CHARACTERS = 1200


def refuse_unready(checkout: Checkout, new_branch: str | None) -> None:
    if problem := checkout.not_ready(checkout.branch()):
        raise Refused(f"{problem} Settle that first.")
    if new_branch and (taken := checkout.branch_in_the_way(new_branch)):
        raise Refused(f"There is a branch {taken} already, and it is never moved. Choose another.")


def commit(context: MergeContext, order: Commits) -> Outcome:
    live = context.live
    with line.turn(live, context.checkout):
        tasks = live.store.get_all(order.tasks)
        _refuse_if_taken_up(context, order, tasks)
        retried(lambda: _make_and_place(context, order, tasks))
    return Outcome(live.task.status)


def _make_and_place(context: MergeContext, order: Commits, tasks: Sequence[Task]) -> None:
    live, checkout = context.live, context.checkout
    refuse_unready(checkout, order.branch)
    branch, parent = checkout.branch(), checkout.head()
    splitter = CommitSplitter(live.store, checkout, tasks, onto := checkout.tree_of(parent))
    for task in tasks:
        if order.branch and task.is_held_and_passed:
            splitter.add_held(task)
    splitter.refuse_mixed()
    _refuse_if_gone(checkout, order, splitter)
    series = splitter.as_one() if order.message else splitter.one_each()
    tip, made = parent, []
    target = order.branch or branch
    with live.verify_slot(context.max_verify), context.verifier_for(onto, target) as verifier:
        checks = CandidateChecks(context, verifier, "for a commit")
        for planned in series:
            _verify(checks, splitter, planned.members, _own_checks(planned))
            message = _after_hooks(checks, planned, tip, messages.of(planned.tasks, order.message))
            tip = create.as_the_user(checkout, planned.tree, tip, message)
            subject = one_line(message.strip().partition("\n")[0], 100)
            made.append(Made(tip, subject, tuple(task.id for task in planned.tasks)))
        if members := [member for planned in series for member in planned.members]:
            required = batch.requirements([member.task for member in members], ())
            _verify(checks, splitter, members, required)
    unchecked = tuple(task.id for planned in series for task in planned.tasks if not task.check)
    notes = tuple(_notes(order, tasks, splitter, series))
    done = replace(order, made=tuple(made), notes=notes, on=target, unchecked=unchecked)
    new = None
    if tip and series:
        new = Commit(tip, parent, onto, series[-1].tree, target, is_new=bool(order.branch))
    _place(context, splitter, tasks, done, new)


def _own_checks(planned: PlannedCommit) -> list[Requirement]:
    required = batch.requirements([member.task for member in planned.members], ())
    return [one for one in required if one.kind == "own"]


def _verify(
    checks: CandidateChecks,
    splitter: CommitSplitter,
    members: Sequence[Member],
    required: Sequence[Requirement],
) -> None:
    for one in required:
        if (outcome := checks.judge(members, one, is_probe=False)).status is Status.VERIFIED:
            continue
        said = f"The commit's tree fails `{one_line(one.check.command, 100)}`, of {one.task}."
        if (verdict := outcome.verdict) and not verdict.passed and not outcome.suite:
            if work := splitter.work_beneath(one.task, members[-1].after):
                said += f" It had passed together with {work}"
            else:
                said += " Merge what it needs, or continue it, and then commit."
            output = tail(verdict.output.strip(), _OUTPUT_CHARACTERS) or verdicts.last_line(verdict)
            raise Refused(f"{said}\n{output}")
        raise Refused(f"{said} {outcome.reason}")


def _after_hooks(
    checks: CandidateChecks, planned: PlannedCommit, parent: str | None, message: str
) -> str:
    if not hooks.are_set_up(checkout := checks.context.checkout):
        return message
    whose = listing(task.id for task in planned.tasks)
    checks.context.live.progress(f"your commit hooks, for {whose}")
    workspace = checks.verifier.workspace
    ran = hooks.run(workspace, planned.tree, parent, message, create.identity(checkout))
    output = tail(ran.output.strip(), _OUTPUT_CHARACTERS)
    if ran.change:
        raise Refused(
            f"A hook changed the files of {whose}. Continue the task, and ask for this change:\n"
            f"{ran.change}\n{output}".rstrip()
        )
    if ran.message is None:
        raise Refused(
            f"A hook refused the commit of {whose}. Mend the cause, or continue the task and ask "
            f"for that.\n{output}".rstrip()
        )
    return ran.message


def _place(
    context: MergeContext,
    splitter: CommitSplitter,
    tasks: Sequence[Task],
    done: Commits,
    new: Commit | None,
) -> None:
    live, checkout = context.live, context.checkout
    ids = {task_id: one.commit for one in done.made for task_id in one.tasks}
    for_others = Commits((), branch=done.branch)
    items = tuple(
        receipts.Item(
            task.id,
            task.run.mark,
            commit=ids.get(task.id),
            commits=done if task.id == live.task.id else for_others,
        )
        for task in tasks
    )
    for tries_left in reversed(range(_MOST_TRIES)):
        with receipts.settled(live.store, checkout):
            live.raise_if_cancelled(at_once=True)
            refuse_unready(checkout, done.branch)
            _refuse_if_taken_up(context, done, tasks)
            _refuse_if_gone(checkout, done, splitter)
            try:
                unchanged = checkout.head_tree()
                return receipts.write(live.store, checkout, (unchanged, unchanged), items, new)
            except Moved:
                if not tries_left:
                    raise


def _refuse_if_taken_up(context: MergeContext, order: Commits, seen: Sequence[Task]) -> None:
    """Only the task that leads is live, so the others can be continued or undone meanwhile."""
    stored = {task.id: task for task in context.live.store.get_all(order.tasks)}
    idle = {
        task.id
        for task in seen
        if (now := stored.get(task.id))
        and not now.live
        and (now.run.mark, now.status) == (task.run.mark, task.status)
        and (now.merges.count or (order.branch and now.is_held_and_passed))
    }
    if busy := [key for key in order.tasks if key not in idle and key != context.task.id]:
        raise Refused(f"Something else was asked of {listing(busy)} meanwhile. Try again.")


def _refuse_if_gone(checkout: Checkout, order: Commits, splitter: CommitSplitter) -> None:
    """On this branch, the files would then seem to revert the commit."""
    if order.branch:
        return
    for task_id, found in landed.traces_on_disk(checkout, splitter.merged).items():
        if gone := sorted(landed.paths_with(Trace.GONE, found)):
            raise Refused(
                f"The change of {task_id} is gone from the checkout, in {listing(gone)}. Merge "
                "it again, undo it in those files, or commit it to a new branch."
            )


def _notes(
    order: Commits, tasks: Sequence[Task], splitter: CommitSplitter, series: Sequence[PlannedCommit]
) -> Iterator[str]:
    members = [member for planned in series for member in planned.members]
    committed = {member.task.id for member in members}
    if already := [task.id for task in tasks if task.id not in committed]:
        yield f"Committed already: {listing(already)}."
    is_whole = {t.id for t in tasks if order.branch and t.is_held_and_passed}
    if partial := [t.id for t in tasks if t.id in committed - is_whole and t.unmerged]:
        yield f"Only what was merged is committed, of {listing(partial)}."
    if series and (changed := splitter.changed_since(series[-1].tree)):
        yield (
            f"Lines in {listing(changed)} were edited or removed after the merge. They are "
            "committed as the worker wrote them, without those edits: look before you push."
        )
