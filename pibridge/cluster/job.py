"""A job's own process: `python -m pibridge.cluster.job ID JOIN_FILE`.

It carries out numbered commands until it has made an attempt, is cancelled, or is left alone.
"""

import itertools
import os
import sys
import time
import traceback

import msgspec
from msgspec.structs import replace

from pibridge.attempt import attempt
from pibridge.change import Base
from pibridge.cluster import messages, packs, results
from pibridge.cluster.journal import PLACE, Journal
from pibridge.cluster.messages import Answer, Command, Prepare, Verify, Work
from pibridge.cluster.mirrors import Mirror
from pibridge.cluster.spool import Spool
from pibridge.config import load_settings
from pibridge.errors import Cancelled, PibridgeError, SetupError
from pibridge.pi import catalog, session
from pibridge.repo.redirects import drop_redirects
from pibridge.request import Check
from pibridge.state import ports
from pibridge.status import Status
from pibridge.system import background, files, processes, shell, startup, waits
from pibridge.system.text import Redactor
from pibridge.task import MARK, PORT, Outcome, Result
from pibridge.verify.runner import LocalRunner
from pibridge.verify.verifier import Verifier
from pibridge.workspace import levels
from pibridge.workspace.commands import Observer

_LEFT_ALONE_SECONDS = 60


class _Job:
    def __init__(self, spool: Spool, join_file: str) -> None:
        self._spool, self._mirror = spool, Mirror.of(terms := spool.terms)
        self._checkout, settings = self._mirror.open(terms), load_settings()
        theirs, root, redactor = terms.plan, str(self._checkout.root), Redactor()
        self._their_roots = [theirs.root, *theirs.spellings]
        self.journal = Journal(
            spool, self._inward, lambda text: redactor(shell.move_paths(text, [root], theirs.root))
        )
        self._plan = replace(
            theirs,
            root=root,
            spellings=(),
            repository=None,
            pi=catalog.find_pi(settings.pi).command,
            setup=theirs.setup and self._here(Check(theirs.setup)).command,
            check=theirs.check and self._here(theirs.check),
        )
        sandbox = "require" if terms.needs_sandbox else settings.sandbox
        settings = replace(settings, cluster=join_file, sandbox=sandbox)
        ours = levels.establish(self._plan, settings, {MARK: spool.mark, PORT: ports.any_free()})
        self._conditions = replace(
            ours,
            verify_timeout=terms.verify_timeout,
            shell=terms.shell or ours.shell,
            is_guest=True,
        )
        if not ours.sandbox.contains_processes:
            processes.adopt_orphans()

    def carry_out(self, command: Command, pack: bytes) -> Answer:
        packs.take(self._checkout.git, pack, strict=False)
        self._mirror.note_known(messages.trees_of(command))
        match command:
            case Prepare():
                return self._prepare(command)
            case Verify():
                return self._verify(command)
            case Work():
                return results.packed(self._spool, self._checkout, self._work(command))

    def _prepare(self, command: Prepare) -> Answer:
        with self._verifier(command.base) as verifier:
            if not command.check:
                verifier.workspace.prepare_for_worker(command.base)
                return messages.Prepared(self._conditions.level, None)
            verdict = verifier.run(command.base, self._here(command.check)).verdict
            if verdict.in_setup:
                raise verifier.workspace.setup_error(verdict.exit_code, verdict.output)
            return messages.Prepared(self._conditions.level, verdict)

    def _verify(self, command: Verify) -> Answer:
        with self._verifier(command.base) as verifier:
            run = verifier.run(command.tree, self._here(command.check), per_test=command.per_test)
            return messages.Verified(run.verdict, run.tests.passed, run.tests.failed)

    def _work(self, command: Work) -> Result:
        order, start = command.order, command.start
        if command.folder is not None:
            history = session.session_file(self._spool.job)
            self._spool.file(messages.CONVERSATION).replace(history)
            files.write_atomically(session.folder_note(history), os.fsencode(command.folder))
        task, constraints = order.request.task, order.request.constraints
        order = replace(
            order,
            task_id=self._spool.job,
            request=replace(
                order.request,
                task=self._inward(task),
                constraints=constraints and self._inward(constraints),
            ),
            message=self._inward(order.message),
            plan=self._plan,
            conditions=self._conditions,
        )
        start = replace(start, base=self._base(start.base.tree))
        make = attempt.implement if self._plan.mode == "implement" else attempt.in_throwaway
        try:
            return make(order, self._checkout, start, self.journal)
        except (PibridgeError, OSError) as error:
            return Result(_ending(error), is_workers_ending=True)

    def _verifier(self, base_tree: str) -> Verifier:
        base, journal = self._base(base_tree), self.journal
        observer = Observer(journal.raise_if_cancelled, journal.progress)
        return Verifier(
            LocalRunner(self._checkout, self._plan, base, self._conditions, journal, observer)
        )

    def _base(self, tree: str) -> Base:
        """Verify has the base's parent for HEAD. With no history here, that is the same tree."""
        git = self._checkout.git
        return Base(git.whole_commit(tree, git.commit(tree, None, "snapshot"), "base"), tree)

    def _inward(self, text: str) -> str:
        return shell.move_paths(text, self._their_roots, str(self._checkout.root))

    def _here(self, check: Check) -> Check:
        root = str(self._checkout.root)
        moved = shell.move_paths_in_script(check.command, self._their_roots, root)
        return replace(check, command=moved)


def _ending(error: Exception) -> Outcome:
    if isinstance(error, Cancelled):
        return Outcome(Status.CANCELLED)
    return Outcome(
        Status.SETUP_FAILED if isinstance(error, SetupError) else Status.ERROR, str(error)
    )


def _command(spool: Spool, number: int) -> Command | None:
    file = spool.file(messages.numbered("command", number))
    while not file.exists():
        if spool.file(messages.CANCEL).exists() or spool.unasked_seconds > _LEFT_ALONE_SECONDS:
            return None
        time.sleep(0.01)
    command: Command = msgspec.json.decode(file.read_bytes(), type=Command)
    return command


def _serve(spool: Spool, join_file: str) -> None:
    job = _Job(spool, join_file)
    waiter = waits.Waiter(waits.LONG_SECONDS, mark=spool.mark)
    for number in itertools.count():
        if not (command := _command(spool, number)):
            return
        pack = spool.file(messages.numbered("pack", number))
        with waits.on_behalf_of(waiter):
            answer = job.carry_out(command, pack.read_bytes())
        pack.unlink()
        job.journal.write(answer)
        if isinstance(command, Work):
            return


def main(job: str, join_file: str) -> None:
    processes.restore_signals()
    startup.hear_exit_statuses()
    drop_redirects()
    spool = Spool(job)
    try:
        _serve(spool, join_file)
    except Exception as error:
        if not isinstance(error, PibridgeError | OSError):
            traceback.print_exc()
        if spool.file(PLACE).exists():
            raise  # the desk will salvage the worker's edits
        spool.write(messages.Failed(Redactor()(str(error) or repr(error))))
    finally:
        processes.end_adopted()
        processes.end_run(spool.mark)
    background.wait_for_all()
    spool.file("done").touch()


if __name__ == "__main__":
    main(*sys.argv[1:])
