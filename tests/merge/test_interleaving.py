"""The user's edits, staging and commits, interleaved with tasks, groups, merges, undos and commits.

The checkout is modelled as named lines, far enough apart that git merges them separately. The
check of a lone task fails on any line that says `bad`, and that of a member on its own line. Some
groups have a suite, which fails once a line says `ugly`.
"""

import itertools
import random
from typing import NamedTuple

import pytest
from group_kit import run_group
from queues import merge_in_order, queue_stopped

from pibridge.demo.scripted_model import bash

pytestmark = [pytest.mark.not_about_pi, pytest.mark.plain_workspace]

FILES = {"one.txt": "ab", "two.txt": "c"}
CHECK = "! grep -q bad one.txt two.txt"
OWN_LINE = "! grep -q ^{}=bad one.txt two.txt"
PASSED = {"hold": "verified", "apply": "merged"}
SUITE = "! grep -q ugly one.txt two.txt"


class Edit(NamedTuple):
    id: str
    line: str
    old: str
    new: str
    failed_alone: bool
    group: str | None = None  # if so, it is checked on its own line only
    has_suite: bool = False


def setting(line, value):
    return bash(f"sed -i.pyc 's/^{line}=.*/{line}={value}/' one.txt two.txt")


def text_of(values, name):
    return "".join(f"{line}={values[line]}\n" + f"{line} gap\n" * 5 for line in FILES[name])


class Checkout:
    def __init__(self, world, has_groups):
        self.has_groups = has_groups
        self.world, self.seen, self.numbers = world, set(), itertools.count()
        self.values = dict.fromkeys("abc", "start")
        self.held, self.merged = [], []
        world.commit({name: text_of(self.values, name) for name in FILES})
        self.users_git = world.git_state()

    def fresh(self, word):
        return f"{word}{next(self.numbers)}"

    def has(self, word, **changes):
        return any(word in value for value in (self.values | changes).values())

    def dispatch(self, line, word, merge):
        old, new = self.values[line], self.fresh(word)
        script = self.world.script(setting(line, new))
        result = self.world.exec(script, "--merge", merge, verify=CHECK)
        is_bad = self.has("bad", **{line: new})
        self.expect(result, "verify_failed" if is_bad else PASSED[merge])
        self.settle(Edit(result["id"], line, old, new, is_bad), result)

    def dispatch_group(self, words, merge, has_suite):
        new = {line: self.fresh(word) for line, word in words.items()}
        flags = ["--merge", merge, *["--suite", SUITE] * has_suite]
        steps = {line: [setting(line, value)] for line, value in new.items()}
        results = run_group(self.world, new, *flags, verify=OWN_LINE, **steps)
        edits = [
            Edit(r["id"], line, self.values[line], value, "bad" in value, r["group"], has_suite)
            for (line, value), r in zip(new.items(), results, strict=True)
        ]
        if merge == "apply":
            return self.judge_batch(edits, results)
        for edit, result in zip(edits, results, strict=True):
            self.expect(result, "verify_failed" if edit.failed_alone else "verified")
            self.settle(edit, result)

    def judge_batch(self, edits, results):
        """Whatever the order and the batches, nothing bad lands and nothing good is kept out."""
        before = dict(self.values)
        for edit, result in zip(edits, results, strict=True):
            self.settle(edit, result)
        landed = [e for e, r in zip(edits, results, strict=True) if r["status"] == "merged"]
        assert len({edit.line for edit in landed}) == len(landed)
        self.seen.add(f"a batch of {min(len(landed), 2)}")
        was_ugly = self.has("ugly", **before)
        was_bad = self.has("bad", **before) or any("bad" in edit.new for edit in edits)
        for edit, result in zip(edits, results, strict=True):
            is_rival = any(other.line == edit.line and other != edit for other in landed)
            is_worse = edit.has_suite and "ugly" in edit.new
            if edit.failed_alone and edit.group:
                self.expect(result, "verify_failed", "conflict")
            elif before[edit.line] != edit.old or is_rival:
                self.expect(result, "conflict", "verify_failed", "blocked")
            elif (
                is_worse
                and not was_ugly
                and not any("ugly" in e.new for e in edits if not e.has_suite)
            ):
                self.expect(result, "verify_failed")
                self.seen.add("the suite got worse")
            elif not is_worse and (edit.group or not was_bad):
                self.expect(result, "merged")
        if any(not edit.group for edit in landed):
            assert not any("bad" in edit.new for edit in landed)

    def settle(self, edit, result):
        name = next(name for name in FILES if edit.line in FILES[name])
        assert f"{edit.line}={edit.new}\n" in self.world.git("show", f"{result['ref']}:{name}")
        if result["status"] == "merged":
            self.values[edit.line] = edit.new
        (self.merged if result["status"] == "merged" else self.held).append(edit)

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
        edit = self.held.pop(which % len(self.held))
        result = self.world.json("merge", edit.id)
        if edit.group:
            return self.judge_batch([edit], [result])
        if self.values[edit.line] != edit.old:
            self.expect(result, "conflict")
        elif self.has("bad", **{edit.line: edit.new}):
            self.expect(
                result,
                "verify_failed" if edit.failed_alone else "blocked",
                *["conflict"] * self.has_groups,
            )
        else:
            self.expect(result, "merged")
        self.settle(edit, result)

    def merge_together(self):
        """The newest held tasks, lone ones and members, wait in the queue at once."""
        edits, self.held = self.held[-4:], self.held[:-4]
        with queue_stopped(self.world):
            merge_in_order(self.world, [edit.id for edit in edits])
        self.judge_batch(edits, [self.world.result(edit.id) for edit in edits])
        self.seen |= (
            {"a mixed batch"} if len({e.group for e in edits if e in self.merged}) > 1 else set()
        )

    def undo(self, which, whole_group):
        chosen = self.merged[which % len(self.merged)]
        name = (whole_group and chosen.group) or chosen.id
        edits = [edit for edit in self.merged if name in (edit.id, edit.group)]
        untouched = [edit for edit in edits if self.values[edit.line] == edit.new]
        assert self.world.cli("undo", name).returncode == (0 if untouched == edits else 1)
        self.seen.add(f"{name[0]} undone" if untouched == edits else "not undone")
        for edit in untouched:
            self.values[edit.line] = edit.old
            self.merged.remove(edit)
            self.held.append(edit)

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
            *[lambda: self.undo(which, self.has_groups and pick([False, True, True]))]
            * bool(self.merged),
        ]
        if self.has_groups:
            lines = chance.sample("abc", pick([2, 3]))
            words = {line: pick(["good", "good", "good", "good", "bad", "ugly"]) for line in lines}
            steps.append(
                lambda: self.dispatch_group(words, pick(list(PASSED)), pick([False, True, True]))
            )
            steps += [self.merge_together] * (len(self.held) > 1)
        pick(steps)()


