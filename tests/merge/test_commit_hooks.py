"""What the user's hooks make of a commit. `test_real_hooks` has the well-known ones."""

import pytest
from group_kit import ends, member, run_plan
from harness import FIX, VERIFY
from review_kit import LINES, added, adds, follow_up, history, hook, line, presence, refusal, task

from pibridge.demo.scripted_model import bash, edit, write

STAGED = "git diff --cached --name-only --diff-filter=d"
FORMAT = f'for f in $({STAGED}); do sed -i "s/ugly/tidy/" "$f"; git add "$f"; done'
# As the pre-commit framework does it.
MEND_AND_FAIL = f'! grep -l ugly $({STAGED}) | xargs -r sed -i "s/ugly/tidy/w /dev/stdout" | grep .'


def changes(world):
    """The lines that the last commit adds, then those that are staged, then the unstaged."""
    return [added(world, *command) for command in (["show"], ["diff", "--cached"], ["diff"])]


@pytest.mark.parametrize("script", [FORMAT, MEND_AND_FAIL], ids=["restages", "mends and fails"])
def test_a_hooks_edits_are_committed_and_reach_all_lines_but_the_users(each_level, script):
    world = each_level
    world.name_the_user()
    world.commit({"big.txt": LINES})
    task_id = task(world, line(10, "ugly ten"), line(20, "ugly twenty"))
    world.git("add", "big.txt")
    mine = world.read("big.txt").replace("ugly twenty", "ugly, mine") + "ugly, also mine\n"
    world.write({"big.txt": mine})
    hook(world, "pre-commit", script)
    assert "A hook changed big.txt" in world.cli("commit", task_id).stdout
    assert changes(world) == [["tidy ten", "tidy twenty"], [], ["ugly, mine", "ugly, also mine"]]


def test_tasks_that_build_on_lines_which_a_hook_has_changed_can_be_committed_and_undone(reviewer):
    world = reviewer
    first = task(world, line(10, "ugly a"), line(30, "ugly"), title="A")
    second = task(world, edit("big.txt", "ugly a", "ugly b"), title="B")
    third = task(world, edit("big.txt", "ugly b", "ugly c"), title="C")
    hook(world, "pre-commit", FORMAT)
    assert world.cli("commit", first, second).returncode == 0
    report = world.cli("commit", first, third).stdout
    assert f"Committed already: {first}" in report and "Lines in" not in report
    assert history(world, "HEAD~3..") == [
        ("A", ["tidy a", "tidy"]),
        ("B", ["tidy b"]),
        ("C", ["tidy c"]),
    ]
    assert (world.git("status", "--short"), presence(world, third)) == ("", "committed")
    follow_up(world, third, edit("big.txt", "tidy c", "ugly d"))
    assert world.cli("commit", third).returncode == 0
    assert changes(world) == [["tidy d"], [], []]
    world.git("gc", "-q", "--prune=now")
    assert world.cli("undo", first, second, third).returncode == 0
    assert world.read("big.txt") == LINES


def test_what_a_hook_restages_must_pass_too(reviewer):
    world = reviewer
    task_id = task(world, write("a", "ugly\n"), verify="grep ugly a")
    hook(world, "pre-commit", FORMAT)
    assert "It passes until a hook changes its files" in refusal(world, "commit", task_id)


def test_a_hooks_edits_do_not_reach_files_that_they_would_break(reviewer):
    world = reviewer
    task_id = task(world, line(10, "ugly"), verify="! grep tidy big.txt || ! test -e mine")
    world.write({"mine": ""})
    hook(world, "pre-commit", FORMAT)
    assert "Your files do not get the hook's edits" in world.cli("commit", task_id).stdout
    assert changes(world) == [["tidy"], [], ["ugly"]]


