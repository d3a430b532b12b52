"""A copy of those files of a checkout that others may be shown.

A list of forbidden paths would not do for a worker that answers to strangers: Pi's search reads
.git, and any ignored file that a glob names. A public copy holds nothing that must be kept from it.
"""

import functools
import os
import posixpath
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import filterfalse
from pathlib import Path

from pibridge.errors import SetupError
from pibridge.git import snapshot
from pibridge.git.checkout import Checkout
from pibridge.git.command import nul_separated
from pibridge.model.request import Plan
from pibridge.system import files, paths
from pibridge.workspace import hiding, secrets

LARGEST_FILE = 20_000_000
MOST_FILES, MOST_BYTES = 200_000, 2_000_000_000


@contextmanager
def copy_of(
    checkout: Checkout, plan: Plan, raise_if_cancelled: Callable[[], None]
) -> Iterator[Path]:
    """It stands for the checkout's root, and has only what lies below the plan's directory."""
    root, directory = checkout.root, plan.directory
    names = filterfalse(hiding.matcher(plan.hide), _names(checkout, directory))
    found, links = _files_and_links(root, names)
    with files.scratch() as scratch:
        top = scratch / (root.name or "repository")
        (top / directory).mkdir(parents=True)
        (top / ".git").mkdir()  # so that no .gitignore further up hides the files from a search
        for folder in {posixpath.dirname(name) for name in found}:
            (top / folder).mkdir(parents=True, exist_ok=True)
        for name in found:
            raise_if_cancelled()
            with suppress(FileNotFoundError, PermissionError):
                shutil.copyfile(os.path.join(root, name), os.path.join(top, name))
        for name, target in links.items():
            with suppress(OSError):  # as on Windows, which reserves links for administrators
                if (top / target).exists():
                    (top / name).parent.mkdir(parents=True, exist_ok=True)
                    (top / name).symlink_to(top / target)
        yield top


def _names(checkout: Checkout, directory: str) -> Iterator[str]:
    git, pathspec = checkout.git, f":(literal){directory}" if directory else "."
    names = [n for n in snapshot.untracked_files(checkout, pathspec) if not _seems_secret(n)]
    for name in dict.fromkeys(git.fields("ls-files", "-z", "--", pathspec)):
        path = os.path.join(checkout.root, name)
        if os.path.lexists(os.path.join(path, ".git")) and not files.is_link(Path(path)):
            submodule = Checkout.around(path)
            if submodule.root == Path(path):
                yield from (f"{name}/{inner}" for inner in _names(submodule, ""))
        elif not _seems_secret(name) or secrets.is_template_or_code(name):
            names.append(name)
    # What git-crypt encrypts, under whichever key, lies in the clear in the checkout.
    asked = nul_separated(f"./{name}" for name in names)
    filters = git.text("check-attr", "-z", "--stdin", "filter", input=asked).split("\0")[2::3]
    yield from (
        n for n, kind in zip(names, filters, strict=True) if not kind.startswith("git-crypt")
    )


def _seems_secret(name: str) -> bool:
    return bool(secrets.is_named_like_one(name.rpartition("/")[2].lower()))


def _files_and_links(root: Path, names: Iterator[str]) -> tuple[list[str], dict[str, Path]]:
    """A link is given with the place in the checkout that it leads to."""
    found, links, size = [], {}, 0
    is_real = functools.cache(lambda folder: os.path.realpath(root / folder) == str(root / folder))
    settings = paths.config_file().resolve()  # it may hold the chat's token
    for name in names:
        path = root / name
        # Git may still list the files of a folder that has become a link.
        if not is_real(posixpath.dirname(name)) or path == settings:
            continue
        with suppress(OSError):
            status = path.lstat()
            if stat.S_ISREG(status.st_mode) and status.st_size <= LARGEST_FILE:
                found.append(name)
                size += status.st_size
            elif (target := Path(os.path.realpath(path))) != path and target.is_relative_to(root):
                links[name] = target.relative_to(root)
        if len(found) > MOST_FILES or size > MOST_BYTES:
            raise SetupError(
                f"The repository has more than {MOST_FILES:,} files or 2 GB, which is too much to "
                "copy for each question. Give the chat one of its folders."
            )
    return found, links
