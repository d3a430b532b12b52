"""What a checkout holds beyond the files that a snapshot records.

That is mostly what git ignores. Submodules, clones of other repositories, untracked dependencies
and empty folders count too, and "ignored" stands for them all.

A trial's task gets only the dependencies among those. Any other file could give away the commit
that it must redo.
"""

import os
import re
import stat
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pibridge.git import snapshot
from pibridge.git.checkout import Checkout
from pibridge.git.trees import SUBMODULE
from pibridge.git.worktree import stamp_of
from pibridge.model.request import Plan
from pibridge.system import files, paths
from pibridge.system.background import in_background, result_of
from pibridge.workspace import beside, relative_paths, secrets
from pibridge.workspace.provision import dependencies
from pibridge.workspace.sandbox import bubblewrap
from pibridge.workspace.sandbox.bubblewrap import Mount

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

# Where package managers put other people's code, and what an install in place needs to be found.
_DEPENDENCIES = re.compile(
    r"(^|/)(node_modules|bower_components|\.pnp\.[\w.]+|\.yarn(/(cache|unplugged|install-state\.gz))?"
    r"|vendor(/bundle)?|\.bundle|deps|Pods|__pypackages__|\.pixi|[^/]+\.egg-info|_version\.py)$"
)
# Bundlers keep the project's own code in these, and a submodule its history.
_INSIDE_DEPENDENCIES = (".cache", ".vite", ".vite-temp", ".vitest", ".tmp", ".git")


class DirFingerprint(NamedTuple):
    """Differs whenever a file is added, removed or written below a path."""

    files: int = 0
    size: int = 0
    change_times: int = 0  # their sum
    newest: int = 0  # modification time


class IgnoredFiles(NamedTuple):
    entries: dict[str, DirFingerprint]  # the files and whole folders that a task may have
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
        return [name for name in self.secrets if not relative_paths.is_within(name, included)]

    def without(self, names: Collection[str]) -> "IgnoredFiles":
        """As if `exclude` had these too."""
        entries = {n: s for n, s in self.entries.items() if not relative_paths.is_within(n, names)}
        return self._replace(entries=entries, excluded=[*self.excluded, *names])

    def changed_since(self, earlier: "IgnoredFiles") -> set[str]:
        differing = {name for name, _ in self.entries.items() ^ earlier.entries.items()}
        return {name for name in differing if not is_incidental(name.rpartition("/")[2])}

    def lost_since(self, earlier: "IgnoredFiles") -> list[str]:
        """The entries that are gone, or have fewer files."""
        return sorted(
            name
            for name in self.changed_since(earlier)
            if self.entries.get(name, DirFingerprint()).files
            < earlier.entries.get(name, DirFingerprint()).files
        )


