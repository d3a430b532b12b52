"""`pibridge commit`: a commit for each task, on the user's branch or on a new one."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from pibridge.commit import create
from pibridge.commit.create import NewCommits
from pibridge.commit.message import command_with
from pibridge.commit.splitter import CommitSplitter, WorkNeeded
from pibridge.errors import Refused
from pibridge.git import refs
from pibridge.git.checkout import Checkout
from pibridge.git.command import retried
from pibridge.git.snapshot import snapshot
from pibridge.merge import merged_changes, write_checkout
from pibridge.merge.context import MergeContext, turn_at_checkout
from pibridge.merge.merged_changes import MergedStep, Trace
from pibridge.merge.write_checkout import NotWritten
from pibridge.model.change import CommitRequest
from pibridge.model.results import Outcome
from pibridge.model.task import Task
from pibridge.system.text import listing

_MOST_TRIES = 3

_Merged = dict[str, list[MergedStep]]  # by task


def refuse_unready(checkout: Checkout, request: CommitRequest) -> None:
    if checkout.branch() != request.asked_on:
        raise Refused("The checkout went to another branch meanwhile. Ask again where you want it.")
    if problem := checkout.not_ready(request.asked_on):
        raise Refused(f"{problem} Settle that first.")
    if request.branch and (taken := checkout.branch_in_the_way(request.branch)):
        raise Refused(f"There is a branch {taken} already, and it is never moved. Choose another.")


def commit(context: MergeContext, request: CommitRequest) -> Outcome:
    run_context = context.run_context
    with turn_at_checkout(run_context, context.checkout):
        tasks = run_context.store.get_all(request.tasks)
        _refuse_if_taken_up(context, request, tasks)
        try:
            retried(lambda: _make_and_place(context, request, tasks))
        except WorkNeeded as error:
            run_context.lifecycle.commit_needs(error.needs)
            raise Refused(f"{error} {command_with(request, error.needs)}") from None
    return Outcome(run_context.task.status)


def _make_and_place(context: MergeContext, request: CommitRequest, tasks: Sequence[Task]) -> None:
    run_context, checkout = context.run_context, context.checkout
    with write_checkout.settled(run_context.store, checkout):
        refuse_unready(checkout, request)
        branch, now = request.branch or request.asked_on, snapshot(checkout).tree
    merged = merged_changes.steps(checkout.git, tasks)
    splitter = CommitSplitter(run_context.store, checkout, now, request.own_files)
    refuse_unready(checkout, request)  # so that the splitter has found that branch's HEAD
    for task in tasks:
        splitter.add(task, merged[task.id])
        if request.branch and task.is_held_and_passed:
            splitter.add_held(task)
    splitter.refuse_mixed()
    _refuse_if_gone(checkout, request, merged)
    with run_context.verify_slot(context.max_verify):
        new = create.commits(context, request, splitter, branch)
    made = tuple(new.made if new else ())
    committed = {task_id for one in made for task_id in one.tasks}
    unchecked = tuple(task.id for task in tasks if task.id in committed and not task.check)
    notes = (*_notes(request, tasks, committed), *(new.notes if new else ()))
    done = replace(request, made=made, notes=notes, on=branch, unchecked=unchecked)
    _place(context, tasks, merged, done, new, (now, new.files if new and not done.branch else now))


def _place(
    context: MergeContext,
    tasks: Sequence[Task],
    merged: _Merged,
    done: CommitRequest,
    new: NewCommits | None,
    files: tuple[str, str],
) -> None:
    """`files` are the checkout's, before and after the hooks' edits."""
    run_context, checkout = context.run_context, context.checkout
    made = {task_id: one for one in done.made for task_id in one.tasks}
    for task in tasks:
        if task.result and (one := made.get(task.id)) and one.restaged:
            refs.keep_for_undo(checkout, task.id, task.result.base, *one.restaged)
    for tries_left in reversed(range(_MOST_TRIES)):
        items = tuple(_receipt(task, done, is_lead=task.id == context.task.id) for task in tasks)
        with write_checkout.settled(run_context.store, checkout):
            run_context.raise_if_cancelled(at_once=True)
            refuse_unready(checkout, done)
            _refuse_if_taken_up(context, done, tasks)
            _refuse_if_gone(checkout, done, merged)
            try:
                last = new.last if new else None
                return write_checkout.write_with_receipt(
                    run_context.store, checkout, files, items, last
                )
            except NotWritten as error:
                if not tries_left:
                    raise
                if error.paths:
                    note = f"Your files do not get the hook's edits. {error}"
                    done, files = replace(done, notes=(*done.notes, note)), (files[0], files[0])


def _receipt(task: Task, done: CommitRequest, *, is_lead: bool) -> write_checkout.ReceiptItem:
    own = tuple(one for one in done.made if task.id in one.tasks)
    told = done if is_lead else CommitRequest((), branch=done.branch, made=own)
    commit = own[0].commit if own else None
    return write_checkout.ReceiptItem(task.id, task.run.mark, commit=commit, commits=told)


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


def _refuse_if_gone(checkout: Checkout, request: CommitRequest, merged: _Merged) -> None:
    """On this branch, the files would then seem to revert the commit."""
    if request.branch:
        return
    for task_id, found in merged_changes.traces_on_disk(checkout, merged).items():
        if gone := merged_changes.paths_with(Trace.GONE, found).difference(request.own_files):
            raise Refused(
                f"The change of {task_id} is gone from the checkout, in {listing(sorted(gone))}. "
                "Merge it again; or, if you meant that, name those files with `--with`."
            )


def _notes(request: CommitRequest, tasks: Sequence[Task], committed: set[str]) -> Iterator[str]:
    if already := [task.id for task in tasks if task.id not in committed]:
        yield f"Committed already: {listing(already)}."
    if request.own_files and not committed:
        yield f"So there is no commit to add {listing(request.own_files)} to. Use git for that."
    is_whole = {t.id for t in tasks if request.branch and t.is_held_and_passed}
    if partial := [t.id for t in tasks if t.id in committed - is_whole and t.unmerged]:
        yield f"Only what was merged is committed, of {listing(partial)}."
