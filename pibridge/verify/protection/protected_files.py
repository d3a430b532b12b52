"""Finding a task's edits to what it is judged by, such as tests, and putting those files back.

A change counts as verified only if the tree without such edits passes too.
"""

import fnmatch
import posixpath
import re
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from pibridge.git import trees
from pibridge.git.checkout import Checkout
from pibridge.git.command import Git
from pibridge.git.trees import Blob, Delta
from pibridge.model.change import Change
from pibridge.model.request import Check, Plan
from pibridge.system.text import storable
from pibridge.verify.protection import conventions, manifests
from pibridge.verify.protection.executed_files import ExecutedFiles
from pibridge.verify.protection.listing import TreeListing
from pibridge.verify.protection.manifests import OutlineKey
from pibridge.verify.protection.task_runners import WHOLE, TaskDefinitions
from pibridge.verify.protection.test_files import is_a_test


class ProtectedEdits(NamedTuple):
    put_back: dict[str, Blob | None]  # each protected file, as it would be without the task
    own_checks: list[str]  # scripts and tests that verify runs and the worker wrote


class ProtectedFiles:
    """What is protected, worked out from the tree before the task, which no worker can change."""

    def __init__(self, git: Git, before: str, plan: Plan) -> None:
        from pathspec import GitIgnoreSpec  # slow to import, and Pi can be starting meanwhile

        self._git, self._before, self._plan = git, before, plan
        listing = TreeListing(git, before)
        check = plan.check or Check("")
        self._executed = ExecutedFiles(check, [plan.root, *plan.spellings], listing.read, listing)
        self._import_roots = {"", "src", check.directory, posixpath.join(check.directory, "src")}
        used = [
            found for name, found in conventions.CHECKERS.items() if name in self._executed.programs
        ]
        self._tools = _tools(
            {*self._executed.commands, *map(posixpath.basename, self._executed.files)}
        )
        self._checker_keys = [key for _, keys in used for key in keys]
        self._checker_keys += [
            key for tool in sorted(self._tools) for key in (tool, f"tool.{tool}")
        ]
        patterns = [*(pattern for files, _ in used for pattern in files), *plan.protect]
        self._also = GitIgnoreSpec.from_lines(patterns)
        more = (p for name in self._executed.programs for p in conventions.TESTS_OF.get(name, ()))
        self._more_tests = GitIgnoreSpec.from_lines(more)
        self._runners = GitIgnoreSpec.from_lines(map(str.lower, conventions.RUNNERS))

    def examine(self, after: str) -> ProtectedEdits:
        changes = trees.deltas(self._git, self._before, after)
        tasks = self._task_definitions(after)
        judged = ((c, self._judged_as(c, tasks.get(c.path, set()))) for c in changes)
        put_back = {change.path: blob for change, blob in judged if blob != change.new}
        own = [c.path for c in changes if c.new and c.path not in put_back and self._is_run(c)]
        return ProtectedEdits(put_back, own)

    def _task_definitions(self, after: str) -> dict[str, set[OutlineKey]]:
        """The later tree is asked too, since a new file or key may take precedence."""
        later = TaskDefinitions(TreeListing(self._git, after))
        parts: dict[str, set[OutlineKey]] = {}
        for call, before in self._executed.tasks.items():
            for definition in (before, later.find(call, before.parts)):
                for path, keys in definition.parts.items():
                    parts.setdefault(path, set()).update(keys)
        return parts

    def _judged_as(self, change: Delta, task_keys: set[OutlineKey]) -> Blob | None:
        """What the file would be if the task had left what is protected in it alone."""
        if self._is_wholly_protected(change):
            return change.old
        if WHOLE in task_keys and not self._is_yaml_manifest(change):
            return change.old
        if (partly := self._with_runners_part_put_back(change, task_keys)) is None:
            return change.new
        if task_keys and not (change.old and change.new and change.old.mode == change.new.mode):
            return change.old
        return Blob(change.new.mode, trees.store(self._git, partly)) if change.new else change.old

    def _is_run(self, change: Delta) -> bool:
        is_test = self._is_a_test(change.path)
        return self._executed.runs(change.path) or (is_test and not change.old)

    def _is_wholly_protected(self, change: Delta) -> bool:
        path = change.path
        if self._also.match_file(path) or self._runners.match_file(path.lower()):
            return not self._is_new_and_empty(change)
        if self._takes_out_a_declared_test(change) or self._may_be_settings(change):
            return True
        if change.old:
            # Where there was too much to follow, any file may be one that verify executes.
            executed = self._executed.runs(path) or not self._executed.is_complete
            return (executed and path not in self._plan.files) or self._is_a_test(path)
        is_hook = any(fnmatch.fnmatchcase(path, glob) for glob in self._executed.hooks)
        if is_hook and path not in self._plan.files:
            return True
        return self._is_look_alike(path) or self._hooks_into_tests(change)

    def _is_a_test(self, path: str) -> bool:
        return is_a_test(path) or self._more_tests.match_file(path.lower())

    def _may_be_settings(self, change: Delta) -> bool:
        """Of a program that verify runs, whichever that is, unless the task is about the file."""
        path, name = change.path, posixpath.basename(change.path).lower()
        if not re.search(conventions.SETTINGS, name) or path in self._plan.files:
            return False
        if not self._tools or name in conventions.MANIFEST_KEYS or self._executed.runs(path):
            return False
        stem = posixpath.splitext(name)[0]
        spelt = f"-{re.sub(r'(rc|ignore|config)?([^a-z0-9]+|$)', '-', stem)}"
        if name[0] == "." or path.startswith(".config/") or re.search(conventions.SILENCING, name):
            return True
        if not any(f"-{tool}-" in spelt for tool in self._tools):
            return False
        if not change.old or not change.new:
            return True
        # It may be the project's own program, whose settings the task is there to change.
        return any(
            re.search(conventions.OF_A_CHECKER, self._text(b)) for b in (change.old, change.new)
        )

    def _takes_out_a_declared_test(self, change: Delta) -> bool:
        declared = conventions.DECLARED_TESTS.get(posixpath.basename(change.path))
        if not declared or not change.old:
            return False
        old, new = self._text(change.old), self._text(change.new)
        excused = conventions.EXCUSED_TESTS
        is_dropped = bool(_words(declared, old) - _words(declared, new))
        return is_dropped or bool(_words(excused, new) - _words(excused, old))

    def _is_yaml_manifest(self, change: Delta) -> bool:
        is_yaml = change.path.endswith((".yml", ".yaml"))
        return is_yaml and bool(re.search(conventions.YAML_DEPENDENCIES, self._text(change.old)))

    def _is_new_and_empty(self, change: Delta) -> bool:
        """A new tests package needs its empty `__init__.py`."""
        is_marker = not change.old and change.path.endswith("/__init__.py")
        return is_marker and not self._text(change.new).strip()

    def _is_look_alike(self, path: str) -> bool:
        found = re.fullmatch(r"(?:(.*?)/)??(\w+)(?:\.py|/__(?:init|main)__\.py)", path)
        if not found or (found[1] or "") not in self._import_roots:
            return False
        # `test` is a standard module too, but nothing that runs tests imports it.
        real = {*conventions.PYTHON_RUNNER_MODULES, *sys.stdlib_module_names} - {"test"}
        return found[2] in real and path not in self._plan.files

    def _hooks_into_tests(self, change: Delta) -> bool:
        hook = conventions.HOOKS_IN_TESTS.get(posixpath.splitext(change.path)[1])
        return bool(
            hook and self._is_a_test(change.path) and re.search(hook, self._text(change.new))
        )

    def _with_runners_part_put_back(self, change: Delta, task_keys: set[OutlineKey]) -> str | None:
        """The file's text with that part as it was, or None if the task left that part alone."""
        name, suffix = posixpath.basename(change.path), posixpath.splitext(change.path)[1]
        is_shared = name in conventions.MANIFEST_KEYS or name in conventions.FREE_PARTS
        if not (task_keys or is_shared or suffix in conventions.INLINE_TESTS):
            return None
        old, new = self._text(change.old), self._text(change.new)
        if WHOLE in task_keys:
            restored = manifests.with_only_free_parts(conventions.YAML_DEPENDENCIES, old, new)
        elif task_keys or name in conventions.MANIFEST_KEYS:
            dotted = (*conventions.MANIFEST_KEYS.get(name, ()), *self._checker_keys)
            keys = [*(key.split(".") for key in dotted), *sorted(task_keys)]
            restored = manifests.with_old_keys(name, old, new, keys)
        elif name in conventions.FREE_PARTS:
            restored = manifests.with_only_free_parts(conventions.FREE_PARTS[name], old, new)
        else:
            restored = manifests.with_old_tail(conventions.INLINE_TESTS[suffix], old, new)
        return None if restored == new else restored

    def _text(self, blob: Blob | None) -> str:
        return (blob and trees.read(self._git, blob.id)) or ""