def find_ignored_files(checkout: Checkout, plan: Plan) -> IgnoredFiles:
    root = checkout.root
    untracked = in_background(lambda: _listed(checkout, "-zo"))
    ignored = ignored_entries(checkout)
    made_by_tools, empty, loose = _among_untracked(root, result_of(untracked), set(ignored))
    submodules = _submodules(checkout)
    own = (paths.state_dir(), paths.data_dir(), *paths.worktrees_dirs())
    # A profile's output is collected from these, and must not be an earlier run's.
    holes = {*plan.collect, *(f.relative_to(root).as_posix() for f in own if root in f.parents)}
    found = relative_paths.outermost([*ignored, *made_by_tools, *submodules])
    found = [
        name
        for name in relative_paths.without(root, found, holes)
        if not _NOT_SHOWN.search(name)
        # The worktree of a checkout that lies inside this one.
        if not (name.rpartition("/")[2].startswith(".") and stamp_of(root / name))
    ]

    excluded = matching(checkout, plan.exclude, found)
    wholly = set(excluded)
    found = [name for name in found if not relative_paths.is_within(name, wholly)]
    if plan.isolated:
        known = [*_environments(root, found, plan.directory), *submodules]
        found, empty = dependency_folders(root, found, known), []
        excluded += inside_dependencies(root, found)
    notable: list[str] = []
    entries = {name: dir_fingerprint(root, name, wholly, notable.append) for name in found}
    environments = _environments(root, found, plan.directory)
    included = [] if plan.isolated else matching(checkout, _worktreeinclude(root), found)
    modules = [name for name in found if name.rpartition("/")[2] == "node_modules"]
    essential = {*environments, *modules, *submodules, *included, *(found if plan.isolated else ())}
    if dependencies.is_python_project(root, plan.directory):
        essential |= {name for name in found if re.search(_BUILT_IN_PLACE, name)}
    foreign = {*made_by_tools, *submodules, *environments}
    return IgnoredFiles(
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
    ignored, named, hide = ignored_entries(checkout), list[str](), snapshot.excluding(plan.hide)
    for name in ignored:
        dir_fingerprint(root, name, notice=named.append, most_files=MOST_FILES_SEARCHED)
    included = set(matching(checkout, _worktreeinclude(root), ignored))
    found = [name for name in named if secrets.holds_secrets(root, name)]
    withheld = [name for name in found if not relative_paths.is_within(name, included)]
    loose = _among_untracked(root, result_of(untracked), set(ignored))[2]
    readable = [*({*found} - {*withheld}), *(n for n in loose if _is_a_secrets_file(root, n))]
    hidden = checkout.git.fields("ls-files", "-zcoi", *hide) if hide else []
    return OffLimits(withheld, [*hidden, *matching(checkout, plan.exclude, ignored)], readable)


def dir_fingerprint(
    root: Path,
    name: str,
    skipped: Iterable[str] = (),
    notice: Callable[[str], None] = lambda name: None,
    most_files: int = MOST_FILES_LOOKED_AT,
) -> DirFingerprint:
    """`notice` hears of each socket, and of each file that is named like a secret."""
    skipped = set(skipped)
    count = size = change_times = newest = 0
    start = len(os.path.join(root, ""))
    for path, leaf, status in files_of(root, name):
        if skipped and relative_paths.is_within(path[start:].replace(os.sep, "/"), skipped):
            continue
        if secrets.is_named_like_one(leaf) or stat.S_ISSOCK(status.st_mode):
            notice(path[start:].replace(os.sep, "/"))
        count, size = count + 1, size + status.st_size
        change_times, newest = change_times + status.st_ctime_ns, max(newest, status.st_mtime_ns)
        if count > most_files:
            break
    return DirFingerprint(count, size, change_times, newest)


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
    holders = relative_paths.all_parents(listed)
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
    return secrets.is_secrets_file(name.rpartition("/")[2]) and secrets.holds_secrets(root, name)


def _submodules(checkout: Checkout) -> list[str]:
    if not (checkout.root / ".gitmodules").exists():
        return []
    entries = checkout.git.fields("ls-files", "-z", "--stage")
    found = [entry.partition("\t")[2] for entry in entries if entry.startswith(SUBMODULE)]
    return [name for name in found if (checkout.root / name / ".git").exists()]


def _environments(root: Path, entries: Iterable[str], directory: str) -> list[str]:
    active = dependencies.activated_environment()
    found = {name for name in entries if dependencies.is_python_environment(root / name)}
    if active and active.is_relative_to(root):
        found.add(active.relative_to(root).as_posix())
    nearest = dependencies.nearest_environment(found, directory)
    return sorted(
        found,
        key=lambda n: (root / n != active, n != nearest, not n.startswith(directory), len(n), n),
    )


def _worktreeinclude(root: Path) -> list[str]:
    listing = root / ".worktreeinclude"
    lines = files.read_settings(listing).splitlines() if listing.exists() else []
    return [line for line in map(str.strip, lines) if line and not line.startswith("#")]


def matching(checkout: Checkout, patterns: Sequence[str], entries: Iterable[str]) -> list[str]:
    """What the patterns match among the entries, or inside them."""
    if not patterns:
        return []
    named = checkout.git.fields("ls-files", "-zoi", "--directory", *snapshot.excluding(patterns))
    matches = {name.rstrip("/") for name in named}
    matches -= relative_paths.all_parents(matches)
    known = set(entries)
    below = (name for name in matches if relative_paths.is_within(name, known))
    return relative_paths.outermost(
        [*below, *(name for name in known if relative_paths.is_within(name, matches))]
    )


def goes_with_its_folder(name: str) -> bool:
    """When a task renames that. A package needs these; any other entry may be the user's data."""
    return bool(_DEPENDENCIES.search(name) or re.search(r"(^|/)\.env(\.[\w.]+)?$", name))


def dependency_folders(root: Path, ignored: Iterable[str], known: Collection[str]) -> list[str]:
    """The ignored entries that a trial keeps. `known` are environments and submodules.

    Secrets stay too: they are for verify, and are withheld from the worker.
    """

    def is_needed(name: str) -> bool:
        is_secret = secrets.is_named_like_one(name.rpartition("/")[2])
        if is_secret and secrets.holds_secrets(root, name):
            return True
        return bool(_DEPENDENCIES.search(name)) or os.path.isdir(root / name / "conda-meta")

    return relative_paths.outermost([*known, *filter(is_needed, ignored)])


def inside_dependencies(root: Path, kept: Iterable[str]) -> list[str]:
    found = (f"{name}/{leaf}" for name in kept for leaf in _INSIDE_DEPENDENCIES)
    return [name for name in found if os.path.lexists(root / name)]


def hiding_mounts(checkout: Checkout, environment: Path | None) -> list[Mount]:
    """Empty folders in place of the repository, all its worktrees, and pibridge's state."""
    listed = checkout.git.text("worktree", "list", "--porcelain")
    others = (Path(path).resolve() for path in re.findall(r"(?m)^worktree (.*)", listed))
    folders = {checkout.root, checkout.common_dir, paths.state_dir(), *paths.worktrees_dirs()}
    folders |= {*beside.worktrees(checkout.root)}
    folders |= {folder for folder in others if not Path.home().resolve().is_relative_to(folder)}
    # One inside the checkout is not among the task's files, and a mount would put it there.
    hidden = [f for f in folders if f.is_dir() and not bubblewrap.is_inside(f, folders - {f})]
    in_use = {Path(sys.prefix).resolve(), *filter(None, [environment])}
    spared = (f for f in in_use if bubblewrap.is_inside(f, hidden))
    own = [checkout.root, *bubblewrap.own_folders()]
    return [
        *map(bubblewrap.emptied, hidden),
        *(
            bubblewrap.read_only(folder)
            for folder in spared
            if not bubblewrap.is_inside(folder, own)
        ),
    ]
