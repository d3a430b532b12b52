"""The user's pre-commit hook, which rewrites the tasks' lines and stages them again."""

import re

HOOK = """#!/bin/sh
sed -i 's/^task. good$/tidy &/' shared.txt new*/file && git add shared.txt new*/file
"""


def install(repo):
    (hook := repo / ".git" / "hooks" / "pre-commit").write_text(HOOK)
    hook.chmod(0o755)


def tidied(files):
    """As the hook leaves them."""
    return {name: re.sub(r"(?m)^task. good$", r"tidy \g<0>", text) for name, text in files.items()}
