"""The definition of the task that a program such as make is asked to run, whatever the program.

A file defines the task if it has a command under the task's name. The files named after the program
are asked first, and the other files nearby only if those have none. Those files are picked by name
and place alone. In a file's outline, a task is its own lines and those of the tasks that it needs.
"""

import fnmatch
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from pibridge.verify.protection import conventions, manifests, shell_parser
from pibridge.verify.protection.listing import FileListing, joined
from pibridge.verify.protection.manifests import OutlineKey, OutlineLine

WHOLE: OutlineKey = ()


class TaskBody(NamedTuple):
    script: str
    folders: list[str]  # where it may run


class TaskDefinition(NamedTuple):
    parts: dict[
        str, set[OutlineKey]
    ]  # of each file, the keys that decide what the task does, or WHOLE
    bodies: list[TaskBody]  # of the task, and of those that it needs
    variables: shell_parser.Variables
    executed: dict[str, str]  # scripts that are tasks or serve them, and where each runs


class TaskLine(NamedTuple):
    """One line of a task."""

    path: str
    task: OutlineKey
    field: OutlineKey  # the names between the task's and the text
    text: str

    def is_under(self, pattern: str) -> bool:
        return any(re.fullmatch(pattern, name.lower()) for name in self.field)

    @property
    def may_run(self) -> bool:
        others = (conventions.NEEDS_KEYS, conventions.DESCRIBING_KEYS, conventions.FOLDER_KEYS)
        return bool(self.text) and not self.is_under("|".join(others))

    @property
    def names_tasks(self) -> bool:
        names = [name.lower() for name in self.field if not name.startswith("#")]
        return bool(names and re.fullmatch(conventions.NEEDS_KEYS, names[-1]))

    @property
    def program(self) -> str:
        words = (word.strip("@'\"") for word in self.text.split() if "=" not in word)
        return next(words, "")

    def is_command(self, starts_with_file: bool, expected: bool) -> bool:
        """Tells a command from a setting. Less will do in a file where tasks are `expected`."""
        if not self.may_run:
            return False
        is_whole_task = all(name.startswith("#") for name in self.field)
        holder = "".join(self.task[-2:-1])
        is_in_table = is_whole_task and re.fullmatch(conventions.TASK_TABLES, holder)
        if is_in_table or manifests.has_rules(self.path) or self.is_under(conventions.COMMAND_KEYS):
            return True
        name, has_arguments = posixpath.basename(self.program), " " in self.text.strip()
        if shell_parser.runs_code(name) or name in conventions.COMMON_COMMANDS:
            return is_whole_task or has_arguments
        is_script = name.endswith(conventions.SHELL_SUFFIXES) or (
            starts_with_file and "/" in self.program and "." not in name
        )
        if is_script or re.match(r"\./\S+\.py\b|[\w$].*(?: --?[a-z]| && )", self.text):
            return True
        is_source = manifests.is_code(self.path) and not stem(self.path).endswith("file")
        if is_source or not (expected and is_whole_task):
            return False
        if name in ("true", "false"):  # a setting, unless the format tells it from a string
            return self.path.endswith((".toml", ".json"))
        is_likely = has_arguments or bool(re.search(conventions.TOOLING, self.task[-1]))
        return shell_parser.is_known(name) or (is_likely and name[:1].islower())


