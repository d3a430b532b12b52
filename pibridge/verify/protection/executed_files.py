"""What a verify command executes, found by reading it and the tasks and scripts that it calls."""

import posixpath
import re
import shlex
import sys
from collections import ChainMap, deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from pibridge.model.request import Check
from pibridge.system.shell import move_paths, simple_commands
from pibridge.verify.protection import conventions, shell_parser
from pibridge.verify.protection.listing import FileListing, joined
from pibridge.verify.protection.task_runners import RunnerCall, TaskDefinition, TaskDefinitions

_MOST_SCRIPTS = 5000  # a large project's verify reaches a few hundred
_MOST_DIRECTORIES = 64  # that one script may be in
_VARIABLE = r"\$\{?\w+\}?"


class _Place(NamedTuple):
    """Where a command stands."""

    directory: str
    home: str = ""  # the folder of the script that holds it
    # A check that looks at a program's output runs that program too, and it is what the task is
    # there to change. So from such a place only what looks like tooling is followed.
    may_run_sources: bool = False


class ExecutedFiles:
    def __init__(
        self,
        check: Check,
        roots: Iterable[str],
        read: Callable[[str], str | None],
        listing: FileListing | None = None,
    ) -> None:
        """`read` gives the text of a file, by its path from the repository's root.

        Without a `listing`, tasks are found only in files of the usual names.
        """
        self.files: set[str] = set()  # executed, if they exist
        self.hooks: set[str] = set()  # globs of files that would be sourced if someone added them
        self.tasks: dict[RunnerCall, TaskDefinition] = {}
        self.programs: set[str] = set()  # any word that may be one
        self.calls: set[tuple[str, ...]] = set()  # the same words, command by command
        self.commands: set[str] = set()  # only those that stand where a program does
        self.words: set[str] = set()  # but for the targets of redirections
        self._listing = listing or FileListing(read)
        self._definitions = TaskDefinitions(self._listing)
        self._variables: dict[str, list[str]] = {}
        self._functions: set[str] = set()
        self._optional: set[str] = set()
        self._followed: set[tuple[str, _Place]] = set()
        self._pending: deque[tuple[str, _Place, shell_parser.Variables]] = deque()
        to_root = posixpath.relpath("/", f"/{check.directory}")
        self._follow(move_paths(check.command, roots, to_root), _Place(check.directory))
        for _ in range(_MOST_SCRIPTS):
            if self._pending:
                self._script(*self._pending.popleft())
        self.is_complete = not self._pending

    def runs(self, path: str) -> bool:
        """Windows and macOS find a file by its name in any case."""
        if sys.platform in ("win32", "darwin"):
            return path.casefold() in map(str.casefold, self.files)
        return path in self.files

    def _follow(
        self, script: str, place: _Place, variables: shell_parser.Variables | None = None
    ) -> None:
        if script and (script, place) not in self._followed:
            self._followed.add((script, place))
            self._pending.append((script, place, variables or {}))

    def _script(self, script: str, place: _Place, given: shell_parser.Variables) -> None:
        for words in simple_commands(script):
            pairs = zip(["", *words], words, strict=False)
            self.words.update(word for before, word in pairs if not before.endswith(">"))
        if sys.platform == "win32":
            script = shell_parser.cmd_as_shell(script)
        shell = shell_parser.read_shell(script)
        self._variables |= shell.variables
        self._functions.update(
            re.findall(r"(?m)^[ \t]*(?:function )?([\w-]+) *(?:\(\)|\{)", script)
        )
        tested = re.findall(r"\[ -[efrs] (\S+) \]+ *(?:&&|; *then)", shell.text)
        self._optional.update(posixpath.basename(path.strip("\"'")) for path in tested)
        variables = ChainMap(shell.variables, given, self._variables)
        # A `cd` may be in a subshell and a folder in a variable, so every likely place counts:
        # a file that is protected needlessly costs only a second run of verify.
        directories = {place.directory}
        for words in shell_parser.commands(shell.text, variables):
            call = tuple(map(_without_extension, map(posixpath.basename, words)))
            self.programs.update(call)
            if not {"install", "echo", "add"}.intersection(call[:3]):
                self.calls.add(call)
            command = _unwrapped(words)
            if command[:1] in (["cd"], ["pushd"]):
                if len(directories) < _MOST_DIRECTORIES:
                    starts = [place._replace(directory=folder) for folder in directories]
                    paths = {p for start in starts for p in self._paths(command[-1], start)}
                    directories.update(filter(self._listing.may_be_folder, paths))
            else:
                for directory in sorted(directories):
                    self._command(words, place._replace(directory=directory))
        for captured in shell.captured:
            for directory in sorted(directories):
                self._follow(captured, _Place(directory, place.home, True), given)

    def _command(self, words: list[str], place: _Place) -> None:
        while command := _unwrapped(words):
            words = self._program(command[0], command[1:], place, command != words)

    def _program(
        self, program: str, arguments: list[str], place: _Place, is_wrapped: bool
    ) -> list[str]:
        """Follow one program. Returns the command that it goes on to run, if there may be one."""
        name = _program_name(program)
        self.commands.add(name)
        if name in conventions.LAUNCHERS:
            self.commands.update(arguments[:1])  # as in `cargo deny`, or `yarn stylelint`
        if sys.platform == "win32" and not shell_parser.is_known(program):
            for suffix in conventions.BATCH_SUFFIXES:  # cmd finds these without their suffix too
                self._execute(program.removesuffix(suffix) + suffix, [], place, as_shell=True)
        if name in conventions.TEST_RUNNERS:
            self._named_tests(arguments, place.directory)
            return []
        if shell_parser.runs_code(name):
            is_built_in = (name, *arguments[:1]) == ("bun", "test")
            if (name in ("deno", "bun") or "--run" in arguments) and not is_built_in:
                self._task(RunnerCall(name, tuple(arguments), place.directory))
            return self._interpreted(name, arguments, place)
        if name in ("eval", "trap"):
            self._follow(" ".join(arguments), place)
        elif name == "run-parts":
            self._execute("".join(arguments[-1:]) + "/*", [], place)
        elif "/" in program or name.endswith(conventions.SCRIPT_SUFFIXES):
            # A task may merely list a path, as one of its inputs.
            is_sure = is_wrapped or program.startswith(("./", "../", "$"))
            if self._execute(program, arguments, place, is_sure=is_sure):
                return _wrapped_command(arguments)
        elif program.startswith("$") and "".join(arguments[:1]).endswith((".py", ".sh", ".js")):
            return self._interpreted(name, arguments, place)
        if name in self._functions:
            return arguments if "/" in "".join(arguments[:1]) else _wrapped_command(arguments)
        if shell_parser.is_known(name) or re.match(
            conventions.BUILT_IN, " ".join([name, *arguments])
        ):
            return []
        for folders in self._variables.get("PATH", ()):
            for folder in folders.split(":"):
                self._execute(f"{folder}/{name}", arguments, place._replace(may_run_sources=True))
        if re.fullmatch(r"[a-zA-Z][\w.-]*", name):
            call = RunnerCall(name, tuple(arguments), place.directory)
            self._task(call)
            if self.tasks[call].parts and not {"--", "exec"} & set(arguments):
                return []
        return _wrapped_command(arguments)

    def _task(self, call: RunnerCall) -> None:
        if call in self.tasks:
            return
        found = self.tasks[call] = self._definitions.find(call)
        for path, directory in found.executed.items():
            self._file(path, [], _Place(directory))
        for body in found.bodies:
            for folder in body.folders:
                self._follow(body.script, _Place(folder, folder), found.variables)

    def _named_tests(self, arguments: list[str], directory: str) -> None:
        if not any(re.fullmatch(conventions.SOURCES_AS_TESTS, word) for word in arguments):
            for flag, word in zip(["", *arguments], arguments, strict=False):
                if not re.fullmatch(r"--[\w-]+|-k", flag):  # or the word is that option's value
                    word = re.sub(rf"^{_VARIABLE}/", "", word)
                    as_module = word.replace(".", "/") + ".py"
                    self.files |= {joined(directory, n) for n in (word.split("::")[0], as_module)}

    def _interpreted(self, interpreter: str, arguments: list[str], place: _Place) -> list[str]:
        is_sourced = interpreter in (".", "source")
        is_shell = is_sourced or interpreter.endswith("sh")
        for number, (flag, word) in enumerate(zip(["", *arguments], arguments, strict=False)):
            rest = arguments[number + 1 :]
            if is_shell and re.fullmatch(r"-\w*c", flag):
                self._follow(word, place)
                break
            if flag == "-c" or (flag in ("-e", "-p") and not is_shell):
                break
            if flag == "-m":
                return self._module(word, rest, place)
            if word in ("--check", "-n", "-l", "-") or word.startswith("<<"):  # runs no file
                break
            if not word.startswith("-") and word != ("<" if is_shell else "run"):
                if is_sourced and ("*" in word or posixpath.basename(word) in self._optional):
                    self.hooks.update(self._paths(word, place))
                self._execute(word.lstrip("<"), rest, place, as_shell=is_shell)
                if not re.fullmatch(r"-[rWX]|--require|--import|-ExecutionPolicy|-\w*o", flag):
                    break
        return []

    def _module(self, module: str, arguments: list[str], place: _Place) -> list[str]:
        if module in conventions.TEST_RUNNERS:
            self._named_tests(arguments, place.directory)
        path = module.replace(".", "/")
        if module in conventions.TEST_RUNNERS or module in sys.stdlib_module_names:
            self.files |= {joined(place.directory, path + end) for end in (".py", "/__main__.py")}
            return []
        found = [self._execute(path + end, arguments, place) for end in (".py", "/__main__.py")]
        return [] if any(found) else [module, *arguments]

    def _paths(self, word: str, place: _Place) -> list[str]:
        """The paths that a word may mean. A variable in one becomes a `*`."""
        if word.startswith(("$HOME", "${HOME}")):
            return []
        computed = (
            re.fullmatch(rf"(?:.*/)?{_VARIABLE}(?:/(.*)|$)", word) if word[:1] == "$" else None
        )
        if not computed:
            return [joined(place.directory, re.sub(_VARIABLE, "*", word))]
        rest = re.sub(_VARIABLE, "*", computed[1] or "")
        starts = (place.directory, place.home, posixpath.dirname(place.home), "")
        return sorted({joined(start, rest) for start in starts})

    def _execute(
        self,
        word: str,
        arguments: list[str],
        place: _Place,
        *,
        is_sure: bool = True,
        as_shell: bool = False,
    ) -> bool:
        """Follow the file that a word names. Returns whether the tree has it."""
        paths = [path for path in self._paths(word, place) if path.strip("*/")]
        found = {path: is_sure for path in paths if self._listing.is_file(path)}
        globs = [path for path in paths if "*" in path]
        if not found and paths and word.startswith("$"):
            globs.append("*/" + min(paths, key=len).replace("../", ""))
        guesses = [path for glob in globs for path in self._listing.matching(glob)]
        self._listing.read_small(guesses)
        if not found and not place.may_run_sources:
            self.files.update(paths)
        for path in [*found, *guesses]:
            text = self._listing.read(path) or ""
            in_shell = as_shell or shell_parser.is_shell(path, text)
            is_program = in_shell or text.startswith("#!")
            if not (
                is_program
                or path.endswith(conventions.SCRIPT_SUFFIXES)
                or "." not in posixpath.basename(path)
            ):
                continue
            is_certain = path in found and (is_sure or is_program) and not place.may_run_sources
            is_tooling = in_shell or re.search(conventions.TOOLING, path)
            if is_certain or (is_tooling and not re.match(conventions.SOURCE_FOLDERS, path)):
                self._file(path, arguments, place, as_shell=in_shell)
        return bool(found)

    def _file(self, path: str, arguments: list[str], place: _Place, as_shell: bool = False) -> None:
        target = self._listing.target(path)
        self.files |= {path, target}
        text = self._listing.read(path) or ""
        home = posixpath.dirname(target)
        is_test = re.search(conventions.TEST_SCRIPTS, path)
        is_bare = "." not in posixpath.basename(path) and not text.startswith("#!")
        if "\0" in text:
            return
        if as_shell or is_bare or shell_parser.is_shell(path, text):
            self._follow(text, _Place(place.directory, home, bool(is_test)))
        elif not is_test:
            self._code(shell_parser.without_remarks(text), _Place(place.directory, home, True))
        if arguments and text:  # it may be a task runner that the project keeps for itself
            name = posixpath.basename(path).partition(".")[0] or "run"
            self._task(RunnerCall(name, tuple(arguments), place.directory, text))

    def _code(self, code: str, place: _Place) -> None:
        for command in shell_parser.quoted_commands(code, only_launched=True):
            self._follow(command, place)
        for path in {*shell_parser.imported_files(code), *shell_parser.named_scripts(code)}:
            if path.endswith(conventions.SHELL_SUFFIXES):
                self._follow(f"${{_}}/{path}", place)  # in any folder
            for folder in (place.directory, place.home):
                if self._listing.is_file(found := joined(folder, path)):
                    self._follow(shlex.quote(f"./{found}"), place._replace(directory=""))


