"""Making sure that git works on the repository that we name."""

import os
import re

# Inherited from a hook or an alias, these would aim a command at another repository or index.
_REDIRECTS = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|PREFIX|GRAFT_FILE|SHALLOW_FILE"
    r"|(ALTERNATE_)?OBJECT_DIRECTOR(Y|IES)|\w+_PATHSPECS)"
)


def drop_redirects() -> None:
    """Once, as the process starts. GitPython, workers and checks all inherit our environment."""
    for name in list(filter(_REDIRECTS.fullmatch, os.environ)):
        del os.environ[name]
