"""What came of a trial: in words, and for a failure in a file that outlives the run."""

import textwrap
import time
from pathlib import Path
from typing import NamedTuple

from injection.plans import Plan
from injection.tether import Step

LAST_STEPS = 60


class Result(NamedTuple):
    plan: Plan
    failure: str | None
    has_struck: bool = False
    struck_at: Step | None = None
    ending: str | None = None
    tasks: tuple[dict, ...] = ()
    steps: tuple[Step, ...] = ()
    wrote_a_batch: bool = False
    kept_in: Path | None = None

    def __str__(self):
        verdict = "FAILED" if self.failure else "passed" if self.has_struck else "did not strike"
        lines = [f"at {self.struck_at or 'no step'}"]
        lines += [f"the task was {self.ending} after recovery"] if self.ending else []
        lines += [f"{task['id']} {task['status']}: {task['reason']}" for task in self.tasks]
        lines += [self.failure] if self.failure else []
        lines += [f"This is kept, with the logs, in {self.kept_in}"] if self.kept_in else []
        return f"{verdict}: {self.plan}\n" + textwrap.indent("\n".join(lines), "    ")

    def kept(self, folder, logs):
        """`logs` are texts by title. The file's name has the time, so a repeat replaces none."""
        logs = {
            "the held runner's last steps": "\n".join(map(str, self.steps[-LAST_STEPS:]))
        } | logs
        parts = [str(self), *(f"== {title}\n{text}" for title, text in logs.items() if text)]
        name = "rehearsal" if self.plan.number is None else f"trial-{self.plan.number}"
        path = folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{name}.txt"
        folder.mkdir(parents=True, exist_ok=True)
        with path.open("a", errors="backslashreplace") as file:
            print(*parts, sep="\n\n", file=file)
        return self._replace(kept_in=path)
