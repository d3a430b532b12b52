"""A task in an outline: its lines, those of the tasks that it needs, and whether it is one."""

import fnmatch
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from pibridge.protection import candidates, conventions, outline, scripts
from pibridge.protection.outline import Key, Line


class Step(NamedTuple):
    """One line of a task."""

    path: str
    task: Key
    field: Key  # the names between the task's and the text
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
        if is_in_table or outline.has_rules(self.path) or self.is_under(conventions.COMMAND_KEYS):
            return True
        name, has_arguments = posixpath.basename(self.program), " " in self.text.strip()
        if scripts.runs_code(name) or name in conventions.COMMON_COMMANDS:
            return is_whole_task or has_arguments
        is_script = name.endswith(conventions.SHELL_SUFFIXES) or (
            starts_with_file and "/" in self.program and "." not in name
        )
        if is_script or re.match(r"\./\S+\.py\b|[\w$].*(?: --?[a-z]| && )", self.text):
            return True
        is_source = outline.is_code(self.path) and not candidates.stem(self.path).endswith("file")
        if is_source or not (expected and is_whole_task):
            return False
        if name in ("true", "false"):  # a setting, unless the format tells it from a string
            return self.path.endswith((".toml", ".json"))
        is_likely = has_arguments or bool(re.search(conventions.TOOLING, self.task[-1]))
        return scripts.is_known(name) or (is_likely and name[:1].islower())


class Outline:
    """The lines of one file, by each name that a task could be called by."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.lines = outline.read(path, text)
        self._under: dict[Key, list[Line]] = defaultdict(list)
        self._keys: dict[str, dict[Key, None]] = defaultdict(dict)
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

    def steps(self, name: str) -> list[Step]:
        name = _plain(name)
        names = [name, *(p for p in self._patterns if fnmatch.fnmatch(name, p.replace("%", "*")))]
        if "*" in name.lstrip("*"):
            names += fnmatch.filter(self._keys, name)
        return [
            Step(self.path, key, line.key[len(key) :], line.text)
            for name in names
            for key in self._keys.get(name, ())
            for line in self._under.get(key, ())
        ]

    def defaults(self) -> list[str]:
        """The tasks that may run when none is named."""
        if named := [name for name in conventions.DEFAULT_TASKS if self.has(name)]:
            return named
        if outline.has_rules(self.path):
            targets = (
                line.key[0] for line in self.lines if line.key[1:][-1:] == (outline.PREREQUISITES,)
            )
            return [target for target in targets if not re.match(r"\.|.*%", target)][:1]
        steps = (Step(self.path, key, (), text) for key, text in self.lines if key)
        return [step.task[-1] for step in steps if step.is_command(False, expected=False)]

    def has_table(self, program: str) -> bool:
        name = program.lower()
        return any(own_table(key, name) for key in self._tables if name in "".join(key).lower())

    def includes(self, program: str) -> Iterator[str]:
        """The words that may be paths of other files of tasks."""
        for key, text in self._include_lines:
            if not candidates.is_manifest(self.path) or own_table(key, program):
                for words in scripts.commands(scripts.read_shell(text).text, self.variables):
                    yield from (re.sub(r"^.*\$\{?\w+\}?/", "", word).strip(",") for word in words)

    @cached_property
    def _include_lines(self) -> list[Line]:
        is_include = re.compile(conventions.INCLUDE_KEYS).fullmatch
        return [line for line in self.lines if any(map(is_include, line.key))]

    @cached_property
    def variables(self) -> scripts.Variables:
        found: dict[str, list[str]] = {}
        for key, text in self.lines:
            if key and (len(key) == 1 or re.fullmatch(conventions.VARIABLE_KEYS, key[-2])):
                found.setdefault(key[-1], []).append(scripts.read_shell(text).text)
        return found


def _plain(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("task-")


def _possible_tasks(key: Key) -> Iterator[Key]:
    """Not `test` in `dependency-groups.test`, nor in `feature.test.tasks.lint`."""
    holders = [n for n, name in enumerate(key[:-1]) if name in ("tasks", "scripts")]
    first = holders[0] + 1 if holders else 0
    for number in range(first, len(key)):
        if number > first and re.fullmatch(conventions.DEPENDENCY_KEYS, key[number - 1]):
            return
        yield key[: number + 1]


def steps_of(names: Iterable[str], outlines: Sequence[Outline]) -> list[Step]:
    """The steps of these tasks, and of all that they need."""
    found = (step for steps in needed(names, outlines).values() for step in steps)
    return list(dict.fromkeys(found))


def needed(names: Iterable[str], outlines: Sequence[Outline]) -> dict[str, list[Step]]:
    """These tasks and all that they need. One that the outlines lack has no steps."""
    found: dict[str, list[Step]] = {}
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


def _tasks_named(step: Step, outlines: Sequence[Outline]) -> list[str]:
    words: list[str] = re.findall(r"\w[\w.:/*-]*", step.text.partition(" #")[0])
    if step.names_tasks:
        return words
    if not words or not step.may_run:
        return []
    # `ci = "lint test"` names tasks, and the `run` in `uv run pytest` does not.
    starts_with_task = words[0] != step.task[-1] and any(f.has(words[0]) for f in outlines)
    is_reference = len(words) == 1 or step.text[:2] == "{[" or step.is_under(conventions.ORDER_KEYS)
    return words if starts_with_task or is_reference else []


def variables(files: Iterable[Outline]) -> scripts.Variables:
    found: dict[str, list[str]] = {}
    for file in files:
        for name, values in file.variables.items():
            found.setdefault(name, []).extend(values)
    return found


def own_table(key: Key, program: str) -> Key:
    """The start of `key` if it is the program's own table, such as `tool.PROGRAM`."""
    for length, name in enumerate(key[:2], 1):
        if (length == 1 or key[0].startswith("tool")) and candidates.is_named(name, program):
            return key[:length]
    return ()
