"""`pibridge try`: a shell or a command in a task's tree, with the user's set-up around it."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, repeat

from msgspec.structs import replace

from pibridge.config import load_settings
from pibridge.errors import Refused
from pibridge.git.checkout import Checkout
from pibridge.model.run import MARK, PORT, refuse_recursion
from pibridge.recovery import endings, salvage
from pibridge.store import run_context
from pibridge.store.tasks import Store
from pibridge.supervisor import planning
from pibridge.system import processes, shell
from pibridge.workspace import workspace
from pibridge.workspace.commands import CommandObserver
from pibridge.workspace.sandbox import self_test
from pibridge.workspace.workspace import Workspace

_NOTICE = (
    "This is a scratch copy of the tree of {id}, {where}. What you change here is thrown away: "
    "it reaches neither your checkout nor the task."
)
_AGAIN = "That called a container engine or a daemon, so it starts again where that can see it."


def try_out(prefix: str, command: Sequence[str], say: Callable[[str], None]) -> int:
    """Return the command's exit status. With no command, it is the user's shell."""
    refuse_recursion()
    settings = load_settings()
    planning.refuse_unusable_settings(settings)
    with Store() as store:
        if not (task := endings.current(store, prefix)).live:
            salvage.make_ready(store, task)
        task, merged = store.get(task.id), store.merged_dependencies(task.plan.root)
    # A follow-up's own tree is the one that was verified, and has the earlier rounds in it.
    change = task.change or task.result
    if not change or not task.files:
        raise Refused(f"{task.id} is {task.status}, and has no changes{' yet' * task.live} to try.")
    planning.allowed_workdir(task.plan.root, settings)
    checkout = Checkout.at(task.plan.root)
    if not checkout.git.has(change.commit):
        raise Refused(f"The repository no longer has the change of {task.id}.")
    variables = {MARK: f"try-{os.urandom(6).hex()}", PORT: run_context.any_free_port()}
    conditions = self_test.establish_config(task.plan, settings, variables)
    conditions = replace(conditions, merged_dependencies=merged)
    where = "shown at the checkout's path" if conditions.sandbox.has_mounts else "with no sandbox"
    notices = chain([_NOTICE.format(id=task.id, where=where)], repeat(_AGAIN))
    words = _words(command, settings.verify_shell)
    lease = workspace.leased(
        checkout, task.plan, change.base, conditions, CommandObserver(lambda: None)
    )
    try:
        with lease as place:
            return place.persisting(lambda: _run(place, change.tree, words, notices, say))
    finally:
        workspace.wait_for_tidying()


def _words(command: Sequence[str], verify_shell: str | None) -> Sequence[str] | str:
    """One word is a line for the shell. Several are a program and its arguments, as they are."""
    if not command:
        return processes.attached_command([processes.users_shell()], is_shell=True)
    words = shell.shell_command(command[0], verify_shell) if len(command) == 1 else command
    return processes.attached_command(words, is_shell=False)


def _run(
    place: Workspace,
    tree: str,
    words: Sequence[str] | str,
    notices: Iterator[str],
    say: Callable[[str], None],
) -> int:
    prepared = place.prepare(tree, head=place.base.commit)
    for _, why in prepared.failed_installs:
        say(f"The task's new dependencies could not be installed: {why}")
    if failed := prepared.failed_setup:
        say(str(place.setup_error(failed.exit_code, failed.output)))
    env = place.environment(prepared.prepared_worktree, activate=True)
    with prepared.prepared_worktree.launch(words, place.plan.directory, env) as launched:
        say(next(notices))
        status = processes.run_attached(
            launched.command, launched.folder, launched.env, launched.watch
        )
        launched.watch()
    return status
