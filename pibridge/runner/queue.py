"""The merge queue, one per checkout.

1. Tasks merge in the order in which they join. Only the task at the head acts.
2. What lands is a tree that passed: the checkout as it was when the merge began, plus the change.
   If the checkout is still the task's base, with the same dependencies, that tree has passed.
3. Otherwise, and whenever tasks were merged since its first base, the tree must pass the task's own
   check and theirs. An earlier check that fails without the task too is not held against it.
4. The head takes along the waiting tasks that share its check. If the batch fails, it tries the
   first half, and so on down to itself alone. Tasks left out keep their places, as do all of them
   if the head dies. Only the head is ever blamed.
5. If the task's files move during the verification, the merge starts again, three times at most.
6. Any ending but `merged` leaves the checkout as it was.

`batch` holds the decisions, `trials` runs the checks, and this module does the rest.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pibridge.attempt.resolution import markers_left
from pibridge.errors import Refused
from pibridge.repo import commits, refs, trees
from pibridge.repo.commits import Commit
from pibridge.repo.landing import InTheWay, Moved, Unsafe
from pibridge.repo.snapshot import snapshot
from pibridge.runner import batch, trials
from pibridge.runner.batch import Layer
from pibridge.runner.runner import Runner
from pibridge.state import slots
from pibridge.state.store import Landing
from pibridge.supervisor import landings
from pibridge.system.locks import locked
from pibridge.system.text import listing
from pibridge.task import Outcome, Status, Task

MOST_TRIES = 3
_MERGED = Outcome(Status.MERGED)


def merge(runner: Runner) -> Outcome:
    with at_the_head(runner):
        outcome = _MERGED if runner.is_over() else _lead(runner)
    if outcome.status is not Status.MERGED:
        verdict = outcome.verdict or runner.task.verdict
        runner.update(verdict=verdict, merge_notes=(*batch.remarks(runner.task), *outcome.notes))
    return outcome


@contextmanager
def at_the_head(runner: Runner) -> Iterator[None]:
    """Wait for this task's turn, or until the task at the head has taken it along."""
    task_id, pool = runner.task.id, slots.merge_queue(runner.task.plan.root)
    with runner.store.transaction():
        runner.update(status=Status.MERGING)
        runner.slots.release(task_id, slots.WORKERS)
        runner.slots.request(task_id, {pool: 1})
    runner.wait_in_line("the merge queue")
    if runner.is_over():
        yield
        return
    runner.progress("merging")
    # The ticket orders the tasks of one store, and the lock those of all.
    with locked(runner.checkout.own_dir / "merge.lock", runner.check):
        yield
    if not runner.is_over():
        runner.slots.release(task_id, pool)


def _lead(runner: Runner) -> Outcome:
    assert runner.task.change
    if unresolved := markers_left(runner.checkout.git, runner.task.change):
        return unresolved
    tries, alone = 0, runner.task.request.merge == "commit"
    while True:
        try:
            return _merge_once(runner, alone)
        except _BatchFailed:
            alone = True
        except Moved as error:
            if (tries := tries + 1) == MOST_TRIES:
                return Outcome(Status.BLOCKED, f"The task's files keep moving. {error}")
        except InTheWay as error:
            return Outcome(Status.CONFLICT, str(error))
        except (Unsafe, Refused) as error:
            return Outcome(Status.BLOCKED, str(error))
        except OSError as error:
            return Outcome(Status.BLOCKED, f"The change could not be written: {error}.")


