"""What a worker's tree and last words show, without running anything."""

from msgspec.structs import replace

from pibridge.attempt.order import Order, Start
from pibridge.change import Change, Dependency
from pibridge.pi import symptoms
from pibridge.pi.conversation import Turn
from pibridge.protection.rules import ProtectedEdits, Rules
from pibridge.repo import refs, scope
from pibridge.repo.checkout import Checkout
from pibridge.request import Check, Plan
from pibridge.status import Status
from pibridge.system.text import listing, storable
from pibridge.task import Outcome
from pibridge.verify import resolution
from pibridge.workspace.installs import Install

_AS_TEXT = Outcome(
    Status.DEGRADED,
    f"The model wrote its tool call as text, so nothing ran. {symptoms.TEMPLATE_ADVICE}",
)


def save(
    checkout: Checkout, order: Order, start: Start, tree: str, rules: Rules
) -> tuple[Change, ProtectedEdits]:
    """Put what the worker left in the task's refs."""
    change = refs.save(checkout, order.task_id, order.number, start.base, tree, order.title)
    return examined(change, start.conflicted, rules)


def examined(
    change: Change, conflicted: tuple[str, ...], rules: Rules
) -> tuple[Change, ProtectedEdits]:
    edits = rules.examine(change.tree)
    protected = tuple(map(storable, edits.put_back))
    return replace(change, protected=protected, conflicted=conflicted), edits


def judge_answer(turn: Turn, order: Order) -> Outcome:
    if turn.ending:
        return turn.ending
    # An answer that rests on real calls may quote one from the code.
    is_leaked = symptoms.is_call_as_text if turn.called_tools else symptoms.has_call_as_text
    if is_leaked(turn.answer):
        return _AS_TEXT
    if not turn.answer.strip() and not order.profile.command:
        return Outcome(Status.DEGRADED, "The model gave an empty answer.")
    return Outcome(Status.ANSWERED)


def judge(
    turn: Turn, order: Order, checkout: Checkout, start: Start, change: Change
) -> Outcome | None:
    """The outcome, if it is plain without running anything."""
    if turn.ending:
        return turn.ending
    if not change.files:
        nothing = Outcome(Status.NO_CHANGES, "The worker changed nothing.")
        return _AS_TEXT if symptoms.has_call_as_text(turn.answer) else nothing
    if strayed := out_of_scope(order.plan, change):
        return strayed
    if unresolved := resolution.judge(checkout.git, start.tree, change):
        return unresolved
    if not order.plan.check:
        return Outcome(Status.UNVERIFIED, "There is no verify command, so nothing was checked.")
    return None


def out_of_scope(plan: Plan, change: Change) -> Outcome | None:
    if not (strays := scope.outside(plan.scope, change.files)):
        return None
    reason = f"Changed outside the scope ({listing(plan.scope)}): {listing(strays, 20)}."
    return Outcome(Status.OUT_OF_SCOPE, reason)


def explain(outcome: Outcome, turn: Turn, start: Start, change: Change) -> Outcome:
    """A check that fails on a tree which the worker has not touched may have a simple cause."""
    is_as_it_was = outcome.status is Status.VERIFY_FAILED and change.tree == start.tree
    if is_as_it_was and symptoms.has_call_as_text(turn.answer):
        return replace(_AS_TEXT, verdict=outcome.verdict)
    return outcome


def added_dependencies(installs: list[Install]) -> tuple[tuple[Dependency, ...], list[str]]:
    """What the change adds to manifests, and notes that tell the user what to install."""
    added: list[Dependency] = []
    notes = []
    for install in installs:
        names = listing((one.name for one in install.dependencies), 3)
        if install.is_inherited:
            subject = f"An earlier task added {names}"
        else:
            subject = f"It adds {names}" if names else "It changes a lockfile"
            added += install.dependencies
        notes.append(f"{subject}: install that in the checkout, with `{install.by_hand}`.")
    return tuple(added), notes


def remarks(change: Change, edits: ProtectedEdits, check: Check | None) -> list[str]:
    said = []
    if change.conflicted:
        names = listing(change.conflicted, 3)
        said.append(f"It met newer edits in {names}: check that they survive.")
    if check and edits.own_checks:
        names = listing(edits.own_checks, 3)
        said.append(f"The worker wrote checks that verify may run: {names}.")
    return said
