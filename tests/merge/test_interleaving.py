"""The user's edits, staging and commits, interleaved with tasks, merges and undos.

The checkout is modelled as named lines, far enough apart that git merges them separately. The
check fails on a line that says `bad`.
"""

import itertools
import random

import pytest

from pibridge.demo.model import bash

FILES = {"one.txt": "ab", "two.txt": "c"}
CHECK = "! grep -q bad one.txt two.txt"


def text_of(values, name):
    return "".join(f"{line}={values[line]}\n" + f"{line} gap\n" * 5 for line in FILES[name])


class Checkout:
    def __init__(self, world):
        self.world, self.seen, self.numbers = world, set(), itertools.count()
        self.values = dict.fromkeys("abc", "start")
        self.held, self.merged = [], []
        world.commit({name: text_of(self.values, name) for name in FILES})
        self.users_git = world.git_state()

    def fresh(self, word):
        return f"{word}{next(self.numbers)}"

    def is_bad(self, **changes):
        return any("bad" in value for value in (self.values | changes).values())

    def dispatch(self, line, word, merge):
        old, new = self.values[line], self.fresh(word)
        script = self.world.script(bash(f"sed -i.pyc 's/^{line}=.*/{line}={new}/' one.txt two.txt"))
        result = self.world.exec(script, "--merge", merge, verify=CHECK)
        passed = {"hold": "verified", "apply": "merged"}[merge]
        self.expect(result, "verify_failed" if self.is_bad(**{line: new}) else passed)
        name = next(name for name in FILES if line in FILES[name])
        assert f"{line}={new}\n" in self.world.git("show", f"{result['ref']}:{name}")
        task = (result["id"], line, old, new, self.is_bad(**{line: new}))
        self.settle(task, result)

    def settle(self, task, result):
        if result["status"] == "merged":
            self.values[task[1]] = task[3]
        (self.merged if result["status"] == "merged" else self.held).append(task)

    def expect(self, result, *statuses):
        self.seen.add(result["status"])
        assert result["status"] in statuses, result

    def user_edits(self, line, word):
        self.values[line] = self.fresh(word)
        self.world.write({name: text_of(self.values, name) for name in FILES})

    def user_stages(self, name, commits):
        self.world.git("add", name)
        if commits:
            self.world.git("commit", "-q", "--allow-empty", "-m", "Save")
        self.users_git = self.world.git_state()

    def merge(self, which):
        task_id, line, old, new, failed_alone = task = self.held.pop(which % len(self.held))
        result = self.world.json("merge", task_id)
        if self.values[line] != old:
            self.expect(result, "conflict")
        elif self.is_bad(**{line: new}):
            self.expect(result, "verify_failed" if failed_alone else "blocked")
        else:
            self.expect(result, "merged")
        self.settle(task, result)

    def undo(self, which):
        task_id, line, old, new, _ = task = self.merged[which % len(self.merged)]
        is_untouched = self.values[line] == new
        assert self.world.cli("undo", task_id).returncode == (0 if is_untouched else 1)
        self.seen.add("undone" if is_untouched else "not undone")
        if is_untouched:
            self.values[line] = old
            self.merged.remove(task)
            self.held.append(task)

    def assert_nothing_is_lost_staged_or_committed(self):
        for name in FILES:
            assert self.world.read(name) == text_of(self.values, name)
        assert self.world.git_state() == self.users_git

    def step(self, chance):
        line, pick = chance.choice("abc"), chance.choice
        word, which = pick(["good", "good", "good", "good", "bad"]), chance.randrange(6)
        steps = [
            lambda: self.user_edits(line, word),
            lambda: self.user_stages(pick(list(FILES)), pick([False, True])),
            lambda: self.dispatch(line, word, pick(["hold", "apply"])),
            *[lambda: self.merge(which)] * bool(self.held),
            *[lambda: self.undo(which)] * bool(self.merged),
        ]
        pick(steps)()


@pytest.mark.parametrize("seed", [0, 3, 4, 6])
@pytest.mark.quick_cases(1)
def test_no_interleaving_breaks_the_invariants(world, seed):
    checkout, chance = Checkout(world), random.Random(seed)
    for _ in range(30):
        checkout.step(chance)
        checkout.assert_nothing_is_lost_staged_or_committed()
    assert checkout.seen >= {"merged", "conflict", "verify_failed", "undone"}
