"""`pibridge commit`: a commit for each task, on the user's branch or on a new one.

1. Each task's change is taken out of the uncommitted work, and put on the commit before it.
2. That is a new tree, so it must pass the task's check. The last must pass those of all the tasks.
3. The user's hooks run on it in a workspace. They may change the message, and nothing else.
4. The commit is made as the user, and signed if they sign.
5. Only when all commits exist does the branch move, once. No file of the checkout is written.
"""

import functools
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from pibridge.commit import create
from pibridge.commit.message import message_of
from pibridge.commit.splitter import CommitSplitter, PlannedCommit
from pibridge.errors import Refused
from pibridge.git.checkout import Checkout
from pibridge.git.command import retried
from pibridge.merge import batch, merged_changes, write_checkout
from pibridge.merge.batch import BatchMember, Requirement
from pibridge.merge.branch import Commit
from pibridge.merge.candidates import CandidateChecks
from pibridge.merge.context import MergeContext, turn_at_checkout
from pibridge.merge.merged_changes import Trace
from pibridge.merge.write_checkout import CheckoutChanged
from pibridge.model.change import CommitRequest, CreatedCommit
from pibridge.model.results import Outcome
from pibridge.model.status import Status
from pibridge.model.task import Task
from pibridge.system.text import listing, one_line, tail
from pibridge.verify import check_results, holdout

_MOST_TRIES = 3
_OUTPUT_CHARACTERS = 1200


def refuse_unready(checkout: Checkout, new_branch: str | None) -> None:
    if problem := checkout.not_ready(checkout.branch()):
        raise Refused(f"{problem} Settle that first.")
    if new_branch and (taken := checkout.branch_in_the_way(new_branch)):
        raise Refused(f"There is a branch {taken} already, and it is never moved. Choose another.")


def commit(context: MergeContext, request: CommitRequest) -> Outcome:
    run_context = context.run_context
    with turn_at_checkout(run_context, context.checkout):
        tasks = run_context.store.get_all(request.tasks)
        _refuse_if_taken_up(context, request, tasks)
        retried(lambda: _make_and_place(context, request, tasks))
    return Outcome(run_context.task.status)


def _make_and_place(context: MergeContext, request: CommitRequest, tasks: Sequence[Task]) -> None:
    run_context, checkout = context.run_context, context.checkout
    refuse_unready(checkout, request.branch)
    branch, parent = checkout.branch(), checkout.head()
    splitter = CommitSplitter(run_context.store, checkout, tasks, onto := checkout.tree_of(parent))
    for task in tasks:
        if request.branch and task.is_held_and_passed:
            splitter.add_held(task)
    splitter.refuse_mixed()
    _refuse_if_gone(checkout, request, splitter)
    series = splitter.as_one() if request.message else splitter.one_each()
    tip, made = parent, []
    target = request.branch or branch
    with (
        run_context.verify_slot(context.max_verify),
        context.verifier_for(onto, target) as verifier,
    ):
        checks = CandidateChecks(context, verifier, "for a commit")
        for planned in series:
            _verify(checks, splitter, planned.members, _own_checks(planned))
            message = _after_hooks(checks, planned, tip, message_of(planned.tasks, request.message))
            tip = create.commit_as_the_user(checkout, planned.tree, tip, message)
            subject = one_line(message.strip().partition("\n")[0], 100)
            made.append(CreatedCommit(tip, subject, tuple(task.id for task in planned.tasks)))
        if members := [member for planned in series for member in planned.members]:
            required = batch.requirements([member.task for member in members], ())
            _verify(checks, splitter, members, required)
    unchecked = tuple(task.id for planned in series for task in planned.tasks if not task.check)
    notes = tuple(_notes(request, tasks, splitter, series))
    done = replace(request, made=tuple(made), notes=notes, on=target, unchecked=unchecked)
    new = None
    if tip and series:
        new = Commit(tip, parent, onto, series[-1].tree, target, is_new=bool(request.branch))
    _place(context, splitter, tasks, done, new)


def _own_checks(planned: PlannedCommit) -> list[Requirement]:
    required = batch.requirements([member.task for member in planned.members], ())
    return [one for one in required if one.kind == "own"]


