"""A job's own process: `python -m pibridge.cluster.node.job ID JOIN_FILE`.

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
from pibridge.cluster import protocol
from pibridge.cluster.node import storage
from pibridge.cluster.node.storage import PLACE, JobFolder, JobJournal, MirrorRepository
from pibridge.cluster.protocol import Answer, Command, Prepare, Verify, Work
from pibridge.config import load_settings
from pibridge.errors import Cancelled, PibridgeError, SetupError
from pibridge.model.change import Base
from pibridge.model.request import Check
from pibridge.model.results import AttemptResult, Outcome
from pibridge.model.run import MARK, PORT
from pibridge.model.status import Status
from pibridge.pi import models, session
from pibridge.store import run_context
from pibridge.system import background, files, processes, shell, startup, waits
from pibridge.system.redaction import Redactor
from pibridge.system.startup import drop_git_redirects
from pibridge.verify.check_runner import LocalRunner
from pibridge.verify.verifier import Verifier
from pibridge.workspace.commands import CommandObserver
from pibridge.workspace.sandbox import self_test

_LEFT_ALONE_SECONDS = 60


class _Job:
    def __init__(self, job_folder: JobFolder, join_file: str) -> None:
        self._job_folder, self._mirror = (
            job_folder,
            MirrorRepository.of(job_config := job_folder.job_config),
        )
        self._checkout, settings = self._mirror.open(job_config), load_settings()
        theirs, root, redactor = job_config.plan, str(self._checkout.root), Redactor()
        self._their_roots = [theirs.root, *theirs.spellings]
        self.journal = JobJournal(
            job_folder,
            self._inward,
            lambda text: redactor(shell.move_paths(text, [root], theirs.root)),
        )
        self._plan = replace(
            theirs,
            root=root,
            spellings=(),
            repository=None,
            pi=models.find_pi(settings.pi).command,
            setup=theirs.setup and self._here(Check(theirs.setup)).command,
            check=theirs.check and self._here(theirs.check),
        )
        sandbox = "require" if job_config.needs_sandbox else settings.sandbox
        settings = replace(settings, cluster=join_file, sandbox=sandbox)
        ours = self_test.establish_config(
            self._plan, settings, {MARK: job_folder.mark, PORT: run_context.any_free_port()}
        )
        self._conditions = replace(
            ours,
            verify_timeout=job_config.verify_timeout,
            shell=job_config.shell or ours.shell,
            is_guest=True,
        )
        if not ours.sandbox.contains_processes:
            processes.adopt_orphans()

    def carry_out(self, command: Command, pack: bytes) -> Answer:
        protocol.take_pack(self._checkout.git, pack, strict=False)
        self._mirror.note_known(protocol.trees_of(command))
        match command:
            case Prepare():
                return self._prepare(command)
            case Verify():
                return self._verify(command)
            case Work():
                return storage.packed_result(self._job_folder, self._checkout, self._work(command))

    def _prepare(self, command: Prepare) -> Answer:
        with self._verifier(command.base) as verifier:
            if not command.check:
                verifier.workspace.prepare_for_worker(command.base)
                return protocol.Prepared(self._conditions.level, None)
            verdict = verifier.run(command.base, self._here(command.check))
            if verdict.in_setup:
                raise verifier.workspace.setup_error(verdict.exit_code, verdict.output)
            return protocol.Prepared(self._conditions.level, verdict)

    def _verify(self, command: Verify) -> Answer:
        with self._verifier(command.base) as verifier:
            run = verifier.run(command.tree, self._here(command.check), is_suite=command.is_suite)
            return protocol.Verified(run)

    def _work(self, command: Work) -> AttemptResult:
        spec, start = command.order, command.start
        if command.folder is not None:
            history = session.session_file(self._job_folder.job)
            self._job_folder.file(protocol.CONVERSATION).replace(history)
            files.write_atomically(session.folder_note(history), os.fsencode(command.folder))
        task, constraints = spec.request.task, spec.request.constraints
        spec = replace(
            spec,
            task_id=self._job_folder.job,
            request=replace(
                spec.request,
                task=self._inward(task),
                background=self._inward(spec.request.background),
                constraints=constraints and self._inward(constraints),
            ),
            message=self._inward(spec.message),
            plan=self._plan,
            conditions=self._conditions,
        )
        start = replace(start, base=self._base(start.base.tree))
        make = attempt.implement if self._plan.mode == "implement" else attempt.in_throwaway
        try:
            return make(spec, self._checkout, start, self.journal)
        except (PibridgeError, OSError) as error:
            return AttemptResult(_ending(error), is_workers_ending=True)

    def _verifier(self, base_tree: str) -> Verifier:
        base, journal = self._base(base_tree), self.journal
        observer = CommandObserver(journal.raise_if_cancelled, journal.progress)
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


def _command(job_folder: JobFolder, number: int) -> Command | None:
    file = job_folder.file(protocol.numbered("command", number))
    while not file.exists():
        if (
            job_folder.file(protocol.CANCEL).exists()
            or job_folder.unasked_seconds > _LEFT_ALONE_SECONDS
        ):
            return None
        time.sleep(0.01)
    command: Command = msgspec.json.decode(file.read_bytes(), type=Command)
    return command


def _serve(job_folder: JobFolder, join_file: str) -> None:
    job = _Job(job_folder, join_file)
    waiter = waits.WaitPolicy(waits.LONG_SECONDS, mark=job_folder.mark)
    for number in itertools.count():
        if not (command := _command(job_folder, number)):
            return
        pack = job_folder.file(protocol.numbered("pack", number))
        with waits.on_behalf_of(waiter):
            answer = job.carry_out(command, pack.read_bytes())
        pack.unlink()
        job.journal.write(answer)
        if isinstance(command, Work):
            return


def main(job: str, join_file: str) -> None:
    processes.restore_signals()
    startup.hear_exit_statuses()
    drop_git_redirects()
    job_folder = JobFolder(job)
    try:
        _serve(job_folder, join_file)
    except Exception as error:
        if not isinstance(error, PibridgeError | OSError):
            traceback.print_exc()
        if job_folder.file(PLACE).exists():
            raise  # the agent will salvage the worker's edits
        job_folder.write(protocol.Failed(Redactor()(str(error) or repr(error))))
    finally:
        processes.end_adopted()
        processes.end_run(job_folder.mark)
    background.wait_for_all()
    job_folder.file("done").touch()


if __name__ == "__main__":
    main(*sys.argv[1:])
