"""Comparing, editing and merging trees in the object store. No working file is written."""

import functools
import hashlib
import io
import os
import re
from collections import Counter
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from pibridge.errors import GitError
from pibridge.git.command import Git, nul_separated, require_git
from pibridge.model.change import FileChange
from pibridge.system import files
from pibridge.system.text import storable

SUBMODULE, SYMLINK, EXECUTABLE = "160000", "120000", "100755"
_MOST_ARGUMENT_CHARACTERS = 20_000  # Windows allows 32,767
_RAW = ("-r", "-z", "--no-renames", "--ignore-submodules=none")
_CHANGES: dict[str, Literal["added", "deleted", "renamed"]] = {
    "A": "added",
    "D": "deleted",
    "R": "renamed",
}


class Blob(NamedTuple):
    mode: str
    id: str

    def is_at(self, path: Path) -> bool:
        """Whether the file holds these very bytes, before any filter."""
        return digest(path, algorithm(self.id)) == self.id


class Delta(NamedTuple):
    path: str
    old: Blob | None
    new: Blob | None


class MergedTree(NamedTuple):
    tree: str  # with conflict markers, if there are conflicts
    conflicts: tuple[str, ...] = ()


def algorithm(object_id: str) -> str:
    return "sha1" if len(object_id) == 40 else "sha256"


def deltas(git: Git, old: str, new: str) -> list[Delta]:
    """Each path that differs. A rename is a deletion and an addition."""
    return list(_deltas(git.cwd, old, new)) if old != new else []


@functools.lru_cache(maxsize=2)  # evidence, protection and the merge all ask about one pair
def _deltas(repository: Path, old: str, new: str) -> list[Delta]:
    return parse(Git(repository).fields("diff-tree", *_RAW, old, new))


def each_deltas(git: Git, pairs: Sequence[tuple[str, str]]) -> list[list[Delta]]:
    """The same for many pairs of trees, with one process."""
    if not pairs:
        return []
    question = "".join(f"{old} {new}\n" for old, new in pairs)
    output = os.fsdecode(git.run("diff-tree", "--stdin", *_RAW, input=question.encode()).stdout)
    # Git repeats each line of the question, and then answers it.
    answers = re.findall(r"\w+ \w+\n((?::[^\0]*\0[^\0]*\0)*)", output)
    return [parse(answer.split("\0")[:-1]) for answer in answers]


def entries(git: Git, tree: str, wanted: Collection[str] = ()) -> dict[str, Blob]:
    """If only a few are `wanted`, the others may be left out."""
    paths = wanted if sum(map(len, wanted)) + len(wanted) <= _MOST_ARGUMENT_CHARACTERS else ()
    command = ("ls-tree", "-rz", "--full-tree", tree, "--", *paths)
    listed = (
        line.partition("\t") for line in git.using(GIT_LITERAL_PATHSPECS="1").fields(*command)
    )
    return {path: Blob(*facts.split()[::2]) for facts, _, path in listed}


def parse(fields: list[str]) -> list[Delta]:
    """The output of a raw diff without renames."""
    found = []
    for header, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_id, new_id, kind = header[1:].split()
        before = None if kind == "A" else Blob(old_mode, old_id)
        found.append(Delta(path, before, None if kind == "D" else Blob(new_mode, new_id)))
    return found


def file_changes(git: Git, old: str, new: str) -> tuple[FileChange, ...]:
    """What a reader wants to know: renames as such, and lines added and removed."""
    fields = iter(git.fields("diff-tree", "-r", "-z", "-M", "--raw", "--numstat", old, new))
    kinds: list[str] = []
    changes: list[FileChange] = []
    for field in fields:
        if field.startswith(":"):
            kinds.append(field.split()[-1][0])
            for _ in range(2 if kinds[-1] == "R" else 1):
                next(fields)
            continue
        added, removed, path = field.split("\t", 2)
        old_path = None if path else storable(next(fields))
        counts = [None if count == "-" else int(count) for count in (added, removed)]
        kind = _CHANGES.get(kinds[len(changes)]) or "modified"
        name = storable(path or next(fields))
        changes.append(FileChange(name, kind, counts[0], counts[1], old_path))
    return tuple(changes)


