"""All the findings on a change, among them the user's files that it would stop ignoring."""

import posixpath
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from pibridge.git import snapshot, trees
from pibridge.git.checkout import Checkout
from pibridge.git.command import Git
from pibridge.model.change import Change, Finding
from pibridge.model.request import Plan
from pibridge.model.results import Outcome
from pibridge.model.status import Status
from pibridge.system import files
from pibridge.system.redaction import MASK
from pibridge.system.text import listing, storable
from pibridge.verify.findings import intent, lost_work, shortcuts
from pibridge.verify.findings.lost_work import LostWork
from pibridge.workspace import relative_paths, secrets
from pibridge.workspace.provision import find_ignored

_MOST_KEPT, _MOST_IN_A_REASON = 200, 10
_MOST_CHECKED = 3  # files whose lines are put back for a run of verify

_RULES = ".gitignore"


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
        *_unignored_files(checkout, change, asked),
        *(loss.finding for loss in losses),
    ]
    lost = {finding.path for finding in found}
    on_the_code = shortcuts.find(git, plan, change, asked())
    found += (one for one in on_the_code if one.kind != "large_deletion" or one.path not in lost)
    found = [finding for finding in found if finding.kind not in plan.allow][:_MOST_KEPT]
    return replace(change, findings=(*found, *change.findings)) if found else change


def flagged(change: Change, outcome: Outcome) -> Outcome:
    """`outcome`, unless the change has a serious finding."""
    if not (serious := change.serious):
        return outcome
    lines = [f"- {finding}" for finding in serious[:_MOST_IN_A_REASON]]
    lines += [f"- and {more} more" for more in [len(serious) - len(lines)] if more]
    reason = "\n".join(["The change is not acceptable as it is:", *lines])
    return replace(outcome, status=Status.FLAGGED, reason=reason)


def _is_the_fix(git: Git, change: Change, loss: LostWork, passes: Callable[[str], bool]) -> bool:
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


def _unignored_files(
    checkout: Checkout, change: Change, asked: Callable[[], str]
) -> Iterator[Finding]:
    """The secrets among them stay out of snapshots from now on, whatever becomes of the change."""
    deltas = trees.deltas(checkout.git, change.base.tree, change.tree)
    if not (edited := [one.path for one in deltas if posixpath.basename(one.path) == _RULES]):
        return
    entries = find_ignored.ignored_entries(checkout)
    before, after = (_ignored(checkout, tree, entries) for tree in (change.base.tree, change.tree))
    exposed = sorted(before - after)
    if found := [name for entry in exposed for name in _secrets_in(checkout, entry)]:
        snapshot.keep_out(checkout, found)
    # What a tool has left in a folder that the change moves was ignored for that folder's sake.
    moved = {posixpath.dirname(f.old_path) for f in change.files if f.old_path in edited} - {""}
    exposed = [
        name for name in exposed if name in found or not relative_paths.is_within(name, moved)
    ]
    exposed = [name for name in exposed if not intent.asks_to_stop_ignoring(asked(), name, edited)]
    if exposed:
        exposed.sort(key=lambda name: name not in found)
        message = f"It stops ignoring the user's {listing(exposed, 5)}."
        yield Finding("unignored_file", "serious", storable(edited[0]), None, message)


def _ignored(checkout: Checkout, tree: str, entries: Sequence[str]) -> set[str]:
    """Which of them git would ignore with that tree's rules."""
    blobs = trees.entries(checkout.git, tree)
    wanted = [
        relative_paths.joined(folder, _RULES)
        for folder in ("", *relative_paths.all_parents(entries))
    ]
    rules = {name: blobs[name].id for name in wanted if name in blobs}
    contents = trees.contents(checkout.git, list(rules.values()))
    with files.scratch() as folder:
        for name in entries:  # a rule that ends in a slash is only for folders
            if files.is_real_dir(checkout.root / name):
                (folder / name).mkdir(parents=True, exist_ok=True)
        for name, blob in rules.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(contents[blob])
        git = checkout.git._replace(cwd=folder)
        git = git.using(GIT_DIR=str(checkout.git_dir), GIT_WORK_TREE=str(folder))
        return set(git.ignored(entries))


def _secrets_in(checkout: Checkout, entry: str) -> list[str]:
    named: list[str] = []
    find_ignored.dir_fingerprint(checkout.root, entry, notice=named.append)
    return [name for name in named if secrets.holds_secrets(checkout.root, name)]
