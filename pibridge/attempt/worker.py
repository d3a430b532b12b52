"""Running the worker of one attempt: in a workspace, the user's own directory, or a showcase."""

import functools
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.attempt import masking
from pibridge.attempt.masking import SecretsFiles
from pibridge.attempt.order import Channel, Order
from pibridge.change import Unsaved
from pibridge.confinement import repository, tools
from pibridge.confinement.tools import Confinement
from pibridge.errors import Cancelled, GitError, GitMissing, PiError
from pibridge.pi import catalog, extras, own_setup, prompt, session, worker
from pibridge.pi.conversation import Answer, Conversation, Limits, Turn
from pibridge.pi.opening import NotOffered, open_session
from pibridge.pi.rpc import Rpc
from pibridge.repo.checkout import Checkout
from pibridge.repo.git import retried
from pibridge.status import Status
from pibridge.system import files, paths, processes, shell
from pibridge.system.text import Redactor
from pibridge.task import EntryKind, Outcome, Usage
from pibridge.workspace import provision, survey
from pibridge.workspace.capture import capture
from pibridge.workspace.commands import DiskFull
from pibridge.workspace.outsiders import OutsiderCalled
from pibridge.workspace.sandbox.base import Launch, WorkerView
from pibridge.workspace.vocabulary import Vocabulary
from pibridge.workspace.workspace import Prepared, Workspace

_NOTHING = Usage()
_MOST_GUARDED = 200  # the guard's list travels in one variable
_BLAMED_ON_THE_WORKER = (Status.UNREACHABLE, Status.DEGRADED, Status.GAVE_UP, Status.ERROR)


class _Place(NamedTuple):
    """Where a worker runs, and what follows from that."""

    view: Callable[[Sequence[Path]], AbstractContextManager[WorkerView]]  # given Pi's programs
    guard: worker.Guard
    env: Mapping[str, str]  # for its commands
    top: Path  # where the worker sees the checkout's root
    vocabulary: Vocabulary
    news: Sequence[str] = ()  # for the worker
    inward: Callable[[str], str] = str
    outward: Callable[[str], str] = str
    secrets: SecretsFiles = SecretsFiles()


def in_checkout(order: Order, channel: Channel) -> Turn:
    plan, root = order.plan, Path(order.plan.root)
    found = survey.OffLimits([], [], [])
    with suppress(GitError, GitMissing):  # exploring needs no repository, and no git
        found = survey.off_limits(Checkout.at(plan.root), plan)
    hidden = [*found.withheld, *found.excluded]
    place = _Place(
        view=lambda _: nullcontext(order.conditions.sandbox.for_exploring(plan, hidden)),
        guard=worker.Guard(str(root / plan.directory), None, [], _for_the_guard(root, hidden)),
        env=os.environ | order.conditions.variables,
        top=root,
        vocabulary=Vocabulary(plan),
        secrets=SecretsFiles(found.withheld, unignored=found.readable),
    )
    return _ended(_take_turn(order, channel, place)[0], channel)


def in_showcase(order: Order, channel: Channel, showcase: Path) -> Turn:
    plan = order.plan
    session.move_to(session.session_file(order.task_id), showcase)
    view = order.conditions.sandbox.for_exploring(plan, ())
    place = _Place(
        view=lambda _: nullcontext(view.with_writable(showcase)),
        guard=worker.Guard(str(showcase / plan.directory), None, [plan.root], [], str(showcase)),
        env=os.environ | order.conditions.variables,
        top=showcase,
        vocabulary=Vocabulary(plan),
        outward=shell.path_mover({str(showcase): plan.root}),
    )
    return _ended(_take_turn(order, channel, place)[0], channel)


def in_workspace(
    order: Order, channel: Channel, workspace: Workspace, prepared: Prepared, place: Unsaved | None
) -> tuple[Turn, list[Path]]:
    """Also returns the files that the worker wrote beside those of its tree."""
    worktree, spent = workspace.worktree, Usage()
    base, plan = workspace.base.tree, order.plan
    asked, calls = session.asked(order.task_id, order.request), session.tool_calls(order.task_id)
    if place:
        channel.worker_starts(place, workspace)
        workspace.worker_starts(order.task_id)
    while True:
        began = provision.clock(worktree.own_dir)
        turn, called_an_outsider = _take_turn(
            order, channel, _place(order, workspace, prepared), spent
        )
        spent += turn.usage
        if not called_an_outsider:
            written = workspace.provisioner.written_since(began)
            return _ended(turn._replace(usage=spent), channel), written
        workspace.at_own_path = True
        so_far = retried(lambda: workspace.hold(capture(worktree, base, plan, asked, calls).tree))
        prepared = workspace.prepare_for_worker(so_far)
        turns_left = max(order.max_turns - turn.requests, 1)
        order = replace(order, message=prompt.moved(), max_turns=turns_left, afresh=False)


