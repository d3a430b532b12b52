"""The level `none`: commands are plain processes, which run at the worktree's own path."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from pibridge.request import Plan
from pibridge.workspace.sandbox.base import Launch, Sandbox, WorkerView, project_folders
from pibridge.workspace.view import View


class NoSandbox(Sandbox, tag=True):
    level = "none"
    drawback = "workers' commands run unconfined"

    @contextmanager
    def launch(
        self, seen: View, command: Sequence[str], directory: str, env: Mapping[str, str]
    ) -> Iterator[Launch]:
        yield Launch(command, seen.worktree.path / directory, env)

    @contextmanager
    def for_a_worker(
        self, seen: View, directory: str, env: Mapping[str, str], programs: Iterable[Path]
    ) -> Iterator[WorkerView]:
        root = seen.worktree.checkout.root
        yield WorkerView(root, project_folders(root, directory))

    def for_exploring(self, plan: Plan, withheld: Iterable[str]) -> WorkerView:
        root = Path(plan.root)
        return WorkerView(root, project_folders(root, plan.directory))