def _tools(commands: set[str]) -> set[str]:
    """The programs that may have settings: no shell's own, no interpreter and no build tool."""
    plain = {*conventions.PLAIN_PROGRAMS, *conventions.COMMON_COMMANDS, *conventions.BUILD_TOOLS}
    plain -= {*conventions.CHECKERS, *conventions.LINTERS}
    stems = {name.partition(".")[0] for name in commands}
    names = (name for name in stems - plain if not re.fullmatch(conventions.INTERPRETERS, name))
    tools = {name.lower().replace("_", "-") for name in names if re.fullmatch(r"\w[\w-]+", name)}
    return tools | {tool.partition("-")[0] for tool in tools} - plain


def _words(statement: str, text: str) -> Counter[str]:
    return Counter(re.findall(r"[^\s\\(,]+", " ".join(re.findall(statement, text))))


class AppliedChange(NamedTuple):
    """One task's change, with the trees before and after it was put on those of other tasks."""

    plan: Plan
    change: Change
    before: str
    after: str
    may_edit_tests: bool


class RestoredTree(NamedTuple):
    tree: str
    paths: list[str]  # that were put back


def restore(git: Git, tree: str, put_back: Mapping[str, Blob | None]) -> RestoredTree | None:
    """None if there is nothing to put back."""
    if not put_back:
        return None
    return RestoredTree(trees.edited(git, tree, put_back), list(map(storable, put_back)))


