"""One attempt, from a prepared worktree to a judgement. Nothing the worker says counts.

A profile's `collect` folders are kept as the task's output, outside its diff.
"""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from pibridge.attempt import evidence, formatter, worker
from pibridge.attempt.spec import AttemptEvents, AttemptSpec, RemoteResult, StartingTree
from pibridge.errors import Cancelled, SetupError
from pibridge.git.checkout import Checkout
from pibridge.git.command import retried
from pibridge.model.change import Change, Finding, UnsavedWork
from pibridge.model.request import Check
from pibridge.model.results import AttemptResult, CheckSensitivity, Outcome
from pibridge.model.status import Status
from pibridge.pi import session
from pibridge.pi.conversation import MAX_ANSWER_CHARACTERS, Turn
from pibridge.system import files, paths, shell
from pibridge.system.background import in_background, result_of
from pibridge.system.text import head
from pibridge.verify import check_results
from pibridge.verify.check_runner import LocalRunner
from pibridge.verify.findings import inspection, shortcuts
from pibridge.verify.protection.protected_files import ProtectedEdits, ProtectedFiles
from pibridge.verify.verifier import Judgement, Verifier
from pibridge.workspace.capture import BulkFiles, capture
from pibridge.workspace.commands import CommandObserver
from pibridge.workspace.provision.dependencies import DependencyInstaller
from pibridge.workspace.workspace import PreparedTree, Workspace, leased

MAX_BYTES = 500_000_000


def explore(spec: AttemptSpec, events: AttemptEvents) -> AttemptResult:
    turn = worker.in_checkout(spec, events)
    return _result(turn, evidence.judge_answer(turn, spec))


def explore_confined(spec: AttemptSpec, events: AttemptEvents) -> AttemptResult:
    from pibridge.workspace import public_copy

    checkout = Checkout.at(spec.plan.root)
    with public_copy.copy_of(checkout, spec.plan, events.raise_if_cancelled) as folder:
        turn = worker.in_public_copy(spec, events, folder)
        kept, notes = _collect_outputs(spec, folder)
    result = _result(turn, evidence.judge_answer(turn, spec), notes, kept)
    # Whoever steered it may be another person, and each wants their own answer.
    answers = "\n\n".join(filter(None, [*turn.earlier_answers, turn.answer]))
    return replace(result, answer=head(answers, MAX_ANSWER_CHARACTERS))


def in_throwaway(
    spec: AttemptSpec, checkout: Checkout, start: StartingTree, events: AttemptEvents
) -> AttemptResult:
    """A task that needs somewhere to write, though only its answer and its outputs are kept."""
    with leased(checkout, spec.plan, start.base, spec.conditions, _observer(events)) as workspace:
        prepared = workspace.prepare_for_worker(start.tree)
        turn, _ = worker.in_workspace(spec, events, workspace, prepared, None)
        kept, notes = _collect_outputs(spec, workspace.worktree.path)
    return _result(turn, evidence.judge_answer(turn, spec), notes, kept)


def implement(
    spec: AttemptSpec, checkout: Checkout, start: StartingTree, events: AttemptEvents
) -> AttemptResult:
    with _verifier(spec, checkout, start, events) as verifier:
        workspace = verifier.workspace  # the check runs where the worker has worked
        worktree, check = workspace.worktree, spec.plan.check
        prepared = workspace.prepare_for_worker(start.tree)
        for subject, needed in _commands_to_come(spec).items():
            if needed and (program := _missing_program(workspace, prepared, needed)):
                return AttemptResult(
                    Outcome(Status.SETUP_FAILED, check_results.lacking(program, subject))
                )
        settings = None if spec.conditions.sandbox.confines_tools else worktree.shared_settings()

        protected_files = in_background(
            lambda: ProtectedFiles(checkout.git, start.base.tree, spec.plan)
        )
        in_background(shortcuts.load)
        place = UnsavedWork(str(worktree.path), start.base, start.conflicted)
        turn, written = worker.in_workspace(spec, events, workspace, prepared, place)
        kept, notes = _collect_outputs(spec, worktree.path)
        change, edits, bulk = retried(
            lambda: _save(verifier, spec, start, result_of(protected_files))
        )
        dependencies, to_install = evidence.added_dependencies(workspace.installs(change.tree))
        events.saved(change := replace(change, dependencies=dependencies, findings=bulk.findings))
        workspace.saved(change.tree)

        if settings is not None and settings != worktree.shared_settings():
            reason = "Git's filters or attributes changed while the worker ran. Check .git/config."
            return _result(turn, Outcome(Status.ERROR, reason), notes, kept)
        lost = evidence.find_dropped(workspace, written, turn, change, bulk)
        if spec.plan.format and not turn.ending and not spec.conditions.is_guest:
            change, edits = _format(verifier, spec, start, events, change, edits, notes)
        notes += [
            *start.notes,
            *lost.notes(),
            *to_install,
            *evidence.remarks(change, edits, check),
        ]
        sight = CheckSensitivity()
        if not (outcome := evidence.judge(turn, spec, checkout, start, change)):
            outcome, sight = _verify(verifier, change, edits, spec, events)
            outcome = evidence.explain(outcome, turn, start, change)
        elif kept and outcome.status is Status.NO_CHANGES:
            outcome = Outcome(Status.NO_CHANGES, "The worker wrote only its output.", final=True)
        if not spec.conditions.is_guest:  # only the user's own machine knows what is theirs
            outcome = _inspect(outcome, verifier, checkout, change, spec, events)
        result = _result(turn, lost.explain(outcome), notes, kept)
        return replace(result, sight=sight, bulk=bulk.findings)


