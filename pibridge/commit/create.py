"""Making the commit objects: verified, through the user's hooks, and signed. No branch moves."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pibridge.commit import hooks, planning
from pibridge.commit.message import messages_of, without_secrets
from pibridge.commit.planning import Planner
from pibridge.commit.splitter import CommitSplitter, PlannedCommit
from pibridge.commit.subject import Convention
from pibridge.errors import Refused, Stalled
from pibridge.git import trees
from pibridge.git.checkout import Checkout
from pibridge.merge import hook_edits
from pibridge.merge.branch import Commit
from pibridge.merge.candidates import CandidateChecks
from pibridge.merge.context import MergeContext
from pibridge.model.change import CommitRequest, CreatedCommit
from pibridge.model.request import Check
from pibridge.system import waits
from pibridge.system.text import listing, one_line, storable, tail
from pibridge.verify import check_results

_SIGNING_SECONDS = 15
_NO_WAY_TO_PROMPT = {
    **dict.fromkeys(("GPG_TTY", "DISPLAY", "WAYLAND_DISPLAY", "SSH_ASKPASS"), ""),
    "SSH_ASKPASS_REQUIRE": "never",
}


class NewCommits(NamedTuple):
    last: Commit
    made: list[CreatedCommit]
    files: str  # what the checkout's files are to become, with the hooks' edits
    notes: list[str]


def commits(
    context: MergeContext, request: CommitRequest, splitter: CommitSplitter, branch: str | None
) -> NewCommits | None:
    """None if all is committed already. Call it with a slot for verifying."""
    checkout, parent, made = context.checkout, splitter.parent, list[CreatedCommit]()
    convention, git = Convention.of(checkout, parent, branch), checkout.git
    with context.verifier_for(splitter.onto, branch) as verifier:
        checks = CandidateChecks(context, verifier, "for a commit")
        (planner := Planner(checks, splitter, as_one=bool(request.message))).plan()
        redact = verifier.workspace.redactor() if planner.series else str
        planned_tree = top = splitter.onto
        for at, planned in enumerate(planner.series):
            # The hook will mend again what this commit has changed in lines that it had mended.
            given = trees.carried(git, (planned_tree, top), planned.tree, in_part=False)
            tasks = [without_secrets(task, redact) for task in planned.tasks]
            messages = messages_of(tasks, request.message, convention)
            draft = hooks.Draft(given, made[-1].commit if made else parent, messages, {})
            tree, message = _after_hooks(checks, splitter, planned, draft, top)
            if tree != (planned_tree := planned.tree):
                planner.verify_restaged(at, tree)
            if tree == top:  # it was committed already, in the form that the hooks give it
                continue
            commit = _commit_as_the_user(checkout, top := tree, draft.parent, message)
            subject = one_line(message.strip().partition("\n")[0], 100)
            ids, restaged = tuple(task.id for task in tasks), (given, tree)
            made.append(CreatedCommit(commit, subject, ids, restaged if tree != given else None))
        if not made:
            return None
        files, notes = splitter.now, list[str]()
        if not request.branch:
            files = _with_edits_of_hooks(checks, splitter, planner, (planned_tree, top), notes)
    notes[:0] = _notes(splitter, planner, planned_tree, top, files)
    own = tuple(splitter.own_files)
    last = Commit(commit, parent, splitter.onto, planned_tree, branch, bool(request.branch), own)
    return NewCommits(last, made, files, notes)


def _after_hooks(
    checks: CandidateChecks,
    splitter: CommitSplitter,
    planned: PlannedCommit,
    draft: hooks.Draft,
    parent_tree: str,
) -> hooks.Accepted:
    if draft.tree == parent_tree or not hooks.has_hooks(checkout := checks.context.checkout):
        return hooks.Accepted(draft.tree, draft.messages[0])
    whose, outputs = listing(task.id for task in planned.tasks), []
    checks.context.run_context.progress(f"your commit hooks, for {whose}")
    draft = draft._replace(identity=_identity(checkout))
    for working_tree in splitter.working_trees(parent_tree, draft.tree):
        answer = hooks.run(checks.verifier.workspace, draft, working_tree)
        if isinstance(answer, hooks.Accepted):
            checks.verifier.workspace.hold(answer.tree)
            return answer
        outputs.append(tail(answer.strip(), planning.OUTPUT_CHARACTERS))
    raise Refused(
        f"A hook refused the commit of {whose}. Continue the task and ask for what it wants, or "
        f"mend that yourself and add the file with `--with`.\n{outputs[0]}".rstrip()
    )


def _with_edits_of_hooks(
    checks: CandidateChecks,
    splitter: CommitSplitter,
    planner: Planner,
    edit: tuple[str, str],
    notes: list[str],
) -> str:
    """Among lines that the hook never saw, its edits could break a task. Then `notes` grows."""
    now, members = splitter.now, [member for one in planner.series for member in one.members]
    if (files := hook_edits.with_edit(splitter.git, edit, now)) == now:
        return now
    paths = {storable(one.path) for one in trees.deltas(splitter.git, now, files)}
    tasks = [*splitter.others_in(paths), *(member.task for member in members)]

    def passes(tree: str, check: Check) -> bool:
        return check_results.is_clean_pass(checks.verdict(members[0], tree, check))

    for check, task_id in {check: task.id for task in tasks for check in task.checks}.items():
        if not passes(files, check) and passes(now, check):
            notes.append(f"Your files do not get the hook's edits, which would break {task_id}.")
            return now
    return files


def _notes(
    splitter: CommitSplitter, planner: Planner, planned: str, committed: str, files: str
) -> Iterator[str]:
    if planner.lent:
        yield f"The checks needed your own {listing(sorted(planner.lent))}, and no commit has that."
    if restaged := trees.deltas(splitter.git, planned, committed):
        names = listing(storable(one.path) for one in restaged)
        yield f"A hook changed {names}. That is committed, and was verified."
    changed = splitter.changed_since(planned, splitter.now)
    if changed and restaged:  # the checkout may have those lines from an earlier commit's hook
        changed &= splitter.changed_since(committed, files)
    if changed:
        yield (
            f"Lines in {listing(sorted(changed))} were edited or removed after the merge. They are "
            "committed as the worker wrote them, since `--with` did not name them: look before "
            "you push."
        )
    if along := [task.id for task in splitter.others_in(splitter.own_files)]:
        yield f"Your version of the files also has uncommitted lines of {listing(along)}."


def _identity(checkout: Checkout) -> dict[str, str]:
    """The user's, as variables. Their settings may choose it by the path of the checkout."""
    found: dict[str, str] = {}
    for role in ("GIT_AUTHOR", "GIT_COMMITTER"):
        said = checkout.git.text("var", f"{role}_IDENT", accept=(0, 128))
        if not (named := re.match(r"(.*) <(.*)>", said)):
            raise Refused("git does not know who you are. It needs user.name and user.email.")
        found |= {f"{role}_NAME": named[1], f"{role}_EMAIL": named[2]}
    return found


def _commit_as_the_user(checkout: Checkout, tree: str, parent: str | None, message: str) -> str:
    git = checkout.git.using(**_NO_WAY_TO_PROMPT)
    signs = git.text("config", "--type=bool", "commit.gpgsign", accept=(0, 1)) == "true"
    options = [*(["-p", parent] if parent else []), *(["-S"] if signs else [])]
    try:
        with waits.on_behalf_of(waits.waiter()._replace(patience=_SIGNING_SECONDS)):
            done = git.run("commit-tree", *options, tree, input=message.encode(), accept=range(256))
    except Stalled:
        raise Refused("Signing the commit waits for a prompt. Unlock the key first.") from None
    if done.returncode:
        for name in filter(None, (tree, parent)):  # what was pruned just now is made again
            git.run("cat-file", "-e", name)
        wanted = "user.name, user.email" + (" and a key that signs without a prompt" * signs)
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Refused(f"git cannot make the commit: {one_line(last, 200)}. It needs {wanted}.")
    return done.stdout.decode().strip()