def restore_all(git: Git, changes: Sequence[AppliedChange], check: Check) -> RestoredTree | None:
    """For changes that are each on top of the one before. Edits that were allowed stay."""
    put_back: dict[str, Blob | None] = {}
    for one in reversed(_suspects(git, changes, check)):  # the oldest version of a file wins
        protected_files = ProtectedFiles(git, one.before, replace(one.plan, check=check))
        put_back |= protected_files.examine(one.after).put_back
    return restore(git, changes[-1].after, put_back)


def reference_tree(checkout: Checkout, plan: Plan, base: str) -> str:
    """The tree of the plan's reference commit as it would be judged, had a worker made it."""
    assert plan.reference_commit
    git, tree = checkout.git, checkout.tree_of(plan.reference_commit)
    restored = restore(git, tree, ProtectedFiles(git, base, plan).examine(tree).put_back)
    return restored.tree if restored else tree


def _suspects(git: Git, changes: Sequence[AppliedChange], check: Check) -> list[AppliedChange]:
    """One look at them all clears most, and saves a look at each change for each check."""
    bound = [one for one in changes if not one.may_edit_tests]
    if len(bound) < 2:
        return bound
    before, after = changes[0].before, changes[-1].after
    protect = {glob for one in bound for glob in one.plan.protect if glob[:1] != "!"}
    strictest = replace(bound[0].plan, check=check, files=(), protect=tuple(protect))
    doubtful = set(map(storable, ProtectedFiles(git, before, strictest).examine(after).put_back))
    # A test that one change adds is protected from the next.
    touches = Counter(path for one in changes for path in one.change.paths)
    added = (storable(delta.path) for delta in trees.deltas(git, before, after) if not delta.old)
    doubtful |= {path for path in added if touches[path] > 1}
    # Git's merge follows a renamed file, so a change may have touched a path that it does not list.
    if doubtful - touches.keys():
        return bound
    return [one for one in bound if not doubtful.isdisjoint(one.change.paths)]
