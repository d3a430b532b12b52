"""Running the worker of one attempt: in a workspace, the user's own directory, or a public copy.

`TurnRedactors` says which secrets are masked where, during its turn.
"""

import functools
import json
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.attempt import first_message
from pibridge.attempt.spec import AttemptEvents, AttemptSpec
from pibridge.confinement import environment, tools
from pibridge.confinement.base import OWN_PROGRAMS, Confinement, ToolNeeds
from pibridge.errors import Cancelled, GitError, GitMissing, PiError
from pibridge.git.checkout import Checkout
from pibridge.git.command import retried
from pibridge.model.change import UnsavedWork
from pibridge.model.results import Outcome, Usage
from pibridge.model.status import Status
from pibridge.model.task import EntryKind
from pibridge.pi import command_line, models, profiles, prompts, session
from pibridge.pi.conversation import (
    Answer,
    Conversation,
    ModelNotOffered,
    Turn,
    TurnLimits,
    open_session,
)
from pibridge.pi.rpc import Rpc
from pibridge.system import files, paths, processes, redaction, shell
from pibridge.system.redaction import Redactor
from pibridge.workspace import hiding, secrets
from pibridge.workspace.capture import capture
from pibridge.workspace.commands import DiskFull
from pibridge.workspace.provision import fill_worktree, find_ignored
from pibridge.workspace.sandbox.base import Launch, WorkerView
from pibridge.workspace.sandbox.container_engines import EngineCalled
from pibridge.workspace.secrets import ProjectVocabulary
from pibridge.workspace.workspace import PreparedTree, Workspace

_NOTHING = Usage()
_MOST_GUARDED = 200  # the guard's list travels in one variable
_BLAMED_ON_THE_WORKER = (Status.UNREACHABLE, Status.DEGRADED, Status.GAVE_UP, Status.ERROR)


class SecretsFiles(NamedTuple):
    """The checkout's, from its root."""

    withheld: Sequence[str] = ()
    included: Sequence[str] = ()  # by `.worktreeinclude`
    unignored: Sequence[str] = ()


class _Place(NamedTuple):
    """Where a worker runs, and what follows from that."""

    view: Callable[[Sequence[Path]], AbstractContextManager[WorkerView]]  # given Pi's programs
    guard: command_line.GuardConfig
    env: Mapping[str, str]  # for its commands
    top: Path  # where the worker sees the checkout's root
    vocabulary: ProjectVocabulary
    news: Sequence[str] = ()  # for the worker
    inward: Callable[[str], str] = str
    outward: Callable[[str], str] = str
    secrets: SecretsFiles = SecretsFiles()
    # The folder with the files that may come with its brief, and their names.
    shown: tuple[Path, Collection[str]] = (Path(), ())


def in_checkout(spec: AttemptSpec, events: AttemptEvents) -> Turn:
    plan, root = spec.plan, Path(spec.plan.root)
    found, tracked = find_ignored.OffLimits([], [], []), set[str]()
    with suppress(GitError, GitMissing):  # exploring needs no repository, and no git
        found = find_ignored.off_limits(checkout := Checkout.at(plan.root), plan)
        if plan.files or plan.brief:
            tracked.update(checkout.git.fields("ls-files", "-z"))
    hidden = [*found.withheld, *found.excluded]
    place = _Place(
        view=lambda _: nullcontext(spec.conditions.sandbox.for_exploring(plan, hidden)),
        guard=command_line.GuardConfig(
            str(root / plan.directory), None, [], _for_the_guard(root, hidden)
        ),
        env=os.environ | spec.conditions.variables,
        top=root,
        vocabulary=ProjectVocabulary(plan),
        secrets=SecretsFiles(found.withheld, unignored=found.readable),
        shown=(root, tracked.difference(hidden)),
    )
    return _ended(_take_turn(spec, events, place)[0], events)


def in_public_copy(spec: AttemptSpec, events: AttemptEvents, public_copy: Path) -> Turn:
    plan = spec.plan
    session.move_to(spec.history, public_copy)
    view = spec.conditions.sandbox.for_exploring(plan, ())
    place = _Place(
        view=lambda _: nullcontext(view.with_writable(public_copy)),
        guard=command_line.GuardConfig(
            str(public_copy / plan.directory), None, [plan.root], [], str(public_copy)
        ),
        env=os.environ | spec.conditions.variables,
        top=public_copy,
        vocabulary=ProjectVocabulary(plan),
        outward=shell.path_mover({str(public_copy): plan.root}),
    )
    return _ended(_take_turn(spec, events, place)[0], events)


