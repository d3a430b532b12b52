"""Finding a change in a later version of its file, with real git."""

import random

from pibridge.git import trees
from pibridge.git.command import Git
from pibridge.git.trees import Blob, Delta
from pibridge.merge import merged_changes
from pibridge.merge.merged_changes import Trace


def edited(lines, chance, word, half):
    """A line is added, removed or replaced, in one half of the file."""
    at = lines.index(chance.choice([line for line in lines if line.startswith(half)]))
    new, removed = chance.choice([([word], 0), ([], 1), ([word], 1)])
    return [*lines[:at], *new, *lines[at + removed :]]


def test_a_change_is_found_among_other_edits_exactly_when_it_was_kept(in_process):
    git = Git(in_process.repo)

    def blob(*halves, ending="\n"):
        lines = [*halves[0], "", "}", "", *halves[1]]
        return Blob("100644", trees.store(git, "".join(line + ending for line in lines)))

    histories, now, expected = [], {}, []
    for seed in range(40):
        chance, path = random.Random(seed), str(seed)
        tasks, users = [[f"task {n}" for n in range(5)]], [[f"user {n}" for n in range(5)]]
        for number in range(chance.randint(1, 3)):
            tasks.append(edited(tasks[-1], chance, f"task's {number}", "task"))
            users.append(edited(users[-1], chance, f"user's {number}", "user"))
        if tasks[0] == tasks[-1]:
            continue
        rounds = zip(tasks, tasks[1:], users, strict=False)
        histories.append([Delta(path, blob(a, own), blob(b, own)) for a, b, own in rounds])
        expected.append(trace := chance.choice([Trace.THERE, Trace.GONE]))
        kept = tasks[-1 if trace is Trace.THERE else 0]
        now[path] = blob(kept, users[-1], ending=chance.choice(["\n", "\r\n"]))
    assert merged_changes.find_traces(git, histories, now) == expected


def test_what_was_rewritten_or_cannot_be_read_is_neither_there_nor_gone(in_process, monkeypatch):
    git = Git(in_process.repo)

    def trace(*texts):
        old, new, now = (text and Blob("100644", trees.store(git, text)) for text in texts)
        return merged_changes.find_traces(git, [[Delta("f", old, new)]], {"f": now} if now else {})[
            0
        ]

    assert trace("a\n", "b\n", "c\n") is trace("a\n", "a\nb\n", "a\nc\n") is Trace.EDITED
    assert trace("a\n", "b\n", None) is trace(None, "b\n", "c\n") is Trace.EDITED
    assert trace("a\n", None, "c\n") is trace(None, "b\n", None) is Trace.GONE
    assert trace("a\n", "b\n", "b\nc\n") is Trace.THERE
    monkeypatch.setattr(merged_changes, "MOST_BYTES", 5)
    assert trace("a\n", "b\n", "b\nc\n") is Trace.EDITED
