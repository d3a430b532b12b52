"""The commit of `merge=commit`. The merge queue writes it together with the files."""

from pibridge.commit import create
from pibridge.merge.batch import Member
from pibridge.merge.branch import Commit
from pibridge.merge.candidates import CandidateChecks
from pibridge.repo import trees
from pibridge.report import messages
from pibridge.status import Status
from pibridge.system.text import listing
from pibridge.task import Outcome


def prepare(checks: CandidateChecks, head: Member) -> Commit | Outcome | None:
    """The commit; or why there can be none; or None if the user has committed the change already.

    A commit holds none of the user's uncommitted work, so its tree is verified as well.
    """
    task, checkout = head.task, checks.context.checkout
    git, parent = checkout.git, checkout.head()
    base, result = head.change.base.tree, head.change.tree
    committed = checkout.tree_of(parent)
    merged = trees.merge(git, base, committed, result)
    if merged.conflicts:
        reason = (
            f"The change builds on uncommitted work in {listing(merged.conflicts)}, so it cannot "
            "be a commit of its own. Commit that work first."
        )
        return Outcome(Status.BLOCKED, reason)
    if parent and merged.tree == committed:
        return None
    if task.check and not (verdict := checks.verdict(head, merged.tree, task.check)).passed:
        reason = "As a commit, without your uncommitted work, it fails. Commit that work first."
        return Outcome(Status.BLOCKED, reason, verdict)
    message = f"{messages.subject(task)}\n\npibridge task {task.id}\n"
    commit = create.as_the_user(checkout, merged.tree, parent, message)
    return Commit(commit, parent, base, result, task.plan.branch)
