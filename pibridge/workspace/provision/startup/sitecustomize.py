"""Where a worktree has its own path: imports that lead to the checkout go to the worktree.

An editable install names the checkout, and there is no telling beforehand which environment a
command will use. This file runs on the project's Python, which may be as old as 3.7.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from typing import Any

_WORKTREE, _, _CHECKOUT = os.environ.get("PIBRIDGE_IMPORTS", "").partition("\n")
# Python's own finders follow `sys.path`, and setuptools looks for its shim by identity.
_LEFT_ALONE = ("_frozen_importlib", "importlib.", "_distutils_hack")


def _moved(path: str) -> str:
    real = os.path.realpath(path)
    if not _is_within(real, _CHECKOUT):
        return path
    # These can lie inside the checkout too, and hold none of its code.
    others = map(os.path.realpath, (_WORKTREE, sys.prefix, sys.base_prefix))
    below = real[len(_CHECKOUT) :]
    is_other = any(_is_within(real, f) for f in others if not _is_within(_CHECKOUT, f))
    return path if is_other or "site-packages" in below else _WORKTREE + below


def _is_within(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def _find_in_worktree(folder: str) -> Any:
    """For folders that join a search later, such as a namespace package's."""
    if _moved(folder) == folder or not os.path.isdir(_moved(folder)):
        raise ImportError
    usual = next(hook for hook in sys.path_hooks if "FileFinder" in repr(hook))
    return usual(_moved(folder))


class _Redirected:
    """An import hook, whose finds in the checkout are taken from the worktree."""

    def __init__(self, finder: Any) -> None:
        self._finder = finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._finder, name)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec = self._finder.find_spec(name, path, target)
        origin = _moved(spec.origin) if spec and spec.has_location else None
        if not origin or origin == spec.origin:
            return spec
        from importlib.util import spec_from_file_location

        return spec_from_file_location(name, origin) if os.path.exists(origin) else None


def _is_a_hook(finder: Any) -> bool:
    return hasattr(finder, "find_spec") and not finder.__module__.startswith(_LEFT_ALONE)


def _run_the_one_that_this_hides() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if any(os.path.exists(os.path.join(folder, "sitecustomize.py")) for folder in sys.path):
        del sys.modules[__name__]
        __import__(__name__)


_run_the_one_that_this_hides()
if _CHECKOUT:
    sys.path[:] = map(_moved, sys.path)
    sys.path_hooks.insert(0, _find_in_worktree)
    sys.meta_path[:] = [_Redirected(one) if _is_a_hook(one) else one for one in sys.meta_path]
