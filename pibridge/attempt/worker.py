"""Running the worker of one attempt: in a workspace, the user's own directory, or a showcase."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.attempt.order import Channel, Order
from pibridge.change import Unsaved
from pibridge.errors import Cancelled, GitError, GitMissing, PiError
from pibridge.pi import catalog, extras, own_setup, prompt, session, worker
from pibridge.pi.conversation import Conversation, Limits, Turn
from pibridge.pi.opening import NotOffered, open_session
from pibridge.pi.rpc import Rpc
from pibridge.repo.checkout import Checkout
from pibridge.repo.git import retried
from pibridge.status import Status
from pibridge.system import files, paths, processes, shell
from pibridge.system.text import Redactor
from pibridge.task import EntryKind, Outcome, Usage
from pibridge.workspace import launch, levels, provision, survey
from pibridge.workspace.around_pi import PiAccess, Placement
from pibridge.workspace.capture import capture
from pibridge.workspace.commands import DiskFull
from pibridge.workspace.launch import Launch
from pibridge.workspace.outsiders import OutsiderCalled
from pibridge.workspace.vocabulary import Vocabulary
from pibridge.workspace.workspace import Prepared, Workspace

_NOTHING = Usage()
_MOST_GUARDED = 200  # the guard's list travels in one variable
_BLAMED_ON_THE_WORKER = (Status.UNREACHABLE, Status.DEGRADED, Status.GAVE_UP, Status.ERROR)


class _Place(NamedTuple):
    """Where a worker runs, and what follows from that."""

    launch: Callable[[list[str], extras.Extras, PiAccess], AbstractContextManager[Launch]]
    top: Path  # where the worker sees the checkout's root
    vocabulary: Vocabulary
    news: Sequence[str] = ()  # for the worker
    inward: Callable[[str], str] = str
    outward: Callable[[str], str] = str
    given_secrets: Sequence[tuple[str, str]] = ()
    withheld_secrets: Sequence[tuple[str, str]] = ()


def in_checkout(order: Order, channel: Channel) -> Turn:
    plan, conditions, root = order.plan, order.conditions, Path(order.plan.root)
    withheld: list[str] = []
    with suppress(GitError, GitMissing):  # exploring needs no repository, and no git
        withheld = survey.off_limits(Checkout.at(plan.root), plan)

    @contextmanager
    def start(command: list[str], added: extras.Extras, access: PiAccess) -> Iterator[Launch]:
        hidden = [str(root / name) for name in withheld[:_MOST_GUARDED]]
        guard = worker.Guard(str(root / plan.directory), None, [], hidden, bool(conditions.bwrap))
        env = worker.environment(os.environ | conditions.variables, guard, added)
        yield launch.for_exploring(root, conditions, command, env, access)

    place = _Place(start, root, Vocabulary(plan))
    return _ended(_take_turn(order, channel, place)[0], channel)


def in_showcase(order: Order, channel: Channel, showcase: Path) -> Turn:
    plan, conditions = order.plan, order.conditions

    @contextmanager
    def start(command: list[str], added: extras.Extras, access: PiAccess) -> Iterator[Launch]:
        session.move_to(session.session_file(order.task_id), showcase)
        guard = worker.Guard(
            folder=str(showcase / plan.directory),
            root=None,
            checkouts=[plan.root],
            withheld=[],
            sandboxed=bool(conditions.bwrap),
            showcase=str(showcase),
        )
        env = worker.environment(os.environ | conditions.variables, guard, added)
        access = access._replace(written=(*access.written, showcase))
        yield launch.for_exploring(Path(plan.root), conditions, command, env, access)

    outward = shell.path_mover({str(showcase): plan.root})
    place = _Place(start, showcase, Vocabulary(plan), outward=outward)
    return _ended(_take_turn(order, channel, place)[0], channel)


def in_workspace(
    order: Order, channel: Channel, workspace: Workspace, prepared: Prepared, place: Unsaved | None
) -> tuple[Turn, list[Path]]:
    """Also returns the files that the worker wrote beside those of its tree."""
    worktree, spent = workspace.worktree, Usage()
    base, plan = workspace.base.tree, order.plan
    asked = session.asked(order.task_id, order.request)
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
        so_far = retried(lambda: workspace.hold(capture(worktree, base, plan, asked).tree))
        prepared = workspace.prepare_for_worker(so_far)
        turns_left = max(order.max_turns - turn.requests, 1)
        order = replace(order, message=prompt.moved(), max_turns=turns_left, afresh=False)


def _place(order: Order, workspace: Workspace, prepared: Prepared) -> _Place:
    plan, stage, found = order.plan, prepared.stage, workspace.survey
    roots = [plan.root, *plan.spellings] if stage.at_own_path else []

    def start(
        command: list[str], added: extras.Extras, access: PiAccess
    ) -> AbstractContextManager[Launch]:
        session.move_to(session.session_file(order.task_id), stage.view.path)
        hidden = [*found.withheld, *found.excluded][:_MOST_GUARDED] if roots else []
        guard = worker.Guard(
            folder=str(stage.view.path / plan.directory),
            root=str(stage.view.path) if plan.mode == "implement" else None,
            checkouts=roots,
            withheld=[str(Path(plan.root, name)) for name in hidden],
            sandboxed=bool(order.conditions.bwrap) and not stage.at_own_path,
        )
        env = worker.environment(workspace.environment(stage, activate=True), guard, added)
        return stage.launch(command, plan.directory, env, access)

    news = [prompt.withheld(found.withheld)] if found.withheld else []
    if prepared.failed_installs:
        news.append(prompt.not_installed(why for _, why in prepared.failed_installs))
    return _Place(
        launch=start,
        top=stage.view.path,
        vocabulary=workspace.vocabulary,
        news=news,
        inward=lambda text: shell.move_paths(text, roots, str(stage.view.path)),
        outward=workspace.outward,
        given_secrets=workspace.secret_values(sorted({*found.secrets} - {*found.withheld})),
        withheld_secrets=workspace.secret_values(found.withheld),
    )


def _take_turn(
    order: Order, channel: Channel, place: _Place, spent: Usage = _NOTHING
) -> tuple[Turn, bool]:
    """The turn, and whether it was stopped for calling an outsider. Nothing is left running."""
    plan, history, known = order.plan, session.session_file(order.task_id), place.vocabulary
    if order.afresh:
        order = replace(order, message="\n\n".join([*session.set_aside(history), order.message]))
    placement = _placement(order)
    saves_back = placement == "apart" or not order.conditions.bwrap
    with extras.prepared(order.profile, plan.mode, order.model, order.task_id, saves_back) as added:
        command = worker.command(
            plan, order.model, order.request.thinking, history, added, placement == "apart"
        )
        if plan.confined:
            command += own_setup.public_instructions(place.top / plan.directory)
        else:
            command += own_setup.instructions(
                Path(plan.root, plan.directory), Path(plan.root), place.top
            )
        access = PiAccess(
            placement=placement,
            start=catalog.start_folder(plan.pi),
            written=(history.parent, *added.writable),
            tools_view=history.parent.with_name("view"),
            stand_in=added.stand_in,
        )
        every_secret = [*place.given_secrets, *place.withheld_secrets]
        redactor = Redactor(added.secrets, every_secret, known.has_word)
        with place.launch(command, added, access) as launched:
            session.begin(history, place.top / plan.directory)
            listener = _Listener(channel, place, redactor, launched.watch, spent)
            try:
                with Rpc(launched.command, launched.folder, launched.env) as rpc:
                    turn = _converse(order, place, rpc, listener)
            except Cancelled:
                turn = Turn(Outcome(Status.CANCELLED))
            except NotOffered as error:
                turn = Turn(Outcome(Status.UNREACHABLE, str(error)))
            except PiError as error:
                turn = Turn(Outcome(Status.ERROR, str(error)))
            finally:
                processes.end_adopted()
                # Withheld values never got there, and a word that equals one is the worker's own.
                session.scrub(history, Redactor(added.secrets, place.given_secrets, known.has))
    ending = turn.ending and _unless_a_disk_is_full(turn.ending, history)
    turn = turn._replace(
        ending=ending and replace(ending, reason=listener.clean(ending.reason)),
        answer=listener.clean(turn.answer),
        earlier_answers=tuple(map(listener.clean, turn.earlier_answers)),
        commands=tuple(map(listener.clean, turn.commands)),
        written=tuple(map(place.outward, turn.written)),
        warnings=tuple(map(listener.clean, turn.warnings)),
        usage=turn.usage + Usage(incomplete=added.uncounted),
    )
    return turn, listener.called_an_outsider


def _unless_a_disk_is_full(ending: Outcome, history: Path) -> Outcome:
    """Pi reports a write of its own that failed as it does an error from the model's endpoint."""
    if ending.status not in _BLAMED_ON_THE_WORKER:
        return ending
    if full := files.full_among([history.parent, paths.worktrees_dirs()[0]], ending.reason):
        return Outcome(Status.SETUP_FAILED, str(DiskFull(full[0])))
    return ending


def _placement(order: Order) -> Placement:
    bwrap = order.conditions.bwrap
    if not bwrap or not own_setup.writes_own_files(order.model):
        return "inside"
    return "apart" if levels.can_nest(bwrap) else "shut_in"


def _ended(turn: Turn, channel: Channel) -> Turn:
    channel.worker_ended(turn.usage)
    return turn


def _converse(order: Order, place: _Place, rpc: Rpc, listener: "_Listener") -> Turn:
    opening = open_session(rpc, order.model, order.request.thinking, listener.raise_if_cancelled)
    limits = Limits(order.plan.timeout, order.max_turns, order.has_fallback)
    conversation = Conversation(order.task_id, rpc, listener, opening, limits)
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
