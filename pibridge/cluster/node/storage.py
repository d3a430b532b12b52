"""What a machine keeps on its disk: a folder for each job, and a repository for each project.

A job's folder outlasts every connection, and the job too. The machine has no store for the attempt,
so its events go to a journal in that folder. The journal never waits for the user's machine.

The repository stands in for the user's checkout: it has the trees, and no files. What an attempt
has made is packed from it for the way back, whether the job lived to do so or not.
"""

import json
import os
import re
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
from msgspec.structs import replace

from pibridge.cluster import protocol
from pibridge.cluster.protocol import Event, JobConfig
from pibridge.errors import Cancelled
from pibridge.git import refs
from pibridge.git.checkout import Checkout
from pibridge.git.command import Git
from pibridge.git.worktree import Worktree
from pibridge.model.change import Change, UnsavedWork
from pibridge.model.results import AttemptResult, Budget, CheckResult, Outcome, Usage
from pibridge.model.status import Status
from pibridge.model.task import EntryKind, result_ref
from pibridge.pi import session
from pibridge.store import transcript
from pibridge.system import files, paths, processes
from pibridge.system.detach import launch_detached
from pibridge.system.locks import locked
from pibridge.system.text import head
from pibridge.workspace import pool_entries
from pibridge.workspace.capture import capture
from pibridge.workspace.sandbox import overlay, own_path
from pibridge.workspace.workspace import Workspace

_MOST_AT_ONCE = 1_000_000  # bytes of the journal, but for one line that is longer

PLACE = "place"
_NOT_FOR_READERS = {"type", "kind", "status", "level", "tree", "folder", "check", "severity"}

_MOST_KNOWN = 20

_DIED = Outcome(Status.INTERRUPTED, "The attempt's process died before it was done.")


def new_job_id() -> str:
    return f"j-{os.urandom(8).hex()}"


class JobFolder(NamedTuple):
    """To the code that makes an attempt, the job's id is the task's, and this the task's folder."""

    job: str

    @property
    def folder(self) -> Path:
        assert re.fullmatch(r"j-[0-9a-f]{16}", self.job)
        return paths.task_dir(self.job)

    @property
    def mark(self) -> str:
        """Of the processes that the job starts."""
        return f"{self.job}-0"

    def file(self, name: str) -> Path:
        assert re.fullmatch(r"[\w.-]+", name)
        return self.folder / name

    @property
    def job_config(self) -> JobConfig:
        return msgspec.json.decode(self.file("terms").read_bytes(), type=JobConfig)

    def launch(self, job_config: bytes, variables: Mapping[str, str], join_file: Path) -> None:
        """Only the first call for a job starts it. `variables` are never written to disk."""
        files.private_dir(self.folder.parent)
        try:
            self.folder.mkdir(mode=0o700)
        except FileExistsError:
            return
        files.write_atomically(self.file("terms"), job_config)
        self.note_asked()
        command = [
            sys.executable,
            "-P",
            "-m",
            "pibridge.cluster.node.job",
            self.job,
            str(join_file),
        ]
        env = {**os.environ, **variables, **paths.absolute_variables()}
        pid, _ = launch_detached(command, env, paths.runner_log(self.job))
        files.write_atomically(self.file("pid"), b"%d" % pid)

    @property
    def is_running(self) -> bool:
        try:
            pid, launched = int(self.file("pid").read_bytes()), self.file("pid").stat().st_mtime
        except FileNotFoundError:
            return False
        return not self.is_done and processes.is_starting(pid, launched)

    @property
    def is_done(self) -> bool:
        """Its journal is complete, and nothing of its work is left in a worktree."""
        return self.file("done").exists()

    def wait_for_end(self, seconds: float) -> None:
        _wait_until(self.file("done").exists, seconds)

    def wait_for_news(self, offset: int, seconds: float) -> None:
        journal = self.file("journal")
        _wait_until(lambda: journal.exists() and journal.stat().st_size > offset, seconds)

    def note_asked(self) -> None:
        self.file("asked").touch()

    @property
    def unasked_seconds(self) -> float:
        asked = self.file("asked")
        return time.time() - (asked if asked.exists() else self.folder).stat().st_mtime

    def receive(self, name: str, offset: int, data: bytes, is_last: bool) -> None:
        if (target := self.file(name)).exists():
            return  # the answer to the last call was lost
        with open(part := self.file(f"{name}.part"), "ab", opener=files.private_opener) as file:
            file.truncate(offset)
            file.write(data)
        if is_last:
            part.replace(target)

    def write(self, event: Event, *, after_a_crash: bool = False) -> None:
        with open(self.file("journal"), "ab", opener=files.private_opener) as journal:
            journal.write(b"\n" * after_a_crash + msgspec.json.encode(event) + b"\n")

    def read(self, offset: int) -> bytes:
        """Whole lines of the journal."""
        if not self.file("journal").exists():
            return b""
        with self.file("journal").open("rb") as journal:
            journal.seek(offset)
            lines = journal.readlines(_MOST_AT_ONCE)
        return b"".join(line for line in lines if line.endswith(b"\n"))