def in_workspace(
    spec: AttemptSpec,
    events: AttemptEvents,
    workspace: Workspace,
    prepared: PreparedTree,
    place: UnsavedWork | None,
) -> tuple[Turn, list[Path]]:
    """Also returns the files that the worker wrote beside those of its tree."""
    worktree, spent = workspace.worktree, Usage()
    base, plan = workspace.base.tree, spec.plan
    asked, calls = session.asked(spec.task_id, spec.request), session.tool_calls(spec.task_id)
    if place:
        events.worker_starts(place, workspace)
        workspace.worker_starts(spec.task_id)
    while True:
        began = fill_worktree.clock(worktree.own_dir)
        turn, called_an_engine = _take_turn(spec, events, _place(spec, workspace, prepared), spent)
        spent += turn.usage
        if not called_an_engine:
            written = workspace.provisioner.written_since(began)
            return _ended(turn._replace(usage=spent), events), written
        so_far = retried(lambda: workspace.hold(capture(worktree, base, plan, asked, calls).tree))
        workspace.move_to_own_path()
        prepared = workspace.prepare_for_worker(so_far)
        turns_left = max(spec.max_turns - turn.requests, 1)
        spec = replace(spec, message=prompts.moved(), max_turns=turns_left, afresh=False)


def _place(spec: AttemptSpec, workspace: Workspace, prepared: PreparedTree) -> _Place:
    plan, prepared_worktree, found = spec.plan, prepared.prepared_worktree, workspace.ignored
    roots, top = (
        [plan.root, *plan.spellings] if prepared_worktree.at_own_path else [],
        prepared_worktree.mount_plan.path,
    )
    session.move_to(spec.history, top)
    environment.disarm_remotes(
        workspace.worktree, has_sandbox=spec.conditions.sandbox.confines_tools
    )
    hidden = []
    if roots:
        names = [*hiding.in_index(workspace.worktree.git, plan.hide), *found.withheld]
        hidden = _for_the_guard(Path(plan.root), [*names, *prepared_worktree.ignored.excluded])
    writable = str(top) if plan.mode == "implement" else None
    env = workspace.environment(prepared_worktree, activate=True)
    included = sorted({*found.secrets} - {*found.withheld})
    news = [prompts.withheld(found.withheld)] if found.withheld else []
    if spec.earlier:
        has_history = not (plan.hide or spec.conditions.is_guest)
        news.append(prompts.merged_earlier(spec.earlier.base.commit if has_history else None))
    if prepared.failed_installs:
        news.append(prompts.not_installed(why for _, why in prepared.failed_installs))
    return _Place(
        view=lambda programs: prepared_worktree.for_a_worker(plan.directory, env, programs),
        guard=command_line.GuardConfig(str(top / plan.directory), writable, roots, hidden),
        env=env,
        top=top,
        vocabulary=workspace.vocabulary,
        news=news,
        inward=lambda text: shell.move_paths(text, roots, str(top)),
        outward=workspace.outward,
        secrets=SecretsFiles(found.withheld, included, found.unignored_secrets),
        shown=(workspace.worktree.path, prepared_worktree.mount_plan.tracked),
    )


def _for_the_guard(root: Path, hidden: Sequence[str]) -> list[str]:
    return [str(root / name) for name in hidden[:_MOST_GUARDED]]


