"""One attempt, from a prepared worktree to a judgement. Nothing the worker says counts."""

import sys
from collections.abc import Sequence

from msgspec.structs import replace

from pibridge.attempt import dropped, evidence, outputs, worker
from pibridge.attempt.order import Channel, Delivery, Order, Start
from pibridge.change import Change, Unsaved
from pibridge.errors import Cancelled, SetupError
from pibridge.findings import inspection
from pibridge.pi import session
from pibridge.pi.conversation import MAX_ANSWER_CHARACTERS, Turn
from pibridge.protection.rules import ProtectedEdits, Rules
from pibridge.repo.bulk import Bulk
from pibridge.repo.checkout import Checkout
from pibridge.repo.git import retried
from pibridge.request import Check
from pibridge.status import Status
from pibridge.system import shell
from pibridge.system.background import in_background, result_of
from pibridge.system.text import head
from pibridge.task import Outcome, Result, Sight
from pibridge.verify import verdicts
from pibridge.verify.runner import LocalRunner
from pibridge.verify.verifier import Judgement, Verifier
from pibridge.workspace.capture import capture
from pibridge.workspace.commands import Observer
from pibridge.workspace.installs import Installer
from pibridge.workspace.leasing import leased
from pibridge.workspace.workspace import Prepared, Workspace


def explore(order: Order, channel: Channel) -> Result:
    turn = worker.in_checkout(order, channel)
    return _result(turn, evidence.judge_answer(turn, order))


def explore_confined(order: Order, channel: Channel) -> Result:
    from pibridge.workspace import showcase

    checkout = Checkout.at(order.plan.root)
    with showcase.of(checkout, order.plan.directory, channel.raise_if_cancelled) as folder:
        turn = worker.in_showcase(order, channel, folder)
        kept, notes = outputs.collect(order, folder)
    result = _result(turn, evidence.judge_answer(turn, order), notes, kept)
    # Whoever steered it may be another person, and each wants their own answer.
    answers = "\n\n".join(filter(None, [*turn.earlier_answers, turn.answer]))
    return replace(result, answer=head(answers, MAX_ANSWER_CHARACTERS))


def in_throwaway(order: Order, checkout: Checkout, start: Start, channel: Channel) -> Result:
    """A task that needs somewhere to write, though only its answer and its outputs are kept."""
    with leased(
        checkout, order.plan, start.base, order.conditions, _observer(channel)
    ) as workspace:
        prepared = workspace.prepare_for_worker(start.tree)
        turn, _ = worker.in_workspace(order, channel, workspace, prepared, None)
        kept, notes = outputs.collect(order, workspace.worktree.path)
    return _result(turn, evidence.judge_answer(turn, order), notes, kept)


def implement(order: Order, checkout: Checkout, start: Start, channel: Channel) -> Result:
    with _verifier(order, checkout, start, channel) as verifier:
        workspace = verifier.workspace  # the check runs where the worker has worked
        worktree, check = workspace.worktree, order.plan.check
        prepared = workspace.prepare_for_worker(start.tree)
        suite = None if order.conditions.is_guest else order.plan.suite
        for subject, needed in (("Verify", check), ("The suite", suite)):
            if needed and (program := _missing_program(workspace, prepared, needed)):
                return Result(Outcome(Status.SETUP_FAILED, verdicts.lacking(program, subject)))
        settings = None if order.conditions.sandbox.confines_tools else worktree.shared_settings()

        rules = in_background(lambda: Rules(checkout.git, start.base.tree, order.plan))
        place = Unsaved(str(worktree.path), start.base, start.conflicted)
        turn, written = worker.in_workspace(order, channel, workspace, prepared, place)
        kept, notes = outputs.collect(order, worktree.path)
        change, edits, bulk = retried(lambda: _save(verifier, order, start, result_of(rules)))
        dependencies, to_install = evidence.added_dependencies(workspace.installs(change.tree))
        channel.saved(change := replace(change, dependencies=dependencies, findings=bulk.findings))
        workspace.saved(change.tree)

        if settings is not None and settings != worktree.shared_settings():
            reason = "Git's filters or attributes changed while the worker ran. Check .git/config."
            return _result(turn, Outcome(Status.ERROR, reason), notes, kept)
        lost = dropped.find(workspace, written, turn, change, bulk)
        notes += [
            *start.notes,
            *lost.notes(),
            *to_install,
            *evidence.remarks(change, edits, check),
        ]
        sight = Sight()
        if not (outcome := evidence.judge(turn, order, checkout, start, change)):
            outcome, sight = _verify(verifier, change, edits, order, channel)
            outcome = evidence.explain(outcome, turn, start, change)
        elif kept and outcome.status is Status.NO_CHANGES:
            outcome = Outcome(Status.NO_CHANGES, "The worker wrote only its output.", final=True)
        if not order.conditions.is_guest:  # only the user's own machine knows what is theirs
            outcome = _inspect(outcome, verifier, checkout, change, order, channel)
        result = _result(turn, lost.explain(outcome), notes, kept)
        return replace(result, sight=sight, bulk=bulk.findings)


