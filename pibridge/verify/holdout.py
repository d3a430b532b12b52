"""Keeping what a holdout, or a suite with hidden files, has said from the worker.

A worker is told an outcome's reason and verdict. So such a run moves to `withheld`, and the reason
for a rework says only that it failed: even a test's name may give a case away.
"""

from msgspec.structs import replace

from pibridge.git import trees
from pibridge.git.command import Git
from pibridge.model.results import Outcome
from pibridge.model.status import Status
from pibridge.model.task import Task
from pibridge.workspace import hiding

_OF_A_HOLDOUT = {
    Status.VERIFY_FAILED: "It passes verify, and fails a holdout: a check that no worker sees.",
    Status.CONFLICT: "It passes alone, and fails a holdout together with what was merged since.",
}
_OF_A_SUITE = "It makes the suite worse, in tests that no worker sees."


def concealed(outcome: Outcome) -> Outcome:
    """Any outcome, fit to be told to a worker if it came from a holdout."""
    if not outcome.verdict or not outcome.verdict.check.is_holdout:
        return outcome
    reason = _OF_A_HOLDOUT.get(outcome.status) or _reworded(outcome.reason)
    notes = tuple(map(_reworded, outcome.notes))
    return replace(outcome, reason=reason, notes=notes, verdict=None, withheld=outcome.verdict)


def of_a_suite(whole: Outcome, without_hidden: Outcome) -> Outcome:
    """For a suite that did not hold. What fails without the hidden files too can be told."""
    if whole.verdict and without_hidden.verdict and without_hidden.status is whole.status:
        verdict = replace(without_hidden.verdict, check=whole.verdict.check)
        return replace(without_hidden, verdict=verdict)
    reason = _OF_A_SUITE if whole.status is Status.VERIFY_FAILED else whole.reason
    return replace(whole, reason=reason, verdict=None, withheld=whole.verdict)


def with_hidden_files(git: Git, task: Task, tree: str) -> str:
    """A commit's tree lacks those that are uncommitted. They come as the task last had them."""
    if not task.plan.hide or not task.change:
        return tree
    merges, is_hidden = task.merges.records, hiding.matcher(task.plan.hide)
    had = merges[-1].after if merges and task.rounds.is_merged else task.change.tree
    lacking = {d.path: d.new for d in trees.deltas(git, tree, had) if d.new and is_hidden(d.path)}
    return trees.edited(git, tree, lacking) if lacking else tree


def _reworded(text: str) -> str:
    return text.replace("Verify", "The holdout").replace("verify ", "the holdout ")