def renamed_folders(git: Git, old: str, new: str) -> dict[str, str]:
    """Each folder that is gone, with the new one to which most of its files went."""
    went: dict[str, Counter[str]] = {}
    changes = [file for file in file_changes(git, old, new) if file.change != "added"]
    had = Counter(
        str(p) for file in changes for p in PurePosixPath(file.old_path or file.path).parents
    )
    for file in (file for file in changes if file.old_path):
        source, target = PurePosixPath(file.old_path or ""), PurePosixPath(file.path)
        while source.name == target.name and len(source.parts) > 1 < len(target.parts):
            source, target = source.parent, target.parent
            went.setdefault(str(source), Counter())[str(target)] += 1
    best = ((folder, *targets.most_common(1)[0]) for folder, targets in went.items())
    moves = {folder: target for folder, target, count in best if 2 * count > had[folder]}
    moves = {source: target for source, target in moves.items() if "\n" not in source + target}
    asked = [name for one in moves.items() for name in (f"{new}:{one[0]}", f"{old}:{one[1]}")]
    found = git.resolve_all(*asked) if asked else []
    pairs = zip(moves.items(), found[::2], found[1::2], strict=True)
    return dict(move for move, is_left, was_there in pairs if not is_left and not was_there)


def after_renames(path: str, folders: Mapping[str, str]) -> str:
    """Where `path` is, once these folders are renamed. The innermost decides."""
    around = (str(folder) for folder in PurePosixPath(path).parents)
    old = next((folder for folder in around if folder in folders), None)
    return path if old is None else folders[old] + path[len(old) :]


def read(git: Git, name: str) -> str | None:
    """The text of a blob, named by its id or as `tree:path`, or None if there is no such blob."""
    done = git.run("cat-file", "blob", name, accept=(0, 128))
    return None if done.returncode else done.stdout.decode("utf-8-sig", "surrogateescape")


def sizes(git: Git, ids: Iterable[str]) -> dict[str, int]:
    """Of those that are blobs, and that the repository has."""
    listed = git.text("cat-file", "--batch-check", input="\n".join(ids).encode())
    return {row[0]: int(row[2]) for row in map(str.split, listed.splitlines()) if row[1] == "blob"}


def contents(git: Git, ids: Sequence[str]) -> dict[str, bytes]:
    """Of blobs that the repository has, with one process."""
    stream = io.BytesIO(git.run("cat-file", "--batch", input="\n".join(ids).encode()).stdout)
    return {name: stream.read(int(stream.readline().split()[2]) + 1)[:-1] for name in ids}


def digest(path: Path, algorithm: str = "sha256") -> str | None:
    """The id that git would give these very bytes, or None if there is nothing at `path`."""
    if path.is_symlink():
        target = os.fsencode(os.readlink(path))
        return hashlib.new(algorithm, b"blob %d\0%s" % (len(target), target)).hexdigest()
    if not path.is_file():
        return "folder" if path.exists() else None
    with path.open("rb") as file:
        header = b"blob %d\0" % os.fstat(file.fileno()).st_size
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, header)).hexdigest()


def store(git: Git, text: str) -> str:
    return git.text("hash-object", "-w", "--stdin", input=text.encode("utf-8", "surrogateescape"))


def put_in_index(git: Git, blobs: Mapping[str, Blob | None], like: str) -> None:
    """Set or remove index entries. `like` is any object id, to give the length of one."""
    gone = Blob("0", "0" * len(like))
    lines = [" ".join(blob or gone) + f"\t{path}" for path, blob in blobs.items()]
    git.run("update-index", "-z", "--index-info", input=nul_separated(sorted(lines)))


def edited(git: Git, tree: str, blobs: Mapping[str, Blob | None]) -> str:
    """`tree` with these paths replaced, or removed for None."""
    if not blobs:
        return tree
    with files.scratch() as scratch:
        git = git.with_index(scratch / "index").using("index.sparse=false")
        git.run("read-tree", tree)
        put_in_index(git, blobs, like=tree)
        return git.write_tree()


def patched(git: Git, tree: str, patch: Path) -> str:
    with files.scratch() as scratch:
        git = git.with_index(scratch / "index").using("index.sparse=false")
        git.run("read-tree", tree)
        git.run("apply", "--cached", "--whitespace=nowarn", str(patch))
        return git.write_tree()