def _unwrapped(words: list[str]) -> list[str]:
    for number, word in enumerate(words):
        if word not in conventions.WRAPPERS and not re.match(r"-|[\d.]*\d[smh]?$|\w+=", word):
            return words[number:]
        if words[number : number + 2] == ["command", "-v"] or re.match(
            conventions.BUILT_IN, " ".join(words[number : number + 2])
        ):
            break
    return []


def _wrapped_command(arguments: list[str]) -> list[str]:
    """What a program such as `bundle exec` or `xvfb-run` runs."""
    for number, word in enumerate(arguments):
        if word in ("--", "exec", "-exec", "run"):
            return arguments[number + 1 :]
        is_tool = word.startswith("./") and re.search(conventions.TOOLING, word[2:])
        if (
            is_tool
            or (word != "." and shell_parser.runs_code(word))
            or word in conventions.RUNNER_FILES
        ):
            return arguments[number:]
    return []


def _without_extension(program: str) -> str:
    return re.sub(r"\.(exe|cmd|bat)$", "", program) if sys.platform == "win32" else program


def _program_name(program: str) -> str:
    """A variable that nothing sets, such as `$PYTHON` or `$(MAKE)`, is taken at its word."""
    name = _without_extension(posixpath.basename(program))
    if not re.fullmatch(_VARIABLE, name):
        return name
    name = name.strip("${}").lower()
    return "python" if "python" in name else {"shell": "sh", "npm_execpath": "npm"}.get(name, name)