class Outline:
    """The lines of one file, by each name that a task could be called by."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.lines = manifests.read_outline(path, text)
        self._under: dict[OutlineKey, list[OutlineLine]] = defaultdict(list)
        self._keys: dict[str, dict[OutlineKey, None]] = defaultdict(dict)
        for line in self.lines:
            for key in _possible_tasks(line.key):
                self._under[key].append(line)
                self._keys[_plain(key[-1])][key] = None
                if re.fullmatch(conventions.NAMING_KEYS, key[-1]) and key[:-1]:
                    for alias in line.text.split():
                        self._keys[_plain(alias)][key[:-1]] = None
        self._tables = {line.key[:-1][:2] for line in self.lines}
        self._patterns = [name for name in self._keys if "%" in name]

    def has(self, name: str) -> bool:
        """By this very name. A rule for `%` would answer to any."""
        return _plain(name) in self._keys

    def steps(self, name: str) -> list[TaskLine]:
        name = _plain(name)
        names = [name, *(p for p in self._patterns if fnmatch.fnmatch(name, p.replace("%", "*")))]
        if "*" in name.lstrip("*"):
            names += fnmatch.filter(self._keys, name)
        return [
            TaskLine(self.path, key, line.key[len(key) :], line.text)
            for name in names
            for key in self._keys.get(name, ())
            for line in self._under.get(key, ())
        ]

    def defaults(self) -> list[str]:
        """The tasks that may run when none is named."""
        if named := [name for name in conventions.DEFAULT_TASKS if self.has(name)]:
            return named
        if manifests.has_rules(self.path):
            targets = (
                line.key[0]
                for line in self.lines
                if line.key[1:][-1:] == (manifests.PREREQUISITES,)
            )
            return [target for target in targets if not re.match(r"\.|.*%", target)][:1]
        steps = (TaskLine(self.path, key, (), text) for key, text in self.lines if key)
        return [step.task[-1] for step in steps if step.is_command(False, expected=False)]

    def has_table(self, program: str) -> bool:
        name = program.lower()
        return any(own_table(key, name) for key in self._tables if name in "".join(key).lower())

    def includes(self, program: str) -> Iterator[str]:
        """The words that may be paths of other files of tasks."""
        for key, text in self._include_lines:
            if not is_manifest(self.path) or own_table(key, program):
                for words in shell_parser.commands(
                    shell_parser.read_shell(text).text, self.variables
                ):
                    yield from (re.sub(r"^.*\$\{?\w+\}?/", "", word).strip(",") for word in words)

    @cached_property
    def _include_lines(self) -> list[OutlineLine]:
        is_include = re.compile(conventions.INCLUDE_KEYS).fullmatch
        return [line for line in self.lines if any(map(is_include, line.key))]

    @cached_property
    def variables(self) -> shell_parser.Variables:
        found: dict[str, list[str]] = {}
        for key, text in self.lines:
            if key and (len(key) == 1 or re.fullmatch(conventions.VARIABLE_KEYS, key[-2])):
                found.setdefault(key[-1], []).append(shell_parser.read_shell(text).text)
        return found


class RunnerCall(NamedTuple):
    program: str
    arguments: tuple[str, ...]
    directory: str
    source: str = ""  # the program's own text, if it is in the tree


class CandidateFile(NamedTuple):
    folder: str  # where its tasks run
    is_own: bool  # named after the program, given to it, or included by such a file
    is_readable: bool  # not source code, a document or a lock file


class TaskDefinitions:
    def __init__(self, listing: FileListing) -> None:
        self._listing = listing
        self._outlines: dict[str, Outline] = {}

    def find(self, call: RunnerCall, earlier: Collection[str] = ()) -> TaskDefinition:
        """`earlier` are the files that defined this task before a worker changed the tree."""
        names, nearby = candidate_files(call, self._listing)
        stems = {stem(path) for path in earlier if not is_manifest(path)}
        for path, candidate in nearby.items():
            if stem(path) in stems:  # as `steps.local.cfg` is to `steps.cfg`
                nearby[path] = candidate._replace(is_own=True)
        own = self._with_includes([p for p in nearby if nearby[p].is_own], nearby, call.program)
        if not names or (names == ["run"] and not steps_of(names, own)):
            runners = (file for file in own if not is_manifest(file.path))
            names += [name for file in runners for name in file.defaults()]
        if steps_of(conventions.BASE_TASKS, own):
            names += conventions.BASE_TASKS
        is_in_own_files = (
            any(file.path in earlier for file in own)
            or any(nearby[path].is_own for path in self._script_tasks(names, [], nearby))
            or self._define(names, own, call.directory, expected=True)
        )
        paths = _in_use(own, names, {call.program, *stems}, call.program) if is_in_own_files else []
        for file in self._read(p for p, c in nearby.items() if c.is_readable and not c.is_own):
            expected = is_for_tasks(file.path) or file.has_table(call.program)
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
                if candidate.is_own or path in paths or is_for_tasks(path)
            }
        return self._definition(names, files, nearby, call.program)

    def _define(self, names: list[str], files: list[Outline], folder: str, expected: bool) -> bool:
        def is_command(step: TaskLine) -> bool:
            paths = (
                joined(start, step.program) for start in (folder, posixpath.dirname(step.path))
            )
            return step.is_command(any(map(self._listing.is_file, paths)), expected)

        return any(map(is_command, steps_of(names, files)))

    def _definition(
        self, names: list[str], files: list[Outline], nearby: dict[str, CandidateFile], program: str
    ) -> TaskDefinition:
        script_tasks = self._script_tasks(names, files, nearby)
        names = [
            *names,
            *(name for prerequisites in script_tasks.values() for name in prerequisites),
        ]
        by_task: dict[tuple[str, OutlineKey], list[TaskLine]] = defaultdict(list)
        for step in steps_of(names, files):
            by_task[step.path, step.task].append(step)
        parts = {path: {WHOLE} for path in script_tasks}
        executed = {path: nearby[path].folder for path in script_tasks}
        acting = [s for steps in by_task.values() for s in steps if s.may_run or s.names_tasks]
        for file in files:
            keys = {step.task for step in acting if step.path == file.path}
            parts[self._listing.target(file.path)] = _parts(file, keys, program)
            executed |= dict.fromkeys(self._imports(file.path), nearby[file.path].folder)
        bodies = [_body(steps, nearby[path].folder) for (path, _), steps in by_task.items()]
        return TaskDefinition(parts, bodies, task_variables(files), executed)

    def _script_tasks(
        self, names: list[str], files: list[Outline], nearby: dict[str, CandidateFile]
    ) -> dict[str, list[str]]:
        """A script in a folder of tasks is the task of its name. Gives what each one needs."""
        found: dict[str, list[str]] = {}
        while names:
            wanted = tuple("/" + name.replace(":", "/") for name in needed_tasks(names, files))
            paths = [
                path
                for path, candidate in nearby.items()
                if path not in found
                and posixpath.dirname(path) != candidate.folder
                and posixpath.splitext(path)[0].removesuffix("/_default").endswith(wanted)
            ]
            names = []
            for path, text in self._listing.read_small(paths).items():
                is_executable = text.startswith("#!") and is_for_tasks(path)
                if is_executable or is_script(path):
                    prerequisites = re.findall(r"(?m)^(?:#|//).{0,12}\bdepends\w*=(.*)", text)
                    found[path] = re.findall(r"\w[\w:-]*", " ".join(prerequisites))
                    names += found[path]
        return found

    def _with_includes(
        self, paths: list[str], nearby: dict[str, CandidateFile], program: str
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
                    for path in included_files(word, program, self._listing):
                        nearby[path] = CandidateFile(folder, True, True)
                        paths.append(path)
        return list(files.values())

    def _imports(self, path: str) -> Iterator[str]:
        """A file of tasks that is code may import helpers, and the project's sources too."""
        if manifests.is_code(path):
            for name in shell_parser.imported_files(self._listing.read(path) or ""):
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
    with_steps = {step.path for step in steps_of(names, own)}
    return [
        file.path
        for file in own
        if file.path in with_steps
        or file.path.startswith(".")
        or stem(file.path) in stems
        or any(file.includes(program))
    ]


