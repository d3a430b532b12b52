"""Running the worker of one attempt, in a workspace or, to explore, in the user's own directory."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.attempt.order import Channel, Order
from pibridge.errors import Cancelled, GitError, GitMissing, PiError
from pibridge.pi import extras, prompt, session, worker
from pibridge.pi.conversation import Conversation, Turn, open_session
from pibridge.pi.rpc import Rpc
from pibridge.repo.checkout import Checkout
from pibridge.system import processes, shell
from pibridge.system.text import Redactor
from pibridge.task import EntryKind, Outcome, Status, Unsaved, Usage
from pibridge.workspace import launch, provision, sandbox, survey
from pibridge.workspace.launch import Launch
from pibridge.workspace.outsiders import OutsiderCalled
from pibridge.workspace.sandbox import Mount
from pibridge.workspace.workspace import Prepared, Workspace, capture

_MOST_GUARDED = 200  # the guard's list travels in one variable


class _Place(NamedTuple):
    """Where a worker runs, and what follows from that."""

    launch: Callable[[list[str], extras.Extras, list[Mount]], AbstractContextManager[Launch]]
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
    def start(command: list[str], added: extras.Extras, own: list[Mount]) -> Iterator[Launch]:
        hidden = [str(root / name) for name in withheld[:_MOST_GUARDED]]
        guard = worker.Guard(None, [], hidden, bool(conditions.bwrap))
        env = worker.environment(os.environ | conditions.variables, guard, added)
        command = launch.for_exploring(root, plan.directory, conditions, command, own)
        yield Launch(command, root / plan.directory, env)

    return _ended(_take_turn(order, channel, _Place(start))[0], channel)


def in_workspace(
    order: Order, channel: Channel, workspace: Workspace, prepared: Prepared, place: Unsaved | None
) -> tuple[Turn, list[Path]]:
    """Also returns the files that the worker wrote beside those of its tree."""
    worktree, spent = workspace.worktree, Usage()
    if place:
        channel.worker_starts(place, workspace)
    while True:
        began = provision.clock(worktree.own_dir)
        turn, called_an_outsider = _take_turn(order, channel, _place(order, workspace, prepared))
        spent += turn.usage
        if not called_an_outsider:
            written = workspace.provisioner.written_since(began)
            return _ended(turn._replace(usage=spent), channel), written
        workspace.at_own_path = True
        so_far = capture(worktree, workspace.base.tree, order.plan.collect)
        prepared = workspace.prepare_for_worker(so_far)
        budget = order.budget and order.budget - turn.usage.cost
        order = replace(order, message=prompt.moved(), budget=budget)


def _place(order: Order, workspace: Workspace, prepared: Prepared) -> _Place:
    plan, stage, found = order.plan, prepared.stage, workspace.survey
    roots = [plan.root, *plan.spellings] if stage.at_own_path else []

    def start(
        command: list[str], added: extras.Extras, own: list[Mount]
    ) -> AbstractContextManager[Launch]:
        session.move_to(session.session_file(order.task_id), stage.view.path)
        command += worker.context_above(Path(plan.root)) if stage.at_own_path else []
        hidden = [*found.withheld, *found.excluded][:_MOST_GUARDED] if roots else []
        guard = worker.Guard(
            root=str(stage.view.path) if plan.mode == "implement" else None,
            checkouts=roots,
            withheld=[str(Path(plan.root, name)) for name in hidden],
            sandboxed=bool(order.conditions.bwrap) and not stage.at_own_path,
        )
        env = worker.environment(workspace.environment(stage, activate=True), guard, added)
        return stage.launch(command, plan.directory, env, for_worker=own)

    news = [prompt.withheld(found.withheld)] if found.withheld else []
    if prepared.failed_installs:
        news.append(prompt.not_installed(why for _, why in prepared.failed_installs))
    return _Place(
        launch=start,
        news=news,
        inward=lambda text: shell.move_paths(text, roots, str(stage.view.path)),
        outward=workspace.outward,
        given_secrets=workspace.secret_values(sorted({*found.secrets} - {*found.withheld})),
        withheld_secrets=workspace.secret_values(found.withheld),
    )


def _take_turn(order: Order, channel: Channel, place: _Place) -> tuple[Turn, bool]:
    """The turn, and whether it was stopped for calling an outsider. Nothing is left running."""
    history = session.session_file(order.task_id)
    with extras.prepared(order.profile, order.plan.mode, order.model, order.task_id) as added:
        command = worker.command(order.plan, order.model, order.request.thinking, history, added)
        own = [*map(sandbox.written_through, (history.parent, *added.writable)), *sandbox.for_pi()]
        redactor = Redactor(added.secrets, [*place.given_secrets, *place.withheld_secrets])
        with place.launch(command, added, own) as launched:
            listener = _Listener(channel, place, redactor, launched.watch)
            try:
                with Rpc(launched.command, launched.folder, launched.env) as rpc:
                    turn = _converse(order, place, rpc, listener)
            except Cancelled:
                turn = Turn(Outcome(Status.CANCELLED))
            except PiError as error:
                turn = Turn(Outcome(Status.ERROR, str(error)))
            finally:
                processes.end_adopted()
                # Withheld values never got there, and a word that equals one is the worker's own.
                session.scrub(history, Redactor(added.secrets, place.given_secrets))
    turn = turn._replace(
        ending=turn.ending and replace(turn.ending, reason=listener.clean(turn.ending.reason)),
        answer=listener.clean(turn.answer),
        commands=tuple(map(listener.clean, turn.commands)),
        written=tuple(map(place.outward, turn.written)),
        warnings=tuple(map(listener.clean, turn.warnings)),
        usage=replace(turn.usage, incomplete=added.uncounted),
    )
    return turn, listener.called_an_outsider


def _ended(turn: Turn, channel: Channel) -> Turn:
    channel.worker_ended(turn.usage)
    return turn


def _converse(order: Order, place: _Place, rpc: Rpc, listener: "_Listener") -> Turn:
    opening = open_session(rpc, listener, order.model)
    conversation = Conversation(rpc, listener, opening, order.budget)
    if order.profile.command:
        return conversation.run_command(order.profile.command, order.plan.timeout)
    instructions = order.profile.instructions
    brief = "" if opening.has_history else prompt.brief(order.request, order.plan, instructions)
    parts = [brief, order.message, *place.news, *map(prompt.follow_up, listener.steering())]
    return conversation.run(place.inward("\n\n".join(filter(None, parts))), order.plan.timeout)


class _Listener:
    """Stands between the worker and the channel: paths are translated, and secrets kept in."""

    def __init__(
        self, channel: Channel, place: _Place, redactor: Redactor, watch: Callable[[], None]
    ) -> None:
        self._channel, self._place, self._redactor, self._watch = channel, place, redactor, watch
        self.heard = channel.heard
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
        self._channel.progress(self.clean(activity), usage)
