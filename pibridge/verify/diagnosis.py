"""Whose fault a failed check is. The environment is ruled out by experiment before any model is.

A message in the output can suggest an experiment, and never decides one: the task's own code can
print anything. No command is ever run in the real checkout.
"""

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from pibridge.git.snapshot import snapshot
from pibridge.git.worktree import Worktree
from pibridge.model.request import Check
from pibridge.model.results import CORRECT_THE_COMMAND, CheckResult, Outcome
from pibridge.model.status import Status
from pibridge.system import shell
from pibridge.system.text import listing, one_line
from pibridge.verify import check_results
from pibridge.verify.check_runner import ON_THE_BASE, LocalRunner
from pibridge.verify.protection import conventions, protected_files
from pibridge.workspace.check_run import CheckRun
from pibridge.workspace.workspace import Workspace

_NOT_FOUND = re.compile(
    r"([^\s:']+): (?:command )?not found|: ([^\s:']+): No such file or directory$"
    r"|'([^']+)' is not recognized as an internal|Command not found: (\S+)",
    re.MULTILINE,
)
_NO_MODULE = re.compile(r"python[\w.]*: No module named (\w+)$", re.MULTILINE)
_READ_ONLY = re.compile(r"(?m)^.*(?:[Rr]ead-only file system|\bEROFS\b).*$")
_IS_MISSING = re.compile(
    r"(?i)no such file|not found|ENOENT|does not exist|not a directory|no module named|no rule to"
    r"|(cannot|can't|could not|couldn't|unable to|failed to) (find|open|read|load|resolve|access)"
).search
# A bare word counts only in quotes, or before a colon.
_A_PATH = r"""[^\s:'"`‘’(),]*[/.][^\s:'"`‘’(),]*|[\w-]+(?=[:'"`’])"""  # noqa: RUF001
# In the words of pip and uv.
_CANNOT_DOWNLOAD = re.compile(
    r"(?m)^.*([Nn]etwork (was|connectivity is) disabled|\(from versions: none\)|Retry\(total=0"
    r"|index lookups were disabled|Failed to fetch: `https?:).*$"
)
_A_TEST_FILE = (
    r"(?i)(?=.*(test|spec|check|\.t$|\.bats$))[\w./-]*\w\.([a-z]{1,4})(?<!\.xml)(?<!\.log)"
)
_ASKS_FOR_TESTS = (
    r"(?i)\b(add|writ|creat|includ|cover|port|mov|renam|split)\w*\b((?!\.\s).){0,80}"
    r"\b(tests?|specs?)\b(?! (pass|fail|succeed|go|is|are)\w*)"
    r"|\b(with|and|plus) (a |an |its |unit |regression )*tests?\b"
    r"|\bunit-test\b|\bcoverage\b|(^|\.\s+)test\b|(添加|增加|编写|补充|写).{0,20}测试"
)


def setup_failure(runner: LocalRunner, failed: CheckRun) -> Outcome | None:
    """`setup_failed`, with what is missing and the remedy; or None if the change is at fault."""
    reason = _reason(runner, failed)
    return Outcome(Status.SETUP_FAILED, reason, failed.verdict) if reason else None


def wrong_command(
    runner: LocalRunner, failed: CheckRun, asked: Callable[[], str]
) -> Outcome | None:
    """After `setup_failure`: does it name a test that is not there, and that nobody is to write?"""
    verdict, plan = failed.verdict, runner.plan
    before = runner.known(runner.base_tree, verdict.check)
    if not before or before.passed or before.tests.ran or verdict.tests.ran:
        return None
    missing = [word for word in _named_tests(verdict.check) if _is_missing(runner, failed, word)]
    if not missing and not (before.tests.none_ran and verdict.tests.none_ran):
        return None
    request = "\n".join([asked(), *plan.files, *plan.scope])
    names = [Path(word).stem for word in missing] or re.findall(r"::(\w+)", verdict.check.command)
    is_to_write_tests = plan.reproduce or re.search(_ASKS_FOR_TESTS, request)
    if not verdict.check.is_holdout and (is_to_write_tests or any(n in request for n in names)):
        return None
    what = f"names {listing(missing)}, which does not exist" if missing else "selects no test"
    reason = f"Verify {what}, and the task is not to write one. {CORRECT_THE_COMMAND}"
    return Outcome(Status.SETUP_FAILED, reason, verdict)


def way_back(runner: LocalRunner, passed: CheckResult, tree: str) -> Outcome | None:
    """For a check that does not see the change. From beside it, `../shop` is the checkout."""
    worktree = runner.workspace.worktree
    if not worktree.is_beside:
        return None
    name, command = worktree.checkout.root.name, passed.check.command
    is_typed = ".." in command and re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", command)
    search = ("grep", "-IlzwF", "-e", f"../{name}", tree, "--", ":!*.md", ":!*.rst")
    found = worktree.checkout.git.text(*search, accept=(0, 1)).partition("\0")[0].partition(":")[2]
    if not is_typed and not found:
        return None
    reason = (
        f"Verify does not see the change, and {found or 'it'} names ../{name}, which is your "
        "checkout and not the task's copy. Use a path that stays inside the repository."
    )
    return Outcome(Status.UNVERIFIED, reason, passed)


