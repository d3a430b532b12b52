"""Recording what a worker left as a tree. Bulk and secrets are taken out before git sees them.

Bulk is huge files and heaps of files. A key that the worker copied is told from one of its own,
such as a fixture. Any file may hold a key, whatever it is called. So what looks like one is looked
for in the user's files: those that git ignores, and those that the worker's tool calls name.
"""

import glob
import os
import posixpath
import re
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from pibridge.git import snapshot, trees
from pibridge.git.worktree import Worktree
from pibridge.model.change import Finding
from pibridge.model.request import Plan
from pibridge.system import files, redaction
from pibridge.system.redaction import Redactor
from pibridge.system.text import listing, storable
from pibridge.workspace import hiding, secrets
from pibridge.workspace.provision import find_ignored
from pibridge.workspace.provision.fill_worktree import Provisioner
from pibridge.workspace.sandbox import own_path
from pibridge.workspace.secrets import ProjectVocabulary

MAX_FILE_BYTES = 50_000_000  # of a new file, or added to an old one
MAX_NEW_FILES, MAX_NEW_BYTES = 20_000, 200_000_000
_MOST_BESIDE_A_HEAP = 100  # files. With more, their whole folder is the heap, if it is new
_LARGEST_LET_GO = 1_000_000  # a larger file may be what the bulk was made from
_MOST_NAMED = 20

# The text of the worker's tool calls, and when its conversation began.
ToolCalls = Callable[[], tuple[str, float]]

_PATH_START = r"(?:~|\$\w+|\$\{\w+\}|\.\.|[A-Za-z]:)?/"
_BARE_PATH = rf"(?<![\w/.:]){_PATH_START}[^\s\"'`;|&<>()]+|(?:~|\$HOME)(?![\w/])"
_QUOTED_PATH = rf"(?<=[\"']){_PATH_START}[^\"'\n]+"
_NOT_STORED = ("/proc/", "/sys/")  # reading these can block
_MOST_NAMED_FILES = 10_000


class BulkFiles(NamedTuple):
    names: frozenset[str] = frozenset()
    findings: tuple[Finding, ...] = ()


class CapturedTree(NamedTuple):
    tree: str
    bulk: BulkFiles


def capture(
    worktree: Worktree, base: str, plan: Plan, asked: Callable[[], str], calls: ToolCalls
) -> CapturedTree:
    """`asked` gives the user's own words, whose secrets are meant to be used.

    The tree has the checkout's path where the worker wrote the worktree's.
    """
    provisioner, top, root = Provisioner(worktree), worktree.path, worktree.checkout.root
    deleted, modified, added = provisioner.touched(plan.collect).without(hiding.matcher(plan.hide))
    left_out = BulkFiles()
    if "bulk" not in plan.allow:
        gone = _sizes_before(worktree, deleted)
        growth = _growth(worktree, modified)
        left_out = find_bulk(added, growth, gone, lambda folder: (root / folder).is_dir())
    deleted = {name: blob for name, blob in deleted.items() if name not in left_out.names}
    written = [name for name in (*modified, *added) if name not in left_out.names]
    snapshot.make_readable(top, written)
    if "secret" not in plan.allow:
        known = [*secrets.sure_values(root, provisioner.secrets_files())]
        vocabulary = ProjectVocabulary(plan, base)
        known += _find_copied_keys(worktree, written, vocabulary, calls)
        redactor = Redactor(
            from_files=[*redaction.secrets_in_variables(os.environ), *known],
            is_ordinary=lambda v: redaction.is_a_word(v) or vocabulary.has(v) or v in asked(),
            env={},
        )
        _mask(worktree, written, modified, redactor)
    tree = worktree.capture(base, deleted, written)
    changed = [d.path for d in trees.deltas(worktree.checkout.git, base, tree) if d.new]
    if moved := own_path.repoint(top, changed, [str(top)], str(root)):
        tree = worktree.capture(base, deleted, {*written, *moved} - left_out.names)
    return CapturedTree(tree, left_out)


