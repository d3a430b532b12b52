"""The files of a tree, listed once and read in batches."""

import fnmatch
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

from pibridge.git import trees
from pibridge.git.command import Git

_LARGEST_GUESS = 1_000_000  # bytes; a long Makefile has a tenth of that
_GENERATED = r"(?mi)^#.*(generated .{0,30}(automake|autoconf|configure|aclocal)|cmake generated)"
_MOST_LINKS = 40  # as many as Linux follows


def joined(directory: str, word: str) -> str:
    """A path from the repository's root, which itself is the empty string."""
    path = posixpath.normpath(posixpath.join(directory, word))
    return "" if path == "." else path


def _by_hand(text: str) -> str:
    """What autotools and CMake generate is long, and following it would take minutes."""
    is_generated = re.search(_GENERATED, text[:500])
    return "" if is_generated else text


class FileListing:
    """Files that can be read by name but not listed, so only the usual names are found."""

    def __init__(self, read: Callable[[str], str | None]) -> None:
        self._read = read

    def read(self, path: str) -> str | None:
        return None if path.startswith(("/", "../")) or "\0" in path else self._read(path)

    def read_small(self, paths: Iterable[str]) -> dict[str, str]:
        """The text of each of these files that is small enough to have been written by hand."""
        return {path: text for path in paths if (text := self.read(path))}

    def is_file(self, path: str) -> bool:
        return self.read(path) is not None

    def may_be_folder(self, path: str) -> bool:
        return path.count("/") < 8 and not path.startswith(("/", ".."))

    def children(self, folder: str) -> Iterable[str]:
        """The files and folders directly in this one."""
        return ()

    def matching(self, pattern: str) -> list[str]:
        """The files that match a glob, in which `*` matches `/` too."""
        return []

    def target(self, path: str) -> str:
        """The file that `path` is, or is a symbolic link to."""
        return path


class TreeListing(FileListing):
    """Runs no git command until it is asked something."""

    def __init__(self, git: Git, tree: str) -> None:
        self._git, self._tree = git, tree
        self._texts: dict[str, str] = {}  # by blob id
        self._too_large: set[str] = set()

    @cached_property
    def _blobs(self) -> dict[str, trees.Blob]:
        entries = trees.entries(self._git, self._tree)
        return {path: blob for path, blob in entries.items() if blob.mode != trees.SUBMODULE}

    @cached_property
    def _folders(self) -> dict[str, set[str]]:
        folders: dict[str, set[str]] = defaultdict(set, {"": set()})
        for path in self._blobs:
            while path and path not in folders[parent := path.rpartition("/")[0]]:
                folders[parent].add(path)
                path = parent
        return dict(folders)

    def read(self, path: str) -> str | None:
        blob = self._blobs.get(self.target(path))
        return self._text(blob.id) if blob else None

    def read_small(self, paths: Iterable[str]) -> dict[str, str]:
        ids = {path: blob.id for path in paths if (blob := self._blobs.get(self.target(path)))}
        if unread := set(ids.values()) - self._texts.keys() - self._too_large:
            sizes = trees.sizes(self._git, unread)
            small = [blob_id for blob_id, size in sizes.items() if size <= _LARGEST_GUESS]
            self._too_large |= unread.difference(small)
            for blob_id, content in trees.contents(self._git, small).items():
                self._texts[blob_id] = _by_hand(content.decode("utf-8-sig", "surrogateescape"))
        return {path: self._texts[id_] for path, id_ in ids.items() if id_ in self._texts}

    def is_file(self, path: str) -> bool:
        return path in self._blobs

    def may_be_folder(self, path: str) -> bool:
        return path in self._folders

    def children(self, folder: str) -> Iterable[str]:
        return sorted(self._folders.get(folder, ()))

    def matching(self, pattern: str) -> list[str]:
        return fnmatch.filter(self._blobs, pattern.replace("[", "[[]"))

    def target(self, path: str) -> str:
        for _ in range(_MOST_LINKS):
            blob = self._blobs.get(path)
            if not blob or blob.mode != trees.SYMLINK:
                break
            path = joined(posixpath.dirname(path), self._text(blob.id))
        return path

    def _text(self, blob_id: str) -> str:
        if blob_id not in self._texts:
            self._texts[blob_id] = _by_hand(trees.read(self._git, blob_id) or "")
        return self._texts[blob_id]
