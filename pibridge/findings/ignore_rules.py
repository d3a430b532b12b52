"""Finding the user's ignored files that a change would stop ignoring."""

import posixpath
from collections.abc import Callable, Iterator, Sequence

from pibridge.change import Change, Finding
from pibridge.findings import intent
from pibridge.repo import snapshot, trees
from pibridge.repo.checkout import Checkout
from pibridge.system import files
from pibridge.system.text import listing, storable
from pibridge.workspace import names, secrets, survey

_RULES = ".gitignore"


def find(checkout: Checkout, change: Change, asked: Callable[[], str]) -> Iterator[Finding]:
    """The secrets among them stay out of snapshots from now on, whatever becomes of the change."""
    deltas = trees.deltas(checkout.git, change.base.tree, change.tree)
    if not (edited := [one.path for one in deltas if posixpath.basename(one.path) == _RULES]):
        return
    entries = survey.ignored_entries(checkout)
    before, after = (_ignored(checkout, tree, entries) for tree in (change.base.tree, change.tree))
    exposed = sorted(before - after)
    if found := [name for entry in exposed for name in _secrets_in(checkout, entry)]:
        snapshot.keep_out(checkout, found)
    # What a tool has left in a folder that the change moves was ignored for that folder's sake.
    moved = {posixpath.dirname(f.old_path) for f in change.files if f.old_path in edited} - {""}
    exposed = [name for name in exposed if name in found or not names.is_within(name, moved)]
    exposed = [name for name in exposed if not intent.asks_to_stop_ignoring(asked(), name, edited)]
    if exposed:
        exposed.sort(key=lambda name: name not in found)
        message = f"It stops ignoring the user's {listing(exposed, 5)}."
        yield Finding("unignored_file", "serious", storable(edited[0]), None, message)


def _ignored(checkout: Checkout, tree: str, entries: Sequence[str]) -> set[str]:
    """Which of them git would ignore with that tree's rules."""
    blobs = trees.entries(checkout.git, tree)
    wanted = [names.joined(folder, _RULES) for folder in ("", *names.all_parents(entries))]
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
    survey.stamp(checkout.root, entry, notice=named.append)
    return [name for name in named if secrets.holds_secrets(checkout.root, name)]