def test_a_hook_that_stages_everything_gets_neither_the_users_work_nor_their_secrets(reviewer):
    world = reviewer
    task_id = task(world, FIX, write(".gitignore", "*.log\n"), verify=VERIFY)
    world.write({".gitignore": "*.log\n.env\n", ".env": "KEY=made-up\n", "NOTES.md": "mine\n"})
    world.write({"draft": "mine\n"})
    hook(world, "pre-commit", "echo made > generated; rm big.txt; git add -A")
    assert world.cli("commit", task_id).returncode == 0
    committed = world.git("show", "--name-status", "--format=").split()
    assert committed == ["A", ".gitignore", "D", "big.txt", "M", "calc.py", "A", "generated"]
    assert world.git("status", "--short") == " M .gitignore\n M NOTES.md\n?? draft"


def test_a_hook_that_looks_at_all_files_is_not_misled_by_other_tasks(reviewer):
    world = reviewer
    first = task(world, line(10, "a"))
    task(world, line(20, "b"), write("uses-b", ""))
    hook(world, "pre-commit", "! test -e uses-b || grep -x b big.txt")
    assert world.cli("commit", first).returncode == 0
    assert changes(world) == [["a"], [], ["b"]]


def test_on_a_new_branch_the_hooks_edits_leave_the_checkout_alone(reviewer):
    world = reviewer
    ids = task(world, line(10, "ugly")), task(world, line(20, "ugly"), hold=True)
    hook(world, "pre-commit", FORMAT)
    before = world.checkout_state()[0]
    assert world.cli("commit", *ids, "--branch", "pr").returncode == 0
    assert history(world, "main..pr") == [("A task", ["tidy"])] * 2
    assert world.checkout_state()[0] == before


@pytest.mark.real_pi
def test_merging_by_a_commit_has_the_same_hooks_and_message(reviewer):
    world = reviewer
    hook(world, "pre-commit", f"! git diff --cached | grep PASSWORD || exit 1\n{FORMAT}")
    before = world.checkout_state()
    leaks = world.exec(world.script(write("a", "PASSWORD\n")), "--merge=commit", verify="true")
    assert (leaks["status"], world.checkout_state()) == ("blocked", before)
    assert "A hook refused" in leaks["reason"] and "+PASSWORD" in leaks["reason"]

    world.write({"big.txt": LINES + "ugly, mine\n"})
    task_id = task(world, line(10, "ugly"), flags=["--merge=commit"])
    assert changes(world) == [["tidy"], [], ["ugly, mine"]]
    assert world.git("show", "-s", "--format=%B").endswith(f"\nPibridge-task: {task_id}")
    assert world.json("undo", task_id)["status"] == "undone"
    assert world.read("big.txt") == LINES + "ugly, mine\n"


def test_a_task_that_plain_git_has_committed_and_formatted_is_not_committed_again(reviewer):
    world = reviewer
    hook(world, "pre-commit", FORMAT.replace("s/ugly/tidy/", "s/x=f(1)/x = f(\\\\n  1,\\\\n);/"))
    first = task(world, line(10, "x=f(1)"))
    world.git("commit", "-qam", "Mine")
    assert (added(world, "show"), presence(world, first)) == (["x = f(", "  1,", ");"], "committed")
    second = task(world, line(20, "b"))
    world.write({"big.txt": world.read("big.txt") + "mine\n"})
    assert f"Committed already: {first}" in world.cli("commit", first, second).stdout
    assert changes(world) == [["b"], [], ["mine"]]


def test_the_users_other_lines_are_not_blamed_for_what_plain_git_has_committed(reviewer):
    world = reviewer
    hook(world, "pre-commit", FORMAT)
    task_id = task(world, line(10, "ugly"))
    world.git("commit", "-qam", "Mine")
    world.write({"big.txt": world.read("big.txt") + "mine\n"})
    assert "If that task is committed already" in refusal(world, "commit", task_id)


def test_a_file_is_not_left_half_indented(reviewer):
    world, code = reviewer, "def f():\n  a = 1\n\n  b = 2\n\n  return a\n"
    task_id = task(world, write("m.py", code))
    world.write({"m.py": (mine := code.replace("b = 2", "b = 3"))})
    hook(world, "pre-commit", FORMAT.replace("s/ugly/tidy/", "s/^  /    /"))
    assert world.cli("commit", task_id).returncode == 0
    assert "    b = 2" in added(world, "show") and world.read("m.py") == mine


