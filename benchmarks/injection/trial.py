"""One trial: run to the step, strike, let pibridge recover, judge, and finish what is unmerged."""

from contextlib import suppress

from injection import kinds
from injection.oracle import Oracle
from injection.scene import Scene
from injection.waiting import PATIENCE, require

WITHOUT_A_FAULT = {"good": "merged", "broken": "verify_failed", "outdated": "blocked"}


class Trial:
    def __init__(self, plan, world, lane, tether):
        self.plan, self.tether = plan, tether
        self.scene = Scene(world, lane, plan.shape)
        self.victim = self.scene.jobs[plan.victim]
        self.oracle = self.step = self.ending = None
        self.has_struck = self._is_held = False

    def play(self):
        self.scene.set_up()
        self.oracle = Oracle(self.scene)
        excused = kinds.harmless
        if self._run_to_the_target():
            self.oracle.no_file_is_torn()
            if self.plan.choice("the user saves", [False, False, True]):
                self.scene.user_writes({"NOTES.md": "saved just before the fault\n"})
            with suppress(kinds.Missed):
                excused = kinds.KINDS[self.plan.kind](self)
            self.let_go()
        self._recover()
        self._judge_the_endings(excused)
        self.oracle.nothing_is_left_over()
        self.oracle.edits_survive_gc()
        self._finish_the_unmerged()
        self.oracle.repository_is_sound()

    def let_go(self):
        if self._is_held:
            self._is_held = False
            self.tether.release()

    def fault_is_in_place(self):
        self.has_struck = True
        self.let_go()

    def await_the_runners(self):
        require(self.scene.runners_end(), f"a runner is still there after {PATIENCE} s")
        self.oracle.no_file_is_torn()

    def wrote_a_batch(self):
        """Whether the head put the first rider's file in place."""
        return any(
            " to " in step.detail and step.detail.endswith("/repo/new1/file")
            for step in self.tether.steps()
        )

    def _run_to_the_target(self):
        """The user's edit comes at the head's turn to merge, or before an earlier fault."""
        scene, head = self.scene, self.scene.jobs[0]
        scene.world.configure(**kinds.settings_for(self.plan))
        scene.start(head)
        head.runner = self.tether.attach(self.plan.target, has_riders=len(scene.jobs) > 1)
        why, self.step = self.tether.next_hold()
        if why == "turn":
            scene.queue_the_riders()
        if why and self.plan.shape.user_edits:
            scene.user_edits_the_tasks_file()
        if why == "turn":
            self.tether.release()
            why, self.step = self.tether.next_hold()
        self._is_held = why == "target"
        return self._is_held

    def _recover(self):
        """One command must be enough, whichever of the two it is."""
        self.await_the_runners()
        tasks = self.scene.ask(self.plan.choice("who recovers", ["status", "result"]))
        self.ending = tasks[self.plan.victim]["status"]
        self.oracle.all_have_ended()
        self.oracle.checkout_agrees_with_the_statuses()

    def _judge_the_endings(self, excused):
        for job, task in zip(self.scene.jobs, self.scene.tasks, strict=True):
            allowed = (WITHOUT_A_FAULT[job.word], *excused(job))
            require(task["status"] in allowed, f"{job.id} should be {' or '.join(allowed)}")
        if excused is kinds.harmless and self.scene.jobs[1:]:
            require(self.wrote_a_batch(), "the tasks did not merge as a batch")

    def _finish_the_unmerged(self):
        """Good work must merge now that the fault is over, and bad work must still not."""
        pairs = zip(self.scene.jobs, self.scene.tasks, strict=True)
        unfinished = [job for job, task in pairs if task["status"] != WITHOUT_A_FAULT[job.word]]
        for job in unfinished:
            can_merge = job.receipt.exists() and self.plan.choice("finish", [True, True, False])
            command = ("merge", job.id) if can_merge else ("continue", job.id, "Go on")
            done = self.scene.pibridge(*command)
            status = self.scene.ask("result")[job.number]["status"]
            # `continue` moves outdated work onto the user's edit, where it fails on its own.
            also = ("verify_failed",) if job.word == "outdated" else ()
            said = done.stderr.strip().rpartition("\n")[2]
            is_right = status in (WITHOUT_A_FAULT[job.word], *also)
            require(is_right, f"`{command[0]}` left {job.id} {status}: {said}")
        if unfinished:
            self.oracle.nothing_is_left_over()
            self.oracle.checkout_agrees_with_the_statuses()
            self.oracle.edits_can_be_found()
