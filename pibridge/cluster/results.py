"""Packing what an attempt has made for its way back, whether the job lived to do so or not."""

import os
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pibridge.change import Unsaved
from pibridge.cluster import messages, packs
from pibridge.cluster.journal import PLACE
from pibridge.cluster.mirrors import Mirror
from pibridge.cluster.spool import Spool
from pibridge.pi import session
from pibridge.repo import refs
from pibridge.repo.checkout import Checkout
from pibridge.repo.worktree import Worktree
from pibridge.status import Status
from pibridge.system import files, paths, processes
from pibridge.system.locks import locked
from pibridge.task import Outcome, Result, result_ref
from pibridge.workspace import entries, overlay, own_path
from pibridge.workspace.capture import capture

_DIED = Outcome(Status.INTERRUPTED, "The attempt's process died before it was done.")


def packed(spool: Spool, checkout: Checkout, result: Result) -> messages.Worked:
    tree = folder = None
    if spool.file(PLACE).exists():
        place = msgspec.json.decode(spool.file(PLACE).read_bytes(), type=Unsaved)
        if tree := _tree(spool, checkout, place):
            roots = str(checkout.root), spool.terms.plan.root
            tree = own_path.repoint_in_tree(checkout.git, place.base.tree, tree, *roots)
            pack = packs.make(checkout.git, [tree], [place.base.tree])
            files.write_atomically(spool.file(messages.RESULT), pack, durable=True)
            Mirror.of(spool.terms).note_known([tree])
    history = session.session_file(spool.job)
    if history.is_file() and not history.is_symlink() and session.folder_note(history).exists():
        files.write_atomically(spool.file(messages.SESSION), history.read_bytes())
        folder = os.fsdecode(session.folder_note(history).read_bytes())
    return messages.Worked(result, tree, folder)


def _tree(spool: Spool, checkout: Checkout, place: Unsaved) -> str | None:
    """From the worktree, if the attempt did not get as far as saving it."""
    for entry in entries.every():
        if entry.may_hold_edits and entry.is_of(spool.job) and entry.holds(Path(place.worktree)):
            overlay.sweep(Path(place.worktree))
            worktree = Worktree(checkout, entry.folder, Path(place.worktree))
            plan = replace(spool.terms.plan, root=str(checkout.root))
            calls = session.tool_calls(spool.job)
            tree = capture(worktree, place.base.tree, plan, lambda: "", calls).tree
            refs.save(checkout, spool.job, None, place.base, tree, "salvaged")
            entry.mark_expendable()
    return checkout.git.resolve(f"{result_ref(spool.job)}^{{tree}}")


def salvage(spool: Spool) -> None:
    """Finish the journal of a job whose process is gone. Its attempt is not made again."""
    with locked(paths.task_lock(spool.job), "the job"):
        if spool.is_done:
            return
        processes.end_run(spool.mark)
        checkout = Mirror.of(spool.terms).open(spool.terms)
        result = Result(_DIED, is_workers_ending=True)
        spool.write(packed(spool, checkout, result), after_a_crash=True)
        spool.file("done").touch()
