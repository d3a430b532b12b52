"""From a heap of tasks and the user's own edits to clean commits, and the page about that."""

import re
import shlex
from pathlib import Path

import pytest
from harness import FIX, VERIFY
from review_kit import LINES, added, adds, follow_up, history, hook, line, refusal, task

from pibridge.demo.scripted_model import edit, write

pytestmark = pytest.mark.plain_workspace

PAGE = Path(__file__).parents[2] / "docs" / "how-to" / "reviewing.md"


@pytest.mark.real_workspace
def test_an_afternoon_ends_with_clean_commits_on_two_branches(reviewer):
    world = reviewer
    start = world.git("rev-parse", "HEAD")
    hook(world, "pre-commit", "! git grep -q -e mine")
    world.write({"big.txt": LINES.replace("line 1\n", "mine, staged\n"), "new.txt": "mine, new\n"})
    world.git("add", "big.txt", "new.txt")
    world.write({"big.txt": world.read("big.txt") + "mine, unstaged\n", "draft": "mine\n"})

    fix = task(world, FIX, title="Fix add", verify=VERIFY)
    first = task(world, line(10, "ten"), title="Ten", verify="grep -q ten big.txt")
    second = task(world, line(20, "twenty"), title="Twenty", verify="grep -q twenty big.txt")
    follow_up(world, first, edit("big.txt", "ten\n", "ten!\n"), write("more", "more\n"))
    partial = adds(world, "wanted", "unwanted", verify="test -e wanted", hold=True)
    assert world.json("merge", partial, "--except", "unwanted")["left_out"] == ["unwanted"]
    docs = adds(world, "docs")
    held = adds(world, "held", hold=True)

    before = world.checkout_state()
    report = world.cli("commit", held, docs, "--branch", "review/docs").stdout
    assert "2 commits on the new branch review/docs, each verified" in report
    assert history(world, "main..review/docs") == [("Add docs", ["docs"]), ("Add held", ["held"])]
    assert (world.checkout_state()[0], world.git_state()[0]) == (before[0], before[1][0])

    assert world.cli("commit", partial, second, first, fix).returncode == 0
    assert history(world, f"{start}..main") == [
        ("Fix add", ["    return a + b"]),
        ("Ten", ["ten!", "more"]),
        ("Twenty", ["twenty"]),
        ("Add wanted", ["wanted"]),
    ]
    assert world.checkout_state()[0] == before[0]
    assert added(world, "diff", "--cached") == ["mine, staged", "mine, new"]
    assert added(world, "diff") == ["mine, unstaged"]
    assert world.git("status", "--short") == "MM big.txt\nA  new.txt\n?? docs\n?? draft"

    tasks = world.json("result", fix, first, partial, docs)
    assert [one["presence"] for one in tasks] == [*["committed"] * 3, "uncommitted"]
    assert tasks[0]["commit"] == world.git("rev-parse", "main~3")
    assert world.git("show", "-s", "--format=%an|%cn|%b", "main~3").split("\n") == [
        f"The User|The User|{tasks[0]['task']}",
        "",
        f"Verified-with: {VERIFY}",
        "Model: mock/weak",
        f"Pibridge-task: {fix}",
    ]
    assert world.git("show", f"pibridge/{partial}:unwanted") == "unwanted"
    assert "Committed already" in refusal(world, "commit", first, second, status=0)
    assert world.json("status", "--attention") == []


def test_the_commands_of_the_page_on_reviewing_lead_to_a_pushed_branch(reviewer):
    world = reviewer
    world.git("init", "-q", "--bare", remote := world.folder / "remote")
    world.git("remote", "add", "origin", remote)
    ids = {
        "t-3f9a2c": task(world, FIX, write("NOTES.md", "chatter\n"), title="Fix add", hold=True),
        "t-81b0de": adds(world, "money", "scratch.txt"),
        "t-9e77a4": adds(world, "weeks.py"),
        "t-c47e11": adds(world, "dates", hold=True),
        "t-5d02af": adds(world, "times", hold=True),
    }
    world.write({"test_weeks.py": "my test\n", "weeks.py": "corrected\n"})
    commands = "".join(re.findall(r"(?ms)^```sh\n(.*?)^```", PAGE.read_text(encoding="utf-8")))
    assert commands.startswith("pibridge status --attention\n")
    for command in commands.splitlines():
        program, *words = (ids.get(word, word) for word in shlex.split(command))
        done = world.cli(*words) if program == "pibridge" else world.run(program, *words)
        assert done.returncode == 0, done
    assert history(world, "main..origin/dates-review") == [
        ("Add money", ["money"]),
        ("Fix add", ["    return a + b"]),
        ("Add weeks.py", ["my test", "corrected"]),
        ("Add dates", ["dates"]),
        ("Add times", ["times"]),
    ]
    assert world.git("status", "--short") == "?? dates"
