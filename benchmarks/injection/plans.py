"""What a trial's number stands for: the tasks, the fault, and the step at which it strikes."""

import hashlib
import random
from typing import NamedTuple

from injection import shapes
from injection.kinds import KINDS, SIGNALS
from injection.shapes import COMMIT, SCHEDULER, TASKS, Shape
from injection.tether import JOURNAL

MOST_REPEATS = 3  # of one step, so that a loop over files draws no more than its share
MOST_REPEATS_OF_A_GROUP = 6  # whose runner starts each member, and then each leader
THE_GROUP = -1  # as a victim: its own runner

LIFE, QUEUE = "anywhere in the life", "during the turn in the queue"
WRITING, HALF_WRITTEN = "during the write", "between the journal and the store's commit"
LOCKED = "while it holds index.lock"
BATCHES = [shapes.WHOLE_BATCH, shapes.WHOLE_BATCH, shapes.HALVED_BATCH]
# The weight, the phase, and the shapes to choose from.
DRAWS = [
    (24, LIFE, [*shapes.GOOD, shapes.BROKEN]),
    (6, WRITING, shapes.GOOD),
    (13, HALF_WRITTEN, shapes.GOOD),
    (2, LOCKED, shapes.LONE_COMMITS),
    (7, QUEUE, BATCHES),
    (8, HALF_WRITTEN, BATCHES),
    (4, LIFE, shapes.WORKERS),
    (6, LIFE, shapes.LEADERS),
    (7, HALF_WRITTEN, shapes.LEADERS),
    (6, LIFE, shapes.COMMITS),
    (2, WRITING, shapes.COMMITS),
    (5, HALF_WRITTEN, shapes.COMMITS),
    (3, LOCKED, shapes.COMMITS_HERE),
]
# A group's own runner writes nothing but the store, so only these faults are aimed at its steps.
SCHEDULER_KINDS = [*SIGNALS, "full-state-disk", "store-lock", "moved-repo"]
SCHEDULER_DRAWS = [(13, LIFE, shapes.SCHEDULERS)]
UNLOCK_DRAWS = [(1, LOCKED, shapes.LONE_COMMITS), (1, LOCKED, shapes.COMMITS_HERE)]


class Plan(NamedTuple):
    """With only a shape, it is a rehearsal. The steps are always the held runner's."""

    shape: Shape
    number: int | None = None
    kind: str | None = None
    phase: str | None = None
    victim: int = 0  # which task's runner gets a signal
    target: tuple[str, int] | None = None

    def choice(self, question, answers):
        """The same answer for the same trial, whatever else has been asked."""
        return random.Random(f"{self.number} {question}").choice(answers)

    def aimed(self, rehearsed):
        """Each step draws its own lot, so a few steps more or fewer seldom change the winner."""

        def lot(step):
            return hashlib.sha256(f"{self.number} {step.id}".encode()).digest()

        most = MOST_REPEATS_OF_A_GROUP if self.shape.held == SCHEDULER else MOST_REPEATS
        steps = steps_in(self.phase, rehearsed[self.shape], most)
        return self._replace(target=min(steps, key=lot).id)

    @property
    def place(self):
        shape = self.shape
        if shape.way == TASKS:
            whom = "a rider" if self.victim else "a batch" if shape.work[1:] else "a lone task"
        elif shape.way == COMMIT:
            whom = "`commit --branch`" if shape.branch else "`commit`"
        elif self.victim == THE_GROUP and shape.held != SCHEDULER:
            whom = f"a {shape.way}'s {SCHEDULER}, with a {shape.held}"
        else:
            whom = f"a {shape.way}'s {shape.held}"
        return f"{whom} {self.phase}"

    def __str__(self):
        if self.kind is None:
            return f"rehearsal ({self.shape})"
        return f"trial {self.number}, {self.kind} struck {self.place} ({self.shape})"


def draw(number):
    seeded, kind = random.Random(number), list(KINDS)[number % len(KINDS)]
    draws = DRAWS + SCHEDULER_DRAWS * (kind in SCHEDULER_KINDS)
    draws = UNLOCK_DRAWS if kind == "kill-unlock" else draws
    ((_, phase, choices),) = seeded.choices(draws, [weight for weight, _, _ in draws])
    shape = seeded.choice(choices)
    others = [THE_GROUP] if shape.held else range(1, len(shape.work)) if shape.way == TASKS else []
    is_another = others and kind in SIGNALS and seeded.random() < 0.4
    victim = seeded.choice(others) if is_another or shape.held == SCHEDULER else shape.head
    return Plan(shape, number, kind, phase, victim)


def steps_in(phase, steps, most_repeats):
    def places(text):
        return [place for place, step in enumerate(steps) if text in step.detail]

    def without_repeats(some):
        return [step for step in some if step.time <= most_repeats]

    if phase == LIFE:
        return without_repeats(steps)
    if phase == LOCKED:
        taken, *_, freed = places("/repo/.git/index.lock")
        return steps[taken + 1 : freed + 1]
    start, *_, end = places(JOURNAL)
    if phase == QUEUE:
        return without_repeats(steps[places("/merge.lock")[0] : end + 1])
    if phase == WRITING:
        return steps[start : end + 1]
    renames = [place for place in places("/journal") if steps[place].name.startswith("os.rename")]
    begun, done = renames[0], renames[-1]
    told = next(place for place in range(done, end) if steps[place].name.startswith("COMMIT"))
    return steps[begun + 1 : told + 2]  # a fault strikes before its step
