"""How a task's commands are run, and a digest of all that could change what they do."""

import hashlib
import os
import re
from pathlib import Path

from pibridge.model import Value
from pibridge.model.change import Dependency
from pibridge.model.request import Plan
from pibridge.model.task import Level
from pibridge.workspace.provision import dependencies
from pibridge.workspace.provision.find_ignored import (
    MOST_FILES_LOOKED_AT,
    IgnoredFiles,
    is_incidental,
)
from pibridge.workspace.sandbox.levels import (
    ConfinedSandbox,
    CopySandbox,
    NoSandbox,
    OverlaySandbox,
)

AnySandbox = OverlaySandbox | CopySandbox | ConfinedSandbox | NoSandbox

# These differ from one terminal, host or task to the next, and decide no verdict.
_INCIDENTAL = re.compile(
    r"(OLD)?PWD|SHLVL|_|TERM(_PROGRAM(_VERSION)?)?|COLORTERM|COLUMNS|LINES|WINDOWID|GPG_TTY"
    r"|TMUX(_PANE)?|STY|SSH_(CLIENT|CONNECTION|TTY)|PIBRIDGE_(TASK|PORT)|SECURITYSESSIONID"
    r"|(I?TERM|XDG|SHELL|CODEX|OPENCODE|CLAUDE(_CODE)?)_SESSION_ID|WT_SESSION|STARSHIP_SESSION_KEY"
)


class ExecutionConfig(Value):
    verify_timeout: float
    variables: dict[str, str]
    shell: str | None = None
    sandbox: AnySandbox = NoSandbox()
    low_priority: bool = False
    merged_dependencies: tuple[Dependency, ...] = ()
    is_guest: bool = False  # the user's checkout is on another machine, and `setup` makes it all

    @property
    def level(self) -> Level:
        return self.sandbox.level


def environment(conditions: ExecutionConfig) -> str:
    """Equal for two runners only if either could run the other's check. It gives away no value."""
    sandbox = conditions.sandbox
    settings = (sandbox.level, conditions.shell, sandbox.writable, conditions.verify_timeout)
    return hashlib.sha256(ascii((settings, _variables())).encode()).hexdigest()


def _variables() -> list[tuple[str, str]]:
    return sorted(item for item in os.environ.items() if not _INCIDENTAL.fullmatch(item[0]))


def fingerprint(plan: Plan, conditions: ExecutionConfig, ignored: IgnoredFiles) -> str:
    """Of the environment, the settings and the dependencies. It gives away no value."""
    if any(fingerprint.files > MOST_FILES_LOOKED_AT for fingerprint in ignored.entries.values()):
        return os.urandom(16).hex()  # not all was looked at, so anything may have changed
    root, sandbox = Path(plan.root), conditions.sandbox
    env = _variables()
    entries = [e for e in ignored.entries.items() if not is_incidental(e[0].rpartition("/")[2])]
    # Installing a program or a Python package changes the time of the folder that gets it.
    programs = [Path(folder) for folder in os.get_exec_path() if os.path.isabs(folder)]
    environments = [
        *(f.parent for f in programs),
        dependencies.activated_environment(),
        dependencies.kept_elsewhere(root),
    ]
    packages = (site for one in environments if one for site in dependencies.package_folders(one))
    outside = [f for f in (*programs, *packages) if os.path.isdir(f) and not f.is_relative_to(root)]
    facts = (
        (plan.root, plan.setup, plan.setup_inputs, plan.exclude, plan.reference_commit),
        (sandbox.level, conditions.shell, sandbox.writable, conditions.merged_dependencies),
        (env, entries, ignored.empty_folders, [os.stat(folder).st_mtime_ns for folder in outside]),
    )
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
