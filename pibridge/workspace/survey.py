"""What a checkout holds beyond the files that a snapshot records.

That is mostly what git ignores. Submodules, clones of other repositories, untracked dependencies
and empty folders count too, and "ignored" stands for them all.
"""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pibridge.repo import snapshot
from pibridge.repo.checkout import Checkout
from pibridge.repo.trees import SUBMODULE
from pibridge.request import Plan
from pibridge.system import files, paths
from pibridge.system.background import in_background, result_of
from pibridge.workspace import hiding, names, python, secrets

MOST_FILES_LOOKED_AT = 300_000  # in one ignored folder
MOST_FILES_SEARCHED = 2000  # the same, when only secrets are looked for
# Never shown to a task. Python's caches lie in every folder, and are made again unasked.
_NOT_SHOWN = re.compile(r"(^|/)(__pycache__|\.DS_Store|\.pibridge-landing-\w+)$")
# These change whenever the user works, and decide no verdict.
is_incidental = re.compile(
    r"(__pycache__|\.cache|\.\w+_cache|\.(eslint)?cache|\.vite[\w-]*|\.hypothesis|\.coverage(\..*)?"
    r"|\.lock|\.tmp|\.git|\.idea|.*\.(log|sw[a-p]))\Z"
).match
# What a Python build leaves among the sources of a package that is installed in place.
_BUILT_IN_PLACE = r"\.egg-info$|/_?version\.py$|\.(so|pyd)$"


class Stamp(NamedTuple):
    """Differs whenever a file is added, removed or written below a path."""

    files: int = 0
    size: int = 0
    change_times: int = 0  # their sum
    newest: int = 0  # modification time


class Survey(NamedTuple):
    entries: dict[str, Stamp]  # the files and whole folders that a task may have
    empty_folders: list[str]
    excluded: list[str]  # by `exclude`; some lie inside entries, as do some of the next two
    secrets: list[str]
    included: list[str]  # by `.worktreeinclude`
    essential: set[str]  # the entries that are carried whatever their size
    foreign: set[str]  # the entries in which nothing is ever a task's change
    environments: list[str]  # Python's, the likeliest first
    submodules: list[str]
    sockets: list[str]
    unignored_secrets: list[str]  # they are untracked, and so in the snapshot

    @property
    def withheld(self) -> list[str]:
        """The secrets that a worker does not get."""
        included = set(self.included)
        return [name for name in self.secrets if not names.is_within(name, included)]

    def changed_since(self, earlier: "Survey") -> set[str]:
        differing = {name for name, _ in self.entries.items() ^ earlier.entries.items()}
        return {name for name in differing if not is_incidental(name.rpartition("/")[2])}

    def lost_since(self, earlier: "Survey") -> list[str]:
        """The entries that are gone, or have fewer files."""
        return sorted(
            name
            for name in self.changed_since(earlier)
            if self.entries.get(name, Stamp()).files < earlier.entries.get(name, Stamp()).files
        )


def survey(checkout: Checkout, plan: Plan) -> Survey:
    root = checkout.root
    untracked = in_background(lambda: _listed(checkout, "-zo"))
    ignored = ignored_entries(checkout)
    made_by_tools, empty, loose = _among_untracked(root, result_of(untracked), set(ignored))
    submodules = _submodules(checkout)
    own = (paths.state_dir(), paths.data_dir(), *paths.worktrees_dirs())
    # A profile's output is collected from these, and must not be an earlier run's.
    holes = {*plan.collect, *(f.relative_to(root).as_posix() for f in own if root in f.parents)}
    found = names.outermost([*ignored, *made_by_tools, *submodules])
    found = [name for name in names.without(root, found, holes) if not _NOT_SHOWN.search(name)]

    excluded = _matching(checkout, plan.exclude, found)
    wholly = set(excluded)
    found = [name for name in found if not names.is_within(name, wholly)]
    if plan.isolated:
        known = [*_environments(root, found, plan.directory), *submodules]
        found, empty = hiding.dependencies(root, found, known), []
        excluded += hiding.inside_dependencies(root, found)
    notable: list[str] = []
    entries = {name: stamp(root, name, wholly, notable.append) for name in found}
    environments = _environments(root, found, plan.directory)
    included = [] if plan.isolated else _matching(checkout, _worktreeinclude(root), found)
    modules = [name for name in found if name.rpartition("/")[2] == "node_modules"]
    essential = {*environments, *modules, *submodules, *included, *(found if plan.isolated else ())}
    if python.is_project(root, plan.directory):
        essential |= {name for name in found if re.search(_BUILT_IN_PLACE, name)}
    foreign = {*made_by_tools, *submodules, *environments}
    return Survey(
        entries=entries,
        empty_folders=empty,
        excluded=excluded,
        secrets=sorted(name for name in notable if secrets.holds_secrets(root, name)),
        included=included,
        essential=essential,
        foreign=foreign,
        environments=environments,
        submodules=submodules,
        sockets=[name for name in notable if (root / name).is_socket()],
        unignored_secrets=[name for name in loose if _is_a_secrets_file(root, name)],
    )


class OffLimits(NamedTuple):
    """The files kept from a worker that explores the checkout itself."""

    withheld: list[str]
    excluded: list[str]
    readable: list[str]  # the secrets files that it does get


