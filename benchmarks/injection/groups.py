"""Trials of a group or a plan. The held runner is the group's own, or one of a member's."""

import json
import re
from collections import Counter
from dataclasses import dataclass

import psutil
from injection import kinds
from injection.plans import THE_GROUP
from injection.scene import Scene
from injection.shapes import GROUP, LEADER, SCHEDULER, WORKER
from injection.trial import Trial
from injection.waiting import PATIENCE, comes_true, is_alive, require

from pibridge.model.run import RUNNER


@dataclass
class Group:
    id: str | None = None
    runner: psutil.Process | None = None


class GroupScene(Scene):
    def __init__(self, *given):
        super().__init__(*given)
        self.group, self._runners = Group(), []

    def start_all(self):
        start = self._start_each if self.shape.way == GROUP else self._start_plan
        members = {task["item"]: task for task in start()}
        for job in self.jobs:
            job.id, self.group.id = members[job.name]["id"], members[job.name]["group"]

    def runners_end(self, seconds=PATIENCE):
        """Runners come and go. A search of all processes is costly, and so is made seldom."""

        def are_gone():
            if not any(map(is_alive, self._runners)):
                self._runners = self.world.processes(RUNNER)
            return not self._runners

        return comes_true(are_gone, seconds)

    def _start_each(self):
        jobs = {job.name: job for job in self.jobs}

        def reply(asked):
            return jobs[re.search(r"Item <(\w+)>", asked.texts("user")[0])[1]].reply(asked)

        template = f"Item <{{}}>. {self.world.script(reply, reply)}"
        each = [f"--each={name}" for name in jobs]
        return self.world.exec(template, *each, "--async", verify=self.check)

    def _start_plan(self):
        members = [
            {
                "name": job.name,
                "task": self.world.script(job.reply, job.reply),
                "after": [one.name for one in self.needs_of(job)],
            }
            for job in self.jobs
        ]
        return self.world.exec(
            "", "--plan=-", "--async", verify=self.check, input=json.dumps(members)
        )


class GroupTrial(Trial):
    scene_type = GroupScene

    @property
    def victim(self):
        return self.scene.group if self.plan.victim == THE_GROUP else self.head

    def is_victim(self, job):
        """A member that has no runner of its own depends on the group's."""
        return self.victim in (job, self.scene.group)

    def _start(self):
        scene, held, started = self.scene, self.plan.shape.held, Counter()
        scene.start_all()
        wanted = {
            SCHEDULER: (scene.group.id, 1),
            WORKER: (self.head.id, 1),
            LEADER: (self.head.id, 2),
        }[held]
        while True:
            name, runner = self.tether.next_runner()
            started[name] += 1
            if name == scene.group.id:
                scene.group.runner = runner
            if (name, started[name]) == wanted:
                break
            self.tether.dismiss()
        if held != SCHEDULER:
            self.head.runner = runner
        self.tether.attach(self.plan.target)

    def _ending(self):
        """If the group's runner was struck, that of its first member that did not end as usual."""
        if self.victim is self.head:
            return super()._ending()
        unusual = [self.scene.tasks[job.number]["status"] for job in self._unfinished()]
        return [*unusual, super()._ending()][0]

    def _judge_the_endings(self, excused):
        def or_blocked(job):
            needs = (self.scene.tasks[one.number] for one in self.scene.needs_of(job))
            return (*excused(job), *["blocked"] * any(t["status"] != "merged" for t in needs))

        super()._judge_the_endings(or_blocked)
        if excused is kinds.harmless and self.plan.shape.way == GROUP:
            is_led = self.plan.shape.held == LEADER
            require(not is_led or self.wrote_a_batch(), "the members did not merge as a batch")

    def _finish(self, job):
        """By the group's id, or by the member's. Those that it has blocked go on by themselves."""
        scene = self.scene
        # By its own id, `continue` would mean to do without the broken member that it needs.
        must_wait = self._without_a_fault(job) == "blocked"
        if must_wait or self.plan.choice("by the group's id", [False, True]):
            has_passed = scene.tasks[job.number]["status"] == "blocked" and job.receipt.exists()
            command = (
                ("merge", scene.group.id) if has_passed else ("continue", scene.group.id, "Go on")
            )
        else:
            command = self._command_to_finish(job)
        self._finish_with(command, job)
