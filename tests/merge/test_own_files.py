"""`commit --with`, the order of commits, and finding out what a commit needs."""

import shlex

import pytest
from group_kit import member, run_plan
from hypothesis import given
from hypothesis import strategies as st
from review_kit import LINES, added, adds, follow_up, history, line, presence, refusal, task

from pibridge.demo.scripted_model import edit, write
from pibridge.merge.fewest import fewest

pytestmark = pytest.mark.plain_workspace


def advised(world, *arguments):
    """The command that a refusal ends in."""
    return shlex.split(refusal(world, *arguments).splitlines()[-1])[1:]


def files_of(world, span):
    commits = world.git("rev-list", "--reverse", span).split()
    return [world.git("show", "--name-only", "--format=", one).splitlines() for one in commits]


def test_only_the_tests_that_were_written_first_are_named_and_each_goes_with_its_task(reviewer):
    world = reviewer
    tests = {"check a.sh": "test -e a\n", "all/b.sh": "sh helper\n", "helper": "test -e b\n"}
    world.write(tests | {f"draft{n}": "mine\n" for n in range(5)} | {"NOTES.md": "mine\n"})
    for name in "xy":
        adds(world, name)
    ids = [adds(world, "a", verify="sh 'check a.sh'"), adds(world, "b", verify="sh all/*")]
    ids.append(adds(world, "c"))
    command = advised(world, "commit", *ids, "--branch", "pr")
    own = [word for name in sorted(tests) for word in ("--with", name)]
    assert command == ["commit", *ids, *own, "--branch", "pr"]
    assert world.cli(*command).returncode == 0
    assert files_of(world, "main..pr") == [["a", "check a.sh"], ["all/b.sh", "b", "helper"], ["c"]]


def test_the_command_is_for_the_folder_that_the_user_is_in(reviewer):
    world, folder = reviewer, reviewer.repo / "pkg"
    world.write({"config": "needed\n", "pkg/config": "another\n"})
    task_id = adds(world, "a", verify="test -e config")
    assert refusal(world, "commit", task_id, cwd=folder).endswith(" --with ../config\n")
    assert world.cli("commit", task_id, "--with", "../config", cwd=folder).returncode == 0
    assert files_of(world, "HEAD~..") == [["a", "config"]]


def test_tasks_that_share_a_test_are_not_said_to_need_other_work_of_the_users(reviewer):
    world = reviewer
    world.write({"check": "grep -x a big.txt\n"})
    first = task(world, line(10, "a"), verify="sh check")
    world.write({"check": "grep -x a big.txt && grep -x b big.txt\n"})
    ids = first, task(world, line(11, "b"), verify="sh check")
    world.write({"big.txt": world.read("big.txt") + "mine\n"})
    assert (command := advised(world, "commit", *ids))[3:] == ["--with", "check"]
    assert "need each other" in refusal(world, *command)
    assert world.cli(*command, "-m", "Both").returncode == 0
    assert added(world, "diff") == ["mine"]


def test_a_secret_in_the_request_or_the_check_stays_out_of_the_message(reviewer):
    world, key = reviewer, "made-up-0123456789"
    request, env = f"{world.script(write('a', ''))} with {key}", {"MY_API_KEY": key}
    task_id = world.exec(request, verify=f"KEY={key} test -e a", env=env)["id"]
    assert world.cli("commit", task_id, env=env).returncode == 0
    message = world.git("show", "-s", "--format=%B")
    assert key not in message and message.count("[redacted MY_API_KEY]") == 2


def test_a_task_that_is_needed_is_named_in_place_of_its_files(reviewer):
    world = reviewer
    base, _ = adds(world, "a", "b"), adds(world, "other")
    top = adds(world, "c", verify="test -e b")
    assert advised(world, "commit", top) == ["commit", top, base]


def test_a_correction_by_hand_goes_into_the_commit_of_the_lines_that_it_corrects(reviewer):
    world = reviewer
    ids = task(world, line(10, "a"), title="A"), task(world, line(20, "b"), title="B")
    world.git("add", "big.txt")
    corrected = LINES.replace("line 10\n", "a, right\n").replace("line 20\n", "b, right\n")
    world.write({"big.txt": corrected, "NOTES.md": "mine\n"})
    done = world.cli("commit", *ids, "--with", "big.txt")
    assert "Lines in" not in done.stdout
    assert history(world, "HEAD~2..") == [("A", ["a, right"]), ("B", ["b, right"])]
    assert (world.git("status", "--short"), presence(world, ids[0])) == (" M NOTES.md", "committed")
    follow_up(world, ids[0], edit("big.txt", "a, right", "a, best"))
    assert f"Committed already: {ids[1]}" in world.cli("commit", *ids).stdout
    assert added(world, "show") == ["a, best"]