class Reviewed:
    """A task that sets a line in each file. `taken` are the lines that it has merged."""

    def __init__(self, task_id, edits):
        self.id, self.edits, self.taken, self.lost, self.order = task_id, edits, set(), set(), None


class Review:
    """The same lines in the files, the index and HEAD, with tasks taken in part and committed."""

    def __init__(self, world):
        self.world, self.seen, self.numbers, self.tasks = world, set(), itertools.count(), []
        self.files, self.index, self.head = (dict.fromkeys("abc", "start") for _ in range(3))
        world.name_the_user()
        world.commit({name: text_of(self.files, name) for name in FILES})

    def expect(self, what, is_possible, *command):
        done = self.world.cli(*command)
        assert done.returncode == (not is_possible), (command, done.stdout, done.stderr, vars(self))
        self.seen.add(what if is_possible else f"no {what}")
        return is_possible

    def user_edits(self, line, value):
        self.files[line] = value
        self.world.write({name: text_of(self.files, name) for name in FILES})

    def user_stages(self, name, commits):
        self.world.git("add", name)
        self.index |= {line: self.files[line] for line in FILES[name]}
        if commits:
            self.world.git("commit", "-q", "--allow-empty", "-m", "Save")
            self.head = dict(self.index)

    def dispatch(self, first):
        edits = {line: (self.files[line], f"good{next(self.numbers)}") for line in (first, "c")}
        script = self.world.script(*(setting(line, new) for line, (_, new) in edits.items()))
        result = self.world.exec(script, "--merge", "hold", verify="true")
        self.tasks.append(Reviewed(result["id"], edits))

    def gone(self, task):
        return {line for line in task.taken if self.files[line] == task.edits[line][0]}

    def merge(self, task, name):
        changed = {line for line in task.lost if self.files[line] != task.edits[line][1]}
        gone = self.gone(task) | changed
        chosen = {
            line
            for line in task.edits.keys() - (task.taken - gone)
            if line in FILES.get(name, "abc")
        }
        if not chosen:
            return
        fits = all(self.files[line] in task.edits[line] for line in chosen)
        what, task.lost = "part" if name else "return" if gone else "merge", gone
        if self.expect(what, fits, "merge", task.id, *["--only", name] * bool(name)):
            # A line that the checkout has already is not written, and so is not the task's.
            written = {line for line in chosen if self.files[line] != task.edits[line][1]}
            self.files |= {line: task.edits[line][1] for line in chosen}
            task.order = task.order if task.taken - gone else next(self.numbers)
            task.taken, task.lost = (task.taken - gone) | written, set()

    def undo(self, task, name):
        if chosen := {line for line in task.taken if line in FILES.get(name, "abc")}:
            fits = all(self.files[line] in task.edits[line] for line in chosen)
            if self.expect("undo", fits, "undo", task.id, *[name] * bool(name)):
                self.files |= {line: task.edits[line][0] for line in chosen}
                task.taken -= chosen
                task.lost -= chosen

    def commit(self, task, on_a_branch):
        is_held = task.order is None
        if not task.taken and not (is_held and on_a_branch):
            return
        lines = task.edits.keys() if is_held else task.taken
        fits = all(self.head[line] in task.edits[line] for line in lines)
        tip = self.head | {line: task.edits[line][1] for line in lines}
        if on_a_branch:
            name = f"branch{next(self.numbers)}"
            self.expect("branch", fits, "commit", task.id, "--branch", name)
            is_made = fits and tip != self.head
            assert bool(self.world.git("branch", "--list", name)) == is_made
            return is_made and self.assert_has(f"{name}:", tip)
        if self.expect("commit", fits and not self.gone(task), "commit", task.id):
            self.index |= {line: tip[line] for line in lines if self.index[line] == self.head[line]}
            self.head = tip

    def assert_has(self, place, values):
        for name in FILES:
            assert self.world.git("show", place + name) + "\n" == text_of(values, name), place

    def assert_nothing_is_lost_staged_or_committed(self):
        assert [self.world.read(name) for name in FILES] == [text_of(self.files, n) for n in FILES]
        self.assert_has(":", self.index)
        self.assert_has("HEAD:", self.head)
        for task in self.tasks[-2:]:
            kept = self.world.git("grep", "-h", "=", f"pibridge/{task.id}", "--", *FILES).split()
            assert all(f"{line}={new}" in kept for line, (_, new) in task.edits.items())

    def step(self, chance):
        line, pick = chance.choice("abc"), chance.choice
        task, name = pick(self.tasks[-2:] or [None]), pick([None, *FILES])
        steps = [
            lambda: self.user_edits(line, pick([f"mine{next(self.numbers)}", self.head[line]])),
            lambda: self.user_stages(pick(list(FILES)), pick([False, True])),
            lambda: self.dispatch(pick("ab")),
        ]
        if task:
            steps += [lambda: self.merge(task, name)] * 3
            steps += [lambda: self.commit(task, pick([False, False, True]))] * 3
            steps += [lambda: self.undo(task, name), lambda: self.user_edits(line, self.head[line])]
        pick(steps)()


def play(checkout, seed, length=30):
    chance = random.Random(seed)
    for _ in range(length):
        checkout.step(chance)
        checkout.assert_nothing_is_lost_staged_or_committed()
    return checkout.seen


@pytest.mark.real_workspace
@pytest.mark.parametrize("seed", [0, 3])
@pytest.mark.thorough
def test_no_interleaving_breaks_the_invariants(world, seed):
    assert play(Checkout(world, False), seed) >= {"merged", "conflict", "verify_failed", "t undone"}


@pytest.mark.parametrize(("seed", "rarest"), [(10, "g undone"), (13, "the suite got worse")])
@pytest.mark.quick_cases(1)
def test_nor_does_one_with_groups_and_mixed_batches(world, seed, rarest):
    assert play(Checkout(world, True), seed) >= {
        "a batch of 2",
        "a mixed batch",
        "conflict",
        rarest,
    }


@pytest.mark.parametrize(("seed", "rarest"), [(1, "return"), (10, "no merge")])
@pytest.mark.quick_cases(1)
def test_nor_does_one_with_commits_and_partial_merges(world, seed, rarest):
    usual = {"merge", "part", "no part", "undo", "commit", "no commit", "branch"}
    assert play(Review(world), seed, 50) >= {*usual, rarest}