def _body(steps: list[TaskLine], folder: str) -> TaskBody:
    moves = [step.text for step in steps if step.is_under(conventions.FOLDER_KEYS)]
    moves = [re.sub(r"^(?:\{.*\}|\$\w+)/?", "", move) for move in moves]
    starts = (folder, posixpath.dirname(steps[0].path))
    folders = {joined(start, move) for start in starts for move in ["", *moves]}
    return TaskBody(
        "\n".join(step.text.lstrip("@") for step in steps if step.may_run), sorted(folders)
    )


def _parts(file: Outline, task_keys: set[OutlineKey], program: str) -> set[OutlineKey]:
    """The tasks and the runner's settings, where the format lets us leave the rest alone."""
    if not manifests.has_keys(posixpath.basename(file.path)):
        return {WHOLE}
    parts = set(task_keys)
    is_for_runner = is_named(file.path, program) or is_for_tasks(file.path)
    is_only_for_runner = is_for_runner and not is_manifest(file.path)
    for key, _ in file.lines:
        table = own_table(key, program)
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


def _plain(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("task-")


def _possible_tasks(key: OutlineKey) -> Iterator[OutlineKey]:
    """Not `test` in `dependency-groups.test`, nor in `feature.test.tasks.lint`."""
    holders = [n for n, name in enumerate(key[:-1]) if name in ("tasks", "scripts")]
    first = holders[0] + 1 if holders else 0
    for number in range(first, len(key)):
        if number > first and re.fullmatch(conventions.DEPENDENCY_KEYS, key[number - 1]):
            return
        yield key[: number + 1]


def steps_of(names: Iterable[str], outlines: Sequence[Outline]) -> list[TaskLine]:
    """The steps of these tasks, and of all that they need."""
    found = (step for steps in needed_tasks(names, outlines).values() for step in steps)
    return list(dict.fromkeys(found))


def needed_tasks(names: Iterable[str], outlines: Sequence[Outline]) -> dict[str, list[TaskLine]]:
    """These tasks and all that they need. One that the outlines lack has no steps."""
    found: dict[str, list[TaskLine]] = {}
    pending = list(names)
    while pending:
        if (name := pending.pop()) in found:
            continue
        found[name] = [step for file in outlines for step in file.steps(name)]
        if found[name]:
            matched = {step.task[-1] for step in found[name]}  # `name` may be a glob
            hooks = [hook + one for hook in ("pre", "post", "pre-", "post-") for one in matched]
            pending += [hook for hook in hooks if any(file.has(hook) for file in outlines)]
        elif "/" not in name:  # it may be in a namespace
            pending.append(re.split(r"::?|\.", name, maxsplit=1)[-1])
        pending += [other for step in found[name] for other in _tasks_named(step, outlines)]
    return found


def _tasks_named(step: TaskLine, outlines: Sequence[Outline]) -> list[str]:
    words: list[str] = re.findall(r"\w[\w.:/*-]*", step.text.partition(" #")[0])
    if step.names_tasks:
        return words
    if not words or not step.may_run:
        return []
    # `ci = "lint test"` names tasks, and the `run` in `uv run pytest` does not.
    starts_with_task = words[0] != step.task[-1] and any(f.has(words[0]) for f in outlines)
    is_reference = len(words) == 1 or step.text[:2] == "{[" or step.is_under(conventions.ORDER_KEYS)
    return words if starts_with_task or is_reference else []


def task_variables(files: Iterable[Outline]) -> shell_parser.Variables:
    found: dict[str, list[str]] = {}
    for file in files:
        for name, values in file.variables.items():
            found.setdefault(name, []).extend(values)
    return found


def own_table(key: OutlineKey, program: str) -> OutlineKey:
    """The start of `key` if it is the program's own table, such as `tool.PROGRAM`."""
    for length, name in enumerate(key[:2], 1):
        if (length == 1 or key[0].startswith("tool")) and is_named(name, program):
            return key[:length]
    return ()


def candidate_files(
    call: RunnerCall, listing: FileListing
) -> tuple[list[str], dict[str, CandidateFile]]:
    """The words that may name a task, and the files that may define one."""
    names: list[str] = []
    folders: list[str] = []
    given: list[str] = []
    words = [p for w in call.arguments for p in (w.split("=", 1) if w[:2] == "--" else [w])]
    words = words[: words.index("--")] if "--" in words else words
    for flag, word in zip(["", *words], words, strict=False):
        path = joined(folders[0] if folders else call.directory, word)
        if flag in conventions.FOLDER_OPTIONS and listing.may_be_folder(path):
            folders.append(path)
        elif re.fullmatch(conventions.FILE_OPTIONS, flag) and listing.is_file(path):
            given.append(path)
        elif re.fullmatch(r"[a-zA-Z_:][\w:.,/*-]*", word):
            names += word.split(",")
    if names[1:] and names[0] in conventions.VERBS:
        names = names[1:]
    folders = folders or [call.directory]
    if conventions.RUNNER_FILES.get(call.program) == "package.json":
        names = ["test" if name == "t" else name for name in names]
        if re.search(conventions.EVERY_PACKAGE, " ".join([call.program, *words])):
            packages = listing.matching(joined(call.directory, "*/package.json"))
            folders += map(posixpath.dirname, packages)
    found = {
        path: CandidateFile(
            folder, is_named(path[len(folder) :], call.program), _is_readable(path, call.program)
        )
        for start in folders
        for path, folder in _nearby(start, call.program, listing)
        if not call.source or posixpath.basename(path) in call.source
    }
    for path in given:
        is_source = manifests.is_code(path) and not re.search(conventions.TOOLING, path)
        found[path] = CandidateFile(
            folders[0], True, not is_source or _is_readable(path, call.program)
        )
    return names, found


def _nearby(folder: str, program: str, listing: FileListing) -> Iterator[tuple[str, str]]:
    """The files that a program started in `folder` may look at, and the folder that each serves."""
    usual = conventions.RUNNER_FILES.get(program, f"{program}file")
    while True:
        children = [*listing.children(folder)] or [joined(folder, usual)]
        children += [
            path
            for inner in conventions.TOOLING_FOLDERS
            for path in listing.children(joined(folder, inner))
            if is_named(name := posixpath.basename(path), program)
            or is_for_tasks(name)
            or (is_script(name) and re.search(conventions.TOOLING, name))
        ]
        for path in children:
            name = posixpath.basename(path)
            if listing.is_file(path):
                yield path, folder
            elif is_named(name, program) or is_for_tasks(name):
                yield from ((inner, folder) for inner in listing.matching(f"{path}/*"))
        if folder == posixpath.dirname(folder):
            return
        folder = posixpath.dirname(folder)


def included_files(path: str, program: str, listing: FileListing) -> list[str]:
    """The files that an include means: it may be a glob or a folder, or lack a suffix."""
    if listing.is_file(path):
        paths = [path]
    elif "*" in path:
        paths = listing.matching(path) if path.strip("*") else []
    else:
        below = listing.matching(f"{path}/*") if path else []
        paths = listing.matching(f"{path}.{program}")
        paths += [p for p in below if program in p.lower() or is_for_tasks(p) or is_script(p)]
    return [p for p in paths if not manifests.is_code(p) or re.search(conventions.TOOLING, p)]


def stem(path: str) -> str:
    return posixpath.basename(path).lower().lstrip(".").partition(".")[0]


def is_named(path: str, program: str) -> bool:
    """Whether the file, or a folder on the way to it, is named after the program."""
    name = re.escape(program.lower())
    pattern = rf"(?:^|/)(?:\.|gnu)?{name}(?:s|file|rc|conf\w*)?(?:$|[./_-])|\.{name}$"
    usual = conventions.RUNNER_FILES.get(program)
    return posixpath.basename(path) == usual or bool(re.search(pattern, path.lower()))


def is_for_tasks(path: str) -> bool:
    return bool(re.search(r"(?i)(?:^|[/._-])tasks(?:$|[/._-])", path))


def is_script(path: str) -> bool:
    return path.endswith(conventions.SHELL_SUFFIXES) or "." not in posixpath.basename(path)


def is_manifest(path: str) -> bool:
    """Whether the file has more to it than tasks, which a worker may well have to change."""
    name = posixpath.basename(path)
    return name in conventions.MANIFEST_KEYS or name in conventions.OTHER_MANIFESTS


def _is_readable(path: str, program: str) -> bool:
    name = posixpath.basename(path)
    if name == conventions.RUNNER_FILES.get(program) or stem(name) == f"{program}file":
        return True
    if name.endswith(conventions.CODE_SUFFIXES + conventions.SHELL_SUFFIXES):
        is_usual = stem(name) in ("tasks", f"{program}s") or name.startswith(f"{program}.config.")
        return is_usual or path.endswith((".rake", "tasks/__init__.py"))
    return not re.search(conventions.NEVER_TASKS, name)