def merge(git: Git, base: str, ours: str, theirs: str) -> MergedTree:
    """The change from `base` to `theirs`, made to `ours`. All three are trees."""
    if base in (ours, theirs):
        return MergedTree(theirs if base == ours else ours)
    root = git.commit(base, None, "base")
    sides = git.commit(ours, root, "checkout"), git.commit(theirs, root, "task")
    git = git.using("merge.renames=true", "merge.conflictStyle=merge", *_plain_drivers(git))
    if require_git() < (2, 38):
        return _merge_in_a_folder(git, root, *sides)
    options = ("--write-tree", "-z", "--name-only", "--no-messages")
    done = git.run("merge-tree", *options, *sides, accept=(0, 1))
    if not done.stdout:  # it exits as for a conflict, when a side has just been pruned
        raise GitError(f"git merge-tree failed: {done.stderr.decode(errors='replace').strip()}")
    tree, *conflicts = os.fsdecode(done.stdout).split("\0")[:-1]
    # A directory rename can conflict without any one file doing so.
    return MergedTree(tree, tuple(conflicts or ["a renamed directory"] * done.returncode))


def merge_contents(
    git: Git, base: bytes, ours: bytes, theirs: bytes, *options: str
) -> bytes | None:
    """The same for one file. None if lines clash, or it is binary."""
    with files.scratch() as scratch:
        paths = [scratch / name for name in ("ours", "base", "theirs")]
        for path, content in zip(paths, (ours, base, theirs), strict=True):
            path.write_bytes(content)
        done = git.run("merge-file", "-qp", *options, *map(str, paths), accept=range(256))
        return None if done.returncode else done.stdout


def forced(
    git: Git,
    base: Blob | None,
    ours: Blob | None,
    theirs: Blob | None,
    side: Literal["ours", "theirs"],
    *,
    by_lines: bool = True,
) -> Blob | None:
    """One file merged, with that side's lines where they clash; or else that side's file."""
    winner = ours if side == "ours" else theirs
    if not (base and ours and theirs and winner):
        return winner
    old, one, other = (git.run("cat-file", "blob", b.id).stdout for b in (base, ours, theirs))
    if (merged := merge_contents(git, old, one, other, *[f"--{side}"] * by_lines)) is None:
        return winner
    return winner._replace(id=git.text("hash-object", "-w", "--stdin", input=merged))


def carried(
    git: Git, edit: tuple[str, str], onto: str, *, in_part: bool, only: Container[str] | None = None
) -> str:
    """`onto` with the edit from one tree to another, as far as that does not clash.

    A file in which some lines clash gets the others if `in_part`, and otherwise stays as it is.
    """
    wanted = [one for one in deltas(git, *edit) if only is None or one.path in only]
    ours = {one.path: one.new for one in deltas(git, edit[0], onto)} if wanted else {}
    files = {
        path: forced(git, old, ours[path], new, "ours", by_lines=in_part) if path in ours else new
        for path, old, new in wanted
    }
    return edited(git, onto, files)


def _plain_drivers(git: Git) -> Iterable[str]:
    """A driver such as `merge=ours` would report a clean merge and drop the task's edit."""
    named = ("config", "-z", "--name-only", "--get-regexp", r"^merge\..*\.driver$")
    return (f"{key}=git merge-file %A %O %B" for key in git.fields(*named, accept=(0, 1)))


def _merge_in_a_folder(git: Git, base: str, ours: str, theirs: str) -> MergedTree:
    """For git before 2.38. The folder starts empty, and gets only the files that are merged."""
    git_dir = git.text("rev-parse", "--absolute-git-dir")
    with files.scratch() as scratch:
        folder = files.private_dir(scratch / "files")
        git = git._replace(cwd=folder).with_index(scratch / "index")
        git = git.using("core.sparseCheckout=false", GIT_DIR=git_dir, GIT_WORK_TREE=str(folder))
        git.run("read-tree", ours)
        failed = git.run("merge-recursive", base, "--", ours, theirs, accept=(0, 1)).returncode
        unmerged = git.fields("ls-files", "-z", "--unmerged")
        conflicts = tuple(dict.fromkeys(line.partition("\t")[2] for line in unmerged))
        options = ("--add", "--remove", "--replace", "-z", "--stdin")
        git.run("update-index", *options, input=nul_separated(conflicts))
        return MergedTree(git.write_tree(), conflicts or ("a renamed directory",) * failed)