def _wait_until(is_so: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not is_so() and time.monotonic() < deadline:
        time.sleep(0.04)


def all_job_folders() -> list[JobFolder]:
    return [JobFolder(folder.name) for folder in paths.task_dir("").glob("j-" + "[0-9a-f]" * 16)]


class JobJournal:
    def __init__(
        self, job_folder: JobFolder, inward: Callable[[str], str], outward: Callable[[str], str]
    ):
        """`inward` is for all text that the user has sent, and `outward` for all that they get."""
        self._job_folder, self._inward, self._outward = job_folder, inward, outward
        self._verdicts: dict[str, CheckResult] = {}
        self._steers, self._logged = 0, 0
        self._doing, self._cost = protocol.Doing("", None), 0.0

    def write(self, event: Event) -> None:
        self._job_folder.write(msgspec.convert(self._cleaned(msgspec.to_builtins(event)), Event))

    def _cleaned(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {k: v if k in _NOT_FOR_READERS else self._cleaned(v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self._cleaned, value))
        return self._outward(value) if isinstance(value, str) else value

    def raise_if_cancelled(self) -> None:
        if self._job_folder.file(protocol.CANCEL).exists():
            raise Cancelled

    def steering(self, *, last_call: bool = False) -> list[str]:
        found = []
        while (file := self._job_folder.file(protocol.numbered("steer", self._steers))).exists():
            found.append(self._inward(file.read_bytes().decode()))
            self._steers += 1
        return found

    def heard(self) -> None:
        self.write(protocol.Heard(self._steers))

    def budget(self) -> Budget:
        """By the user's last word, which stands while they are out of reach."""
        allowed = Budget(*json.loads(self._job_folder.file(protocol.BUDGET).read_bytes()))
        return allowed._replace(dollars=allowed.dollars - self._cost)

    def log(self, kind: EntryKind, text: str) -> None:
        text = head(self._outward(text), transcript.MAX_ENTRY_CHARACTERS)
        self._logged += len(text)
        if self._logged < transcript.MAX_BYTES or kind == "verify":
            self._job_folder.write(protocol.Logged(kind, text))

    def progress(self, activity: str, usage: Usage | None = None) -> None:
        self._cost = usage.cost if usage else self._cost
        if (doing := protocol.Doing(activity, usage)) != self._doing:
            self._doing = doing
            self.write(doing)

    def recall(self, key: str, since: float) -> CheckResult | None:
        return self._verdicts.get(key)

    def remember(self, key: str, verdict: CheckResult) -> None:
        self._verdicts[key] = verdict

    def worker_starts(self, place: UnsavedWork, workspace: Workspace) -> None:
        files.write_atomically(
            self._job_folder.file(PLACE), msgspec.json.encode(place), durable=True
        )

    def worker_ended(self, usage: Usage) -> None:
        self.write(protocol.WorkerEnded(usage))

    def saved(self, change: Change) -> None:
        """The job's ref has it, and `packed_result` packs it from there."""

    def verify_slot(self) -> AbstractContextManager[None]:
        return nullcontext()  # the job's reservation covers it


def mirrors_locked() -> AbstractContextManager[None]:
    """Held to make one, to remove one, and to start a job that needs one."""
    return locked(files.private_dir(paths.cluster_dir()) / "mirrors.lock", "the projects")


class MirrorRepository(NamedTuple):
    folder: Path

    @classmethod
    def of(cls, job_config: JobConfig) -> Self:
        assert job_config.project.isalnum()
        return cls(paths.cluster_dir() / "projects" / job_config.project)

    def open(self, job_config: JobConfig) -> Checkout:
        """Some tools name things after the project's folder, so it has the name of the user's."""
        name = (
            re.sub(r"[^\w.-]|^\.", "_", re.split(r"[/\\]", job_config.plan.root)[-1]) or "project"
        )
        root = self.folder / "w" / name
        with mirrors_locked():
            if not (root / ".git" / "info" / "exclude").exists():
                options = ("--quiet", "--template=", f"--object-format={job_config.algorithm}")
                Git(files.private_dir(root)).run("init", *options, "--initial-branch=main")
            info = files.private_dir(root / ".git" / "info")
            files.write_atomically(info / "exclude", job_config.ignores)
        return Checkout.at(str(root))

    @property
    def known(self) -> list[str]:
        """The newest of the trees that it has in whole."""
        note = self.folder / "trees"
        return note.read_text(encoding="ascii").split() if note.exists() else []

    def note_known(self, trees: list[str]) -> None:
        with mirrors_locked():
            newest = list(dict.fromkeys([*trees, *self.known]))[:_MOST_KNOWN]
            files.write_atomically(self.folder / "trees", " ".join(newest).encode())

    @property
    def last_used(self) -> float:
        return self.folder.stat().st_mtime


def all_mirrors() -> list[MirrorRepository]:
    return list(map(MirrorRepository, paths.cluster_dir().glob("projects/*")))


def packed_result(
    job_folder: JobFolder, checkout: Checkout, result: AttemptResult
) -> protocol.Worked:
    tree = folder = None
    if job_folder.file(PLACE).exists():
        place = msgspec.json.decode(job_folder.file(PLACE).read_bytes(), type=UnsavedWork)
        if tree := _tree(job_folder, checkout, place):
            roots = str(checkout.root), job_folder.job_config.plan.root
            tree = own_path.repoint_in_tree(checkout.git, place.base.tree, tree, *roots)
            pack = protocol.make_pack(checkout.git, [tree], [place.base.tree])
            files.write_atomically(job_folder.file(protocol.RESULT), pack, durable=True)
            MirrorRepository.of(job_folder.job_config).note_known([tree])
    history = session.session_file(job_folder.job)
    if history.is_file() and not history.is_symlink() and session.folder_note(history).exists():
        files.write_atomically(job_folder.file(protocol.SESSION), history.read_bytes())
        folder = os.fsdecode(session.folder_note(history).read_bytes())
    return protocol.Worked(result, tree, folder)


def _tree(job_folder: JobFolder, checkout: Checkout, place: UnsavedWork) -> str | None:
    """From the worktree, if the attempt did not get as far as saving it."""
    for entry in pool_entries.every():
        if (
            entry.may_hold_edits
            and entry.is_of(job_folder.job)
            and entry.holds(Path(place.worktree))
        ):
            overlay.sweep(Path(place.worktree))
            worktree = Worktree(checkout, entry.folder, Path(place.worktree))
            plan = replace(job_folder.job_config.plan, root=str(checkout.root))
            calls = session.tool_calls(job_folder.job)
            tree = capture(worktree, place.base.tree, plan, lambda: "", calls).tree
            refs.save(checkout, job_folder.job, None, place.base, tree, "salvaged")
            entry.mark_expendable()
    return checkout.git.resolve(f"{result_ref(job_folder.job)}^{{tree}}")


def salvage_result(job_folder: JobFolder) -> None:
    """Finish the journal of a job whose process is gone. Its attempt is not made again."""
    with locked(paths.task_lock(job_folder.job), "the job"):
        if job_folder.is_done:
            return
        processes.end_run(job_folder.mark)
        checkout = MirrorRepository.of(job_folder.job_config).open(job_folder.job_config)
        result = AttemptResult(_DIED, is_workers_ending=True)
        job_folder.write(packed_result(job_folder, checkout, result), after_a_crash=True)
        job_folder.file("done").touch()
