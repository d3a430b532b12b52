"""Ending a task's or a group's runner from outside. Its task is then ended by whoever looks."""

from typing import TYPE_CHECKING

from pibridge.group import Group
from pibridge.task import Task

if TYPE_CHECKING:
    from pibridge.system.holders import Holder


def is_stopped(task: Task | Group) -> bool:
    """Whether its runner has been stopped, as by SIGSTOP. That of an ended task can be too."""
    from pibridge.system import holders

    return any(
        one.is_stopped and (_is_runner_of(one, task) or is_starting(task))
        for one in holders.of_pids([task.run.pid])
    )


def kill_runner(task: Task | Group) -> None:
    """With all that it has started."""
    from pibridge.pi import own_setup
    from pibridge.system import holders, processes

    runners = [one for one in holders.runners() if _is_runner_of(one, task)]
    runners += holders.of_pids([task.run.pid]) if is_starting(task) else []
    own_setup.wait_for_refresh()
    processes.kill([one.process for one in runners])
    processes.end_run(task.run.mark)


def is_starting(task: Task | Group) -> bool:
    """Whether its runner is alive and has not taken the task's lock yet."""
    from pibridge.system import processes

    pid, launched = task.run.pid, task.run.launched
    return bool(pid and launched and processes.is_starting(pid, launched))


def _is_runner_of(holder: "Holder", task: Task | Group) -> bool:
    return holder.is_ours and holder.task == task.id
