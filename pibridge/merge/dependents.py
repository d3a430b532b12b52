"""Which tasks build on one that is to be undone: by their lines, their checks, or a suite.

Only a task that was merged after it can. A test that the undone task itself had made pass is
expected to fail again, whoever's command runs it.
"""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import chain

from pibridge.errors import Refused, SetupError, Stalled
from pibridge.git import trees
from pibridge.git.checkout import Checkout
from pibridge.git.snapshot import snapshot
from pibridge.merge import hook_edits, merged_changes
from pibridge.merge.context import MergeContext, checkout_locked
from pibridge.merge.fewest import fewest
from pibridge.merge.merged_changes import MergedStep, Trace
from pibridge.model.request import Check
from pibridge.model.results import CheckResult
from pibridge.model.run import UndoJob
from pibridge.model.task import Task
from pibridge.report.formatting import count
from pibridge.store import merge_log
from pibridge.store.lifecycle import TaskLifecycle
from pibridge.store.run_context import RunContext
from pibridge.store.tasks import Groups, Store
from pibridge.system.text import listing, one_line, storable
from pibridge.verify import check_results, comparison

_Run = Callable[[str, Check], CheckResult]


class _Overlap(Refused):
    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__(
            f"Later edits overlap its changes in {listing(paths)}. "
            "Take those back first, or revert it by hand."
        )
        self.paths = set(map(storable, paths))


class _Needed(Refused):
    """Other tasks would have to be undone too."""


def require_unharmed(
    run_context: RunContext,
    checkout: Checkout,
    job: UndoJob,
    steps: Sequence[MergedStep],
    context: Callable[[], MergeContext],
) -> tuple[str, ...]:
    """Refuses if a task that stays cannot do without `steps`. Returns notes for the report."""
    if job.objection is not None:
        if job.objection:
            raise Refused(job.objection)
        return ()
    store, task, is_whole = run_context.store, run_context.task, not job.paths
    members = Groups(store).members(task.group) if task.run.grouped and is_whole else []
    if len(members := [one for one in members if _is_leaving(one, ())]) < 2:
        return _Dependents(run_context, checkout, [task], steps, job).check(context)

    def tell_members(objection: str) -> None:
        with store.transaction():
            for one in (one for one in members if one.id != task.id):
                TaskLifecycle(store, one).undo_checked(objection)

    of_all = [
        step for some in merged_changes.steps(checkout.git, members).values() for step in some
    ]
    try:
        notes = _Dependents(run_context, checkout, members, of_all, job).check(context)
    except _Needed as error:
        tell_members(str(error))
        raise
    except _Overlap:  # with the user's own edits, so some member will stay
        return _Dependents(run_context, checkout, [task], steps, job).check(context)
    tell_members("")
    return notes


def without_steps(store: Store, checkout: Checkout, now: str, steps: Sequence[MergedStep]) -> str:
    """The tree with these merges taken back, the newest first."""
    git, tree = checkout.git, now
    merges = functools.cache(lambda: store.merges_into(str(checkout.root)))
    written = [step for step in steps if step.deltas and not step.was_there]
    for step in sorted(written, key=lambda step: -step.number):
        reverted = trees.merge(git, step.result(git), tree, step.before)
        if reverted.conflicts:  # as they also do where the user has taken all its rounds out
            own = {step.task: [one for one in steps if one.task == step.task]}
            found = merged_changes.traces_in(git, trees.entries(git, now), own)[step.task]
            rest = step.without(merged_changes.paths_with(Trace.GONE, found)).result(git)
            reverted = hook_edits.merged_despite_hooks(git, (rest, step.before), tree, merges)
        if reverted.conflicts:
            raise _Overlap(reverted.conflicts)
        tree = reverted.tree
    return tree


