"""What a fault may strike: how the tasks are started, and which of their runners is held."""

from typing import NamedTuple

WAYS = TASKS, GROUP, PLAN, COMMIT = "tasks", "group", "plan", "commit"
# A member has one runner for its work. It gets a second if it leads a merge.
SCHEDULER, WORKER, LEADER = "own runner", "member at work", "member that merges"


class Shape(NamedTuple):
    """`work` has a word for each task. In a plan, each needs the one before it.

    Broken work fails its check. Outdated work passes it, until the user's edit forbids the word.
    """

    work: tuple[str, ...]
    merge: str = "apply"
    user_edits: bool = True  # the tasks' own file
    way: str = TASKS
    held: str | None = None  # which runner of a group or plan
    head: int = 0  # the task whose runner is held
    branch: str | None = None  # the new one that `commit` is to make
    has_hook: bool = False  # which rewrites the files of a commit, and stages them again

    def needs(self, number):
        return [number - 1] if self.way == PLAN and number else []

    def __str__(self):
        how = {TASKS: f"merge={self.merge}", COMMIT: "commit" + " --branch" * bool(self.branch)}
        parts = ["+".join(self.work), how.get(self.way, self.way)]
        parts += [f"task{self.head} is held"] * (self.held in (WORKER, LEADER))
        parts += ["user edits"] * self.user_edits + ["a hook restages"] * self.has_hook
        return ", ".join(parts)


TWO, THREE = ("good",) * 2, ("good",) * 3

GOOD = [
    Shape(("good",), merge, user_edits)
    for merge in ("apply", "commit")
    for user_edits in (False, True)
] + [Shape(("good",), "commit", user_edits=False, has_hook=True)]
LONE_COMMITS = [shape for shape in GOOD if shape.merge == "commit"]
BROKEN = Shape(("broken",))
WHOLE_BATCH = Shape(THREE)
HALVED_BATCH = Shape(("good", "good", "outdated", "good"))

# The user edits only while no member can be writing the same file.
SCHEDULERS = [
    Shape(("good", "broken", "good"), user_edits=False, way=GROUP, held=SCHEDULER),
    Shape(TWO, user_edits=False, way=PLAN, held=SCHEDULER),
    Shape(("broken", "good"), user_edits=False, way=PLAN, held=SCHEDULER),
]
WORKERS = [Shape(TWO, user_edits=False, way=way, held=WORKER) for way in (GROUP, PLAN)]
GROUP_LEADER = Shape(THREE, way=GROUP, held=LEADER)
LEADERS = [
    GROUP_LEADER,
    GROUP_LEADER,
    Shape(TWO, way=PLAN, held=LEADER),
    Shape(THREE, user_edits=False, way=PLAN, held=LEADER, head=1),
]

COMMITS_HERE = [Shape(THREE, way=COMMIT), Shape(TWO, way=COMMIT, has_hook=True)]
COMMITS = [
    *COMMITS_HERE * 2,
    Shape(TWO, way=COMMIT, branch="topic"),
    Shape(TWO, way=COMMIT, branch="topic", has_hook=True),
]
