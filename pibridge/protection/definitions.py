"""The definition of the task that a program is asked to run, whatever the program.

A file defines the task if it has a command under the task's name. The files named after the
program are asked first, and the other files nearby only if those have none.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple

from pibridge.protection import candidates, conventions, manifests, outline, scripts, tasks
from pibridge.protection.candidates import Call, Candidate
from pibridge.protection.listing import Listing, joined
from pibridge.protection.outline import Key
from pibridge.protection.tasks import Outline, Step

WHOLE: Key = ()


class Body(NamedTuple):
    script: str
    folders: list[str]  # where it may run


class Definition(NamedTuple):
    parts: dict[str, set[Key]]  # of each file, the keys that decide what the task does, or WHOLE
    bodies: list[Body]  # of the task, and of those that it needs
    variables: scripts.Variables
    executed: dict[str, str]  # scripts that are tasks or serve them, and where each runs


class Definitions:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._outlines: dict[str, Outline] = {}

    def find(self, call: Call, earlier: Collection[str] = ()) -> Definition:
        """`earlier` are the files that defined this task before a worker changed the tree."""
        names, nearby = candidates.search(call, self._listing)
        stems = {candidates.stem(path) for path in earlier if not candidates.is_manifest(path)}
        for path, candidate in nearby.items():
            if candidates.stem(path) in stems:  # as `steps.local.cfg` is to `steps.cfg`
                nearby[path] = candidate._replace(is_own=True)
        own = self._with_includes([p for p in nearby if nearby[p].is_own], nearby, call.program)
        if not names or (names == ["run"] and not tasks.steps_of(names, own)):
            runners = (file for file in own if not candidates.is_manifest(file.path))
            names += [name for file in runners for name in file.defaults()]
        if tasks.steps_of(conventions.BASE_TASKS, own):
            names += conventions.BASE_TASKS
        is_in_own_files = (
            any(file.path in earlier for file in own)
            or any(nearby[path].is_own for path in self._script_tasks(names, [], nearby))
            or self._define(names, own, call.directory, expected=True)
        )
        paths = _in_use(own, names, {call.program, *stems}, call.program) if is_in_own_files else []
        for file in self._read(p for p, c in nearby.items() if c.is_readable and not c.is_own):
            expected = candidates.is_for_tasks(file.path) or file.has_table(call.program)
            if is_in_own_files and not expected and file.path not in earlier:
                continue
            group = (
                self._with_includes([file.path], dict(nearby), call.program) if expected else [file]
            )
            if file.path in earlier or self._define(
                names, group, nearby[file.path].folder, expected
            ):
                paths.append(file.path)
        files = self._with_includes(paths, nearby, call.program)
        if files:  # then a script that merely has the task's name, as `scripts/test`, is not it
            nearby = {
                path: candidate
                for path, candidate in nearby.items()
                if candidate.is_own or path in paths or candidates.is_for_tasks(path)
            }
        return self._definition(names, files, nearby, call.program)

    def _define(self, names: list[str], files: list[Outline], folder: str, expected: bool) -> bool:
        def is_command(step: Step) -> bool:
            paths = (
                joined(start, step.program) for start in (folder, posixpath.dirname(step.path))
            )
            return step.is_command(any(map(self._listing.is_file, paths)), expected)

        return any(map(is_command, tasks.steps_of(names, files)))

    def _definition(
        self, names: list[str], files: list[Outline], nearby: dict[str, Candidate], program: str
    ) -> Definition:
        script_tasks = self._script_tasks(names, files, nearby)
        names = [
            *names,
            *(name for prerequisites in script_tasks.values() for name in prerequisites),
        ]
        by_task: dict[tuple[str, Key], list[Step]] = defaultdict(list)
        for step in tasks.steps_of(names, files):
            by_task[step.path, step.task].append(step)
        parts = {path: {WHOLE} for path in script_tasks}
        executed = {path: nearby[path].folder for path in script_tasks}
        acting = [s for steps in by_task.values() for s in steps if s.may_run or s.names_tasks]
        for file in files:
            keys = {step.task for step in acting if step.path == file.path}
            parts[self._listing.target(file.path)] = _parts(file, keys, program)
            executed |= dict.fromkeys(self._imports(file.path), nearby[file.path].folder)
        bodies = [_body(steps, nearby[path].folder) for (path, _), steps in by_task.items()]
        return Definition(parts, bodies, tasks.variables(files), executed)

    def _script_tasks(
        self, names: list[str], files: list[Outline], nearby: dict[str, Candidate]
    ) -> dict[str, list[str]]:
        """A script in a folder of tasks is the task of its name. Gives what each one needs."""
        found: dict[str, list[str]] = {}
        while names:
            wanted = tuple("/" + name.replace(":", "/") for name in tasks.needed(names, files))
            paths = [
                path
                for path, candidate in nearby.items()
                if path not in found
                and posixpath.dirname(path) != candidate.folder
                and posixpath.splitext(path)[0].removesuffix("/_default").endswith(wanted)
            ]
            names = []
            for path, text in self._listing.read_small(paths).items():
                is_executable = text.startswith("#!") and candidates.is_for_tasks(path)
                if is_executable or candidates.is_script(path):
                    prerequisites = re.findall(r"(?m)^(?:#|//).{0,12}\bdepends\w*=(.*)", text)
                    found[path] = re.findall(r"\w[\w:-]*", " ".join(prerequisites))
                    names += found[path]
        return found

    def _with_includes(
        self, paths: list[str], nearby: dict[str, Candidate], program: str
    ) -> list[Outline]:
        """These files and what they include, at any depth, which joins `nearby`."""
        files: dict[str, Outline] = {}
        while unread := self._read(p for p in paths if p not in files and nearby[p].is_readable):
            paths = []
            for file in unread:
                files[file.path] = file
                folder = nearby[file.path].folder
                starts = {folder, posixpath.dirname(file.path)}
                for word in {joined(s, word) for word in file.includes(program) for s in starts}:
                    for path in candidates.included(word, program, self._listing):
                        nearby[path] = Candidate(folder, True, True)
                        paths.append(path)
        return list(files.values())

    def _imports(self, path: str) -> Iterator[str]:
        """A file of tasks that is code may import helpers, and the project's sources too."""
        if outline.is_code(path):
            for name in scripts.imported_files(self._listing.read(path) or ""):
                helper = joined(posixpath.dirname(path), name)
                if re.search(conventions.TOOLING, helper) and self._listing.is_file(helper):
                    yield helper

    def _read(self, paths: Iterable[str]) -> list[Outline]:
        paths = list(paths)
        unread = self._listing.read_small(path for path in paths if path not in self._outlines)
        for path, text in unread.items():
            self._outlines[path] = Outline(path, "" if "\0" in text else text)
        return [self._outlines[path] for path in paths if path in self._outlines]


