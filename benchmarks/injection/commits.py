"""Trials of `pibridge commit`. The tasks are merged already, and the held runner commits them."""

import os

from injection.commit_oracle import CommitOracle
from injection.scene import Scene
from injection.trial import Trial
from injection.waiting import PATIENCE, comes_true, require


class CommitScene(Scene):
    command = None  # the `commit` that was started, for as long as the user waits for it

    def set_up(self):
        """With the user's edit in the checkout, no tree of a commit has been verified before."""
        super().set_up()
        self.user_edits_the_tasks_file()
        with self.world.with_stand_ins():
            for job in self.jobs:
                task = self.world.exec(self.world.script(job.reply, job.reply), verify=self.check)
                require(task["status"] == "merged", f"{job.name} did not merge: {task['reason']}")
                job.id = task["id"]
        require(comes_true(lambda: not self.world.processes()), "a task's runner has not left")

    @property
    def commit_words(self):
        branch = ["--branch", self.shape.branch] if self.shape.branch else []
        return "commit", *(job.id for job in self.jobs), *branch

    def start_to_commit(self):
        with open(self._answer, "w") as answer, open(os.devnull) as nothing:
            streams = {"stdin": nothing, "stdout": answer, "stderr": answer}
            self.command = self.world.spawn(*self.commit_words, cwd=self.world.home, **streams)

    def close_the_terminal(self):
        """The runner goes on. It must have its task by then, or it would leave at once."""
        live = "SELECT 1 FROM tasks WHERE ended_at IS NULL"
        require(comes_true(lambda: self.world.stored(live)), "`commit` started no run")
        self.command.kill()
        self.command.wait(PATIENCE)
        self.command = None

    def runners_end(self, seconds=PATIENCE):
        def are_gone():
            has_returned = not self.command or self.command.poll() is not None
            return has_returned and Scene.runners_end(self, 0)

        return comes_true(are_gone, seconds)

    def answer(self):
        return self._answer.read_text(errors="replace") if self._answer.exists() else ""

    def logs(self):
        return {"the first `commit`": self.answer()} | super().logs()

    @property
    def _answer(self):
        return self.world.folder / "answer"


class CommitTrial(Trial):
    scene_type, oracle_type = CommitScene, CommitOracle

    def has_written(self):
        self.scene.ask("result")
        return self.oracle.is_committed()

    def wrote_a_batch(self):
        return False

    def _set_up(self):
        self.scene.set_up()
        # Git refuses to switch between branches that differ in a file with staged lines.
        if self.plan.kind != "branch-switch" and self.plan.choice("stages", [False, True]):
            edited = self.scene.committed["shared.txt"].replace("user\n", "edited\n")
            blob = self.scene.world.git("hash-object", "-w", "--stdin", input=edited)
            self.scene.world.git("update-index", "--cacheinfo", f"100644,{blob},shared.txt")

    def _start(self):
        self.scene.start_to_commit()
        _, self.head.runner = self.tether.next_runner()
        # A command that waits recovers at once, and so before the user could do anything.
        if self.plan.kind == "kill-unlock" or self.plan.choice("leaves", [False, True]):
            self.scene.close_the_terminal()
        self.tether.attach(self.plan.target)

    def _user_edits(self):
        """They have, before the tasks ran."""

    def _ending(self):
        return "committed" if self.oracle.is_committed() else "uncommitted"

    def _judge_the_endings(self, excused):
        command, said = self.scene.command, self.scene.answer()
        require("Traceback" not in said and "A bug in" not in said, f"`commit` crashed: {said}")
        if self.oracle.is_committed():
            require("Not committed" not in said, f"the commits are there, but it said: {said}")
        else:
            require(excused(self.head), f"the tasks should be committed: {said}")
            require(not command or command.returncode, "`commit` exited 0, and made no commit")

    def _finish_the_rest(self):
        """`commit` again must make the commits that are missing, and never a second set."""
        scene, oracle = self.scene, self.oracle
        if oracle.is_committed():
            if scene.shape.branch or oracle.cleaned or self.plan.choice("again", [False, True]):
                return
        elif oracle.cleaned and not scene.shape.branch:  # as the refusal says
            for job in (job for job in scene.jobs if job.added in oracle.cleaned):
                done = scene.pibridge("merge", job.id)
                require(done.returncode == 0, f"`merge` did not bring {job.id} back: {done.stderr}")
            oracle.cleaned = set()
        done = scene.pibridge(*scene.commit_words)
        require(done.returncode == 0, f"`commit` again failed: {done.stdout}{done.stderr}")
        require(oracle.is_committed(), "`commit` again made no commit")
        scene.ask("result")
        self._judge_once_more()