def _place(order: Order, workspace: Workspace, prepared: Prepared) -> _Place:
    plan, stage, found = order.plan, prepared.stage, workspace.survey
    roots, top = [plan.root, *plan.spellings] if stage.at_own_path else [], stage.view.path
    session.move_to(session.session_file(order.task_id), top)
    repository.disarm(workspace.worktree, has_sandbox=order.conditions.sandbox.confines_tools)
    hidden = _for_the_guard(Path(plan.root), [*found.withheld, *found.excluded] if roots else [])
    writable = str(top) if plan.mode == "implement" else None
    env = workspace.environment(stage, activate=True)
    included = sorted({*found.secrets} - {*found.withheld})
    news = [prompt.withheld(found.withheld)] if found.withheld else []
    if prepared.failed_installs:
        news.append(prompt.not_installed(why for _, why in prepared.failed_installs))
    return _Place(
        view=lambda programs: stage.for_a_worker(plan.directory, env, programs),
        guard=worker.Guard(str(top / plan.directory), writable, roots, hidden),
        env=env,
        top=top,
        vocabulary=workspace.vocabulary,
        news=news,
        inward=lambda text: shell.move_paths(text, roots, str(top)),
        outward=workspace.outward,
        secrets=SecretsFiles(found.withheld, included, found.unignored_secrets),
    )


def _for_the_guard(root: Path, hidden: Sequence[str]) -> list[str]:
    return [str(root / name) for name in hidden[:_MOST_GUARDED]]


def _take_turn(
    order: Order, channel: Channel, place: _Place, spent: Usage = _NOTHING
) -> tuple[Turn, bool]:
    """The turn, and whether it was stopped for calling an outsider. Nothing is left running."""
    plan, history = order.plan, session.session_file(order.task_id)
    if order.afresh:
        order = replace(order, message="\n\n".join([*session.set_aside(history), order.message]))
    with (
        extras.prepared(order.profile, plan.mode, order.model, order.task_id) as added,
        _confined(order, place, added) as (pi, confinement),
    ):
        masks = masking.masks(
            order, place.secrets, place.vocabulary, added.secrets, confinement.secrets
        )
        session.begin(history, place.top / plan.directory)
        listener = _Listener(channel, place, masks.for_logs, pi.watch, spent)
        answer = functools.partial(confinement.answer, masks.for_the_model)
        try:
            with Rpc(pi.command, pi.folder, pi.env) as rpc:
                confinement.start()  # while Pi loads
                turn = _converse(order, place, rpc, listener, answer)
        except Cancelled:
            turn = Turn(Outcome(Status.CANCELLED))
        except NotOffered as error:
            turn = Turn(Outcome(Status.UNREACHABLE, str(error)))
        except PiError as error:
            turn = Turn(Outcome(Status.ERROR, str(error)))
        finally:
            processes.end_adopted()
            session.scrub(history, masks.for_the_conversation)
    ending = turn.ending and _unless_a_disk_is_full(turn.ending, history)
    turn = turn._replace(
        ending=ending and replace(ending, reason=listener.clean(ending.reason)),
        answer=listener.clean(turn.answer),
        earlier_answers=tuple(map(listener.clean, turn.earlier_answers)),
        commands=tuple(map(listener.clean, turn.commands)),
        written=tuple(map(place.outward, turn.written)),
        warnings=tuple(map(listener.clean, (*confinement.refusals.notes(), *turn.warnings))),
        usage=turn.usage + Usage(incomplete=added.uncounted),
    )
    return turn, listener.called_an_outsider


