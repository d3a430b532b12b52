"""Finding where a change would destroy work that only the user has.

A worker that runs `git reset --hard origin/main` and then makes its fix leaves files that are an
older version plus the fix. One that overwrites a file leaves few of the user's words. One that
mends, formats or moves the user's draft leaves most of them.
"""

import difflib
import functools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pibridge.git import trees
from pibridge.git.command import Git
from pibridge.git.trees import Blob, Delta
from pibridge.model.change import Change, Finding, FindingKind
from pibridge.system.text import storable
from pibridge.verify.findings import intent

MOST_COMMITS = 100
_MOST_PATHSPECS = 500
_LARGEST_COMPARED = 1_000_000  # line by line. Larger files count only if they are the same
_MOST_LINES_ALIGNED = 5000  # that differ, since aligning them takes quadratic time
_FEW_LINES = 5

Lines = list[bytes]


class LostWork(NamedTuple):
    finding: Finding
    path: str
    # If only a few lines went back, that may be the very fix: this is the file with them kept.
    with_lines_kept: Blob | None = None


class _Version(NamedTuple):
    blob: Blob | None
    is_head: bool


class _History(NamedTuple):
    older: dict[str, list[_Version]]  # newest first, back to what a remote has
    reaches_a_remote: bool


class _Hunk(NamedTuple):
    start: int  # in the older version
    end: int
    lines: Lines  # that stand there instead

    def clashes_with(self, other: "_Hunk") -> bool:
        if self.start == self.end:  # new lines: has the other written its own there?
            has_grown = len(other.lines) > other.end - other.start
            return has_grown and other.start <= self.start <= other.end
        return max(self.start, other.start) < min(self.end, other.end)

    @property
    def size(self) -> int:
        return max(sum(bool(line.strip()) for line in self.lines), self.end - self.start)


def find(
    git: Git, change: Change, earlier: Change | None, asked: Callable[[], str]
) -> list[LostWork]:
    """`earlier` is what the same task has merged before, which is not the user's work."""
    deltas = _as_the_user_had_them(git, change, earlier)
    by_name = {storable(one.path): one for one in deltas}
    renamed = {
        f.old_path: by_name[f.path] for f in change.files if f.old_path and f.path in by_name
    }
    ends = {one.path: renamed.get(storable(one.path), one) for one in deltas if one.old}
    deltas = [one._replace(new=ends[one.path].new) for one in deltas if one.old]
    if not (deltas := [one for one in deltas if one.old != one.new]):
        return []
    history = _history(git, change.base.commit, [one.path for one in deltas])
    if not (deltas := [one for one in deltas if one.path in history.older]):
        return []
    inspector = _Inspector(git, change, history, deltas, asked)
    losses = filter(None, map(inspector.loss_in, deltas))
    return [loss._replace(path=ends[loss.path].path) for loss in losses]


def _as_the_user_had_them(git: Git, change: Change, earlier: Change | None) -> list[Delta]:
    deltas = trees.deltas(git, change.base.tree, change.tree)
    if not earlier or not git.has(earlier.base.tree, earlier.tree):
        return deltas
    own = {(d.path, d.new): d.old for d in trees.deltas(git, earlier.base.tree, earlier.tree)}
    undone = (one._replace(old=own.get((one.path, one.old), one.old)) for one in deltas)
    return [one for one in undone if one.old != one.new]


def _history(git: Git, base: str, paths: Sequence[str]) -> _History:
    """The base is a commit on top of HEAD, so its own changes are the uncommitted ones."""
    walk = (f"-{MOST_COMMITS + 1}", "--first-parent", "--sparse", base, "--not", "--remotes")
    form = ("--format=%x01%P", "--raw", "-z", "--no-abbrev", "--no-renames", "--no-show-signature")
    only = [f":(literal){path}" for path in paths] if len(paths) <= _MOST_PATHSPECS else []
    git = git.using("log.showRoot=false", "log.follow=false", "diff.relative=false")
    output = os.fsdecode(git.run("log", *form, *walk, "--", *only).stdout)
    commits = re.findall(r"\x01([\w ]*)\0\n?((?::[^\0]*\0[^\0]*\0)*)", output)
    if not commits or not commits[0][0]:  # there is no commit yet
        return _History({path: [_Version(None, True)] for path in paths if commits}, False)
    older: dict[str, list[_Version]] = {}
    for age, (_, raw) in enumerate(commits):
        for delta in trees.parse(raw.split("\0")[:-1]):
            older.setdefault(delta.path, []).append(_Version(delta.old, age == 0))
    return _History(older, bool(commits[-1][0]) and len(commits) <= MOST_COMMITS)


