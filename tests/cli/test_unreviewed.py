"""What counts as unread, and what a reader is shown of it."""

import pytest
from group_kit import run_group
from msgspec.structs import replace
from review_kit import adds, follow_up, line, task

from pibridge.demo.scripted_model import bash, edit, write
from pibridge.errors import Refused
from pibridge.merge import merged_changes
from pibridge.model.change import Finding
from pibridge.model.rounds import Reading
from pibridge.report import diff_lines
from pibridge.report.comments import CodeLine, Comment
from pibridge.supervisor import diff, queries, review

pytestmark = pytest.mark.plain_workspace


def unread(world, *arguments):
    return [one["id"] for one in world.json("status", "--unreviewed", *arguments)]


def test_status_and_review_list_what_nobody_has_dealt_with(reviewer, in_process, monkeypatch):
    world = in_process
    assert world.cli("status", "--unreviewed").stdout == "Nothing is unread.\n"
    held = adds(world, "held", hold=True)
    automatic = adds(world, "automatic", flags=["--merge", "commit"])
    members = run_group(world, "abcde", e=[write("stray", "")])
    kept, *_ = ids = [member["id"] for member in members]
    world.git("add", "b")
    world.git("commit", "-qm", "By hand")
    (world.repo / "c").unlink()
    world.cli("commit", ids[3])

    assert unread(world) == unread(world, "--all") == [automatic, kept, held]
    assert unread(world, members[0]["group"]) == [kept]
    _, *rows = world.cli("status", "--unreviewed").stdout.splitlines()
    assert [row.split()[0] for row in rows] == [automatic, kept, held]

    listed = review.ReviewList(str(world.repo))
    assert [entry.view.id for entry in listed.entries()] == [automatic, kept, held]
    with monkeypatch.context() as without_git:
        without_git.delattr(merged_changes, "presences")
        assert [entry.stage for entry in listed.entries()] == ["unread"] * 3

    assert world.json("merge", held)["reviewed"]
    review.approve(queries.one(automatic).task)
    assert [entry.stage for entry in listed.entries()] == ["committed", "unread", "accepted"]
    assert unread(world) == [kept]

    review.approve(queries.one(kept).task)
    assert [one.id for one in review.to_commit(listed.entries(), "/elsewhere")] == [kept]
    (world.repo / "a").unlink()
    with pytest.raises(Refused, match="taken out"):
        review.commit_approved([kept], None)


def test_a_follow_up_is_unread_and_only_what_was_seen_is_approved(reviewer, in_process):
    world = in_process
    seen = queries.one(task(world, write("x.py", "a = 1\n"), line(5, "five"))).task
    review.approve(seen)
    world.write({"calc.py": "# The user's\n" * 3 + world.read("calc.py")})
    follow_up(world, seen.id, edit("calc.py", "a - b\n", "a - b\nbreakpoint()\n"))
    with pytest.raises(Refused, match="has changed since it was shown"):
        review.approve(seen)
    assert unread(world) == [seen.id]

    now = queries.one(seen.id).task
    assert [file.path for file in diff.since_read(now).files] == ["calc.py"]
    assert [one.line for one in (*now.findings, *diff.findings_in_whole(now))] == [6, 3]
    lost = replace(now.rounds, reading=Reading("1" * 40, "2" * 40, "approved"))
    assert diff.since_read(replace(now, rounds=lost)) is None


def test_no_remark_is_lost_for_want_of_its_line(reviewer, in_process):
    odd = bash(r"""printf 'one\r\n++ two' > 'a "b'; rm NOTES.md; ln -s calc.py NOTES.md""")
    view = queries.one(task(in_process, odd, line(20, "twenty"), hold=True))
    lines = [*diff_lines.parse(view, diff.patch([view]), view.task.files)]

    def below(path, number, code=None):
        remark = Finding("review", "serious", path, number, "X")
        if code:
            remark = Comment(CodeLine(path, number, code[0], code[1:]), "X")
        shown = diff_lines.with_remarks(lines, [(view.id, remark)])
        (at,) = (at for at, one in enumerate(shown) if one.remark)
        return shown[at - 1].text if at else None, shown[at].text.partition(" ")[2]

    heading = "big.txt +1 -1"
    assert below("big.txt", 20) == ("+twenty", "finding: X")
    assert below("big.txt", 21) == (" line 21", "finding: X")
    assert below('a "b', 2) == ("+++ two", "finding: X")
    assert below("big.txt", 2) == (heading, "finding at line 2: X")
    assert below("big.txt", None) == (heading, "finding: X")
    assert below("other", 2) == (None, "finding at other:2: X")
    assert below("", None) == (None, "finding: X")
    assert below("big.txt", 20, "-line 20") == ("-line 20", "comment: X")
    assert below("big.txt", 20, "+20") == (heading, "comment at line 20, which was `20`: X")