def _growth(worktree: Worktree, modified: Mapping[str, trees.Blob]) -> dict[str, int]:
    """Of the files that are large enough for it to matter."""
    sizes = {name: os.lstat(f"{worktree.path}/{name}").st_size for name in modified}
    large = {name: modified[name] for name, size in sizes.items() if size > MAX_FILE_BYTES}
    return {name: sizes[name] - size for name, size in _sizes_before(worktree, large).items()}


def _sizes_before(worktree: Worktree, blobs: Mapping[str, trees.Blob]) -> dict[str, int]:
    stored = trees.sizes(worktree.git, (blob.id for blob in blobs.values())) if blobs else {}
    sizes = {name: stored.get(blob.id, 0) for name, blob in blobs.items()}
    for name in sizes:
        with suppress(OSError):  # of a file in Git LFS, git stores only a pointer
            sizes[name] = max(sizes[name], os.lstat(worktree.checkout.root / name).st_size)
    return sizes


def _mask(
    worktree: Worktree, names: Iterable[str], before: Mapping[str, trees.Blob], redactor: Redactor
) -> None:
    """A value that a file had already is the user's own doing, and stays."""
    spellings = {value: os.fsencode(value) for value, _ in redactor.secrets}
    for name in names if spellings else ():
        if not stat.S_ISREG(mode := (path := worktree.path / name).lstat().st_mode):
            continue
        data = path.read_bytes()
        if (found := {v for v, spelled in spellings.items() if spelled in data}) and name in before:
            old = worktree.git.run(
                "cat-file", "--filters", f"--path={name}", before[name].id
            ).stdout
            found = {value for value in found if spellings[value] not in old}
        if found and (masked := os.fsencode(redactor.masked(os.fsdecode(data), found))) != data:
            files.write_atomically(path, masked)
            path.chmod(stat.S_IMODE(mode))


def find_bulk(
    added: Mapping[str, int],
    grown: Mapping[str, int],
    deleted: Mapping[str, int],
    was_there: Callable[[str], bool],
) -> BulkFiles:
    """`grown` has the bytes that old files have gained, and the other two have sizes.

    What is deleted makes room, since a file that is moved or converted is new under its name.
    """
    room = MAX_FILE_BYTES + max(deleted.values(), default=0)
    huge = {name: size for name, size in {**added, **grown}.items() if size > room}
    limit = f"A file may gain {MAX_FILE_BYTES // 10**6} MB."
    findings = [
        _finding(name, f"Left out, since it gained {size / 1e6:,.0f} MB. {limit}")
        for name, size in huge.items()
    ]
    rest = {name: size for name, size in added.items() if name not in huge}
    while weights := _weights_if_too_much(rest, deleted):
        heap = _heaviest(list(rest), weights, was_there)
        size = sum(map(rest.pop, heap))
        message = (
            f"Left out {len(heap):,} new files{f' of {size / 1e6:,.0f} MB' * (size > 1e6)}, "
            f"such as {min(heap)}. "
            f"A change may add {MAX_NEW_FILES:,} files and {MAX_NEW_BYTES // 10**6} MB."
        )
        findings.append(_finding(_common_folder(heap) or ".", message))
    if kept := [name for name, size in deleted.items() if findings and size > _LARGEST_LET_GO]:
        message = f"{findings[0].message} So the change does not delete {listing(kept, 3)}."
        findings[0] = _finding(findings[0].path, message)
    names = frozenset({*huge, *(added.keys() - rest.keys()), *kept})
    return BulkFiles(names, tuple(findings[:_MOST_NAMED]))


def _finding(path: str, message: str) -> Finding:
    return Finding("bulk", "minor", storable(path), None, storable(message))


def _weights_if_too_much(sizes: Mapping[str, int], deleted: Mapping[str, int]) -> Mapping[str, int]:
    if len(sizes) > MAX_NEW_FILES + len(deleted):
        return dict.fromkeys(sizes, 1)
    return sizes if sum(sizes.values()) > MAX_NEW_BYTES + sum(deleted.values()) else {}