class _Inspector:
    def __init__(
        self,
        git: Git,
        change: Change,
        history: _History,
        deltas: Sequence[Delta],
        asked: Callable[[], str],
    ) -> None:
        self._git, self._change, self._asked = git, change, asked
        self._older = {one.path: list(_candidates(history, one)) for one in deltas}
        blobs = (
            blob
            for one in deltas
            if self._older[one.path]
            for blob in (one.old, one.new, *(version.blob for version in self._older[one.path]))
        )
        ids = {blob.id for blob in blobs if blob}
        self._sizes = trees.sizes(git, ids) if ids else {}
        small = [name for name, size in self._sizes.items() if size <= _LARGEST_COMPARED]
        self._contents = trees.contents(git, small) if small else {}

    def loss_in(self, delta: Delta) -> LostWork | None:
        for version in reversed(self._older[delta.path]):  # the oldest loses the most
            if not delta.new:
                return self._deleted(delta, version)
            if loss := self._reverted(delta, version) or self._overwritten(delta, version):
                return loss
        return None

    def _deleted(self, delta: Delta, version: _Version) -> LostWork | None:
        lost = _gained(self._lines(version.blob), self._lines(delta.old))
        if self._have_moved(lost) or intent.asks_to_delete(self._asked(), delta.path):
            return None
        if version.blob:
            what = f"a file with the user's {_state(version)} edits"
        else:
            what = f"the user's {'untracked' if version.is_head else 'unpushed'} file"
        return _loss("deleted_file", delta.path, None, f"It deletes {what}.")

    def _overwritten(self, delta: Delta, version: _Version) -> LostWork | None:
        assert delta.old and delta.new
        if not (version.blob or version.is_head):  # git has it, and to write it anew is ordinary
            return None
        if self._is_text(delta.old) and self._is_text(delta.new):
            pieces = self._erased_text(delta, version)
        else:
            is_cut = 2 * self._sizes.get(delta.new.id, 0) < self._sizes.get(delta.old.id, 0)
            pieces = [""] * (is_cut and version.is_head)
        if not pieces or intent.asks_to_take_out(self._asked(), delta.path, pieces):
            return None
        if not version.blob:
            message = "It replaces what was in the user's untracked file."
            return _loss("deleted_file", delta.path, None, message)
        message = f"It writes over the user's {_state(version)} work."
        return _loss("reverted_work", delta.path, None, message)

    def _erased_text(self, delta: Delta, version: _Version) -> list[str]:
        """By words, since a formatter or a new name changes every line and loses nothing."""
        older, users, new = map(self._lines, (version.blob, delta.old, delta.new))
        work, written = _gained(older, users), _gained([*older, *users], new)
        is_small = len(work) <= _FEW_LINES
        if is_small and 2 * len(_telling(new)) >= len(_telling(users)):  # a mended slip
            return []
        own = _words(work) - _words(older)
        if not own or 3 * len(own & _words(new)) > len(own):
            return []
        if self._have_moved(work):
            return []
        heading = _heading(_gained(new, work))
        # A sketch or a stub may give way to the real thing.
        whole_file = None if version.blob else delta.path
        if 2 * len(written) >= len(work) and intent.is_about(self._asked(), whole_file, heading):
            return []
        return [heading]

    def _reverted(self, delta: Delta, version: _Version) -> LostWork | None:
        assert delta.old and delta.new
        if not version.blob or version.blob.id == delta.old.id:  # or they changed only its mode
            return None
        older, users, new = map(self._lines, (version.blob, delta.old, delta.new))
        message = f"It puts the user's {_state(version)} work back to an older version."
        if not all(one.id in self._contents for one in (version.blob, delta.old, delta.new)):
            is_same = delta.new.id == version.blob.id
            if not is_same or intent.asks_to_take_out(self._asked(), delta.path, ()):
                return None
            return _loss("reverted_work", delta.path, None, message)
        if not _lacks_their_work(older, users, new):
            return None
        theirs, ours = _hunks(older, users), _hunks(older, new)
        undone = [hunk for hunk in theirs if not any(map(hunk.clashes_with, ours))]
        size, lost = sum(one.size for one in undone), [n for one in undone for n in one.lines]
        if not size or 2 * size < sum(one.size for one in theirs) or self._have_moved(lost):
            return None
        pieces = [_heading(hunk.lines) for hunk in undone if _telling(hunk.lines)]
        if intent.asks_to_take_out(self._asked(), delta.path, pieces):
            return None
        loss = _loss("reverted_work", delta.path, undone[0].start + 1, message)
        if size > _FEW_LINES:
            return loss
        kept = b"".join(_applied(older, [*undone, *ours])).decode(errors="surrogateescape")
        return loss._replace(with_lines_kept=delta.new._replace(id=trees.store(self._git, kept)))

    def _lines(self, blob: Blob | None) -> Lines:
        return self._contents.get(blob.id, b"").splitlines(keepends=True) if blob else []

    def _is_text(self, blob: Blob) -> bool:
        """And small enough to compare."""
        return b"\0" not in self._contents.get(blob.id, b"\0")

    def _have_moved(self, lines: Lines) -> bool:
        """Perhaps under another name, which changes every line and few words. Those must be in
        one file, since a large change has most words somewhere."""
        wanted, words = _telling(lines), _words(lines)
        added_lines, added_words = self._added
        if 2 * len(wanted & added_lines) > len(wanted):
            return True
        in_one_file = (10 * len(words & added) >= 9 * len(words) for added in added_words)
        return len(wanted) > _FEW_LINES and any(in_one_file)

    @functools.cached_property
    def _added(self) -> tuple[set[bytes], list[set[bytes]]]:
        """The lines that the change adds anywhere, and the words that it adds to each file."""
        sides = self._change.base.tree, self._change.tree
        patch = self._git.run("diff-tree", "-r", "--unified=0", "--no-renames", *sides).stdout
        by_file = [re.findall(rb"(?m)^\+(.*)", one) for one in patch.split(b"\ndiff --git ")]
        return set().union(*map(_telling, by_file)), list(map(_words, by_file))