def take_over(
    spec: AttemptSpec,
    checkout: Checkout,
    start: StartingTree,
    events: AttemptEvents,
    made: RemoteResult,
) -> AttemptResult:
    """Judge a tree from another machine. Of all that it says, only how its worker stopped counts.

    Its verdict stands in for ours where the user trusts it, or the merge queue will check a pass.
    """
    theirs, protected_files = made.result, ProtectedFiles(checkout.git, start.base.tree, spec.plan)
    ending = theirs.outcome if theirs.is_workers_ending else None
    turn = Turn(ending, theirs.answer, theirs.usage, theirs.commands)
    change, edits = evidence.save(checkout, spec, start, made.tree, protected_files)
    installs = DependencyInstaller(checkout, None, ()).needed(start.base.tree, made.tree)
    dependencies, to_install = evidence.added_dependencies(installs)
    bulk = tuple(one for one in theirs.bulk if one.severity == "minor")
    events.saved(change := replace(change, dependencies=dependencies, findings=bulk))
    notes = [*start.notes, *to_install, *evidence.remarks(change, edits, spec.plan.check)]
    notes += theirs.outcome.notes

    with _verifier(spec, checkout, start, events) as verifier:
        if spec.plan.format and not turn.ending:
            change, edits = _format(verifier, spec, start, events, change, edits, notes)
        is_theirs = change.tree == made.tree
        if outcome := evidence.judge(turn, spec, checkout, start, change):
            outcome, sight = evidence.repeat_dropped(theirs.outcome, outcome), CheckSensitivity()
        elif is_theirs and theirs.outcome.verdict and theirs.outcome.status in made.trusted:
            outcome, sight = theirs.outcome, theirs.sight
        else:
            outcome, sight = _verify(verifier, change, edits, spec, events)
            outcome = evidence.explain(
                evidence.repeat_dropped(theirs.outcome, outcome), turn, start, change
            )
        outcome = _inspect(outcome, verifier, checkout, change, spec, events)
    return replace(_result(turn, outcome, notes), sight=sight)


def recheck(
    spec: AttemptSpec,
    checkout: Checkout,
    start: StartingTree,
    events: AttemptEvents,
    findings: Sequence[Finding],
) -> AttemptResult:
    """Judge the starting tree as if a worker had just left it. `findings` are the earlier ones."""
    if start.tree != start.base.tree:
        bulk = tuple(one for one in findings if one.kind == "bulk")
        made = RemoteResult(start.tree, AttemptResult(Outcome(Status.VERIFYING), bulk=bulk))
        return take_over(spec, checkout, start, events, made)
    # All its work is merged, and so is part of the base.
    if not spec.plan.check:
        return AttemptResult(Outcome(Status.VERIFIED))
    nothing = Change(start.base, start.base.commit, start.tree)
    edits = ProtectedFiles(checkout.git, start.tree, spec.plan).examine(start.tree)
    with _verifier(spec, checkout, start, events) as verifier:
        return AttemptResult(_verify(verifier, nothing, edits, spec, events).outcome)


def _save(
    verifier: Verifier, spec: AttemptSpec, start: StartingTree, protected_files: ProtectedFiles
) -> tuple[Change, ProtectedEdits, BulkFiles]:
    worktree = verifier.workspace.worktree
    asked, calls = session.asked(spec.task_id, spec.request), session.tool_calls(spec.task_id)
    tree, bulk = capture(worktree, start.base.tree, spec.plan, asked, calls)
    change, edits = evidence.save(worktree.checkout, spec, start, tree, protected_files)
    verifier.hold_restored(change.tree, edits)
    return change, edits, bulk