@contextmanager
def _confined(
    order: Order, place: _Place, added: extras.Extras
) -> Iterator[tuple[Launch, Confinement]]:
    """How to start Pi, and what confines its tools."""
    plan, history = order.plan, session.session_file(order.task_id)
    command = worker.command(plan, order.model, order.request.thinking, history, added)
    if plan.confined:
        command += own_setup.public_instructions(place.top / plan.directory)
    else:
        workdir = Path(plan.root, plan.directory)
        command += own_setup.instructions(workdir, Path(plan.root), place.top)
    # Pi and its packages keep these, so they are in Pi's sandbox, and no tool may read them out.
    own = [history.parent, *added.folders]
    guard = place.guard._replace(withheld=[*place.guard.withheld, *map(str, own)])
    env = worker.environment(place.env, guard, added)
    needs = _needs(order, added, env, catalog.environment(place.env)["PATH"])
    with place.view(needs.programs) as view, tools.confined(view, needs) as confinement:
        told = confinement.for_pi() | {"online": added.online, "own": list(map(str, own))}
        env["PIBRIDGE_CONFINE"], start = json.dumps(told), catalog.start_folder(plan.pi)
        wrapped = confinement.around_pi(command, start, own)
        yield Launch(wrapped, start, env, view.watch), confinement


def _needs(order: Order, added: extras.Extras, env: Mapping[str, str], path: str) -> tools.Needs:
    plan = order.plan
    programs = [*map(Path, plan.pi), *added.programs, *tools.OWN_PROGRAMS]
    asked = [session.asked(order.task_id, order.request)(), prompt.follow_ups_in(order.message)]
    checks = [check.command for check in (plan.check, plan.suite) if check]
    return tools.Needs(
        reach=order.reach,
        env=dict(env),
        path=path,
        programs=[*programs, *(program.resolve() for program in programs)],
        texts=[*asked, *checks, *plan.files],
        servers=added.servers,
        folder=paths.turn_dir(order.task_id),
        readable=[paths.task_dir(order.task_id) / "output"],
    )


def _unless_a_disk_is_full(ending: Outcome, history: Path) -> Outcome:
    """Pi reports a write of its own that failed as it does an error from the model's endpoint."""
    if ending.status not in _BLAMED_ON_THE_WORKER:
        return ending
    if full := files.full_among([history.parent, paths.worktrees_dirs()[0]], ending.reason):
        return Outcome(Status.SETUP_FAILED, str(DiskFull(full[0])))
    return ending


def _ended(turn: Turn, channel: Channel) -> Turn:
    channel.worker_ended(turn.usage)
    return turn


def _converse(
    order: Order,
    place: _Place,
    rpc: Rpc,
    listener: "_Listener",
    answer: Answer,
) -> Turn:
    opening = open_session(rpc, order.model, order.request.thinking, listener.raise_if_cancelled)
    limits = Limits(order.plan.timeout, order.max_turns, order.has_fallback)
    conversation = Conversation(order.task_id, rpc, listener, opening, limits, answer)
    if order.profile.command:
        return conversation.run_command(order.profile.command)
    instructions = order.profile.instructions
    brief = "" if opening.has_history else prompt.brief(order.request, order.plan, instructions)
    parts = [brief, *place.news, order.message, *map(prompt.follow_up, listener.steering())]
    return conversation.run(place.inward("\n\n".join(filter(None, parts))))


class _Listener:
    """Stands between the worker and the channel: paths are translated, and secrets kept in."""

    def __init__(
        self,
        channel: Channel,
        place: _Place,
        redactor: Redactor,
        watch: Callable[[], None],
        spent: Usage,
    ) -> None:
        self._spent = spent  # by the attempt, before this turn
        self._channel, self._place, self._redactor, self._watch = channel, place, redactor, watch
        self.heard, self.budget = channel.heard, channel.budget
        self.called_an_outsider = False

    def raise_if_cancelled(self) -> None:
        self._channel.raise_if_cancelled()
        try:
            self._watch()
        except OutsiderCalled:
            self.called_an_outsider = True
            raise

    def clean(self, text: str) -> str:
        return self._redactor(self._place.outward(text))

    def steering(self, *, last_call: bool = False) -> list[str]:
        return list(map(self._place.inward, self._channel.steering(last_call=last_call)))

    def log(self, kind: EntryKind, text: str) -> None:
        self._channel.log(kind, self.clean(text))

    def progress(self, activity: str, usage: Usage | None = None) -> None:
        self._channel.progress(self.clean(activity), usage and self._spent + usage)