def _candidates(history: _History, delta: Delta) -> Iterator[_Version]:
    """With no remote to go by, every commit is unpushed, and ordinary work undoes parts of some.
    Then only a file that is exactly as it once was counts."""
    for version in history.older[delta.path]:
        is_same = delta.new and version.blob and delta.new.id == version.blob.id
        if version.is_head or history.reaches_a_remote or is_same:
            yield version


def _loss(kind: FindingKind, path: str, line: int | None, message: str) -> LostWork:
    return LostWork(Finding(kind, "serious", storable(path), line, message), path)


def _state(version: _Version) -> str:
    return "uncommitted" if version.is_head else "unpushed"


def _telling(lines: Lines) -> set[bytes]:
    """Without blank lines and lone brackets, which any file has."""
    return {line.strip() for line in lines if re.search(rb"[\w\x80-\xff]", line)}


def _heading(lines: Lines) -> str:
    """What a request would call them by: a word deep inside a function does not name it."""
    lines = list(filter(bytes.strip, lines))
    return os.fsdecode(b"".join(lines if len(lines) <= _FEW_LINES else lines[:2]))


def _words(lines: Lines) -> set[bytes]:
    return set(re.findall(rb"[a-z]+|\d+|[\xc0-\xff][\x80-\xbf]*", b"\n".join(lines).lower()))


def _gained(before: Lines, after: Lines) -> Lines:
    return list((Counter(filter(bytes.strip, after)) - Counter(before)).elements())


def _lacks_their_work(older: Lines, users: Lines, new: Lines) -> bool:
    """A quick look: are nearly all of the user's lines gone, or those that they took out back?"""
    if added := Counter(_gained(older, users)):
        return 10 * (added & Counter(_gained(new, users))).total() >= 9 * added.total()
    if removed := Counter(_gained(users, older)):
        return 10 * (removed & Counter(_gained(users, new))).total() >= 9 * removed.total()
    return new == older  # they only moved lines


def _hunks(old: Lines, new: Lines) -> list[_Hunk]:
    start = _alike_at_first(old, new)
    tail = _alike_at_first(old[start:][::-1], new[start:][::-1])
    old, new = old[start : len(old) - tail], new[start : len(new) - tail]
    if max(len(old), len(new)) > _MOST_LINES_ALIGNED:
        return [_Hunk(start, start + len(old), new)]
    steps = difflib.SequenceMatcher(None, old, new).get_opcodes()
    return [_Hunk(start + i, start + j, new[k:m]) for tag, i, j, k, m in steps if tag != "equal"]


def _alike_at_first(one: Lines, other: Lines) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))


def _applied(lines: Lines, hunks: list[_Hunk]) -> Iterator[bytes]:
    at = 0
    for hunk in sorted(hunks):
        yield from lines[at : hunk.start]
        yield from hunk.lines
        at = max(at, hunk.end)
    yield from lines[at:]
