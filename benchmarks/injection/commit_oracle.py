"""What must hold of `pibridge commit`: there are all of the commits, and exactly those, or none."""

from injection.formatter import tidied
from injection.oracle import MAIN, Oracle, differences, files_in, with_work_of
from injection.waiting import require


class CommitOracle(Oracle):
    @property
    def _target(self):
        return f"refs/heads/{self.scene.shape.branch or 'main'}"

    def is_committed(self):
        return self._refs().get(self._target) != self.refs_before.get(self._target)

    def no_file_is_torn(self):
        found = files_in(self.world.repo)
        before, after = (self._checkout(is_committed) for is_committed in (False, True))
        for name in sorted({*found, *before}):
            is_whole = found.get(name) in (before.get(name), after.get(name))
            is_whole |= name in self.cleaned and name not in found
            require(is_whole, f"{name} is lost, torn or unverified: {found.get(name)!r:.80}")
        self._passed_the_check(found["shared.txt"], "the checkout's")

    def checkout_agrees_with_the_statuses(self):
        scene, is_committed = self.scene, self.is_committed()
        wrong = differences(
            files_in(self.world.repo), self._uncleaned(self._checkout(is_committed))
        )
        require(not wrong, f"the checkout disagrees with the branch: {wrong}")
        commits = self._exact_commits() if is_committed else [None] * len(scene.jobs)
        for task, commit in zip(scene.tasks, commits, strict=True):
            require(task["status"] == "merged", f"{task['id']} is no longer merged")
            told = task["commit"]
            require(told == commit, f"the commit of {task['id']} is {commit}, and not {told}")
        if scene.shape.branch or not is_committed:
            self._index_is_untouched()
        self._all_else_is_as_it_was(moved=self._target)

    def _checkout(self, is_committed):
        shape = self.scene.shape
        files = with_work_of(self.scene.jobs, self.scene.users_files)
        return tidied(files) if is_committed and shape.has_hook and not shape.branch else files

    def _exact_commits(self):
        jobs, start = self.scene.jobs, self.refs_before[MAIN]
        commits = self.world.git("rev-list", "--reverse", f"{start}..{self._target}").split()
        require(len(commits) == len(jobs), f"{len(jobs)} tasks got {len(commits)} commits")
        for job, parent, commit in zip(jobs, [start, *commits], commits, strict=False):
            parents = self.world.git("rev-parse", f"{commit}^@")
            require(parents == parent, f"the commit of {job.id} has other parents")
            self._is_exactly(commit, self._with(jobs[: job.number + 1], self.scene.committed))
        return commits
