"""All the findings on a change."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from pibridge.change import Change, Finding
from pibridge.findings import ignore_rules, lost_work
from pibridge.repo import trees
from pibridge.repo.checkout import Checkout
from pibridge.repo.git import Git
from pibridge.request import Plan
from pibridge.status import Status
from pibridge.system.text import MASK, storable
from pibridge.task import Outcome

_MOST_KEPT, _MOST_IN_A_REASON = 200, 10
_MOST_CHECKED = 3  # files whose lines are put back for a run of verify


def inspected(
    checkout: Checkout,
    plan: Plan,
    change: Change,
    earlier: Change | None,
    asked: Callable[[], str],
    passes: Callable[[str], bool] = lambda tree: True,
) -> Change:
    """`change` with its findings. `passes` says whether the task's check passes on a tree."""
    if plan.only_measures:  # its base is an old commit, and it is never merged
        return change
    git = checkout.git
    losses = lost_work.find(git, change, earlier, asked)
    losses = [loss for loss in losses if loss.finding.kind not in plan.allow]
    if len(losses) <= _MOST_CHECKED:
        losses = [loss for loss in losses if not _is_the_fix(git, change, loss, passes)]
    found = [
        *_secrets(git, change, asked),
        *ignore_rules.find(checkout, change, asked),
        *(loss.finding for loss in losses),
    ]
    found = [finding for finding in found if finding.kind not in plan.allow][:_MOST_KEPT]
    return replace(change, findings=(*found, *change.findings)) if found else change


def flagged(change: Change, outcome: Outcome) -> Outcome:
    """`outcome`, unless the change has a serious finding."""
    if not (serious := change.serious):
        return outcome
    lines = [f"- {finding}" for finding in serious[:_MOST_IN_A_REASON]]
    lines += [f"- and {more} more" for more in [len(serious) - len(lines)] if more]
    reason = "\n".join(["The change does what the request did not ask for:", *lines])
    return replace(outcome, status=Status.FLAGGED, reason=reason)


def _is_the_fix(
    git: Git, change: Change, loss: lost_work.Loss, passes: Callable[[str], bool]
) -> bool:
    """Mending a slip in the user's draft may well give the very line that was there before."""
    if not loss.with_lines_kept:
        return False
    return not passes(trees.edited(git, change.tree, {loss.path: loss.with_lines_kept}))


def _secrets(git: Git, change: Change, asked: Callable[[], str]) -> Iterator[Finding]:
    """A value never gets into a tree, so its mask is what shows. A worker may also have copied a
    mask from what it read, over the real value."""
    options = ("-r", "-z", "--no-renames", "--text", f"-S{MASK}")
    deltas = trees.parse(git.fields("diff-tree", *options, change.base.tree, change.tree))
    for path, old, new in deltas if deltas and MASK not in asked() else ():
        before, after = (trees.read(git, blob.id) or "" if blob else "" for blob in (old, new))
        if after.count(MASK) > before.count(MASK):
            known = set(before.split("\n"))
            lines = enumerate(after.split("\n"), 1)
            masked = ((at, line) for at, line in lines if MASK in line and line not in known)
            at, line = next(masked, (None, ""))
            name = line.partition(MASK)[2].partition("]")[0][:100] or "a secret"
            message = f"It holds the value of {name}, which is masked there. Write no secrets."
            yield Finding("secret", "serious", storable(path), at, storable(message))