def _in_use(own: list[Outline], names: list[str], stems: set[str], program: str) -> list[str]:
    """The files with the task or the runner's settings, and not data such as `make_list.json`."""
    with_steps = {step.path for step in tasks.steps_of(names, own)}
    return [
        file.path
        for file in own
        if file.path in with_steps
        or file.path.startswith(".")
        or candidates.stem(file.path) in stems
        or any(file.includes(program))
    ]


def _body(steps: list[Step], folder: str) -> Body:
    moves = [step.text for step in steps if step.is_under(conventions.FOLDER_KEYS)]
    moves = [re.sub(r"^(?:\{.*\}|\$\w+)/?", "", move) for move in moves]
    starts = (folder, posixpath.dirname(steps[0].path))
    folders = {joined(start, move) for start in starts for move in ["", *moves]}
    return Body("\n".join(step.text.lstrip("@") for step in steps if step.may_run), sorted(folders))


def _parts(file: Outline, task_keys: set[Key], program: str) -> set[Key]:
    """The tasks and the runner's settings, where the format lets us leave the rest alone."""
    if not manifests.has_keys(posixpath.basename(file.path)):
        return {WHOLE}
    parts = set(task_keys)
    is_for_runner = candidates.is_named(file.path, program) or candidates.is_for_tasks(file.path)
    is_only_for_runner = is_for_runner and not candidates.is_manifest(file.path)
    for key, _ in file.lines:
        table = tasks.own_table(key, program)
        setting = key[: len(table) + 1]
        if not setting or re.fullmatch(conventions.DEPENDENCY_KEYS, setting[-1]):
            continue
        has_the_task = bool(table) and any(task[: len(table)] == table for task in task_keys)
        if is_only_for_runner or has_the_task or re.fullmatch(conventions.VARIABLE_KEYS, key[0]):
            parts.add(setting)
    if file.path.endswith(".cfg"):
        return {key[:1] for key in parts}
    # A list is put back as one value.
    return {tuple(takewhile(lambda name: not name.startswith("#"), key)) for key in parts}
