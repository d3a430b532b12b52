"""Tasks as their readers see them."""

from pibridge.task import Task, Usage, Value


class Progress(Value):
    """What a live task is doing at this moment."""

    activity: str = ""
    usage: Usage = Usage()  # of the attempt under way
    position: int | None = None  # in the queue that it waits in; 1 is next


class TaskView(Value):
    """A task as its readers see it."""

    task: Task
    progress: Progress = Progress()
    kept_in: str | None = None  # where its edits are, if they are in no ref
    is_stopped: bool = False  # its runner, as by SIGSTOP

    @property
    def usage(self) -> Usage:
        return self.task.usage + self.progress.usage
