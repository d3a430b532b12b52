"""The one door to git, through GitPython's command layer.

Its `Repo` is not used: that returns wrong objects when threads share it, and cannot read SHA-256
repositories, reftables or sparse indexes.
"""

import functools
import os
import re
import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, CompletedProcess
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from pibridge.errors import GitError, GitMissing
from pibridge.model.run import MARK
from pibridge.system import waits
from pibridge.system.background import in_background, result_of
from pibridge.system.text import one_line

if TYPE_CHECKING:
    import git

    from pibridge.system.lock_holders import LockHolder

T = TypeVar("T")

OLDEST = (2, 34)
_REMEDY = "Install git 2.34 or later."
_EXECUTABLE = "GIT_PYTHON_GIT_EXECUTABLE"
_IF_STALLED = "Mend the git filter or the server that it waits for."
_MOST_TRIES = 5
_importing = threading.Lock()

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
}
_OWN_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "pibridge"), ("EMAIL", "pibridge@localhost"))
}


class Git(NamedTuple):
    cwd: Path
    env: Mapping[str, str] = {}
    settings: tuple[str, ...] = ()

    def using(self, *settings: str, **env: str) -> "Git":
        return Git(self.cwd, {**self.env, **env}, (*self.settings, *settings))

    def with_index(self, index: Path) -> "Git":
        return self.using(GIT_INDEX_FILE=str(index))

    def run(
        self, *arguments: str, input: bytes = b"", accept: Iterable[int] = (0,)
    ) -> CompletedProcess[bytes]:
        """May raise `Stalled` or `Cancelled`, once git and all that it started have been ended."""
        mark = marked(waits.waiter().mark) + os.urandom(4).hex()
        started = self._start(arguments, {**_VARIABLES, **self.env, MARK: mark})

        def filters() -> list["LockHolder"]:
            from pibridge.system import lock_holders

            return lock_holders.children_of(started.pid)

        try:
            with waits.Wait(f"`git {arguments[0]}`", filters, remedy=_IF_STALLED) as wait:
                talk = in_background(lambda: started.communicate(input), daemon=True)
                output, said = result_of(talk, wait.go_on)
        except BaseException:
            from pibridge.system import processes

            processes.end_family(started.proc, gently=True)
            processes.end_marked(mark)
            raise
        if started.returncode not in accept:
            _remove_if_hollow(Path(self.env.get("GIT_DIR", self.cwd / ".git")))
            reason = one_line(said.decode(errors="replace"), 400)
            raise GitError(f"git {arguments[0]} failed in {self.cwd}: {reason}")
        return CompletedProcess(arguments, started.returncode, output, said)

    def show(self, *arguments: str) -> int:
        """Give git our own input and output, for the user's pager. Return its exit status."""
        locale = {name: os.environ.get(name, "") for name in ("LC_ALL", "LANGUAGE")}
        if sys.platform == "win32":
            started = self._start(arguments, locale)
            output, said = started.communicate()
            sys.stdout.buffer.write(output)
            sys.stderr.buffer.write(said)
        else:
            # GitPython always puts pipes there, so the child takes ours back before it turns git.
            ours = {standard: os.dup(standard) for standard in (0, 1, 2)}
            started = self._start(
                arguments, locale, preexec_fn=lambda: [os.dup2(ours[n], n) for n in ours]
            )
            for descriptor in ours.values():
                os.close(descriptor)
            started.communicate()
        return int(started.returncode)

    def _start(self, arguments: Sequence[str], env: Mapping[str, str], **options: Any) -> Any:
        settings = [word for pair in (*_SETTINGS, *self.settings) for word in ("-c", pair)]
        # Not GitPython's own working directory: if that is gone, it runs git in ours instead.
        command = [_program(), "-C", str(self.cwd), *settings, *arguments]
        return _git_python().execute(command, istream=PIPE, as_process=True, env=env, **options)

    def text(self, *arguments: str, input: bytes = b"", accept: Iterable[int] = (0,)) -> str:
        return os.fsdecode(self.run(*arguments, input=input, accept=accept).stdout).rstrip("\n")

    def fields(self, *arguments: str, accept: Iterable[int] = (0,)) -> list[str]:
        """The output of a command that was given `-z`."""
        return os.fsdecode(self.run(*arguments, accept=accept).stdout).split("\0")[:-1]

    def resolve(self, name: str) -> str | None:
        return self.text("rev-parse", "-q", "--verify", name, accept=(0, 1)) or None

    def resolve_all(self, *names: str) -> list[str | None]:
        """The same for several names, with one process."""
        question = os.fsencode("".join(f"{name}\n" for name in names))
        lines = self.text("cat-file", "--batch-check=%(objectname)", input=question).split("\n")
        return [None if line.endswith(" missing") else line for line in lines]

    def has(self, *names: str) -> bool:
        """Whether all these objects are still there. `resolve` takes a full id on trust."""
        return all(self.resolve_all(*names))

    def ignored(self, names: Sequence[str]) -> list[str]:
        if not names:
            return []
        question = nul_separated(f"./{name}" for name in names)
        answer = self.text("check-ignore", "-z", "--stdin", input=question, accept=(0, 1, 128))
        return [name.removeprefix("./") for name in answer.split("\0")[:-1]]

    def write_tree(self) -> str:
        """The tree of the index. A partial clone lacks the blobs outside its sparse checkout."""
        return self.text("write-tree", "--missing-ok")

    def commit(self, tree: str, parent: str | None, message: str) -> str:
        """A commit for pibridge's own use, which needs no identity and no signing key."""
        parents = ["-p", parent] if parent else []
        own = self.using(**_OWN_IDENTITY)
        return own.text("commit-tree", "--no-gpg-sign", *parents, tree, input=message.encode())

    def whole_commit(self, tree: str, parent: str | None, message: str) -> str:
        """The same, for a commit that is to be kept."""
        commit = self.commit(tree, parent, message)
        self.require_whole(commit)
        return commit

    def require_whole(self, commit: str) -> None:
        """Fail if anything that it adds has been pruned. A later pruning takes the commit too."""
        self.require_objects(f"{commit}^!")

    def require_objects(self, *selection: str) -> None:
        """Fail if an object is missing from the commits that `git rev-list` selects with this."""
        self.run("rev-list", "--objects", "--quiet", "--missing=allow-promisor", *selection)

    def set_refs(self, refs: Mapping[str, str | None]) -> None:
        """Point each ref at its commit, or delete it for None: all of them or none."""
        lines = [f"update {ref} {to}\n" if to else f"delete {ref}\n" for ref, to in refs.items()]
        patient = self.using("core.packedRefsTimeout=10000", "reftable.lockTimeout=10000")
        patient.run("update-ref", "--stdin", input="".join(lines).encode())


