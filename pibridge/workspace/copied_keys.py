"""Telling a key that a worker copied into its change from one of its own, such as a fixture.

Any file may hold a key, whatever it is called. So what looks like one is looked for in the user's
files: those that git ignores, and those that the worker's tool calls name.
"""

import glob
import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from pibridge.repo.worktree import Worktree
from pibridge.system.text import storable
from pibridge.workspace import secrets, survey
from pibridge.workspace.vocabulary import Vocabulary

# The text of the worker's tool calls, and when its conversation began.
ToolCalls = Callable[[], tuple[str, float]]

_PATH_START = r"(?:~|\$\w+|\$\{\w+\}|\.\.|[A-Za-z]:)?/"
_BARE_PATH = rf"(?<![\w/.:]){_PATH_START}[^\s\"'`;|&<>()]+|(?:~|\$HOME)(?![\w/])"
_QUOTED_PATH = rf"(?<=[\"']){_PATH_START}[^\"'\n]+"
_NOT_STORED = ("/proc/", "/sys/")  # reading these can block
_MOST_NAMED_FILES = 10_000


def find(
    worktree: Worktree, names: Iterable[str], vocabulary: Vocabulary, calls: ToolCalls
) -> list[tuple[str, str]]:
    """The user's keys in these files of the worktree, each with a name."""
    keys: dict[str, str] = {}
    for path in (worktree.path / name for name in names):
        if stat.S_ISREG(path.lstat().st_mode):
            keys.update(secrets.evident_values(path))
    if not (new := vocabulary.without(keys)):
        return []
    root = worktree.checkout.root
    ignored = (_files_in(root, name) for name in survey.ignored_entries(worktree.checkout))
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
        matches = islice(glob.iglob(pattern, root_dir=directory), survey.MOST_FILES_SEARCHED)
        places.update(Path(os.path.realpath(directory / match)) for match in matches)
    return sorted(places, key=lambda place: (os.path.isdir(place), -len(place.parts), place))


def _files_in(root: Path, name: str) -> Iterator[tuple[str, os.stat_result]]:
    """The regular files at or below `name`, leaving out installed dependencies."""
    for path, _, status in islice(survey.files_of(root, name), survey.MOST_FILES_SEARCHED):
        is_stored = stat.S_ISREG(status.st_mode) and not path.startswith(_NOT_STORED)
        if is_stored and not secrets.is_in_a_dependency(Path(path).relative_to(root).as_posix()):
            yield path, status


def _held_by(files: Iterable[tuple[str, os.stat_result]], values: Collection[str]) -> set[str]:
    return {value for path, _ in files for value in secrets.held_by(Path(path), values)}