def _format(
    verifier: Verifier,
    spec: AttemptSpec,
    start: StartingTree,
    events: AttemptEvents,
    change: Change,
    edits: ProtectedEdits,
    notes: list[str],
) -> tuple[Change, ProtectedEdits]:
    """The change is saved already, so that a formatter which hangs can lose none of it."""
    checkout = verifier.workspace.worktree.checkout
    events.progress("formatting")
    tree, said = formatter.formatted(verifier.workspace, change.tree)
    notes += said
    if tree == change.tree:
        return change, edits
    protected_files = ProtectedFiles(checkout.git, start.base.tree, spec.plan)
    saved, edits = evidence.save(checkout, spec, start, tree, protected_files)
    events.saved(
        saved := replace(saved, dependencies=change.dependencies, findings=change.findings)
    )
    return saved, edits


def _commands_to_come(spec: AttemptSpec) -> dict[str, Check | None]:
    plan = spec.plan
    if spec.conditions.is_guest:  # the others run on the user's own machine
        return {"Verify": plan.check}
    return {"Verify": plan.check, "The suite": plan.suite, "The holdout": plan.holdout}


def _verifier(
    spec: AttemptSpec, checkout: Checkout, start: StartingTree, events: AttemptEvents
) -> Verifier:
    plan, conditions, observer = spec.plan, spec.conditions, _observer(events)
    local = LocalRunner(checkout, plan, start.base, conditions, events, observer, events.log)
    return Verifier(local)


def _observer(events: AttemptEvents) -> CommandObserver:
    return CommandObserver(events.raise_if_cancelled, events.progress)


def _missing_program(workspace: Workspace, prepared: PreparedTree, check: Check) -> str | None:
    """The program that the check starts with, if there is none by that name."""
    commands = shell.simple_commands(check.command)
    name = commands[0][0] if commands else ""
    is_plain = name.replace("-", "").replace("_", "").isalnum() and "=" not in check.command
    is_a_function = f"{name}()" in check.command.replace(" ", "")
    if sys.platform == "win32" or not is_plain or is_a_function or prepared.failed_setup:
        return None
    if workspace.seems_to_have(prepared, name):
        return None
    return name if workspace.lacks_program(prepared, name, check.directory) else None


def _verify(
    verifier: Verifier,
    change: Change,
    edits: ProtectedEdits,
    spec: AttemptSpec,
    events: AttemptEvents,
) -> Judgement:
    try:
        with events.verify_slot():
            return verifier.judge_attempt(
                change,
                edits,
                session.asked(spec.task_id, spec.request),
                may_edit_tests=spec.request.edit_tests,
                runs_on_base=spec.runs_on_base,
                must_reproduce=spec.must_reproduce,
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
    spec: AttemptSpec,
    events: AttemptEvents,
) -> Outcome:
    """A change that passed, or has no check to pass, is held if it has a serious finding."""
    if outcome.status not in (Status.VERIFIED, Status.UNVERIFIED):
        return outcome

    def passes(tree: str) -> bool:
        if not spec.plan.check:
            return True
        with events.verify_slot():
            verdict = verifier.verdict(tree, spec.plan.check, "with the user's lines kept")
        return verdict.exit_code in (0, None)  # running out of time shows nothing

    asked = session.asked(spec.task_id, spec.request)
    found = retried(
        lambda: inspection.inspected(checkout, spec.plan, change, spec.earlier, asked, passes)
    )
    if found != change:
        events.saved(found)
    return inspection.flagged(found, outcome)


def _result(
    turn: Turn, outcome: Outcome, notes: Sequence[str] = (), kept: tuple[str, ...] = ()
) -> AttemptResult:
    every_note = tuple(dict.fromkeys([*outcome.notes, *notes, *turn.warnings]))
    outcome, has_ended = replace(outcome, notes=every_note), bool(turn.ending)
    return AttemptResult(
        outcome, turn.answer, turn.usage, turn.commands, kept, CheckSensitivity(), has_ended
    )


def _collect_outputs(spec: AttemptSpec, worktree: Path) -> tuple[tuple[str, ...], list[str]]:
    """Return where the outputs are kept, and notes. Links could lead anywhere, so are left out."""
    kept, notes = [], []
    for name in spec.plan.collect:
        source, target = worktree / name, paths.task_dir(spec.task_id) / "output" / name
        if source.resolve() != source or not source.exists():
            continue
        if max(files.disk_use(source), source.stat().st_size) > MAX_BYTES:
            notes.append(f"{name} is over 500 MB, and was not kept.")
            continue
        for path in [source, *source.rglob("*")]:
            if path.is_file() and path.resolve() == path:
                copy = target / path.relative_to(source)
                files.private_dir(copy.parent)
                shutil.copyfile(path, copy)
                os.chmod(copy, 0o600)
        if target.exists():
            kept.append(str(target))
    return tuple(kept), notes