def take_over(
    order: Order, checkout: Checkout, start: Start, channel: Channel, made: Delivery
) -> Result:
    """Judge a tree from another machine. Of all that it says, only how its worker stopped counts.

    Its verdict stands in for ours where the user trusts it, or the merge queue will check a pass.
    """
    theirs, rules = made.result, Rules(checkout.git, start.base.tree, order.plan)
    ending = theirs.outcome if theirs.is_workers_ending else None
    turn = Turn(ending, theirs.answer, theirs.usage, theirs.commands)
    change, edits = evidence.save(checkout, order, start, made.tree, rules)
    installs = Installer(checkout, None, ()).needed(start.base.tree, made.tree)
    dependencies, to_install = evidence.added_dependencies(installs)
    bulk = tuple(one for one in theirs.bulk if one.severity == "minor")
    channel.saved(change := replace(change, dependencies=dependencies, findings=bulk))
    notes = [*start.notes, *to_install, *evidence.remarks(change, edits, order.plan.check)]
    notes += theirs.outcome.notes

    with _verifier(order, checkout, start, channel) as verifier:
        if outcome := evidence.judge(turn, order, checkout, start, change):
            outcome, sight = dropped.repeat(theirs.outcome, outcome), Sight()
        elif theirs.outcome.verdict and theirs.outcome.status in made.trusted:
            outcome, sight = theirs.outcome, theirs.sight
        else:
            outcome, sight = _verify(verifier, change, edits, order, channel)
            outcome = evidence.explain(dropped.repeat(theirs.outcome, outcome), turn, start, change)
        outcome = _inspect(outcome, verifier, checkout, change, order, channel)
    return replace(_result(turn, outcome, notes), sight=sight)


def _save(
    verifier: Verifier, order: Order, start: Start, rules: Rules
) -> tuple[Change, ProtectedEdits, Bulk]:
    worktree = verifier.workspace.worktree
    asked, calls = session.asked(order.task_id, order.request), session.tool_calls(order.task_id)
    tree, bulk = capture(worktree, start.base.tree, order.plan, asked, calls)
    change, edits = evidence.save(worktree.checkout, order, start, tree, rules)
    verifier.hold_restored(change.tree, edits)
    return change, edits, bulk


def _verifier(order: Order, checkout: Checkout, start: Start, channel: Channel) -> Verifier:
    plan, conditions, observer = order.plan, order.conditions, _observer(channel)
    local = LocalRunner(checkout, plan, start.base, conditions, channel, observer, channel.log)
    return Verifier(local)


def _observer(channel: Channel) -> Observer:
    return Observer(channel.raise_if_cancelled, channel.progress)


def _missing_program(workspace: Workspace, prepared: Prepared, check: Check) -> str | None:
    """The program that the check starts with, if there is none by that name."""
    commands = shell.simple_commands(check.command)
    name = commands[0][0] if commands else ""
    is_plain = name.replace("-", "").replace("_", "").isalnum() and "=" not in check.command
    is_a_function = f"{name}()" in check.command.replace(" ", "")
    if sys.platform == "win32" or not is_plain or is_a_function or prepared.failed_setup:
        return None
    return name if workspace.lacks_program(prepared, name, check.directory) else None


def _verify(
    verifier: Verifier, change: Change, edits: ProtectedEdits, order: Order, channel: Channel
) -> Judgement:
    try:
        with channel.verify_slot():
            return verifier.judge_attempt(
                change,
                edits,
                may_edit_tests=order.request.edit_tests,
                runs_on_base=order.runs_on_base,
            )
    except Cancelled:
        return Judgement(Outcome(Status.CANCELLED))
    except SetupError as error:
        return Judgement(Outcome(Status.SETUP_FAILED, str(error)))


def _inspect(
    outcome: Outcome,
    verifier: Verifier,
    checkout: Checkout,
    change: Change,
    order: Order,
    channel: Channel,
) -> Outcome:
    """A change that passed, or has no check to pass, is held if it has a serious finding."""
    if outcome.status not in (Status.VERIFIED, Status.UNVERIFIED):
        return outcome

    def passes(tree: str) -> bool:
        if not order.plan.check:
            return True
        with channel.verify_slot():
            verdict = verifier.verdict(tree, order.plan.check, "with the user's lines kept")
        return verdict.exit_code in (0, None)  # running out of time shows nothing

    asked = session.asked(order.task_id, order.request)
    found = retried(
        lambda: inspection.inspected(checkout, order.plan, change, order.earlier, asked, passes)
    )
    if found != change:
        channel.saved(found)
    return inspection.flagged(found, outcome)


def _result(
    turn: Turn, outcome: Outcome, notes: Sequence[str] = (), kept: tuple[str, ...] = ()
) -> Result:
    every_note = tuple(dict.fromkeys([*outcome.notes, *notes, *turn.warnings]))
    outcome, has_ended = replace(outcome, notes=every_note), bool(turn.ending)
    return Result(outcome, turn.answer, turn.usage, turn.commands, kept, Sight(), has_ended)