def _take_turn(
    spec: AttemptSpec, events: AttemptEvents, place: _Place, spent: Usage = _NOTHING
) -> tuple[Turn, bool]:
    """The turn, and whether it was stopped for calling a container engine. Nothing is left
    running."""
    plan, history = spec.plan, spec.history
    if spec.afresh:
        spec = replace(spec, message=first_message.afresh(spec))
    with (
        profiles.prepared(spec.profile, plan.mode, spec.model, spec.task_id) as added,
        _confined(spec, place, added) as (pi, confinement),
    ):
        masks = _redactors(
            spec, place.secrets, place.vocabulary, added.secrets, confinement.secrets
        )
        place = place._replace(news=[*place.news, *confinement.news])
        session.begin(history, place.top / plan.directory)
        listener = _Listener(events, place, masks.for_logs, pi.watch, spent)
        answer = functools.partial(confinement.answer, masks.for_the_model)
        try:
            with Rpc(pi.command, pi.folder, pi.env) as rpc:
                confinement.start()  # while Pi loads
                turn = _converse(spec, place, rpc, listener, answer, masks.for_the_model)
        except Cancelled:
            turn = Turn(Outcome(Status.CANCELLED))
        except ModelNotOffered as error:
            turn = Turn(Outcome(Status.UNREACHABLE, str(error)))
        except PiError as error:
            turn = Turn(Outcome(Status.ERROR, str(error)))
        finally:
            processes.end_adopted()
            session.scrub(history, masks.for_the_conversation)
    ending = turn.ending and _unless_a_disk_is_full(turn.ending, history.parent, place.top)
    turn = turn._replace(
        ending=ending and replace(ending, reason=listener.clean(ending.reason)),
        answer=listener.clean(turn.answer),
        earlier_answers=tuple(map(listener.clean, turn.earlier_answers)),
        commands=tuple(map(listener.clean, turn.commands)),
        written=tuple(map(place.outward, turn.written)),
        warnings=tuple(map(listener.clean, (*confinement.refusals.notes(), *turn.warnings))),
        usage=turn.usage + Usage(incomplete=added.uncounted),
    )
    return turn, listener.called_an_engine


@contextmanager
def _confined(
    spec: AttemptSpec, place: _Place, added: profiles.ProfileExtras
) -> Iterator[tuple[Launch, Confinement]]:
    """How to start Pi, and what confines its tools."""
    plan, history = spec.plan, spec.history
    command = command_line.worker_command(plan, spec.model, spec.request.thinking, history, added)
    if spec.reviewers_brief:  # the worker may have written the tree's AGENTS.md
        command += command_line.NO_INSTRUCTIONS
    elif plan.confined:
        command += command_line.public_instructions(place.top / plan.directory)
    else:
        workdir = Path(plan.root, plan.directory)
        command += command_line.users_instructions(workdir, Path(plan.root), place.top)
    # Pi and its packages keep these, so they are in Pi's sandbox, and no tool may read them out.
    own = [history.parent, *added.folders]
    guard = place.guard._replace(withheld=[*place.guard.withheld, *map(str, own)])
    env = command_line.worker_environment(place.env, guard, added)
    needs = _needs(spec, added, env, models.pi_environment(place.env)["PATH"])
    with place.view(needs.programs) as view, tools.confined(view, needs) as confinement:
        told = confinement.for_pi() | {"online": added.online, "own": list(map(str, own))}
        env["PIBRIDGE_CONFINE"], start = json.dumps(told), models.start_folder(plan.pi)
        wrapped = confinement.around_pi(command, start, own)
        yield Launch(wrapped, start, env, view.watch), confinement


def _needs(
    spec: AttemptSpec, added: profiles.ProfileExtras, env: Mapping[str, str], path: str
) -> ToolNeeds:
    plan = spec.plan
    programs = [*map(Path, plan.pi), *added.programs, *OWN_PROGRAMS]
    asked = [session.asked(spec.task_id, spec.request)(), prompts.follow_ups_in(spec.message)]
    checks = [check.command for check in (plan.check, plan.suite) if check]
    return ToolNeeds(
        reach=spec.reach,
        env=dict(env),
        path=path,
        programs=[*programs, *(program.resolve() for program in programs)],
        texts=[*asked, *checks, *plan.files],
        servers=added.servers,
        folder=paths.turn_dir(spec.task_id),
        readable=[paths.task_dir(spec.task_id) / "output"],
    )


def _unless_a_disk_is_full(ending: Outcome, *folders: Path) -> Outcome:
    """Pi reports a write of its own that failed as it does an error from the model's endpoint."""
    if ending.status not in _BLAMED_ON_THE_WORKER:
        return ending
    if full := files.full_among([*folders, paths.worktrees_dirs()[0]], ending.reason):
        return Outcome(Status.SETUP_FAILED, str(DiskFull(full[0])))
    return ending


