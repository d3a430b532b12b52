"""Making a commit as the user, and the one of `merge=commit`. `branch` then puts it in place."""

import re

from pibridge.errors import Refused, Stalled
from pibridge.merge.batch import Member
from pibridge.merge.branch import Commit
from pibridge.merge.candidates import CandidateChecks
from pibridge.repo import trees
from pibridge.repo.checkout import Checkout
from pibridge.report import messages
from pibridge.status import Status
from pibridge.system import waits
from pibridge.system.text import listing, one_line
from pibridge.task import Outcome

_SIGNING_SECONDS = 15
_NO_WAY_TO_PROMPT = {
    **dict.fromkeys(("GPG_TTY", "DISPLAY", "WAYLAND_DISPLAY", "SSH_ASKPASS"), ""),
    "SSH_ASKPASS_REQUIRE": "never",
}


def prepare(checks: CandidateChecks, head: Member) -> Commit | Outcome | None:
    """The commit; or why there can be none; or None if the user has committed the change already.

    A commit holds none of the user's uncommitted work, so its tree is verified as well.
    """
    task, checkout = head.task, checks.merger.checkout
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
    if task.check and not (verdict := checks.verdict([head], merged.tree, task.check)).passed:
        reason = "As a commit, without your uncommitted work, it fails. Commit that work first."
        return Outcome(Status.BLOCKED, reason, verdict)
    message = f"{messages.subject(task)}\n\npibridge task {task.id}\n"
    commit = as_the_user(checkout, merged.tree, parent, message)
    return Commit(commit, parent, base, result, task.plan.branch)


def identity(checkout: Checkout) -> dict[str, str]:
    """The user's, as variables. Their settings may choose it by the path of the checkout."""
    found: dict[str, str] = {}
    for role in ("GIT_AUTHOR", "GIT_COMMITTER"):
        said = checkout.git.text("var", f"{role}_IDENT", accept=(0, 128))
        if not (named := re.match(r"(.*) <(.*)>", said)):
            raise Refused("git does not know who you are. It needs user.name and user.email.")
        found |= {f"{role}_NAME": named[1], f"{role}_EMAIL": named[2]}
    return found


def as_the_user(checkout: Checkout, tree: str, parent: str | None, message: str) -> str:
    """A commit with the user's identity, signed if they sign. No hook runs."""
    git = checkout.git.using(**_NO_WAY_TO_PROMPT)
    signs = git.text("config", "--type=bool", "commit.gpgsign", accept=(0, 1)) == "true"
    options = [*(["-p", parent] if parent else []), *(["-S"] if signs else [])]
    try:
        with waits.on_behalf_of(waits.waiter()._replace(patience=_SIGNING_SECONDS)):
            done = git.run("commit-tree", *options, tree, input=message.encode(), accept=range(256))
    except Stalled:
        raise Refused("Signing the commit waits for a prompt. Unlock the key first.") from None
    if done.returncode:
        git.run("cat-file", "-e", tree)  # a tree that was pruned just now is made again
        wanted = "user.name, user.email" + (" and a key that signs without a prompt" * signs)
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Refused(f"git cannot make the commit: {one_line(last, 200)}. It needs {wanted}.")
    return done.stdout.decode().strip()