def _heaviest(
    names: list[str], weights: Mapping[str, int], was_there: Callable[[str], bool]
) -> list[str]:
    """Narrow down by folder, then by extension, then by name, to spare the real work beside it."""
    steps = {name: _steps(name) for name in names}
    while True:
        branches: dict[str | None, list[str]] = {}
        for name in names:
            branches.setdefault(next(steps[name], None), []).append(name)
        weighed = [(sum(map(weights.__getitem__, one)), one) for one in branches.values()]
        most = max(weight for weight, _ in weighed)
        heavy = [one for weight, one in weighed if 4 * weight >= most]
        heap = [name for one in heavy for name in one]
        if len(names) - len(heap) > _MOST_BESIDE_A_HEAP and not was_there(_common_folder(names)):
            return names
        if len(heavy) > 1 or None in branches:
            return heap
        names = heap


def _steps(name: str) -> Iterator[str]:
    """Generated names differ in their numbers."""
    *folders, leaf = re.sub(r"\d+", "#", name).split("/")
    stem, extension = posixpath.splitext(leaf)
    return iter([*(f"{folder}/" for folder in folders), extension, stem])


def _common_folder(names: list[str]) -> str:
    return posixpath.commonpath([posixpath.dirname(min(names)), posixpath.dirname(max(names))])


def _find_copied_keys(
    worktree: Worktree, names: Iterable[str], vocabulary: ProjectVocabulary, calls: ToolCalls
) -> list[tuple[str, str]]:
    """The user's keys in these files of the worktree, each with a name."""
    keys: dict[str, str] = {}
    for path in (worktree.path / name for name in names):
        if stat.S_ISREG(path.lstat().st_mode):
            keys.update(secrets.evident_values(path))
    if not (new := vocabulary.without(keys)):
        return []
    root = worktree.checkout.root
    ignored = (_files_in(root, name) for name in find_ignored.ignored_entries(worktree.checkout))
    copied = _held_by(chain.from_iterable(ignored), new)
    typed, began = calls()
    if untyped := {value for value in new - copied if value not in typed}:
        places = _places_named_in(typed, root / vocabulary.plan.directory)
        named = chain.from_iterable(_files_in(place.parent, place.name) for place in places)
        # A younger file may be the worker's own.
        older = (one for one in islice(named, _MOST_NAMED_FILES) if one[1].st_mtime < began)
        copied |= _held_by(older, untyped)
    return [(value, keys[value]) for value in copied]


def _places_named_in(text: str, directory: Path) -> list[Path]:
    """Files come first, so that large folders do not crowd them out."""
    places: set[Path] = set()
    for word in {*re.findall(_BARE_PATH, text), *re.findall(_QUOTED_PATH, text)}:
        pattern = os.path.expanduser(os.path.expandvars(storable(word).replace("\0", "")))
        matches = islice(glob.iglob(pattern, root_dir=directory), find_ignored.MOST_FILES_SEARCHED)
        places.update(Path(os.path.realpath(directory / match)) for match in matches)
    return sorted(places, key=lambda place: (os.path.isdir(place), -len(place.parts), place))


def _files_in(root: Path, name: str) -> Iterator[tuple[str, os.stat_result]]:
    """The regular files at or below `name`, leaving out installed dependencies."""
    for path, _, status in islice(
        find_ignored.files_of(root, name), find_ignored.MOST_FILES_SEARCHED
    ):
        is_stored = stat.S_ISREG(status.st_mode) and not path.startswith(_NOT_STORED)
        if is_stored and not secrets.is_in_a_dependency(Path(path).relative_to(root).as_posix()):
            yield path, status


def _held_by(files: Iterable[tuple[str, os.stat_result]], values: Collection[str]) -> set[str]:
    return {value for path, _ in files for value in secrets.held_by(Path(path), values)}
