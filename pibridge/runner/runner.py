"""What every job needs of its process: the task's record, slots, and a way to be stopped."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pibridge.attempt.checker import key_of
from pibridge.config import Settings, load_settings, parse_duration
from pibridge.errors import Cancelled, SetupError
from pibridge.repo.checkout import Checkout
from pibridge.runner import ports
from pibridge.runner.baseline import Baseline
from pibridge.state import slots, transcript
from pibridge.state.slots import Slots
from pibridge.state.store import Store
from pibridge.supervisor import landings, recovery
from pibridge.system import processes
from pibridge.system.text import Redactor
from pibridge.task import MARK, PORT, Base, EntryKind, Progress, Task, Usage
from pibridge.workspace import levels
from pibridge.workspace.conditions import Conditions

_CANCEL_SECONDS = 0.05
_REAP_SECONDS = 0.25


class Runner:
    def __init__(self, store: Store, task: Task) -> None:
        self.store, self.slots, self.task = store, Slots(store), task
        self._next_check = 0.0
        self._usage = Usage()
        self._baselines: list[Baseline] = []
        self._redactor = Redactor()

    @cached_property
    def settings(self) -> Settings:
        return load_settings()

    @cached_property
    def checkout(self) -> Checkout:
        return landings.checkout_of(self.task)

    def conditions(self) -> Conditions:
        """As they are now: another task may just have merged a new dependency."""
        merged = self.store.merged_dependencies(self.task.plan.root)
        return replace(self._lasting_conditions, merged_dependencies=merged)

    @cached_property
    def _lasting_conditions(self) -> Conditions:
        settings, plan = self.settings, self.task.plan
        support = levels.Support("none")
        if settings.sandbox != "off":
            has_a_worktree = plan.mode == "implement" or plan.throwaway
            support = levels.self_test(Path(plan.root) if has_a_worktree else None)
        if not support.bwrap and settings.sandbox == "require":
            raise SetupError(f"A sandbox is required, but {support.problem}. {support.remedy}")
        if not support.bwrap:
            processes.adopt_orphans()
        return Conditions(
            verify_timeout=parse_duration(settings.verify_timeout),
            variables={MARK: self.task.run.mark, PORT: ports.reserve(self.slots, self.task.id)},
            shell=settings.verify_shell,
            level=support.level,
            bwrap=support.bwrap,
            writable=settings.writable,
        )

    def update(self, **changes: Any) -> None:
        self.task = self.store.update(self.task.id, **changes)

    def amend_attempt(self, **changes: Any) -> None:
        *earlier, last = self.task.attempts
        self.update(attempts=(*earlier, replace(last, **changes)))

    def is_over(self) -> bool:
        """Whether the head of the merge queue has taken this task along, and so ended its run."""
        stored = self.store.get(self.task.id)
        return not stored.live or stored.run.mark != self.task.run.mark

    def check(self) -> None:
        """Raise `Cancelled` if the task should stop. Cheap enough to call in any loop."""
        if (now := time.monotonic()) >= self._next_check:
            self.check_now()
            self._next_check = now + _CANCEL_SECONDS

    def check_now(self) -> None:
        if self.store.is_cancelled(self.task.id):
            raise Cancelled

    def log(self, kind: EntryKind, text: str) -> None:
        transcript.append(self.task.id, kind, self._redactor(text))

    def progress(self, activity: str, usage: Usage | None = None) -> None:
        self._usage = usage or self._usage
        transcript.set_progress(self.task.id, Progress(self._redactor(activity), self._usage))

    def take_slots(self, sizes: Mapping[str, int], waiting_for: str) -> None:
        with self.store.transaction():
            self.slots.request(self.task.id, sizes)
            if not self.slots.claim(self.task.id):
                return
        self.wait_in_line(waiting_for)

    def wait_in_line(self, waiting_for: str) -> None:
        """A dead runner keeps its slots until someone notices, so those behind it look."""
        if place := self.slots.claim(self.task.id):
            self.progress(f"waiting for {waiting_for}")
        next_reap = 0.0
        while place and not self.is_over():
            self.check()
            if (now := time.monotonic()) >= next_reap:
                recovery.reap(self.store, self._others(self.slots.ahead_of(self.task.id)))
                next_reap = now + _REAP_SECONDS * place
            time.sleep(min(0.02 * place, 0.5))
            place = self.slots.claim(self.task.id)

    def _others(self, task_ids: set[str]) -> list[Task]:
        return [self.store.get(task_id) for task_id in task_ids - {self.task.id}]

    @contextmanager
    def verify_slot(self) -> Iterator[None]:
        self.stop_baseline()
        self.take_slots({slots.VERIFY: self.settings.max_verify}, "a turn to verify")
        try:
            yield
        finally:
            self.slots.release(self.task.id, slots.VERIFY)

    def start_baseline(self, base: Base, fingerprint: str) -> None:
        if check := self.task.plan.check:
            key = key_of(fingerprint, base.tree, check)
            self._baselines.append(
                Baseline(self.task, self.checkout, base, key, self.conditions(), self.settings)
            )

    def stop_baseline(self) -> None:
        for baseline in self._baselines:
            baseline.stop(self.slots)

    def join_baseline(self) -> None:
        for baseline in self._baselines:
            baseline.join()
