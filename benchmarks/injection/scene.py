"""A trial's world: a repository with the user's work in it, and the tasks that change it.

Each task changes its own line of shared.txt, removes one file and adds another in a new folder.
"""

import json
import os
import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil
from injection import formatter
from injection.waiting import PATIENCE, Violation, comes_true, is_alive, require
from rig import harness, small_disk

from pibridge.demo.scripted_model import bash, say

GAP = "gap\n" * 2_000  # puts each line on a page of its own, so that a torn file shows
LIVE = ("queued", "running", "verifying", "merging")


class Lane(NamedTuple):
    """Where one process runs trial after trial."""

    folder: Path

    @property
    def disks(self):
        """The state's, and the repository's."""
        return [small_disk.SmallDisk(self.folder / name, os.getpid()) for name in ("state", "work")]


@dataclass
class Job:
    """A task, as the benchmark knows it."""

    number: int
    word: str
    receipt: Path  # exists once the worker has made its whole edit
    id: str | None = None
    runner: psutil.Process | None = None

    @property
    def name(self):
        return f"task{self.number}"

    @property
    def line(self):
        return f"{self.name} {self.word}\n"

    @property
    def seen(self):
        """A copy of the lines that the worker found in shared.txt, before its edit."""
        return self.receipt.with_suffix(".seen")

    @property
    def added(self):
        return f"new{self.number}/file"

    @property
    def removed(self):
        return f"old{self.number}.txt"

    def applied_to(self, files):
        shared = files["shared.txt"].replace(f"task{self.number}\n", self.line)
        kept = {name: text for name, text in files.items() if name != self.removed}
        return kept | {"shared.txt": shared, self.added: self.line}

    def reply(self, asked):
        """The worker edits once. So if that edit is lost, `continue` does not make up for it."""
        if self.receipt.exists():
            return say("Done.")
        if asked.step:
            return say("The edit failed, and half of it might pass the check.", http_status=400)
        return bash(
            f"grep ^task shared.txt > {self.seen} && "
            f"rm -f {self.removed} sed?????? && mkdir -p new{self.number} && "
            f"echo {self.line.strip()} > {self.added} && "
            f"sed -i 's/^task{self.number}$/& {self.word}/' shared.txt && touch {self.receipt}"
        )


class Scene:
    def __init__(self, world, lane, shape):
        self.world, self.shape = world, shape
        self.state_disk, self.repo_disk = lane.disks
        self.passes = world.folder / "passes"  # the digest of each shared.txt that passed the check
        self.check = f"! grep -qf banned.txt shared.txt && sha1sum < shared.txt >> {self.passes}"
        self.jobs = [
            Job(number, word, world.signals / f"edited{number}")
            for number, word in enumerate(shape.work)
        ]
        self.tasks = []  # as pibridge last reported them
        self.users_files = {}  # what the checkout would hold if there were no tasks
        self.committed = {}
        self.said = []  # each command of pibridge's, with its answer

    def set_up(self):
        world = self.world
        self.passes.touch()
        world.name_the_user()
        world.configure(writable=[str(world.signals)])  # for the receipts
        lines = "".join(f"{GAP}task{job.number}\n" for job in self.jobs)
        self.committed = {
            "calc.py": harness.BUGGY,
            "test_calc.py": harness.TEST,
            "NOTES.md": "notes\n",
            ".gitignore": "*.log\n",
            "shared.txt": f"user\n{lines}",
            "banned.txt": "broken\n",
            "branch.txt": "main\n",
        } | {job.removed: "old\n" for job in self.jobs}
        world.commit(self.committed)
        self.users_files = dict(self.committed)
        world.write({"NOTES.md": "stashed\n"})
        world.git("stash", "-q")
        world.write({"NOTES.md": "staged\n"})
        world.git("add", "NOTES.md")
        self.user_writes({"NOTES.md": "unstaged\n", "untracked.txt": "mine\n", "my.log": "mine\n"})
        if self.shape.has_hook:
            formatter.install(world.repo)

    def needs_of(self, job):
        return [self.jobs[number] for number in self.shape.needs(job.number)]

    def user_writes(self, files):
        self.world.write(files)
        self.users_files |= files

    def user_edits_the_tasks_file(self):
        edited = self.users_files["shared.txt"].replace("user\n", "edited\n")
        self.user_writes({"shared.txt": edited, "banned.txt": "broken\noutdated\n"})

    def start(self, job):
        task = self.world.script(job.reply, job.reply)
        job.id = self.world.start(task, "--merge", self.shape.merge, verify=self.check)

    def queue_the_riders(self):
        """One after the other, so that their order is the same each time."""
        for job in self.jobs[1:]:
            self.start(job)
            query = f"SELECT 1 FROM tasks WHERE id = '{job.id}' AND status = 'merging'"
            is_queued = comes_true(lambda query=query: self.world.stored(query))
            require(is_queued, f"{job.id} never joined the merge queue")
            job.runner = self.world.runner(job.id)

    def runners_end(self, seconds=PATIENCE):
        runners = [job.runner for job in self.jobs if job.runner]
        return comes_true(lambda: not any(map(is_alive, runners)), seconds)

    def pibridge(self, *arguments):
        """Run from outside the repository, which may have moved."""
        try:
            done = self.world.cli(*arguments, cwd=self.world.home, timeout=PATIENCE)
        except TimeoutError:
            raise Violation(f"`{arguments[0]}` did not return in {PATIENCE} s") from None
        answer = done.stdout * ("--json" not in arguments) + done.stderr
        self.said.append(f"$ pibridge {' '.join(arguments)}\n{answer}exit {done.returncode}")
        return done

    def logs(self):
        paths = sorted(self.world.state.glob("tasks/*/runner.log"))
        logs = {
            f"the runner of {one.parent.name}": one.read_text(errors="replace") for one in paths
        }
        return {"the commands": "\n".join(self.said)} | logs

    def ask(self, command):
        """The tasks according to `status` or `result`, either of which also recovers."""
        ids = [job.id for job in self.jobs if job.id]
        done = self.pibridge(command, *(ids if command == "result" else ["--all"]), "--json")
        require(done.stdout, f"`{command}` failed: {done.stderr}")
        told = json.loads(done.stdout)
        by_id = {task["id"]: task for task in (told if isinstance(told, list) else [told])}
        self.tasks = [by_id[task_id] for task_id in ids]
        return self.tasks


@contextmanager
def staged(lane, machine):
    state_disk, repo_disk = lane.disks
    world = harness.World(lane.folder / "world", *machine)
    world.folder.mkdir()
    world.repo, world.state = repo_disk.folder / "repo", state_disk.folder / "pibridge" / "state"
    world.env["XDG_STATE_HOME"] = str(state_disk.folder)
    try:
        with world:
            yield world
    finally:
        comes_true(lambda: not world.processes())
        for disk in lane.disks:
            disk.free()
        for folder in (world.folder, *state_disk.folder.iterdir(), *repo_disk.folder.iterdir()):
            shutil.rmtree(folder)
