"""One trial: run to the step, strike, let pibridge recover, judge, and finish what is unmerged."""

from contextlib import suppress

from injection import kinds
from injection.oracle import Oracle
from injection.scene import Scene
from injection.shapes import TASKS
from injection.waiting import PATIENCE, require

WITHOUT_A_FAULT = {"good": "merged", "broken": "verify_failed", "outdated": "blocked"}


class Trial:
    """Of tasks that are started one by one. `groups` and `commits` have the other ways."""

    scene_type, oracle_type = Scene, Oracle

    def __init__(self, plan, world, lane, tether):
        self.plan, self.tether = plan, tether
        self.scene = self.scene_type(world, lane, plan.shape)
        self.head = self.scene.jobs[plan.shape.head]
        self.oracle = self.step = self.ending = None
        self.has_struck = self._is_held = False

    @property
    def victim(self):
        """Whose runner gets a signal."""
        return self.scene.jobs[self.plan.victim]

    def is_victim(self, job):
        return job is self.victim

    def play(self):
        self._set_up()
        self.oracle = self.oracle_type(self.scene)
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
        self._finish_the_rest()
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

    def has_written(self):
        return self.scene.ask("result")[self.head.number]["status"] == "merged"

    def wrote_a_batch(self):
        """Whether the head put a rider's file in place."""
        files = tuple(f"/repo/{job.added}" for job in self.scene.jobs if job is not self.head)
        return any(
            " to " in step.detail and step.detail.endswith(files) for step in self.tether.steps()
        )

    def _set_up(self):
        self.scene.set_up()

    def _start(self):
        self.scene.start(self.head)
        _, self.head.runner = self.tether.next_runner()
        self.tether.attach(self.plan.target, has_riders=self._has_riders)

    @property
    def _has_riders(self):
        return self.plan.shape.way == TASKS and len(self.scene.jobs) > 1

    def _user_edits(self):
        if self.plan.shape.user_edits:
            self.scene.user_edits_the_tasks_file()

    def _run_to_the_target(self):
        """The user's edit comes at the head's turn to merge, or before an earlier fault."""
        self.scene.world.configure(**kinds.settings_for(self.plan))
        self.tether.open()
        self._start()
        why, self.step = self.tether.next_hold()
        if why == "turn" and self._has_riders:
            self.scene.queue_the_riders()
        if why:
            self._user_edits()
        if why == "turn":
            self.tether.release()
            why, self.step = self.tether.next_hold()
        self._is_held = why == "target"
        return self._is_held

    def _recover(self):
        """One command must be enough, whichever of the two it is."""
        self.await_the_runners()
        self.scene.ask(self.plan.choice("who recovers", ["status", "result"]))
        self.ending = self._ending()
        self.oracle.all_have_ended()
        self.oracle.checkout_agrees_with_the_statuses()

    def _ending(self):
        job = self.victim if self._has_riders else self.head
        return self.scene.tasks[job.number]["status"]

    def _without_a_fault(self, job):
        can_start = all(needed.word == "good" for needed in self.scene.needs_of(job))
        return WITHOUT_A_FAULT[job.word] if can_start else "blocked"

    def _judge_the_endings(self, excused):
        for job, task in zip(self.scene.jobs, self.scene.tasks, strict=True):
            allowed = (self._without_a_fault(job), *excused(job))
            require(task["status"] in allowed, f"{job.id} should be {' or '.join(allowed)}")
        if excused is kinds.harmless and self._has_riders:
            require(self.wrote_a_batch(), "the tasks did not merge as a batch")

    def _unfinished(self):
        pairs = zip(self.scene.jobs, self.scene.tasks, strict=True)
        return [job for job, task in pairs if task["status"] != self._without_a_fault(job)]

    def _finish_the_rest(self):
        """Good work must merge now that the fault is over, and bad work must still not."""
        if unfinished := self._unfinished():
            for job in unfinished:
                if job in self._unfinished():  # one command may finish several
                    self._finish(job)
            self._judge_once_more()

    def _finish(self, job):
        self._finish_with(self._command_to_finish(job), job)

    def _command_to_finish(self, job):
        can_merge = job.receipt.exists() and self.plan.choice("finish", [True, True, False])
        return ("merge", job.id) if can_merge else ("continue", job.id, "Go on")

    def _finish_with(self, command, job):
        done = self.scene.pibridge(*command)
        self.await_the_runners()
        status = self.scene.ask("result")[job.number]["status"]
        # `continue` moves outdated work onto the user's edit, where it fails on its own.
        also = ("verify_failed",) if job.word == "outdated" else ()
        said = done.stderr.strip().rpartition("\n")[2]
        is_right = status in (self._without_a_fault(job), *also)
        require(is_right, f"`{command[0]}` left {job.id} {status}: {said}")

    def _judge_once_more(self):
        self.oracle.nothing_is_left_over()
        self.oracle.checkout_agrees_with_the_statuses()
        self.oracle.edits_can_be_found()
