"""One attempt, from a prepared worktree to a judgement. Nothing the worker says counts."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager

from msgspec.structs import replace

from pibridge.attempt import dropped, judgement, outputs, resolution, verdicts, worker
from pibridge.attempt.checker import Checker
from pibridge.attempt.judgement import Judgement
from pibridge.attempt.order import Channel, Order, Start
from pibridge.change import Change, Unsaved
from pibridge.errors import Cancelled, SetupError
from pibridge.pi import symptoms
from pibridge.pi.conversation import Turn
from pibridge.protection.rules import Findings, Rules
from pibridge.repo import refs, scope, trees
from pibridge.repo.checkout import Checkout
from pibridge.repo.git import retried
from pibridge.request import Check
from pibridge.status import Status
from pibridge.system import shell
from pibridge.system.background import in_background, result_of
from pibridge.system.text import listing, storable
from pibridge.task import Outcome, Result
from pibridge.workspace.commands import Observer
from pibridge.workspace.leasing import leased
from pibridge.workspace.workspace import Prepared, Workspace, capture

_AS_TEXT = Outcome(
    Status.DEGRADED,
    f"The model wrote its tool call as text, so nothing ran. {symptoms.TEMPLATE_ADVICE}",
)


def explore(order: Order, channel: Channel) -> Result:
    turn = worker.in_checkout(order, channel)
    return _result(turn, _judge_answer(turn, order))


def in_throwaway(order: Order, checkout: Checkout, start: Start, channel: Channel) -> Result:
    """A task that needs somewhere to write, though only its answer and its outputs are kept."""
    with _leased(order, checkout, start, channel) as workspace:
        prepared = workspace.prepare_for_worker(start.tree)
        turn, _ = worker.in_workspace(order, channel, workspace, prepared, None)
        kept, notes = outputs.collect(order, workspace.worktree.path)
    return _result(turn, _judge_answer(turn, order), notes, kept)


def implement(order: Order, checkout: Checkout, start: Start, channel: Channel) -> Result:
    with _leased(order, checkout, start, channel) as workspace:
        worktree, check = workspace.worktree, order.plan.check
        checker = Checker(workspace, channel, channel.log)
        prepared = workspace.prepare_for_worker(start.tree)
        for subject, needed in (("Verify", check), ("The suite", order.plan.suite)):
            if needed and (program := _missing_program(workspace, prepared, needed)):
                return Result(Outcome(Status.SETUP_FAILED, verdicts.lacking(program, subject)))
        settings = None if order.conditions.bwrap else worktree.shared_settings()

        rules = in_background(lambda: Rules(checkout.git, start.base.tree, order.plan))
        place = Unsaved(str(worktree.path), start.base, start.conflicted)
        turn, written = worker.in_workspace(order, channel, workspace, prepared, place)
        kept, notes = outputs.collect(order, worktree.path)
        change, findings = retried(lambda: _save(workspace, order, start, result_of(rules)))
        dependencies, to_install = judgement.added_dependencies(workspace, change.tree)
        channel.saved(change := replace(change, dependencies=dependencies))
        workspace.saved(change.tree)

        if settings is not None and settings != worktree.shared_settings():
            reason = "Git's filters or attributes changed while the worker ran. Check .git/config."
            return _result(turn, Outcome(Status.ERROR, reason), notes, kept)
        lost = dropped.find(workspace, written, turn, change)
        notes += [*start.notes, *lost.notes(), *to_install, *_remarks(change, findings, check)]
        if outcome := _judge_evidence(turn, order, checkout, start, change):
            if kept and outcome.status is Status.NO_CHANGES:
                outcome = Outcome(
                    Status.NO_CHANGES, "The worker wrote only its output.", final=True
                )
            return _result(turn, lost.explain(outcome), notes, kept)
        outcome, sight = _verify(checker, change, findings, order, channel)
        is_as_it_was = outcome.status is Status.VERIFY_FAILED and change.tree == start.tree
        if is_as_it_was and symptoms.has_call_as_text(turn.answer):
            outcome = replace(_AS_TEXT, verdict=outcome.verdict)
        return replace(_result(turn, lost.explain(outcome), notes, kept), sight=sight)


def _save(
    workspace: Workspace, order: Order, start: Start, rules: Rules
) -> tuple[Change, Findings]:
    """Put what the worker left in the task's refs."""
    checkout = workspace.worktree.checkout
    tree = capture(workspace.worktree, start.base.tree, order.plan.collect)
    change = refs.save(checkout, order.task_id, order.number, start.base, tree, order.title)
    findings = rules.examine(tree)
    if findings.put_back:  # it has blobs of its own, and is verified later
        workspace.hold(trees.edited(checkout.git, tree, findings.put_back))
    protected = tuple(map(storable, findings.put_back))
    return replace(change, protected=protected, conflicted=start.conflicted), findings


