"""Setting up the verifier for a task: on this machine, or with its checks on the cluster."""

import functools

from msgspec.structs import replace

from pibridge.change import Base
from pibridge.config import Settings
from pibridge.merge.context import MergeContext
from pibridge.repo.checkout import Checkout
from pibridge.request import Plan
from pibridge.runner.conditions import with_merged_dependencies
from pibridge.state.live import LiveTask
from pibridge.task import Task
from pibridge.verify.runner import LocalRunner
from pibridge.verify.verifier import Verifier
from pibridge.workspace.commands import Observer
from pibridge.workspace.conditions import Conditions, environment


def local_runner(
    live: LiveTask, checkout: Checkout, plan: Plan, base: Base | str, conditions: Conditions
) -> LocalRunner:
    """One that caches in the store, writes to the task's log, and stops if that is cancelled."""
    conditions = with_merged_dependencies(live, conditions)
    observer = Observer(live.raise_if_cancelled, live.progress)
    return LocalRunner(checkout, plan, base, conditions, live.store, observer, live.log)


def merge_context(
    live: LiveTask, settings: Settings, checkout: Checkout, conditions: Conditions
) -> MergeContext:
    is_checked_elsewhere = functools.partial(_is_checked_on_the_cluster, settings)

    def verifier_for(base: str, branch: str | None) -> Verifier:
        plan = replace(live.task.plan, check=live.task.check, branch=branch)
        local, remote = local_runner(live, checkout, plan, base, conditions), None
        if is_checked_elsewhere(live.task):
            from pibridge.cluster.checks import RemoteRunner

            remote = RemoteRunner(live, settings, local)
        return Verifier(local, remote, trusts_other_machines=settings.cluster_authoritative)

    def shares_verifier(other: Task) -> bool:
        return is_checked_elsewhere(other) == is_checked_elsewhere(live.task)

    return MergeContext(
        live, checkout, environment(conditions), settings.max_verify, verifier_for, shares_verifier
    )


def _is_checked_on_the_cluster(settings: Settings, task: Task) -> bool:
    is_local = task.request.where == "local" or task.stays
    return bool(settings.cluster and settings.cluster_authoritative and not is_local)
