"""Getting this process ready to run a task's commands, and setting up its verifier.

The checks run on this machine, or on the cluster.
"""

import functools

from msgspec.structs import replace

from pibridge.config import Settings
from pibridge.git.checkout import Checkout
from pibridge.merge.context import MergeContext
from pibridge.model.change import Base
from pibridge.model.request import Plan
from pibridge.model.run import MARK, PORT
from pibridge.model.task import Task
from pibridge.store.run_context import RunContext, reserve_port
from pibridge.system import processes
from pibridge.verify.check_runner import LocalRunner
from pibridge.verify.verifier import Verifier
from pibridge.workspace.commands import CommandObserver
from pibridge.workspace.execution_config import ExecutionConfig, environment
from pibridge.workspace.sandbox import self_test


def prepare_to_run(run_context: RunContext, settings: Settings) -> ExecutionConfig:
    """Test the sandbox and reserve a port. Call it once: the port is held until the run ends."""
    task = run_context.task
    variables = {MARK: task.run.mark, PORT: reserve_port(run_context.slots, task.id)}
    conditions = self_test.establish_config(task.plan, settings, variables)
    if not conditions.sandbox.contains_processes:
        processes.adopt_orphans()
    return conditions


def with_merged_dependencies(
    run_context: RunContext, conditions: ExecutionConfig
) -> ExecutionConfig:
    """Other tasks may have merged new dependencies, which the user has not installed yet."""
    plan = run_context.task.plan
    merged = () if plan.isolated else run_context.store.merged_dependencies(plan.root)
    return replace(conditions, merged_dependencies=merged)


def local_runner(
    run_context: RunContext,
    checkout: Checkout,
    plan: Plan,
    base: Base | str,
    conditions: ExecutionConfig,
) -> LocalRunner:
    """One that caches in the store, writes to the task's log, and stops if that is cancelled."""
    conditions = with_merged_dependencies(run_context, conditions)
    observer = CommandObserver(run_context.raise_if_cancelled, run_context.progress)
    return LocalRunner(
        checkout, plan, base, conditions, run_context.store, observer, run_context.log
    )


def merge_context(
    run_context: RunContext, settings: Settings, conditions: ExecutionConfig
) -> MergeContext:
    checkout = Checkout.at(run_context.task.plan.root)
    is_checked_elsewhere = functools.partial(_is_checked_on_the_cluster, settings)

    def verifier_for(base: str, branch: str | None) -> Verifier:
        plan = replace(run_context.task.plan, check=run_context.task.check, branch=branch)
        local, remote = local_runner(run_context, checkout, plan, base, conditions), None
        if is_checked_elsewhere(run_context.task):
            from pibridge.cluster.client.checks import RemoteRunner

            remote = RemoteRunner(run_context, settings, local)
        return Verifier(local, remote, trusts_other_machines=settings.cluster_authoritative)

    def shares_verifier(other: Task) -> bool:
        return is_checked_elsewhere(other) == is_checked_elsewhere(run_context.task)

    return MergeContext(
        run_context,
        checkout,
        environment(conditions),
        settings.max_verify,
        verifier_for,
        shares_verifier,
    )


def _is_checked_on_the_cluster(settings: Settings, task: Task) -> bool:
    is_local = task.request.where == "local" or task.stays or task.plan.withholds
    return bool(settings.cluster and settings.cluster_authoritative and not is_local)