def _merge_once(runner: Runner, alone: bool) -> Outcome:
    task = runner.task
    assert task.change
    with ready(runner):
        now = snapshot(runner.checkout)
        since = runner.store.landings_since(task.plan.root, task.change.base.first.landing)
        if batch.has_passed_already(task, now, since) and trials.still_passes(runner):
            _land(
                runner,
                [Layer(task, now, task.change.tree)],
                Outcome(Status.VERIFIED, "", task.verdict),
            )
            return _MERGED

    with runner.verify_slot():
        with ready(runner):  # the wait may have been long
            now = snapshot(runner.checkout)
        merged = trees.merge(runner.checkout.git, task.change.base.tree, now, task.change.tree)
        if merged.conflicts:
            clash = f"Its changes clash with the checkout's in {listing(merged.conflicts, 20)}."
            return Outcome(Status.CONFLICT, clash)
        stack = [Layer(task, now, merged.tree)]
        stack += [] if alone else _riders(runner, stack[0])
        with trials.trials(runner) as trial:
            stack, outcome = batch.longest_passing(stack, trial.judge)
            if outcome.status is not Status.VERIFIED:
                return trial.blame(stack[0], outcome)
            commit = _commit(runner, trial) if task.request.merge == "commit" else None
    if isinstance(commit, Outcome):
        return commit
    with ready(runner):
        _land(runner, stack, outcome, commit)
    return _MERGED


@contextmanager
def ready(runner: Runner) -> Iterator[None]:
    """Hold the checkout's files still, if the user's side is ready for a landing."""
    with landings.settled(runner.store, runner.checkout, runner.check):
        if problem := runner.checkout.not_ready(runner.task.plan.branch):
            raise Refused(problem)
        yield


def _riders(runner: Runner, head: Layer) -> list[Layer]:
    """The waiting tasks that can go with the head, each merged onto the one before."""
    layers = [head]
    for task in _waiting(runner):
        if len(layers) < batch.LARGEST and batch.may_ride(head.task, task):
            assert task.change
            top = layers[-1].after
            merged = trees.merge(runner.checkout.git, task.change.base.tree, top, task.change.tree)
            if not merged.conflicts:
                layers.append(Layer(task, top, merged.tree))
    return layers[1:]


def _waiting(runner: Runner) -> list[Task]:
    """The tasks in the queue that still want to be merged, the head included."""
    with runner.store.transaction():
        line = runner.slots.line(slots.merge_queue(runner.task.plan.root))
        return [runner.store.get(one) for one in line if not runner.store.is_cancelled(one)]


def _commit(runner: Runner, trial: trials.Trials) -> Commit | Outcome | None:
    """A commit holds none of the user's uncommitted work, so it is another tree to verify."""
    task, checkout, head = runner.task, runner.checkout, runner.checkout.head()
    assert task.change
    base, result = task.change.base.tree, task.change.tree
    merged = commits.tree_on_head(checkout, head, base, result)
    if merged.conflicts:
        reason = (
            f"The change builds on uncommitted work in {listing(merged.conflicts)}, so it cannot "
            "be a commit of its own. Commit that work first."
        )
        return Outcome(Status.BLOCKED, reason)
    if head and merged.tree == checkout.git.resolve(f"{head}^{{tree}}"):
        return None  # the user has committed it themselves
    if task.check and not (verdict := trial.verdict(merged.tree, task.check)).passed:
        reason = "As a commit, without your uncommitted work, it fails. Commit that work first."
        return Outcome(Status.BLOCKED, reason, verdict)
    message = f"{task.title}\n\npibridge task {task.id}"
    return Commit(commits.make_commit(checkout, merged.tree, head, message), head, base, result)


class _BatchFailed(Exception):
    """Something about one of the riders kept a batch from landing."""


def _land(
    runner: Runner, stack: Sequence[Layer], passed: Outcome, commit: Commit | None = None
) -> None:
    """Call within `ready`: a task leaves the queue only under the same lock."""
    still_waiting = {task.run.mark for task in _waiting(runner)}
    runner.check_now()
    if any(layer.task.run.mark not in still_waiting for layer in stack):
        raise _BatchFailed
    items = []
    for task, before, after in stack:
        assert task.change
        if (before, after) != (task.change.base.tree, task.change.tree):
            refs.keep_landing(runner.checkout.git, task.id, before, after)
        landing = Landing(task.id, before, after, task.check)
        notes = (*batch.remarks(task), *passed.notes)
        made = commit.id if commit else None
        items.append(landings.Item(task.id, task.run.mark, landing, passed.verdict, notes, made))
    whole = stack[0].before, stack[-1].after
    try:
        landings.land(runner.store, runner.checkout, whole, tuple(items), commit)
    except (Moved, InTheWay, Unsafe):
        if len(stack) > 1:
            raise _BatchFailed from None
        raise
