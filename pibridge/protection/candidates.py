"""The files in which a task runner may look for its tasks, judged by name and place alone."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from pibridge.protection import conventions, outline
from pibridge.protection.listing import Listing, joined


class Call(NamedTuple):
    program: str
    arguments: tuple[str, ...]
    directory: str
    source: str = ""  # the program's own text, if it is in the tree


class Candidate(NamedTuple):
    folder: str  # where its tasks run
    is_own: bool  # named after the program, given to it, or included by such a file
    is_readable: bool  # not source code, a document or a lock file


def search(call: Call, listing: Listing) -> tuple[list[str], dict[str, Candidate]]:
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
        path: Candidate(
            folder, is_named(path[len(folder) :], call.program), _is_readable(path, call.program)
        )
        for start in folders
        for path, folder in _nearby(start, call.program, listing)
        if not call.source or posixpath.basename(path) in call.source
    }
    for path in given:
        is_source = outline.is_code(path) and not re.search(conventions.TOOLING, path)
        found[path] = Candidate(folders[0], True, not is_source or _is_readable(path, call.program))
    return names, found


def _nearby(folder: str, program: str, listing: Listing) -> Iterator[tuple[str, str]]:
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


def included(path: str, program: str, listing: Listing) -> list[str]:
    """The files that an include means: it may be a glob or a folder, or lack a suffix."""
    if listing.is_file(path):
        paths = [path]
    elif "*" in path:
        paths = listing.matching(path) if path.strip("*") else []
    else:
        below = listing.matching(f"{path}/*") if path else []
        paths = listing.matching(f"{path}.{program}")
        paths += [p for p in below if program in p.lower() or is_for_tasks(p) or is_script(p)]
    return [p for p in paths if not outline.is_code(p) or re.search(conventions.TOOLING, p)]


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
