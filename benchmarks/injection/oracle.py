"""What must hold, judged from outside: by the checkout, by git, and by what pibridge reports."""

import hashlib
import itertools
import os
import re
from contextlib import suppress
from pathlib import Path

from injection.formatter import tidied
from injection.scene import LIVE
from injection.waiting import Violation, comes_true, require

MAIN = "refs/heads/main"


def files_in(folder):
    """Runners may be writing meanwhile."""
    files = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(parent, name) for name in names):
            with suppress(FileNotFoundError):
                files[str(path.relative_to(folder))] = path.read_text(errors="replace")
    return files


def with_work_of(jobs, files):
    for job in jobs:
        files = job.applied_to(files)
    return files


def differences(found, expected):
    def how(name):
        return "missing" if name not in found else "differs" if name in expected else "is there"

    names = sorted(name for name in {*found, *expected} if found.get(name) != expected.get(name))
    return ", ".join(f"{name} {how(name)}" for name in names)


class Oracle:
    def __init__(self, scene):
        self.scene, self.world = scene, scene.world
        self.git_before, self.refs_before = self._git_state(), self._refs()
        self.index_before = self._index()  # None once only its entries must stay the same
        self.cleaned = set()  # what a merge had just added when the user ran `git clean`

    def no_file_is_torn(self):
        """Holds at any moment: each file is wholly old, or wholly new and verified."""
        found = files_in(self.world.repo)
        good = [job for job in self.scene.jobs if job.word == "good"]
        states = [
            self._with(some, self.scene.users_files)
            for size in range(len(good) + 1)
            for some in itertools.combinations(good, size)
        ]
        for name in sorted({*found, *states[0]}):
            is_whole = any(found.get(name) == state.get(name) for state in states)
            require(is_whole, f"{name} is lost, torn or unverified: {found.get(name)!r:.80}")
        self._none_is_early(found["shared.txt"])
        if found["shared.txt"] != self.scene.users_files["shared.txt"]:
            self._passed_the_check(found["shared.txt"], "the checkout's")

    def all_have_ended(self):
        for task in self.scene.tasks:
            require(task["status"] not in LIVE, f"{task['id']} is stuck as {task['status']}")
            require("A bug in pibridge" not in (task["reason"] or ""), "pibridge crashed")

    def checkout_agrees_with_the_statuses(self):
        """After recovery: all of a merged task's change is there, and none of any other's."""
        self.no_file_is_torn()
        pairs = zip(self.scene.jobs, self.scene.tasks, strict=True)
        merged = [job for job, task in pairs if task["status"] == "merged"]
        expected = self._uncleaned(self._with(merged, self.scene.users_files))
        wrong = differences(files_in(self.world.repo), expected)
        require(not wrong, f"the checkout disagrees with the statuses: {wrong}")
        self._git_is_as_it_was(merged if self.scene.shape.merge == "commit" else [])

    def no_revert_is_staged(self):
        """Even before recovery, a branch that has moved must have its index in step."""
        if self._refs()[MAIN] != self.refs_before[MAIN]:
            wrong = differences(self._git_state(), self.git_before)
            require(not wrong, f"main has moved, and the index has not followed: {wrong}")

    def user_stages(self, name):
        self.world.git("add", name)
        self.index_before = None
        self.git_before[f"what is staged in {name}"] = self._staged()[name]

    def edits_can_be_found(self):
        for job, task in zip(self.scene.jobs, self.scene.tasks, strict=True):
            if kept := task.get("kept_in"):
                report = self.scene.pibridge("result", job.id).stdout
                require(kept in report, f"the report of {job.id} does not name {kept}")
            if job.receipt.exists():
                is_found = (
                    self._folder_holds(job, self.world.repo)
                    or (task["ref"] and self._ref_holds(job, task["ref"]))
                    or (kept and self._place_holds(job, Path(kept)))
                )
                require(is_found, f"the worker's edit in {job.id} is nowhere to be found")

    def edits_survive_gc(self):
        self.edits_can_be_found()
        done = self.scene.pibridge("gc")
        require(done.returncode == 0, f"`pibridge gc` failed: {done.stderr}")
        self.scene.ask("result")
        self.edits_can_be_found()

    def nothing_is_left_over(self):
        world = self.world
        if not comes_true(lambda: not world.processes()):
            left = [" ".join(process.cmdline())[:80] for process in world.processes()]
            raise Violation(f"processes are left: {left}")
        require(not (tickets := world.stored("SELECT * FROM tickets")), f"left: {tickets}")
        require(not (world.repo / ".git" / "index.lock").exists(), "index.lock is left")

    def repository_is_sound(self):
        for command in (("fsck", "--no-dangling"), ("gc", "-q")):
            done = self.world.run("git", *command)
            require(done.returncode == 0, f"git {command[0]} fails: {done.stdout}{done.stderr}")

    def _none_is_early(self, shared):
        for job in self.scene.jobs:
            for needed in self.scene.needs_of(job):
                is_early = job.line in shared and needed.line not in shared
                require(not is_early, f"{job.name} was merged before {needed.name}")
                is_early = job.receipt.exists() and needed.line not in job.seen.read_text()
                require(not is_early, f"{job.name} was started before {needed.name} was merged")

    def _uncleaned(self, files):
        return {name: text for name, text in files.items() if name not in self.cleaned}

    def _with(self, jobs, files):
        """The files once these tasks are merged or committed, through the hook if there is one."""
        files = with_work_of(jobs, files)
        return tidied(files) if self.scene.shape.has_hook else files

    def _passed_the_check(self, shared, whose):
        digest = hashlib.sha1(shared.encode()).hexdigest()
        require(digest in self.scene.passes.read_text(), f"no check passed on {whose} shared.txt")

    def _index(self):
        return (self.world.repo / ".git" / "index").read_bytes()

    def _git_state(self):
        """What is staged stays the same even if a task commits, or the user switches branch."""
        state = {name: self.world.read(f".git/{name}") for name in ("HEAD", "config")}
        return state | {f"what is staged in {name}": how for name, how in self._staged().items()}

    def _staged(self):
        """By file. The ids of its blobs are left out: they change as a task commits its lines."""
        patch = self.world.git("diff-index", "--cached", "-U0", "HEAD")
        patch = re.sub(r"(?m)^index \w+\.\.\w+", "", patch)
        _, *parts = re.split(r"(?m)^diff --git a/(\S+) .*", patch)
        return dict(zip(parts[::2], map(str.strip, parts[1::2]), strict=True))

    def _refs(self):
        listed = self.world.git("for-each-ref", "--format=%(refname) %(objectname)")
        refs = dict(line.split() for line in listed.splitlines())
        return {name: commit for name, commit in refs.items() if not name.startswith("refs/pibr")}

    def _git_is_as_it_was(self, committed):
        if committed:
            parents = self.world.git("rev-parse", f"{MAIN}^@")
            require(parents == self.refs_before[MAIN], "main did not get exactly one commit")
            self._is_exactly(MAIN, self._with(committed, self.scene.committed))
        else:
            self._index_is_untouched()
        self._all_else_is_as_it_was(moved=MAIN if committed else None)

    def _is_exactly(self, commit, expected):
        wrong = differences(self._files_of(commit), expected)
        require(not wrong, f"the commit is not exactly the task's change: {wrong}")
        self._passed_the_check(expected["shared.txt"], "the commit's")

    def _index_is_untouched(self):
        require(self.index_before in (None, self._index()), "the user's index was rewritten")

    def _all_else_is_as_it_was(self, moved):
        now, before = self._refs() | self._git_state(), self.refs_before | self.git_before
        for state in (now, before):
            state.pop(moved, None)
        wrong = differences(now, before)
        require(not wrong, f"the user's git state has changed: {wrong}")

    def _files_of(self, commit):
        """Empty if the commit, or any part of it, is gone."""
        found = self.world.run("git", "grep", "--null", "-e", "", commit)
        lines = {}
        for line in found.stdout.splitlines(keepends=True) if not found.stderr else []:
            name, text = line.removeprefix(f"{commit}:").split("\0")
            lines.setdefault(name, []).append(text)
        return {name: "".join(texts) for name, texts in lines.items()}

    def _holds(self, job, files):
        has_line = job.line in files.get("shared.txt", "")
        return has_line and files.get(job.added) == job.line and job.removed not in files

    def _folder_holds(self, job, folder):
        return self._holds(job, files_in(folder))

    def _ref_holds(self, job, ref):
        return self._holds(job, self._files_of(ref))

    def _place_holds(self, job, place):
        if not place.is_file():
            return self._folder_holds(job, place)
        patch = place.read_text()
        parts = (f"--- a/{job.removed}\n+++ /dev/null", f"+++ b/{job.added}", "+++ b/shared.txt")
        return all(part in patch for part in parts) and patch.count(f"\n+{job.line}") == 2