def _verify(
    checks: CandidateChecks,
    splitter: CommitSplitter,
    members: Sequence[BatchMember],
    required: Sequence[Requirement],
) -> None:
    for one in required:
        judged = _with_hidden_files(checks, members, one.task) if one.check.is_holdout else members
        if (outcome := checks.judge(judged, one, is_probe=False)).status is Status.VERIFIED:
            continue
        said = f"The commit's tree fails `{one_line(one.check.command, 100)}`, of {one.task}."
        if (verdict := outcome.verdict) and not verdict.passed and not outcome.suite:
            if work := splitter.work_beneath(one.task, members[-1].after):
                said += f" It had passed together with {work}"
            else:
                said += " Merge what it needs, or continue it, and then commit."
            output = tail(verdict.output.strip(), _OUTPUT_CHARACTERS) or check_results.last_line(
                verdict
            )
            raise Refused(f"{said}\n{output}")
        raise Refused(f"{said} {outcome.reason}")


def _with_hidden_files(
    checks: CandidateChecks, members: Sequence[BatchMember], task_id: str
) -> list[BatchMember]:
    task = next(one.task for one in members if one.task.id == task_id)
    add = functools.partial(holdout.with_hidden_files, checks.context.checkout.git, task)
    return [one._replace(before=add(one.before), after=add(one.after)) for one in members]


def _after_hooks(
    checks: CandidateChecks, planned: PlannedCommit, parent: str | None, message: str
) -> str:
    if not create.has_hooks(checkout := checks.context.checkout):
        return message
    whose = listing(task.id for task in planned.tasks)
    checks.context.run_context.progress(f"your commit hooks, for {whose}")
    workspace = checks.verifier.workspace
    ran = create.run_hooks(workspace, planned.tree, parent, message, create.identity(checkout))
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
    done: CommitRequest,
    new: Commit | None,
) -> None:
    run_context, checkout = context.run_context, context.checkout
    ids = {task_id: one.commit for one in done.made for task_id in one.tasks}
    for_others = CommitRequest((), branch=done.branch)
    items = tuple(
        write_checkout.ReceiptItem(
            task.id,
            task.run.mark,
            commit=ids.get(task.id),
            commits=done if task.id == run_context.task.id else for_others,
        )
        for task in tasks
    )
    for tries_left in reversed(range(_MOST_TRIES)):
        with write_checkout.settled(run_context.store, checkout):
            run_context.raise_if_cancelled(at_once=True)
            refuse_unready(checkout, done.branch)
            _refuse_if_taken_up(context, done, tasks)
            _refuse_if_gone(checkout, done, splitter)
            try:
                unchanged = checkout.head_tree()
                return write_checkout.write_with_receipt(
                    run_context.store, checkout, (unchanged, unchanged), items, new
                )
            except CheckoutChanged:
                if not tries_left:
                    raise


def _refuse_if_taken_up(
    context: MergeContext, request: CommitRequest, seen: Sequence[Task]
) -> None:
    """Only the task that leads is live, so the others can be continued or undone meanwhile."""
    stored = {task.id: task for task in context.run_context.store.get_all(request.tasks)}
    idle = {
        task.id
        for task in seen
        if (now := stored.get(task.id))
        and not now.live
        and (now.run.mark, now.status) == (task.run.mark, task.status)
        and (now.merges.count or (request.branch and now.is_held_and_passed))
    }
    if busy := [key for key in request.tasks if key not in idle and key != context.task.id]:
        raise Refused(f"Something else was asked of {listing(busy)} meanwhile. Try again.")


def _refuse_if_gone(checkout: Checkout, request: CommitRequest, splitter: CommitSplitter) -> None:
    """On this branch, the files would then seem to revert the commit."""
    if request.branch:
        return
    for task_id, found in merged_changes.traces_on_disk(checkout, splitter.merged).items():
        if gone := sorted(merged_changes.paths_with(Trace.GONE, found)):
            raise Refused(
                f"The change of {task_id} is gone from the checkout, in {listing(gone)}. Merge "
                "it again, undo it in those files, or commit it to a new branch."
            )


def _notes(
    request: CommitRequest,
    tasks: Sequence[Task],
    splitter: CommitSplitter,
    series: Sequence[PlannedCommit],
) -> Iterator[str]:
    members = [member for planned in series for member in planned.members]
    committed = {member.task.id for member in members}
    if already := [task.id for task in tasks if task.id not in committed]:
        yield f"Committed already: {listing(already)}."
    is_whole = {t.id for t in tasks if request.branch and t.is_held_and_passed}
    if partial := [t.id for t in tasks if t.id in committed - is_whole and t.unmerged]:
        yield f"Only what was merged is committed, of {listing(partial)}."
    if series and (changed := splitter.changed_since(series[-1].tree)):
        yield (
            f"Lines in {listing(changed)} were edited or removed after the merge. They are "
            "committed as the worker wrote them, without those edits: look before you push."
        )
