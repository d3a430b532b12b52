"""Running checks on the trees that the merge queue might land, each at most once."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property

from msgspec.structs import replace

from pibridge.attempt import fault, verdicts
from pibridge.attempt.checker import Checker, key_of, recent
from pibridge.protection.rules import Rules
from pibridge.repo import trees
from pibridge.repo.trees import Blob
from pibridge.runner import batch
from pibridge.runner.batch import Layer
from pibridge.runner.runner import Runner
from pibridge.state.store import Landing
from pibridge.system.text import listing, one_line, storable
from pibridge.task import Base, Check, Outcome, Status, Verdict
from pibridge.workspace.commands import Observer
from pibridge.workspace.conditions import fingerprint
from pibridge.workspace.survey import survey
from pibridge.workspace.workspace import leased


@contextmanager
def trials(runner: Runner) -> Iterator["Trials"]:
    with ExitStack() as stack:
        yield Trials(runner, stack)


def still_passes(runner: Runner) -> bool:
    """Whether the verdict of the task's attempt holds with the checkout's ignored files of now."""
    task = runner.task
    assert task.change and task.check
    conditions = fingerprint(task.plan, runner.conditions(), survey(runner.checkout, task.plan))
    known = recent(runner.store, key_of(conditions, task.change.tree, task.check), task.resumed)
    return bool(known and known.passed)


class Trials:
    def __init__(self, runner: Runner, stack: ExitStack) -> None:
        self._runner, self._stack = runner, stack
        self._git, self._root = runner.checkout.git, runner.task.plan.root
        # A verdict from before a task asked to be merged does not count as verifying it.
        self._fresh_since = runner.task.resumed
        self._now = ""

    def judge(self, stack: list[Layer]) -> Outcome:
        """Whether these tasks may land together."""
        self._now, top = stack[0].before, stack[-1].after
        self._fresh_since = max(layer.task.resumed for layer in stack)
        own = stack[0].task.check
        outcome = Outcome(Status.VERIFIED)
        if own:
            touched = {file.path for layer in stack for file in layer.task.files}
            outcome = verdicts.meaning(self.verdict(top, own), touched)
            if outcome.status is not Status.VERIFIED:
                return outcome
            if shortcut := self._shortcut(stack, own):
                return shortcut
        notes = list(outcome.notes)
        for check, task_id in batch.earlier_checks(own, self._landed_since(stack)).items():
            if (verdict := self.verdict(top, check)).passed:
                failure = self._shortcut(stack, check)
            else:
                reason = f"It breaks the check of {task_id}."
                failure = Outcome(Status.VERIFY_FAILED, reason, verdict)
            if failure and self.verdict(self._now, check).passed:
                return failure
            if failure:
                notes.append(
                    f"`{one_line(check.command, 80)}`, the check of {task_id}, fails without "
                    "this task too, so it was not held against it."
                )
        return replace(outcome, notes=tuple(notes))

    def blame(self, layer: Layer, failure: Outcome) -> Outcome:
        """Whose fault it is that one task fails once merged: its own, another's, or the user's."""
        task, verdict = layer.task, failure.verdict
        assert task.change
        if failure.status is not Status.VERIFY_FAILED or not verdict or verdict.passed:
            return failure
        if verdict.check == task.check and (alone := self._failure_alone(layer, failure)):
            return alone
        base = task.change.base
        if base.origin and self._breaks(base.tree, task.change.tree, verdict.check):
            return replace(failure, status=Status.CONFLICT)
        if landed := self._landed_since([layer]):
            without_user = self._without_users_edits(layer, landed)
            if not self.verdict(without_user, verdict.check).passed:
                others = listing(dict.fromkeys(one.task for one in landed), 5)
                reason = (
                    f"It passes alone, and fails together with what was merged since: {others}."
                )
                return Outcome(Status.CONFLICT, reason, verdict)
        reason = "It passes alone, and fails with the edits made in the checkout since it started."
        return Outcome(Status.BLOCKED, reason, verdict)

    def verdict(self, tree: str, check: Check, occasion: str = "in the merge queue") -> Verdict:
        return self._checker.verdict(tree, check, occasion, self._fresh_since)

    def _failure_alone(self, layer: Layer, failure: Outcome) -> Outcome | None:
        """The outcome, if the task fails its check without anyone else's changes too."""
        task = layer.task
        assert task.change and task.check and failure.verdict
        run = self._checker.run(task.change.tree, task.check, "on its own, again")
        if run.verdict.passed:
            return None
        if excuse := fault.of_the_environment(self._checker, run):
            return excuse
        if task.run.job != "work":
            return failure
        reason = (
            "It passed a moment ago, and now fails with no file changed. The check is flaky, or "
            "something that it needs, such as an ignored file, has changed or gone."
        )
        return Outcome(Status.BLOCKED, reason, run.verdict)

    @cached_property
    def _checker(self) -> Checker:
        """Its base is the checkout as it is now."""
        runner = self._runner
        base = Base(self._git.commit(self._now, runner.checkout.head(), "pibridge base"), self._now)
        plan = replace(runner.task.plan, check=runner.task.check)
        observer = Observer(runner.check, runner.progress)
        lease = leased(runner.checkout, plan, base, runner.conditions(), observer)
        return Checker(self._stack.enter_context(lease), runner.store, runner.log)

    def _shortcut(self, stack: Sequence[Layer], check: Check) -> Outcome | None:
        """The outcome, if the batch passes only with its edits to protected files."""
        put_back: dict[str, Blob | None] = {}
        for task, before, after in reversed(stack):  # so that the oldest version wins
            if not task.may_edit_tests:
                plan = replace(task.plan, check=check)
                put_back |= Rules(self._git, before, plan).examine(after).put_back
        if not put_back:
            return None
        top = stack[-1].after
        restored = trees.edited(self._git, top, put_back)
        if (without := self.verdict(restored, check, "with protected files put back")).passed:
            return None
        paths = [storable(path) for path in put_back]
        return verdicts.needs_its_own_tests(self.verdict(top, check), paths, without)

    def _breaks(self, before: str, after: str, check: Check) -> bool:
        return not self.verdict(after, check).passed and self.verdict(before, check).passed

    def _landed_since(self, stack: Sequence[Layer]) -> list[Landing]:
        oldest = min(layer.task.change.base.first.landing for layer in stack if layer.task.change)
        return self._runner.store.landings_since(self._root, oldest)

    def _without_users_edits(self, layer: Layer, landed: Sequence[Landing]) -> str:
        """The task's result, with the other tasks' changes and nothing else."""
        assert layer.task.change
        tree = layer.task.change.tree
        for one in landed:
            merged = trees.merge(self._git, one.before, tree, one.after)
            if merged.conflicts:  # they build on the user's edits, so take those made until then
                change = layer.task.change
                return trees.merge(self._git, change.base.tree, landed[-1].after, change.tree).tree
            tree = merged.tree
        return tree