def _named_tests(check: Check) -> list[str]:
    words = (word for command in shell.simple_commands(check.command) for word in command)
    paths = (word.partition("::")[0] for word in words)
    return [path for path in paths if re.fullmatch(_A_TEST_FILE, path)]


def _is_missing(runner: LocalRunner, failed: CheckRun, path: str) -> bool:
    """The output must say so too: a script may change its folder, or make the file."""
    workspace, verdict = runner.workspace, failed.verdict
    tops = (workspace.worktree.checkout.root, workspace.worktree.path)
    name, git = Path(path).name, runner.checkout.git
    if name not in verdict.output or any(
        (top / verdict.check.directory / path).exists() for top in tops
    ):
        return False
    has_moved = re.search(r"\b(cd|pushd)\b|-C |--(prefix|cwd|dir|filter)", verdict.check.command)
    there = git.fields("ls-tree", "-rz", "--name-only", failed.tree) if has_moved else []
    return not any(one.endswith(f"/{path.removeprefix('./')}") for one in there)


def _reason(runner: LocalRunner, failed: CheckRun) -> str | None:
    workspace, verdict = runner.workspace, failed.verdict
    base, check = workspace.base.tree, verdict.check
    program = _missing_program(runner, failed)
    if program and program in re.split(r"[\s;&|()'\"]+", check.command):
        return check_results.lacking(program)
    refused = _refused_write(runner, failed)
    if refused:
        allowed = runner.with_private(_nearest_folder(refused), failed.tree, check)
        if allowed.verdict.passed:
            return _needs_to_write(refused)
        refused = _refused_write(runner, allowed)  # not every folder can be made private

    earlier = runner.known_at_first(base, check)
    before = runner.known(base, check)
    if verdict.in_setup:
        workspace.provisioner.forget_kept()  # so that it really runs
    if not before or before.passed or verdict.in_setup:  # a pass may be from before things broke
        before = runner.run(base, check, ON_THE_BASE).verdict
    if before.in_setup:
        return str(workspace.setup_error(before.exit_code, before.output))
    if before.passed or verdict.in_setup:
        return None

    if lost := workspace.ignored.lost_since(workspace.first_survey):
        return (
            f"Ignored files went from the checkout while the task ran: {listing(lost)}. Verify "
            "now fails without the change too. Install or build them again."
        )
    if earlier and earlier.passed:
        return (
            "Verify passed without the change a moment ago, and now fails without it too. It is "
            "flaky, or something that it needs has stopped working: "
            f"{check_results.last_line(before)}"
        )
    if workspace.plan.reference_commit:
        return _reference_fails_too(runner, check)
    is_as_base = check_results.fails_just_as(verdict, before)
    if is_as_base and (lack := _lack_in_workspace(failed, program, refused)):
        return lack
    return _compared_with_checkout(runner, failed, before, is_as_base)


def _reference_fails_too(runner: LocalRunner, check: Check) -> str | None:
    """Where a right answer is known, the set-up is at fault exactly if that fails too."""
    solved = protected_files.reference_tree(runner.checkout, runner.plan, runner.base_tree)
    if (verdict := runner.run(solved, check, "with the commit itself").verdict).passed:
        return None
    return f"The commit itself no longer passes its check: {check_results.last_line(verdict)}"


def _lack_in_workspace(failed: CheckRun, program: str | None, refused: str | None) -> str | None:
    """For a task that fails just as its base does."""
    module = _NO_MODULE.search(failed.verdict.output)
    if program or (module and module[1] in conventions.PYTHON_TOOLS):
        return check_results.lacking(program or (module[1] if module else ""))
    if refused:
        return _needs_to_write(refused)
    for install, why in failed.prepared.failed_installs:
        if install.is_inherited:
            return (
                f"An earlier task added {listing(one.name for one in install.dependencies)}, "
                f"which is not installed. Run `{install.by_hand}` in the checkout. Here, {why}"
            )
    return None