def test_a_hooks_edit_cannot_break_a_task_that_is_not_committed(reviewer):
    world = reviewer
    first = task(world, line(10, "ugly"))
    second = task(world, line(20, "b"), verify="grep ugly big.txt")
    hook(world, "pre-commit", FORMAT)
    assert f"would break {second}" in world.cli("commit", first).stdout
    assert "ugly" in world.read("big.txt")


def test_tasks_do_not_clash_with_what_a_hook_has_made_of_the_lines_around_them(reviewer):
    world = reviewer
    world.commit({"big.txt": LINES.replace("line", "ugly line")})
    hook(world, "pre-commit", FORMAT)
    numbers = (10, 20, 30)
    members = [member(world, f"n{n}", line(n, f"{n}!"), verify="true") for n in numbers]
    held = run_plan(world, members, "--merge", "hold")
    for one in held:
        assert world.json("merge", one["id"])["status"] == "merged"
        assert world.cli("commit", one["id"]).returncode == 0
    assert "ugly" not in world.read("big.txt") and world.git("status", "--short") == ""

    world.git("reset", "-q", "--hard", "HEAD~3")
    assert set(ends(run_plan(world, members, "--merge", "commit")).values()) == {"merged"}
    assert world.read("big.txt").count("!") == 3 and "ugly" not in world.read("big.txt")
    assert world.git("status", "--short") == ""


def test_undo_keeps_a_hooks_edits_to_other_lines_and_follows_a_rename(reviewer):
    world = reviewer
    first, second = task(world, line(10, "ugly a")), task(world, line(30, "ugly b"))
    hook(world, "pre-commit", FORMAT)
    assert world.cli("commit", first, second).returncode == 0
    assert world.cli("undo", first).returncode == 0
    assert world.read("big.txt") == (before := LINES.replace("line 30\n", "tidy b\n"))
    world.commit({})
    moves = task(world, bash("mv big.txt moved.txt"), line(20, "ugly", "moved.txt"))
    assert [world.cli(command, moves).returncode for command in ("commit", "undo")] == [0, 0]
    assert world.read("big.txt") == before


def test_a_hook_may_be_a_link_and_may_need_the_users_own_lines(reviewer):
    world = reviewer
    hook(world, "check", 'sh "$(dirname "$(readlink -f "$0")")/helper"', folder="scripts")
    world.commit({"scripts/helper": "! test -e app || grep -x mine big.txt\n"})
    (world.repo / ".git/hooks/pre-commit").symlink_to("../../scripts/check")
    task_id = task(world, line(10, "a"))
    world.write({"app": ""})
    assert "A hook refused" in refusal(world, "commit", task_id)
    world.write({"big.txt": world.read("big.txt") + "mine\n"})
    assert world.cli("commit", task_id).returncode == 0
    assert changes(world) == [["a"], [], ["mine"]]


def test_what_a_failing_hook_has_written_in_other_files_is_not_staged_for_it(reviewer):
    world = reviewer
    world.write({"draft": "mine\n"})
    hook(world, "pre-commit", "cmp draft NOTES.md || { cp draft NOTES.md; exit 1; }")
    assert "A hook refused" in refusal(world, "commit", adds(world, "a"))


def test_a_hook_that_wants_a_conventional_subject_gets_one(reviewer):
    hook(reviewer, "commit-msg", 'grep -q "^feat: " "$1"')
    assert reviewer.cli("commit", adds(reviewer, "a")).returncode == 0
    assert history(reviewer, "HEAD~..") == [("feat: add a", ["a"])]


@pytest.mark.thorough
def test_what_a_hook_stages_through_git_lfs_is_stored_in_the_repository(reviewer):
    world = reviewer
    world.require("git-lfs")
    world.git("lfs", "install", "--local")
    world.commit({".gitattributes": "*.bin filter=lfs -text\n"})
    task_id = task(world, write("a.bin", "ugly\n"))
    hook(world, "pre-commit", FORMAT)
    assert world.cli("commit", task_id, "--branch", "pr").returncode == 0
    assert world.git("cat-file", "--filters", "pr:a.bin") == "tidy"
