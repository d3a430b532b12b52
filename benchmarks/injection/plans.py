"""What a trial's number stands for: the tasks, the fault, and the step at which it strikes."""

import hashlib
import random
from typing import NamedTuple

from injection.kinds import KINDS, SIGNALS
from injection.tether import JOURNAL

MOST_REPEATS = 3  # of one step, so that a loop over files draws no more than its share


class Shape(NamedTuple):
    """`work` has a word for each task, the head's first.

    Broken work fails its check. Outdated work passes it, until the user's edit forbids the word.
    """

    work: tuple[str, ...]
    merge: str = "apply"
    user_edits: bool = True  # the tasks' own file, while they run

    def __str__(self):
        return f"{'+'.join(self.work)}, merge={self.merge}" + ", user edits" * self.user_edits


GOOD = [
    Shape(("good",), merge, user_edits)
    for merge in ("apply", "commit")
    for user_edits in (False, True)
]
BROKEN = Shape(("broken",))
WHOLE_BATCH = Shape(("good", "good", "good"))
HALVED_BATCH = Shape(("good", "good", "outdated", "good"))
SHAPES = [*GOOD, BROKEN, WHOLE_BATCH, HALVED_BATCH]

LIFE, QUEUE = "anywhere in the life", "during the turn in the queue"
WRITING, HALF_WRITTEN = "while the merge is written", "between the journal and the store's commit"
# The weight, the phase, and the shapes to choose from.
DRAWS = [
    (40, LIFE, [*GOOD, BROKEN]),
    (10, WRITING, GOOD),
    (25, HALF_WRITTEN, GOOD),
    (12, QUEUE, [WHOLE_BATCH, WHOLE_BATCH, HALVED_BATCH]),
    (13, HALF_WRITTEN, [WHOLE_BATCH, WHOLE_BATCH, HALVED_BATCH]),
]


class Plan(NamedTuple):
    """With only a shape, it is a rehearsal. The steps are always the head's."""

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

        return self._replace(target=min(steps_in(self.phase, rehearsed[self.shape]), key=lot).id)

    @property
    def place(self):
        whom = "a rider" if self.victim else "a batch" if self.shape.work[1:] else "a lone task"
        return f"{whom} {self.phase}"

    def __str__(self):
        if self.kind is None:
            return f"rehearsal ({self.shape})"
        return f"trial {self.number}, {self.kind} struck {self.place} ({self.shape})"


def kind_of(number):
    return list(KINDS)[number % len(KINDS)]


def draw(number):
    seeded, kind = random.Random(number), kind_of(number)
    ((_, phase, shapes),) = seeded.choices(DRAWS, [weight for weight, _, _ in DRAWS])
    shape = seeded.choice(shapes)
    riders = range(1, len(shape.work))
    victim = seeded.choice(riders) if riders and kind in SIGNALS and seeded.random() < 0.4 else 0
    return Plan(shape, number, kind, phase, victim)


def steps_in(phase, steps):
    def places(text):
        return [place for place, step in enumerate(steps) if text in step.detail]

    def without_repeats(some):
        return [step for step in some if step.time <= MOST_REPEATS]

    if phase == LIFE:
        return without_repeats(steps)
    start, *_, end = places(JOURNAL)
    if phase == QUEUE:
        return without_repeats(steps[places("/merge.lock")[0] : end + 1])
    if phase == WRITING:
        return steps[start : end + 1]
    renames = [place for place in places("/journal") if steps[place].name.startswith("os.rename")]
    begun, done = renames[0], renames[-1]
    told = next(place for place in range(done, end) if steps[place].name.startswith("COMMIT"))
    return steps[begun + 1 : told + 2]  # a fault strikes before its step
