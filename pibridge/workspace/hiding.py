"""Which files are hidden, and trees and commits without them.

A hidden file stays in every tree that pibridge records, and in the worktree's own index, marked as
a sparse checkout marks it. It is only absent from the disk, so no capture can take it for deleted.
"""

import glob
import posixpath
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from pibridge.config.project import PROJECT_FILE, Project
from pibridge.git import snapshot
from pibridge.git.command import Git, nul_separated
from pibridge.model.request import Check
from pibridge.system import files, shell
from pibridge.workspace import relative_paths

# What the user's own runs have left of the hidden files, such as the names of their tests.
_CACHES = (
    *(".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/", ".coverage", "htmlcov/"),
    *(".nyc_output/", "**/node_modules/.vite/", "**/node_modules/.cache/", "*.tsbuildinfo"),
)


def of_project(project: Project) -> tuple[str, ...]:
    """Its settings have the holdout's command, and the names of what is hidden."""
    has_any = project.hide or (project.holdout or "").strip()
    return (*project.hide, f"/{PROJECT_FILE}") if has_any else ()


def pattern_for(entry: str) -> str:
    """For a path from the root, in which only `*` is special, as in a scope."""
    return "/" + re.sub(r"[?\[ ]|\\(?!\*)", r"\\\g<0>", entry)


def exists(root: Path, entry: str) -> bool:
    pattern = re.sub(r"\\(\*)|([?\[])", r"[\1\2]", entry)
    return any(glob.iglob(pattern, root_dir=root, recursive=True, include_hidden=True))


def repository_around(root: Path, patterns: Sequence[str]) -> str | None:
    """A submodule or a clone, in which git would not find them."""
    folders = (one for pattern in patterns for one in relative_paths.parents(pattern.strip("/")))
    return next((folder for folder in folders if (root / folder / ".git").exists()), None)


def among_ignored(patterns: Sequence[str]) -> list[str]:
    return [*patterns, *_CACHES] if patterns else []


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    if not patterns:
        return lambda path: False
    from pathspec import GitIgnoreSpec  # slow to import

    return GitIgnoreSpec.from_lines(patterns).match_file


def named_by(check: Check) -> str | None:
    """A hidden file that it is given as a plain argument, and not as an option's value."""
    is_hidden = matcher(check.without)
    for words in shell.simple_commands(check.command) if check.without else ():
        if any(re.match(r"--(ignore|exclude|deselect)[\w-]*$", word) for word in words):
            continue
        for word in (word.partition("::")[0] for word in words if not word.startswith("-")):
            path = posixpath.normpath(posixpath.join(check.directory, word))
            if ("/" in word or "." in word) and is_hidden(path):
                return word
    return None


def in_index(git: Git, patterns: Sequence[str]) -> list[str]:
    return git.fields("ls-files", "-zci", *snapshot.excluding(patterns)) if patterns else []


def take_out_of_index(git: Git, patterns: Sequence[str]) -> None:
    if names := in_index(git, patterns):
        git.run("update-index", "--force-remove", "-z", "--stdin", input=nul_separated(names))


def tree_without(git: Git, tree: str, patterns: Sequence[str]) -> str:
    with files.scratch() as scratch:
        git = git.with_index(scratch / "index").using("index.sparse=false")
        git.run("read-tree", tree)
        take_out_of_index(git, patterns)
        return git.write_tree()


def commit_without(git: Git, commit: str, patterns: Sequence[str]) -> str:
    """On top of `commit`, so that a comparison with it shows no hidden file."""
    if not patterns or not (tree := git.resolve(f"{commit}^{{tree}}")):
        return commit
    shown = tree_without(git, tree, patterns)
    return commit if shown == tree else git.whole_commit(shown, git.resolve(commit), "pibridge")
