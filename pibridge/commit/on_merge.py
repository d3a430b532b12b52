"""The commit of `merge=commit`. The merge queue writes it, together with the files."""

from pibridge.commit import create
from pibridge.commit.message import command_with
from pibridge.commit.splitter import CommitSplitter, WorkNeeded
from pibridge.errors import Refused
from pibridge.merge import merged_changes
from pibridge.merge.batch import BatchMember
from pibridge.merge.context import MergeContext
from pibridge.merge.queue import CommitOfMerge
from pibridge.model.change import CommitRequest, Needs
from pibridge.system.text import listing


def commit_on_merge(context: MergeContext, head: BatchMember) -> CommitOfMerge | None:
    """None if the user has committed the change already."""
    task, checkout = head.task, context.checkout
    request = task.run.merge.commit or CommitRequest((task.id,))
    splitter = CommitSplitter(context.run_context.store, checkout, head.after, request.own_files)
    splitter.add(task, [merged_changes.unmerged_step(checkout.git, task, head.change)])
    try:
        new = create.commits(context, request, splitter, task.plan.branch)
    except WorkNeeded as error:
        if tasks := error.needs.tasks:
            raise Refused(f"{error} Commit {listing(tasks)} first.") from None
        raise Refused(f"{error} {command_with(request, Needs(error.needs.files))}") from None
    return new and CommitOfMerge(new.last, new.files, tuple(new.notes), new.made[0].restaged)
