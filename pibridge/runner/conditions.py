"""Getting this process ready to run a task's commands."""

from pathlib import Path

from pibridge.config import Settings, parse_duration
from pibridge.errors import SetupError
from pibridge.state import ports
from pibridge.state.live import LiveTask
from pibridge.system import processes
from pibridge.task import MARK, PORT
from pibridge.workspace import levels
from pibridge.workspace.conditions import Conditions


def establish(live: LiveTask, settings: Settings) -> Conditions:
    """Test the sandbox and reserve a port. Call it once: the port is held until the run ends."""
    task, support = live.task, levels.Support("none")
    if settings.sandbox != "off":
        support = levels.self_test(Path(task.plan.root) if task.plan.has_worktree else None)
    if not support.bwrap and settings.sandbox == "require":
        raise SetupError(f"A sandbox is required, but {support.problem}. {support.remedy}")
    if not support.bwrap:
        processes.adopt_orphans()
    return Conditions(
        verify_timeout=parse_duration(settings.verify_timeout),
        variables={MARK: task.run.mark, PORT: ports.reserve(live.slots, task.id)},
        shell=settings.verify_shell,
        level=support.level,
        bwrap=support.bwrap,
        writable=settings.writable,
    )
