"""Getting this process ready to run a task's commands."""

from msgspec.structs import replace

from pibridge.config import Settings
from pibridge.state import ports
from pibridge.state.live import LiveTask
from pibridge.system import processes
from pibridge.task import MARK, PORT
from pibridge.workspace import levels
from pibridge.workspace.conditions import Conditions


def establish(live: LiveTask, settings: Settings) -> Conditions:
    """Test the sandbox and reserve a port. Call it once: the port is held until the run ends."""
    task = live.task
    variables = {MARK: task.run.mark, PORT: ports.reserve(live.slots, task.id)}
    conditions = levels.establish(task.plan, settings, variables)
    if not conditions.sandbox.contains_processes:
        processes.adopt_orphans()
    return conditions


def with_merged_dependencies(live: LiveTask, conditions: Conditions) -> Conditions:
    """Other tasks may have merged new dependencies, which the user has not installed yet."""
    plan = live.task.plan
    merged = () if plan.isolated else live.store.merged_dependencies(plan.root)
    return replace(conditions, merged_dependencies=merged)