def off_limits(checkout: Checkout, plan: Plan) -> OffLimits:
    """Of an ignored folder, only the first files are looked at."""
    root = checkout.root
    untracked = in_background(lambda: _listed(checkout, "-zo"))
    ignored, named = ignored_entries(checkout), list[str]()
    for name in ignored:
        stamp(root, name, notice=named.append, most_files=MOST_FILES_SEARCHED)
    included = set(_matching(checkout, _worktreeinclude(root), ignored))
    found = [name for name in named if secrets.holds_secrets(root, name)]
    withheld = [name for name in found if not names.is_within(name, included)]
    loose = _among_untracked(root, result_of(untracked), set(ignored))[2]
    readable = [*({*found} - {*withheld}), *(n for n in loose if _is_a_secrets_file(root, n))]
    return OffLimits(withheld, _matching(checkout, plan.exclude, ignored), readable)


def stamp(
    root: Path,
    name: str,
    skipped: Iterable[str] = (),
    notice: Callable[[str], None] = lambda name: None,
    most_files: int = MOST_FILES_LOOKED_AT,
) -> Stamp:
    """`notice` hears of each socket, and of each file that is named like a secret."""
    skipped = set(skipped)
    count = size = change_times = newest = 0
    start = len(os.path.join(root, ""))
    for path, leaf, status in files_of(root, name):
        if skipped and names.is_within(path[start:].replace(os.sep, "/"), skipped):
            continue
        if secrets.is_named_like_one(leaf) or stat.S_ISSOCK(status.st_mode):
            notice(path[start:].replace(os.sep, "/"))
        count, size = count + 1, size + status.st_size
        change_times, newest = change_times + status.st_ctime_ns, max(newest, status.st_mtime_ns)
        if count > most_files:
            break
    return Stamp(count, size, change_times, newest)


def linked_folder(root: Path, name: str) -> Path | None:
    """The folder outside the checkout that an entry is a link to, if it is one."""
    if not files.is_link(root / name) or not (target := Path(os.path.realpath(root / name))):
        return None
    is_apart = not target.is_relative_to(root) and not root.is_relative_to(target)
    return target if is_apart and target.is_dir() else None


def files_of(root: Path, name: str) -> Iterator[tuple[str, str, os.stat_result]]:
    """The path, last name and status of each file in an entry."""
    top = os.path.join(root, name)
    try:
        status = os.lstat(top)
    except OSError:
        return
    kind = files.kind(status)
    if kind != stat.S_IFDIR and not (kind == stat.S_IFLNK and linked_folder(root, name)):
        yield top, name.rpartition("/")[2], status
        return
    folders = [top]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:  # the user's tools are busy
            for entry in entries:
                if is_incidental(entry.name):
                    continue
                if files.is_real_dir(entry):
                    folders.append(entry.path)
                else:
                    yield entry.path, entry.name, entry.stat(follow_symlinks=False)


def _listed(checkout: Checkout, flags: str) -> list[str]:
    patterns = (*snapshot.LITTER, *snapshot.kept_out(checkout))
    options = ("--directory", "--exclude-standard", *snapshot.excluding(patterns))
    return [name.rstrip("/") for name in checkout.git.fields("ls-files", flags, *options)]


def ignored_entries(checkout: Checkout) -> list[str]:
    """Git also lists a folder that merely holds nothing else, and a task may add files there."""
    listed = _listed(checkout, "-zoi")
    holders = names.all_parents(listed)
    return [name for name in listed if name not in holders]


def _among_untracked(
    root: Path, untracked: Iterable[str], ignored: set[str]
) -> tuple[list[str], list[str], list[str]]:
    """The folders that a snapshot leaves out: those that tools made, and the empty ones. Then the
    files that it has."""
    made, empty, loose, left = [], [], [], list(untracked)
    while left:
        if not files.is_real_dir(root / (name := left.pop())):
            loose.append(name)
            continue
        with suppress(OSError):
            entries = list(os.scandir(root / name))
            if any(entry.name in (".git", *snapshot.GENERATED_FOLDER_MARKS) for entry in entries):
                made.append(name)
                continue
            if not entries:
                empty.append(name)
            for entry in entries:
                if (below := f"{name}/{entry.name}") not in ignored:
                    (left if files.is_real_dir(entry) else loose).append(below)
    return made, empty, loose


def _is_a_secrets_file(root: Path, name: str) -> bool:
    """Whether an unignored file holds secrets. Its name is not enough: it may be source code."""
    return secrets.is_one(name.rpartition("/")[2]) and secrets.holds_secrets(root, name)


def _submodules(checkout: Checkout) -> list[str]:
    if not (checkout.root / ".gitmodules").exists():
        return []
    entries = checkout.git.fields("ls-files", "-z", "--stage")
    found = [entry.partition("\t")[2] for entry in entries if entry.startswith(SUBMODULE)]
    return [name for name in found if (checkout.root / name / ".git").exists()]


def _environments(root: Path, entries: Iterable[str], directory: str) -> list[str]:
    active = python.activated()
    found = {name for name in entries if python.is_environment(root / name)}
    if active and active.is_relative_to(root):
        found.add(active.relative_to(root).as_posix())
    return sorted(
        found,
        key=lambda name: (root / name != active, not name.startswith(directory), len(name), name),
    )


def _worktreeinclude(root: Path) -> list[str]:
    listing = root / ".worktreeinclude"
    lines = files.read_settings(listing).splitlines() if listing.exists() else []
    return [line for line in map(str.strip, lines) if line and not line.startswith("#")]


def _matching(checkout: Checkout, patterns: Sequence[str], entries: Iterable[str]) -> list[str]:
    """What the patterns match among the entries, or inside them."""
    if not patterns:
        return []
    named = checkout.git.fields("ls-files", "-zoi", "--directory", *snapshot.excluding(patterns))
    matches = {name.rstrip("/") for name in named}
    matches -= names.all_parents(matches)
    known = set(entries)
    below = (name for name in matches if names.is_within(name, known))
    return names.outermost([*below, *(name for name in known if names.is_within(name, matches))])
