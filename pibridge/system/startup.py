"""Starting quickly, and free of what our parent may have passed on, such as git's variables."""

import _thread
import gc
import os
import re
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Inherited from a hook or an alias, these would aim a command at another repository or index.
_GIT_REDIRECTS = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|PREFIX|GRAFT_FILE|SHALLOW_FILE"
    r"|(ALTERNATE_)?OBJECT_DIRECTOR(Y|IES)|\w+_PATHSPECS)"
)


def hear_exit_statuses() -> None:
    """With SIGCHLD ignored, every command would seem to exit 0, failed checks too."""
    if sys.platform != "win32":
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def hear_every_interrupt() -> None:
    """Python drops a Ctrl-C that comes while a finalizer runs, as those of locks often do."""

    def again() -> None:
        time.sleep(0.05)  # until the hook has returned, or it would be dropped there
        _thread.interrupt_main()

    def hook(dropped: "sys.UnraisableHookArgs") -> None:
        if dropped.exc_type is KeyboardInterrupt:
            _thread.start_new_thread(again, ())
        else:
            sys.__unraisablehook__(dropped)

    sys.unraisablehook = hook


def search_users_folders_last() -> None:
    """PYTHONPATH and `python -m` put a project first, where its git.py would shadow GitPython."""
    if (standard := os.path.dirname(os.__file__)) in sys.path:
        users = set(sys.path[: sys.path.index(standard)]) - {str(Path(__file__).parents[2])}
        sys.path.sort(key=users.__contains__)


@contextmanager
def importing() -> Iterator[None]:
    """Imports make no garbage, and looking for some would take a tenth of a start."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def drop_git_redirects() -> None:
    """Once, as the process starts. GitPython, workers and checks all inherit our environment."""
    for name in list(filter(_GIT_REDIRECTS.fullmatch, os.environ)):
        del os.environ[name]
