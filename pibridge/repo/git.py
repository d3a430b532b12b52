"""The one door to git."""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from pibridge.errors import GitError, UsageError
from pibridge.system.text import one_line

OLDEST = (2, 34)

# Inherited from a hook or an alias, these would aim a command at another repository or index.
_REDIRECTS = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|PREFIX|GRAFT_FILE|SHALLOW_FILE"
    r"|(ALTERNATE_)?OBJECT_DIRECTOR(Y|IES)|\w+_PATHSPECS)"
)
_SETTINGS = (
    f"core.hooksPath={os.devnull}",  # even plumbing fires hooks
    "core.safecrlf=false",  # would abort a snapshot
    "core.splitIndex=false",  # would leave shared indexes in the user's git directory
    "core.fsmonitor=false",
    "core.untrackedCache=false",
    "core.ignoreStat=false",
    "core.trustctime=true",
    "core.checkStat=default",
)
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",  # a partial clone would download what the user chose not to have
    "LC_ALL": "C",
}
_OWN_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "pibridge"), ("EMAIL", "pibridge@localhost"))
}


def unredirected(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not _REDIRECTS.fullmatch(name)}


class Git(NamedTuple):
    cwd: Path
    env: Mapping[str, str] = {}
    settings: tuple[str, ...] = ()

    def using(self, *settings: str, **env: str) -> "Git":
        return Git(self.cwd, {**self.env, **env}, (*self.settings, *settings))

    def with_index(self, index: Path) -> "Git":
        return self.using(GIT_INDEX_FILE=str(index))

    def command(self, *arguments: str) -> list[str]:
        options = [word for pair in (*_SETTINGS, *self.settings) for word in ("-c", pair)]
        return [shutil.which("git") or "git", *options, *arguments]

    def environment(self) -> dict[str, str]:
        return {**unredirected(os.environ), **_VARIABLES, **self.env}

    def run(
        self, *arguments: str, input: bytes = b"", accept: Iterable[int] = (0,)
    ) -> subprocess.CompletedProcess[bytes]:
        done = subprocess.run(
            self.command(*arguments),
            cwd=self.cwd,
            env=self.environment(),
            input=input,
            capture_output=True,
        )
        if done.returncode not in accept:
            said = one_line(done.stderr.decode(errors="replace"), 400)
            raise GitError(f"git {arguments[0]} failed in {self.cwd}: {said}")
        return done

    def text(self, *arguments: str, input: bytes = b"", accept: Iterable[int] = (0,)) -> str:
        return os.fsdecode(self.run(*arguments, input=input, accept=accept).stdout).rstrip("\n")

    def fields(self, *arguments: str, accept: Iterable[int] = (0,)) -> list[str]:
        """The output of a command that was given `-z`."""
        return os.fsdecode(self.run(*arguments, accept=accept).stdout).split("\0")[:-1]

    def resolve(self, name: str) -> str | None:
        return self.text("rev-parse", "-q", "--verify", name, accept=(0, 1)) or None

    def write_tree(self) -> str:
        """The tree of the index. A partial clone lacks the blobs outside its sparse checkout."""
        return self.text("write-tree", "--missing-ok")

    def commit(self, tree: str, parent: str | None, message: str) -> str:
        """A commit for pibridge's own use, which needs no identity and no signing key."""
        parents = ["-p", parent] if parent else []
        own = self.using(**_OWN_IDENTITY)
        return own.text("commit-tree", "--no-gpg-sign", *parents, tree, input=message.encode())

    def set_refs(self, refs: Mapping[str, str | None]) -> None:
        """Point each ref at its commit, or delete it for None: all of them or none."""
        lines = [f"update {ref} {to}\n" if to else f"delete {ref}\n" for ref, to in refs.items()]
        patient = self.using("core.packedRefsTimeout=10000", "reftable.lockTimeout=10000")
        patient.run("update-ref", "--stdin", input="".join(lines).encode())


def nul_separated(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


@functools.cache
def require_git() -> tuple[int, ...]:
    """Git's version, if it is one that pibridge works with."""
    if not shutil.which("git"):
        raise UsageError("git is not on PATH. Install git 2.34 or later.")
    said = Git(Path(os.sep)).text("--version")
    version = tuple(int(part) for part in re.findall(r"\d+", said)[:3])
    if version < OLDEST:
        raise UsageError(f"Found {said}, which is too old. Install git 2.34 or later.")
    return version
