"""How much a task may still spend: under its own limit or its group's, and under the day's."""

import math

from pibridge.config import Settings
from pibridge.model.results import Budget
from pibridge.model.task import Task
from pibridge.store.history import Spending
from pibridge.store.tasks import Groups, Store, group_spending

_UNLIMITED = Budget(math.inf, "")


def left(store: Store, settings: Settings, task: Task, model: str) -> Budget:
    """The tightest of the limits. Attempts that are under way count with what they have cost."""
    return min(_of_the_task(store, settings, task), of_the_day(store, settings, model))


def of_the_day(store: Store, settings: Settings, model: str) -> Budget:
    if settings.is_local(model):
        return _UNLIMITED
    reason = f"Today's tasks have cost ${settings.daily_cost:g}, which is the limit (`daily_cost`)."
    return Budget(settings.daily_cost - Spending(store).today(), reason)


def _of_the_task(store: Store, settings: Settings, task: Task) -> Budget:
    asked, own = task.request.max_cost, task.member and task.member.max_cost
    of_all = _UNLIMITED
    if asked and task.run.grouped and (group := Groups(store).get(task.group)):
        cost = group_spending(store.get_all(group.members)) - group.spent_before
        of_all = Budget(asked - cost, f"The group has cost its limit of ${asked:g}.")
        if not own:
            return of_all
    limit, source = own or asked or settings.max_cost, "" if own or asked else " (`max_cost`)"
    cost = group_spending([task]) - (task.run.work.spent_before if task.run.work else 0)
    return min(of_all, Budget(limit - cost, f"The task has cost its limit of ${limit:g}{source}."))