class _Dependents:
    def __init__(
        self,
        run_context: RunContext,
        checkout: Checkout,
        undone: Sequence[Task],
        steps: Sequence[MergedStep],
        job: UndoJob,
    ) -> None:
        """`steps` are those of `undone` that are to be taken back."""
        self._run_context, self._checkout, self._own_steps = run_context, checkout, steps
        self._task, self._undone, self._along = run_context.task, undone, job.along
        self._is_whole = not job.paths
        later = merge_log.merges(checkout, after=min(task.merges.first for task in undone))
        stored = run_context.store.get_all({one.task for one in later})
        leaving = {self._task.id, *(task.id for task in stored if _is_leaving(task, job.along))}
        self._later = {task.id: task for task in stored if task.id not in leaving}
        self._checks: dict[str, set[Check]] = {}  # by task, which may be another PIBRIDGE_HOME's
        for one in (one for one in later if one.task not in leaving):
            self._checks.setdefault(one.task, set()).update(filter(None, [one.check, one.holdout]))
        suites = (task.plan.suite for task in (*undone, *self._later.values()))
        self._suites = list(dict.fromkeys(filter(None, suites)))
        if not self._is_whole:
            self._checks[self._task.id] = set(self._task.checks)

    def check(self, context: Callable[[], MergeContext]) -> tuple[str, ...]:
        if not self._checks:
            return ()
        with checkout_locked(self._run_context, self._checkout):
            self._now = snapshot(self._checkout).tree
        self._going: list[str] = []  # those that would have to be undone as well
        self._why = ""
        merging = context()
        with (
            self._run_context.verify_slot(merging.max_verify),
            merging.verifier_for(self._now, self._task.plan.branch) as verifier,
        ):
            run = functools.partial(verifier.run, occasion="for an undo", is_suite=True)
            try:
                notes = self._gather(functools.cache(run))
            except Stalled:
                raise
            except SetupError as error:  # which the undo may be meant to mend
                notes = (f"What stays could not be checked. {one_line(str(error), 300)}",)
        if self._going:
            raise self._refusal()
        return notes

    def _gather(self, run: _Run) -> tuple[str, ...]:
        while more := self._overlapping() or self._broken(run) or self._in_suites(run):
            self._going += more
        if self._going:
            return ()
        tree, checks = self._tree(()), {*self._suites, *chain(*self._checks.values())}
        if not (failing := {c for c in checks if not check_results.is_clean_pass(run(tree, c))}):
            return (f"What stays passes {count(len(checks), 'check')}.",) * bool(checks)
        store = self._run_context.store
        for task in self._later.values():
            if not failing.isdisjoint([*task.checks, task.plan.suite]):
                TaskLifecycle(store, task).no_longer_passes()
        names = listing(sorted(f"`{_shown(check)}`" for check in failing), 3)
        return (f"Without it, these fail: {names}. No task that stays is the cause.",)

    def _overlapping(self) -> list[str]:
        try:
            self._tree(())
        except _Overlap as overlap:
            near = [t.id for t in self._staying() if t.result and overlap.paths & t.result.paths]
            if not (found := fewest(near, self._comes_out)):
                if self._going:
                    raise self._refusal() from None
                raise
            self._why = self._why or f"lines in {listing(sorted(overlap.paths), 3)} overlap"
            return found
        return []

    def _broken(self, run: _Run) -> list[str]:
        tree = self._tree(())
        staying = ((key, checks) for key, checks in self._checks.items() if key not in self._going)
        broken = {key: c for key, checks in staying for c in checks if self._is_worse(run, c, tree)}
        if own := broken.get(self._task.id):
            raise Refused(f"What stays of it would fail `{_shown(own)}`. Undo all of it instead.")
        for check in broken.values():
            self._why = self._why or f"`{_shown(check)}` would fail"
        return list(broken)

    def _in_suites(self, run: _Run) -> list[str]:
        if not (failing := self._worse_suite(run, ())):
            return []

        def mends(more: Sequence[str]) -> bool:
            return self._comes_out(more) and not self._worse_suite(run, more)

        found = fewest([task.id for task in self._staying()], mends) or []
        self._why = self._why or f"`{_shown(failing)}` would be worse"
        return found

    def _worse_suite(self, run: _Run, more: Sequence[str]) -> Check | None:
        worse = (s for s in self._suites if self._is_worse(run, s, self._tree(more), more))
        return next(worse, None)

    def _is_worse(self, run: _Run, check: Check, tree: str, more: Sequence[str] = ()) -> bool:
        if check_results.is_clean_pass(without := run(tree, check)):
            return False
        before = run(self._now, check)
        if not (lost := _lost(before, without)):
            more_fail = comparison.newly_failing([before.tests], [without.tests])
            return bool(more_fail) or (before.passed and not without.passed)
        for step in [*(self._own_steps if self._is_whole else ()), *self._steps_of(more)]:
            if lost:
                lost -= _lost(run(step.after, check), run(step.before, check))
        return bool(lost)

    def _staying(self) -> list[Task]:
        """The newest first, in which order they come out."""
        staying = (task for task in self._later.values() if task.id not in self._going)
        return sorted(staying, key=lambda task: -task.merges.first)

    def _steps_of(self, more: Sequence[str]) -> list[MergedStep]:
        tasks = [self._later[key] for key in (*self._going, *more) if key in self._later]
        return [
            s for steps in merged_changes.steps(self._checkout.git, tasks).values() for s in steps
        ]

    def _tree(self, more: Sequence[str]) -> str:
        """The checkout without the task, those that go with it, and some `more`."""
        steps = [*self._own_steps, *self._steps_of(more)]
        return without_steps(self._run_context.store, self._checkout, self._now, steps)

    def _comes_out(self, more: Sequence[str]) -> bool:
        try:
            self._tree(more)
        except _Overlap:
            return False
        return True

    def _refusal(self) -> Refused:
        name = self._task.group if self._undone[1:] and self._task.group else self._task.id
        ids = " ".join([*self._going, *[name] * self._is_whole, *self._along])
        who = f"{listing(self._going)} {'build' if self._going[1:] else 'builds'}"
        remedy = "To undo them together" if self._is_whole else "Undo that first"
        return _Needed(f"{who} on it: {self._why}. {remedy}:\npibridge undo {ids}")


def _lost(before: CheckResult, after: CheckResult) -> Counter[str]:
    """The tests that fail now, or no longer run, as after an error in an import."""
    old, new = before.tests, after.tests
    failing = Counter([*new.failed, *new.errors]) - Counter([*old.failed, *old.errors])
    return failing | (Counter(() if new.unnamed_passes else old.passed) - Counter(new.passed))


def _is_leaving(task: Task, along: Collection[str]) -> bool:
    """The members of a group all have their job at once, and wait for their turn."""
    is_next = task.live and isinstance(task.run.job, UndoJob) and not task.run.job.paths
    return is_next or task.id in along or task.group in along


def _shown(check: Check) -> str:
    return one_line(check.command, 100)
