"""The subject and the body of a task's commit."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from task_kit import a_task

from pibridge.commit.message import messages_of
from pibridge.commit.subject import Convention
from pibridge.model.change import Base, Change, FileChange
from pibridge.model.request import Check
from pibridge.model.rounds import Rounds

CONVENTIONAL = ["feat(api): add x", "fix: mend y", "chore!: drop z", "Initial commit"]
BY_AREA = ["net/http: add x", "os: mend y", "os, io: drop z"]
TICKETS = ["[AB-1] Add x", "[AB-2] Mend y", "[AB-3] Drop z"]


def changing(title, *paths, text="", check="true"):
    task = a_task()
    files = tuple(FileChange(path, "modified", 1, 1) for path in paths)
    return replace(
        task,
        request=replace(task.request, task=text or title, title=title),
        plan=replace(task.plan, check=Check(check)),
        rounds=Rounds(Change(Base("", ""), "", "", files)),
    )


@pytest.mark.parametrize(
    ("history", "title", "path", "subject"),
    [
        ([], "Parse weeks.", "a.py", "Parse weeks."),
        (CONVENTIONAL[:2], "Parse weeks", "a.py", "Parse weeks"),
        ([*CONVENTIONAL, "Add w", "Add v"], "Parse weeks", "a.py", "Parse weeks"),
        (CONVENTIONAL, "Parse weeks.", "a.py", "feat: parse weeks"),
        (CONVENTIONAL, "Handle week 53", "a.py", "fix: handle week 53"),
        (CONVENTIONAL, "Rename it", "a.py", "refactor: rename it"),
        (CONVENTIONAL, "Cover weeks", "tests/test_a.py", "test: cover weeks"),
        (CONVENTIONAL, "README names weeks", "README.md", "docs: `README` names weeks"),
        (CONVENTIONAL, "perf(dates): cache", "a.py", "perf(dates): cache"),
        (["feat: Add x", "fix: Mend y", "fix: Drop z"], "Parse weeks", "a.py", "feat: Parse weeks"),
        (BY_AREA, "Parse weeks", "time/iso/a.go", "time/iso: parse weeks"),
        (BY_AREA, "time: parse weeks", "time/iso/a.go", "time: parse weeks"),
        (TICKETS, "Parse weeks", "a.py", "[AB-17] Parse weeks"),
        (["add x", "mend y", "drop z"], "Parse weeks", "a.py", "parse weeks"),
        (["add x", "mend y", "drop z"], "IsoDate parses weeks", "a.py", "IsoDate parses weeks"),
    ],
)
def test_a_subject_follows_a_plain_convention(history, title, path, subject):
    assert Convention(history, "feature/AB-17-weeks").subjects(changing(title, path))[0] == subject


LONG = st.lists(st.text("ab-*: \t\n", max_size=30) | st.just("x" * 150), max_size=20).map("".join)


@given(text=LONG, check=LONG.filter(str.strip))
def test_no_line_is_too_long_and_no_word_is_lost(text, check):
    task = changing("A title", "a.py", text=text, check=check)
    for message in messages_of([task], None, Convention([], None)):
        assert max(map(len, message.splitlines())) <= 100
        assert all("".join(one.split()) in "".join(message.split()) for one in (text, check))