def _remove_if_hollow(git_dir: Path) -> None:
    """Git makes every folder on the way to a ref, even where a repository has just been moved away.

    Left there, they would keep the user from moving it back, or from cloning it again.
    """
    top = next((one for one in (git_dir, *git_dir.parents) if one.name == ".git"), git_dir)
    with suppress(OSError):
        if not (names := set(os.listdir(top))) or names - {"refs", "worktrees"}:
            return
        for folder, _, _ in os.walk(top, topdown=False):
            os.rmdir(folder)
        if top.name == ".git":
            top.parent.rmdir()


def marked(run_mark: str) -> str:
    """How the marks of a run's git commands start. They may outlast the run, to tidy up."""
    return f"git/{run_mark}/"


def retried(step: Callable[[], T], unless: Callable[[], bool] = lambda: False) -> T:
    """For a step that does no harm if repeated, and that the user's own doings can upset.

    A file that is being saved can vanish under git, and `git gc --prune=now` takes the objects
    that the step has made and not yet put in a ref.
    """
    for _ in range(_MOST_TRIES - 1):
        try:
            return step()
        except GitError:
            if unless():
                raise
    return step()


def nul_separated(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


@functools.cache
def require_git() -> tuple[int, ...]:
    """Git's version, if it is one that pibridge works with."""
    said = Git(Path(os.sep)).text("--version")
    version = tuple(int(part) for part in re.findall(r"\d+", said)[:3])
    if version < OLDEST:
        raise GitMissing(f"Found {said}, which is too old. {_REMEDY}")
    return version


def _program() -> str:
    if not (found := shutil.which("git")):
        raise GitMissing(f"git is not on PATH. {_REMEDY}")
    return os.path.abspath(found)


@functools.cache
def _git_python() -> "git.Git":
    """Importing GitPython is slow and runs git, so commands that need no git never do it."""
    with _importing:
        # It tries the git that this names, and the user's value is for their own programs.
        if (users := os.environ.get(_EXECUTABLE)) is not None:
            os.environ[_EXECUTABLE] = _program()
        try:
            import git
        except ImportError as error:
            if error.name:  # a package is missing, and not git
                raise
            raise GitMissing(f"{_program()} does not start. {_REMEDY}") from None
        finally:
            if users is not None:
                os.environ[_EXECUTABLE] = users
    return git.Git(os.sep)