def _ended(turn: Turn, events: AttemptEvents) -> Turn:
    events.worker_ended(turn.usage)
    return turn


def _converse(
    spec: AttemptSpec,
    place: _Place,
    rpc: Rpc,
    listener: "_Listener",
    answer: Answer,
    masked: Callable[[str], str],
) -> Turn:
    session_state = open_session(
        rpc, spec.model, spec.request.thinking, listener.raise_if_cancelled
    )
    limits = TurnLimits(spec.plan.timeout, spec.max_turns, spec.has_fallback)
    conversation = Conversation(spec.task_id, rpc, listener, session_state, limits, answer)
    if spec.profile.command:
        return conversation.run_command(spec.profile.command)
    brief = ""
    if not session_state.has_history:
        brief = first_message.brief(spec, *place.shown, masked, session_state.context)
    parts = [brief, *place.news, spec.message, *map(prompts.follow_up, listener.steering())]
    return conversation.run(place.inward("\n\n".join(filter(None, parts))))


class _Listener:
    """Stands between the worker and the attempt's events: paths are translated, and secrets kept
    in."""

    def __init__(
        self,
        events: AttemptEvents,
        place: _Place,
        redactor: Redactor,
        watch: Callable[[], None],
        spent: Usage,
    ) -> None:
        self._spent = spent  # by the attempt, before this turn
        self._events, self._place, self._redactor, self._watch = events, place, redactor, watch
        self.heard, self.budget = events.heard, events.budget
        self.called_an_engine = False

    def raise_if_cancelled(self) -> None:
        self._events.raise_if_cancelled()
        try:
            self._watch()
        except EngineCalled:
            self.called_an_engine = True
            raise

    def clean(self, text: str) -> str:
        return self._redactor(self._place.outward(text))

    def steering(self, *, last_call: bool = False) -> list[str]:
        return list(map(self._place.inward, self._events.steering(last_call=last_call)))

    def log(self, kind: EntryKind, text: str) -> None:
        self._events.log(kind, self.clean(text))

    def progress(self, activity: str, usage: Usage | None = None) -> None:
        self._events.progress(self.clean(activity), usage and self._spent + usage)


class TurnRedactors(NamedTuple):
    for_logs: Redactor
    for_the_model: Callable[[str], str]  # on what tools return
    for_the_conversation: Redactor  # as it is stored, and sent again in a later attempt


def _redactors(
    spec: AttemptSpec,
    files: SecretsFiles,
    known: ProjectVocabulary,
    of_the_profile: Mapping[str, str],
    of_registries: Sequence[tuple[str, str]],
) -> TurnRedactors:
    root, asked = Path(spec.plan.root), session.asked(spec.task_id, spec.request)
    included, withheld = (
        [pair for name in some for pair in secrets.values(root, name)]
        for some in (files.included, files.withheld)
    )
    opened = {name: value for name, value in os.environ.items() if spec.reach.has_variable(name)}
    sure = [*secrets.sure_values(root, [*files.included, *files.unignored])]
    sure += redaction.secrets_in_variables(opened)
    # The worker was not given these, so a word that equals one is just a word.
    others = [*secrets.sure_values(root, files.withheld), *of_registries]
    others += redaction.secrets_in_variables(os.environ)
    sure += (pair for pair in others if not redaction.is_a_word(pair[0]))
    ours = Redactor(of_the_profile, sure, lambda v: known.has(v) or v in asked(), env={})
    return TurnRedactors(
        Redactor(of_the_profile, [*included, *withheld, *sure], known.has_word),
        lambda text: _without_evident(ours(text), spec, known),
        Redactor(of_the_profile, included, known.has),
    )


def _without_evident(text: str, spec: AttemptSpec, known: ProjectVocabulary) -> str:
    """No search finds every store, so whatever looks like a key is masked, wherever it is from.
    A fixture of the project's stays, and so does what the conversation has had already."""
    if not (found := dict(redaction.evident_secrets(text))):
        return text
    history = spec.history
    said = spec.request.task + spec.request.background
    with suppress(FileNotFoundError):
        said += history.read_text(encoding="utf-8", errors="replace")
    unknown = known.without(value for value in found if value not in said)
    return Redactor(from_files=[(value, found[value]) for value in unknown], env={})(text)