def test_a_correction_is_verified_and_lines_that_the_user_has_dropped_stay_out(reviewer):
    world = reviewer
    world.write({"big.txt": LINES.replace("line 11\n", "private\n")})
    task_id = task(world, line(10, "a"), verify="grep -x a big.txt")
    world.write({"big.txt": LINES.replace("line 10\nline 11\n", "wrong\npublic\n")})
    assert "fails `grep" in refusal(world, "commit", task_id, "--with", "big.txt")
    world.write({"big.txt": world.read("big.txt").replace("wrong", "a")})
    assert world.cli("commit", task_id, "--with", "big.txt").returncode == 0
    assert added(world, "show") == ["a", "public"]


def test_a_held_task_keeps_its_lines_in_a_file_of_the_users(reviewer):
    world = reviewer
    task_id = task(world, line(10, "a"), hold=True)
    world.write({"big.txt": LINES + "mine\n"})
    assert world.cli("commit", task_id, "--branch=pr", "--with=big.txt").returncode == 0
    assert added(world, "show", "pr") == ["a", "mine"]


def test_a_folder_stands_for_its_changes_but_not_for_secrets(reviewer):
    world = reviewer
    world.commit({".gitignore": "*.log\n", "t/old": "old\n", "t/local": "shared\n"})
    world.git("update-index", "--skip-worktree", "t/local")
    world.write({"t/new": "new\n", "t/.env": "KEY=made-up\n", "t/a.log": "", "t/local": "mine\n"})
    (world.repo / "t/old").unlink()
    needs_it = adds(world, "a", verify="test -e t/.env && grep mine t/local")
    task_id = adds(world, "b")
    assert "needed your own t/.env, t/local," in world.cli("commit", needs_it).stdout
    assert files_of(world, "HEAD~..") == [["a"]]
    for wrong in ("typo", "t/a.log", "../elsewhere", ""):
        assert "No uncommitted file" in refusal(world, "commit", task_id, "--with", wrong, status=2)
    assert world.cli("commit", task_id, "--with", ".", cwd=world.repo / "t").returncode == 0
    assert files_of(world, "HEAD~..") == [["b", "t/new", "t/old"]]


@pytest.mark.parametrize("flag", ["--skip-worktree", "--assume-unchanged"])
@pytest.mark.parametrize("merge", ["apply", "commit"])
@pytest.mark.quick_cases(2)
def test_a_file_whose_edits_the_user_hides_from_git_stays_hidden(reviewer, flag, merge):
    world = reviewer
    world.git("update-index", flag, "big.txt")
    world.write({"big.txt": LINES + "private\n"})
    marks = world.git("ls-files", "-v")
    assert world.cli("commit", task(world, line(10, "a"), flags=["--merge", merge])).returncode == 0
    assert (added(world, "show"), world.git("ls-files", "-v")) == (["a"], marks)
    assert world.git("status", "--short") == "" and "private" in world.read("big.txt")


def test_tasks_follow_the_one_that_they_build_on_when_that_was_merged_again(reviewer):
    world = reviewer
    members = [member(world, "base"), *(member(world, n, after=["base"]) for n in "ab")]
    base, *_ = run_plan(world, members)
    assert world.json("undo", base["id"])["status"] == "undone"
    assert world.json("merge", base["id"])["status"] == "merged"
    assert world.cli("commit", base["group"]).returncode == 0
    assert files_of(world, "HEAD~3..")[0] == ["base"]


def test_a_task_that_came_to_need_a_later_one_follows_it(reviewer):
    world = reviewer
    first = adds(world, "a", verify="test -e b || ! test -e uses-b")
    second = adds(world, "b")
    follow_up(world, first, write("uses-b", ""))
    assert world.cli("commit", first, second, "--branch=x").returncode == 0
    assert files_of(world, "main..x") == [["b"], ["a", "uses-b"]]
    world.json("continue", second, "--verify", "test -e a")
    assert "need each other. Give `-m MESSAGE`" in refusal(world, "commit", first, second)


@given(st.integers(1, 200).flatmap(lambda n: st.tuples(st.just(n), st.sets(st.integers(0, n)))))
def test_the_search_finds_what_is_needed_and_little_else(case):
    count, needed = case[0], case[1] or {0}
    found = fewest(range(count), needed.issubset)
    if count in needed:
        assert found is None
    else:
        assert needed == set(found) if len(needed) <= 4 else needed <= set(found)