def _compared_with_checkout(
    runner: LocalRunner, failed: CheckRun, before: CheckResult, is_as_base: bool
) -> str | None:
    """The base fails in the workspace. Does it in a throwaway view of the real checkout?"""
    workspace, check, left_out = runner.workspace, before.check, failed.prepared.left_out
    real, conditions = None, workspace.conditions
    if workspace.can_try_in_checkout and not conditions.is_guest:
        now = snapshot(workspace.worktree.checkout).tree
        if now != workspace.base.tree:  # compare like with like
            before = runner.verdict(now, check, "on the checkout as it is now")
            if before.passed:
                return None
        real = runner.in_checkout(now, check)
        if real and snapshot(workspace.worktree.checkout).tree != now:
            real = None
        if real and real.passed:
            if runner.run(now, check, ON_THE_BASE).verdict.passed:
                return None  # it is flaky
            return (
                "Without the change, verify passes in your checkout and fails in the workspace. "
                + (_what_is_left_out(left_out) if left_out else _what_can_differ(before))
            )
    if not is_as_base or (real and check_results.fails_just_as(before, real)):
        return None
    missed = _missed_by_the_base(workspace, before, left_out)
    return missed and f"Verify fails just as it does without the change. {missed}"


def _missed_by_the_base(workspace: Workspace, base: CheckResult, left_out: list[str]) -> str | None:
    """Where no experiment can tell. None of this output comes from the task's code."""
    root, places = workspace.worktree.checkout.root, _places_missed(workspace.worktree, base)
    if named := [name for name in left_out if any(p.is_relative_to(root / name) for p in places)]:
        return _what_is_left_out(named)
    if not workspace.at_own_path:
        return None
    around = [p for p in places if not p.is_relative_to(root) and os.path.exists(p)]
    if around and not workspace.worktree.is_beside:
        return (
            f"It needs {around[0]}, and no worktree could be made beside the checkout. Move the "
            "checkout to a folder that you can write, or give the command that file's full path."
        )
    if not base.tests.ran and (download := _CANNOT_DOWNLOAD.search(base.output)):
        return (
            f"It cannot download: {one_line(download[0], 200)} A tool that keeps an environment "
            "for each path, as hatch does, makes a new one for a worktree. Go online, or have it "
            "keep the environment in the checkout."
        )
    return None


def _places_missed(worktree: Worktree, failed: CheckResult) -> list[Path]:
    """In or around the checkout: what the command names, and what its output calls missing."""
    root, ours, check = worktree.checkout.root, worktree.path.parent, failed.check
    said = "\n".join(line for line in failed.output.splitlines() if _IS_MISSING(line))
    typed = (word for words in shell.simple_commands(check.command) for word in words)
    paths = {*re.findall(_A_PATH, said), *(word for word in typed if re.fullmatch(_A_PATH, word))}
    places = [
        path for path in map(Path, sorted(paths)) if not path.anchor or path.is_relative_to(root)
    ]
    places += (
        root.parent / p.relative_to(ours) for p in map(Path, paths) if p.is_relative_to(ours)
    )
    return [Path(os.path.normpath(root / check.directory / place)) for place in places]


def _needs_to_write(path: str) -> str:
    return (
        f"Verify writes {path}, which the sandbox keeps read-only. If it must, add the path to "
        "`writable` in config.toml."
    )


def _what_is_left_out(names: list[str]) -> str:
    return (
        f"The workspace lacks these ignored files: {listing(names)}. Take them out of `exclude` "
        "if they are in it, and otherwise name them in .worktreeinclude or make them with `setup`."
    )


def _what_can_differ(before: CheckResult) -> str:
    return (
        f"It ends with {check_results.last_line(before)} A workspace has the file modes and line "
        "endings of a fresh clone, and a git directory of its own. Make up for that with `setup`."
    )


def _missing_program(runner: LocalRunner, failed: CheckRun) -> str | None:
    """A program that the output names, that is really not there, and that no task would write."""
    directory = failed.verdict.check.directory
    output, exit_code = failed.verdict.output, failed.verdict.exit_code
    shell_said_so = exit_code in (127, 9009) or "] Error 127" in output  # the last is make's
    for found in list(_NOT_FOUND.finditer(output))[-3:]:
        name = next(filter(None, found.groups()))
        is_the_tasks = "/" in name and not re.search(r"^(/|\.\./)|(env|node_modules)[^/]*/", name)
        is_suspect = not is_the_tasks and (shell_said_so or found[3] or found[4])
        if is_suspect and runner.workspace.lacks_program(failed.prepared, name, directory):
            return name
    return None


def _refused_write(runner: LocalRunner, failed: CheckRun) -> str | None:
    """A path that the output names, that the user can write, and that the check cannot."""
    workspace = runner.workspace
    for line in _READ_ONLY.findall(failed.verdict.output)[:3]:
        for path in re.findall(r"""/[^\s'"\u2019:,]+""", line)[:3]:
            folder = _nearest_folder(path)
            test = f"test -w {shlex.quote(str(folder))}"
            if os.access(folder, os.W_OK) and not workspace.holds(failed.prepared, test, ""):
                return str(path)
    return None


def _nearest_folder(path: str) -> Path:
    resolved = Path(os.path.realpath(path))
    return next(folder for folder in (resolved, *resolved.parents) if os.path.isdir(folder))
