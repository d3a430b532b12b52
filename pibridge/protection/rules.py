"""Finding a task's edits to what it is judged by, and how those files stood before."""

import fnmatch
import posixpath
import re
import sys
from collections import Counter
from typing import NamedTuple

from pibridge.protection import conventions, manifests
from pibridge.protection.definitions import WHOLE, Definitions
from pibridge.protection.executed import Executed
from pibridge.protection.listing import TreeListing
from pibridge.protection.outline import Key
from pibridge.repo import trees
from pibridge.repo.git import Git
from pibridge.repo.trees import Blob, Delta
from pibridge.request import Check, Plan


class ProtectedEdits(NamedTuple):
    put_back: dict[str, Blob | None]  # each protected file, as it would be without the task
    own_checks: list[str]  # scripts and tests that verify runs and the worker wrote


class Rules:
    """What is protected, worked out from the tree before the task, which no worker can change."""

    def __init__(self, git: Git, before: str, plan: Plan) -> None:
        from pathspec import GitIgnoreSpec  # slow to import, and Pi can be starting meanwhile

        self._git, self._before, self._plan = git, before, plan
        listing = TreeListing(git, before)
        check = plan.check or Check("")
        self._executed = Executed(check, [plan.root, *plan.spellings], listing.read, listing)
        self._import_roots = {"", "src", check.directory, posixpath.join(check.directory, "src")}
        used = [
            found for name, found in conventions.CHECKERS.items() if name in self._executed.programs
        ]
        self._checker_keys = [key for _, keys in used for key in keys]
        patterns = [*(pattern for files, _ in used for pattern in files), *plan.protect]
        self._also = GitIgnoreSpec.from_lines(patterns)
        more = (p for name in self._executed.programs for p in conventions.TESTS_OF.get(name, ()))
        self._tests = GitIgnoreSpec.from_lines([*conventions.TESTS, *more])
        self._runners = GitIgnoreSpec.from_lines(conventions.RUNNERS)

    def examine(self, after: str) -> ProtectedEdits:
        changes = trees.deltas(self._git, self._before, after)
        tasks = self._task_definitions(after)
        judged = ((c, self._judged_as(c, tasks.get(c.path, set()))) for c in changes)
        put_back = {change.path: blob for change, blob in judged if blob != change.new}
        own = [c.path for c in changes if c.new and c.path not in put_back and self._is_run(c)]
        return ProtectedEdits(put_back, own)

    def _task_definitions(self, after: str) -> dict[str, set[Key]]:
        """The later tree is asked too, since a new file or key may take precedence."""
        later = Definitions(TreeListing(self._git, after))
        parts: dict[str, set[Key]] = {}
        for call, before in self._executed.tasks.items():
            for definition in (before, later.find(call, before.parts)):
                for path, keys in definition.parts.items():
                    parts.setdefault(path, set()).update(keys)
        return parts

    def _judged_as(self, change: Delta, task_keys: set[Key]) -> Blob | None:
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
        is_test = self._tests.match_file(change.path)
        return self._executed.runs(change.path) or (is_test and not change.old)

    def _is_wholly_protected(self, change: Delta) -> bool:
        path = change.path
        if self._also.match_file(path) or self._runners.match_file(path):
            return not self._is_new_and_empty(change)
        if self._takes_out_a_declared_test(change):
            return True
        if change.old:
            # Where there was too much to follow, any file may be one that verify executes.
            executed = self._executed.runs(path) or not self._executed.is_complete
            return (executed and path not in self._plan.files) or self._tests.match_file(path)
        is_hook = any(fnmatch.fnmatchcase(path, glob) for glob in self._executed.hooks)
        if is_hook and path not in self._plan.files:
            return True
        return self._is_look_alike(path) or self._hooks_into_tests(change)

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
            hook and self._tests.match_file(change.path) and re.search(hook, self._text(change.new))
        )

    def _with_runners_part_put_back(self, change: Delta, task_keys: set[Key]) -> str | None:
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


def _words(statement: str, text: str) -> Counter[str]:
    return Counter(re.findall(r"[^\s\\(,]+", " ".join(re.findall(statement, text))))