def _leased(
    order: Order, checkout: Checkout, start: Start, channel: Channel
) -> AbstractContextManager[Workspace]:
    observer = Observer(channel.raise_if_cancelled, channel.progress)
    return leased(checkout, order.plan, start.base, order.conditions, observer)


def _missing_program(workspace: Workspace, prepared: Prepared, check: Check) -> str | None:
    """The program that the check starts with, if there is none by that name."""
    commands = shell.simple_commands(check.command)
    name = commands[0][0] if commands else ""
    is_plain = name.replace("-", "").replace("_", "").isalnum() and "=" not in check.command
    is_a_function = f"{name}()" in check.command.replace(" ", "")
    if sys.platform == "win32" or not is_plain or is_a_function or prepared.failed_setup:
        return None
    return name if workspace.lacks_program(prepared, name, check.directory) else None


def _judge_answer(turn: Turn, order: Order) -> Outcome:
    if turn.ending:
        return turn.ending
    # An answer that rests on real calls may quote one from the code.
    is_leaked = symptoms.is_call_as_text if turn.called_tools else symptoms.has_call_as_text
    if is_leaked(turn.answer):
        return _AS_TEXT
    if not turn.answer.strip() and not order.profile.command:
        return Outcome(Status.DEGRADED, "The model gave an empty answer.")
    return Outcome(Status.ANSWERED)


def _judge_evidence(
    turn: Turn, order: Order, checkout: Checkout, start: Start, change: Change
) -> Outcome | None:
    """The outcome, if it is plain without running anything."""
    if turn.ending:
        return turn.ending
    if not change.files:
        nothing = Outcome(Status.NO_CHANGES, "The worker changed nothing.")
        return _AS_TEXT if symptoms.has_call_as_text(turn.answer) else nothing
    if strays := scope.outside(order.plan.scope, change.files):
        reason = f"Changed outside the scope ({listing(order.plan.scope)}): {listing(strays, 20)}."
        return Outcome(Status.OUT_OF_SCOPE, reason)
    if unresolved := resolution.judge(checkout.git, start, change):
        return unresolved
    if not order.plan.check:
        return Outcome(Status.UNVERIFIED, "There is no verify command, so nothing was checked.")
    return None


def _verify(
    checker: Checker, change: Change, findings: Findings, order: Order, channel: Channel
) -> Judgement:
    try:
        with channel.verify_slot():
            checker.workspace.survey_again()
            return judgement.judge(checker, order, change, findings)
    except Cancelled:
        return Judgement(Outcome(Status.CANCELLED))
    except SetupError as error:
        return Judgement(Outcome(Status.SETUP_FAILED, str(error)))


def _remarks(change: Change, findings: Findings, check: Check | None) -> list[str]:
    remarks = []
    if change.conflicted:
        names = listing(change.conflicted, 3)
        remarks.append(f"It met newer edits in {names}: check that they survive.")
    if check and findings.own_checks:
        names = listing(findings.own_checks, 3)
        remarks.append(f"The worker wrote checks that verify may run: {names}.")
    return remarks


def _result(
    turn: Turn, outcome: Outcome, notes: Sequence[str] = (), kept: tuple[str, ...] = ()
) -> Result:
    outcome = replace(outcome, notes=(*outcome.notes, *notes, *turn.warnings))
    return Result(outcome, turn.answer, turn.usage, turn.commands, kept)
