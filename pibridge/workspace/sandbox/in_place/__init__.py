"""Confining commands without namespaces. They see the real machine, and the kernel says no.

    rules          what they may do
    landlock       Linux: files
    system_calls   Linux: connections, signals and modes, which Landlock cannot tell apart
    enter          Linux: the program that puts a command under both
    seatbelt       macOS: all of it

`enforced` is the way in.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pibridge.workspace.sandbox.in_place.rules import Enforcement, Rules


@contextmanager
def enforced(rules: Rules, folder: Path) -> Iterator[Enforcement]:
    """`folder` is for files that no confined command may write. Raises `OSError` if it cannot."""
    if sys.platform == "linux":
        from pibridge.workspace.sandbox.in_place import system_calls

        with system_calls.supervised(rules, folder) as enforcement:
            yield enforcement
    elif sys.platform == "darwin":
        from pibridge.workspace.sandbox.in_place import seatbelt

        yield seatbelt.enforcement(rules, folder)
    else:
        raise OSError("the sandbox needs Linux or macOS")
