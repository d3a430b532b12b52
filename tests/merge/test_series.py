"""`pibridge commit`: what it refuses, the user's hooks and signing, and crashes."""

from concurrent.futures import ThreadPoolExecutor
from itertools import combinations_with_replacement

import pytest
from group_kit import run_group
from harness import FIX, FIXED, PIBRIDGE, VERIFY, WRONG, until
from merge_faults import FAULT, KILL
from review_kit import (
    LINES,
    added,
    adds,
    follow_up,
    history,
    hook,
    line,
    presence,
    refusal,
    task,
)

from pibridge.demo.scripted_model import edit, write

pytestmark = pytest.mark.plain_workspace


def test_work_that_a_task_builds_on_is_named(reviewer):
    world = reviewer
    world.write({"big.txt": LINES.replace("line 30\n", "mine\n"), "draft.py": FIXED})
    beside_mine = task(world, line(31, "beside"))
    assert f"commit {beside_mine} --with big.txt" in refusal(world, "commit", beside_mine)
    imports = task(world, write("calc.py", "from draft import add\n"), verify=f"{VERIFY} 2>&-")
    said = refusal(world, "commit", imports)
    assert "your own in draft.py." in said and said.endswith(f"{imports} --with draft.py\n")
    assert world.status(imports) == "merged"

    first = task(world, write("v", "one\n"), title="One")
    second = task(world, write("v", "two\n"), title="Two")
    assert refusal(world, "commit", second).endswith(f"pibridge commit {second} {first}\n")
    assert world.cli("commit", second, first).returncode == 0
    assert history(world, "HEAD~2..") == [("One", ["one"]), ("Two", ["two"])]
    assert [presence(world, one) for one in (first, second)] == ["committed"] * 2


def test_one_message_makes_one_commit_of_tasks_that_build_on_each_other(reviewer):
    world = reviewer
    first = task(world, line(10, "a"))
    second = task(world, edit("big.txt", "a\n", "b\n"))
    follow_up(world, first, edit("big.txt", "b\n", "c\n"))
    assert second in refusal(world, "commit", first, second)
    message = "-m $(all) of it\n\nSigned-off-by: The User <user@example.invalid>"
    tasks = world.json("commit", first, second, f"--message={message}")
    assert {one["commit"] for one in tasks} == {world.git("rev-parse", "HEAD")}
    assert history(world, "HEAD~..") == [("-m $(all) of it", ["c"])]
    assert world.git("show", "-s", "--format=%(trailers)").startswith("Signed-off-by")
    assert world.git("status", "--short") == ""


def test_a_follow_up_is_committed_after_what_it_builds_on_and_without_what_is_committed(reviewer):
    world = reviewer
    first, second = task(world, line(10, "a"), title="A"), adds(world, "b")
    follow_up(world, first, write("b", "b, better\n"))
    assert world.cli("commit", first, second).returncode == 0
    follow_up(world, first, edit("big.txt", "a\n", "a, better\n"))
    assert presence(world, first) == "uncommitted"
    assert world.cli("commit", first).returncode == 0
    follow_up(world, first, edit("big.txt", "a, better\n", "a, best\n"))
    assert world.cli("commit", first).returncode == 0
    assert history(world, "HEAD~4..") == [
        ("Add b", ["b"]),
        ("A", ["b, better", "a"]),
        ("A", ["a, better"]),
        ("A", ["a, best"]),
    ]


def test_later_edits_to_a_tasks_own_lines_stay_the_users_whether_staged_or_not(reviewer):
    world = reviewer
    task_id = task(world, line(10, "ten"), line(30, "thirty"))
    world.write({"big.txt": LINES.replace("line 10\nline 11\n", "ten\nstaged\n")})
    world.git("add", "big.txt")
    edited = world.read("big.txt").replace("ten\n", "ten, edited\n")
    world.write({"big.txt": edited.replace("line 30\n", "thirty\n")})
    assert "Lines in big.txt were edited or removed" in world.cli("commit", task_id).stdout
    changes = [added(world, *command) for command in (["show"], ["diff", "--cached"], ["diff"])]
    assert changes == [["ten", "thirty"], ["staged"], ["ten, edited"]]


def test_the_report_on_a_held_task_follows_its_branch(reviewer):
    world = reviewer
    task_id = adds(world, "a", hold=True)
    assert "Lines in" not in world.cli("commit", task_id, "--branch", "pr").stdout
    assert "on its own branch" in world.cli("result", task_id).stdout
    world.git("switch", "-q", "pr")
    assert "committed on this branch" in world.cli("result", task_id).stdout
    world.git("switch", "-q", "main")
    world.git("branch", "-qD", "pr")
    assert "branch" not in world.cli("result", task_id).stdout


def test_from_another_worktree_the_branch_and_the_checkout_are_named(reviewer):
    world, linked = reviewer, reviewer.folder / "linked"
    task_id = adds(world, "a")
    world.git("worktree", "add", "-q", linked)
    done = world.cli("commit", task_id, cwd=linked)
    assert "1 commit on main" in done.stdout and f"in {world.repo}, not here" in done.stderr


def test_what_is_not_there_to_be_committed_is_refused(reviewer):
    world = reviewer
    failed, held = world.exec(world.script(WRONG))["id"], adds(world, "held", hold=True)
    assert "no change that passed" in refusal(world, "commit", failed, "--branch", "new")
    assert "Merge it first" in refusal(world, "commit", held)
    both = adds(world, "kept", "dropped")
    (world.repo / "dropped").unlink()
    assert "gone from the checkout, in dropped" in refusal(world, "commit", both)
    for name, status in [("main", 1), ("main/x", 1), ("", 2), ("-x", 2), ("a..b", 2), ("HEAD", 2)]:
        assert "branch" in refusal(world, "commit", held, f"--branch={name}", status=status)
    assert world.cli("undo", both, "dropped").returncode == 0
    assert "Only what was merged" in world.cli("commit", both).stdout
    assert history(world, "HEAD~..") == [("Add kept", ["kept"])]


def test_held_tasks_that_fail_together_make_no_branch(reviewer):
    world = reviewer
    alone = adds(world, "a", verify="! test -e b", hold=True)
    other = adds(world, "b", hold=True, flags=["--suite", "! test -e b"])
    assert f"fails `! test -e b`, of {alone}" in refusal(
        world, "commit", alone, other, "--branch=x"
    )
    assert f"fails `! test -e b`, of {other}" in refusal(world, "commit", other, "--branch=x")
    assert world.status(alone) == "verified"
    assert world.json("commit", alone, "--branch=x")["reason"] == ""


def test_a_task_with_no_check_is_said_to_be_unverified(reviewer):
    task_id = reviewer.exec(reviewer.script(FIX), verify=None)["id"]
    reviewer.json("merge", task_id)
    report = reviewer.cli("commit", task_id).stdout
    assert f"not verified, for want of a command: {task_id}" in report and "each" not in report


def test_a_group_is_committed_without_the_members_that_it_does_not_apply_to(reviewer):
    world = reviewer
    tasks = run_group(world, "abcd", "--title", "Write it", c=[write("stray", "")])
    (world.repo / "d").unlink()
    group = tasks[0]["group"]
    assert "1 gone from the checkout" in world.cli("result", group).stdout
    assert [bool(one["commit"]) for one in world.json("commit", group)] == [1, 1, 0, 0]
    assert sorted(history(world, "HEAD~2..")) == [
        ("Write it (a)", ["a"]),
        ("Write it (b)", ["b"]),
    ]
    assert world.cli("merge", group).returncode == 0
    assert world.git("status", "--short") == "?? d"


def test_hooks_see_the_commit_in_a_workspace_among_the_users_files(either_world):
    world, seen = either_world, either_world.folder / "seen"
    world.name_the_user()
    world.commit({".gitignore": "tools/\n"})
    world.write({"tools/dep": "a dependency\n", "NOTES.md": "mine\n"})
    world.git("config", "commit.cleanup", "strip")
    task_id = task(world, FIX, title="#12 Fix add")

    hook(world, "pre-commit", "echo it is not tidy; touch litter; exit 1")
    assert "it is not tidy" in refusal(world, "commit", task_id)
    hook(world, "pre-commit", "echo '# never enough' >> calc.py; exit 1")
    assert "A hook refused" in refusal(world, "commit", task_id)

    looks = "git diff --cached --name-only; git branch --show-current; cat NOTES.md tools/dep"
    hook(world, "pre-commit", f"({looks}) > {seen}; touch litter")
    hook(world, "commit-msg", 'echo "Change-Id: 1" >> "$1"')
    hook(world, "post-commit", f"echo pushed >> {seen}")
    assert world.cli("commit", task_id, "--branch", "fix").returncode == 0
    assert seen.read_text().splitlines() == ["calc.py", "fix", "mine", "a dependency"]
    assert world.git("show", "-s", "--format=%B", "fix").endswith(f"{task_id}\nChange-Id: 1")
    assert history(world, "main..fix") == [("#12 Fix add", ["    return a + b"])]
    assert not (world.repo / "litter").exists()


@pytest.mark.real_workspace
@pytest.mark.parametrize("folder", ["untracked", "ignored", "tracked", "outside"])
@pytest.mark.quick_cases(1)
def test_hooks_are_found_wherever_the_settings_put_them(reviewer, folder):
    world = reviewer
    path = str(world.home / "hooks") if folder == "outside" else folder
    hook(world, "commit-msg", "echo no such ticket; exit 1", path)
    world.write({".gitignore": "ignored/\nuntracked/\n"})
    world.commit({})
    world.write({".gitignore": "ignored/\n"})
    world.git("config", "core.hooksPath", path)
    assert "no such ticket" in refusal(world, "commit", adds(world, "a"))


@pytest.mark.real_workspace
def test_commits_are_signed_or_not_made(reviewer):
    world = reviewer
    world.require("ssh-keygen")
    ids = adds(world, "a"), adds(world, "b")
    hook(world, "pre-commit", "true")
    for key, value in [("gpg.format", "ssh"), ("commit.gpgsign", "true")]:
        world.git("config", key, value)
    for key, passphrase in [("locked", "needs a prompt"), ("open", "")]:
        world.must("ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", world.home / key)
    world.git("config", "user.signingkey", world.home / "locked")
    assert "signs without a prompt" in refusal(world, "commit", *ids)
    world.git("config", "user.signingkey", world.home / "open")
    assert world.cli("commit", *ids).returncode == 0
    assert all("SSH SIGNATURE" in world.git("cat-file", "commit", c) for c in ("HEAD", "HEAD~"))


def test_a_rebase_is_waited_out_and_a_detached_head_is_named(reviewer):
    world = reviewer
    task_id = adds(world, "a")
    world.run("git", "rebase", "--exec", "false", "HEAD~")
    for flags in ([], ["--branch", "new"]):
        assert "in the middle of a rebase" in refusal(world, "commit", task_id, *flags)
    world.git("rebase", "--abort")
    world.git("switch", "-q", "--detach")
    assert "HEAD is detached" in world.cli("commit", task_id).stdout
    assert history(world, "main..HEAD") == [("Add a", ["a"])]
    assert world.git("status", "--short") == ""


@pytest.mark.real_workspace
def test_before_the_first_commit_a_task_becomes_the_root(world):
    world.git("update-ref", "-d", "HEAD")
    new, fix = adds(world, "a"), task(world, FIX)
    assert "user.name" in refusal(world, "commit", new, env={"GIT_AUTHOR_NAME": ""})
    world.name_the_user()
    hook(world, "pre-commit", "! git rev-parse -q --verify HEAD")
    assert "your own in calc.py" in refusal(world, "commit", fix)
    assert "a branch main already" in refusal(world, "commit", new, "--branch", "main")
    assert world.cli("commit", new).returncode == 0
    assert history(world, "main") == [("Add a", ["a"])]
    assert world.git("status", "--short") == "A  NOTES.md\nAM calc.py\nA  test_calc.py"


@pytest.mark.real_workspace
@pytest.mark.parametrize(
    ("meanwhile", "said"),
    [
        ("killed", "runner died"),
        ("committed", "branch moved"),
        ("continued", "Something else"),
        ("switched", "another branch"),
    ],
)
@pytest.mark.quick_cases(1)
def test_what_happens_while_a_hook_runs_loses_nothing(reviewer, meanwhile, said):
    world = reviewer
    first, second = adds(world, "a"), adds(world, "b")
    hook(world, "pre-commit", f"! test -e b || {{ {world.pause('hook')}; }}")
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(world.cli, "commit", first, second)
        world.paused("hook")
        if meanwhile == "killed":
            world.kill_runner(first)
        elif meanwhile == "switched":
            world.git("switch", "-qc", "other")
        elif meanwhile == "committed":
            world.git("commit", "-q", "--no-verify", "--allow-empty", "-m", "Mine")
        else:
            world.json("continue", second, world.script())
        before = world.checkout_state()
        world.resume("hook")
    assert (asked.result().returncode, world.checkout_state()) == (1, before)
    assert said in asked.result().stderr and world.status(first) == "merged"
    assert "2 commits" in world.cli("commit", first, second).stdout


@pytest.mark.parametrize(
    ("at", "flags", "is_made"),
    [(2, [], True), (1, [], False), (2, ["--branch", "new"], True)],
    ids=["after the branch moved", "before it", "after a new one was made"],
)
@pytest.mark.quick_cases(1)
def test_a_crash_leaves_all_the_commits_or_none(reviewer, at, flags, is_made):
    world = reviewer
    ids = adds(world, "a"), adds(world, "b")
    world.write({"NOTES.md": "staged\n"})
    world.git("add", "NOTES.md")
    (faults := world.folder / "faults").mkdir()
    (faults / "sitecustomize.py").write_text(FAULT.format(at=at, fault=KILL))
    done = world.cli("commit", *ids, *flags, env={"PYTHONPATH": str(faults)})
    until(lambda: not world.processes())
    assert (done.returncode, "runner died" in done.stderr) == (not is_made, not is_made)
    assert [bool(one["commit"]) for one in world.json("result", *ids)] == [is_made] * 2
    untracked = "" if is_made and not flags else "\n?? a\n?? b"
    assert world.git("status", "--short") == f"M  NOTES.md{untracked}"
    assert not (world.repo / ".git/index.lock").exists()


KILLS_ITS_CALLER = """#!/bin/sh
case "$*" in *"commit (pibridge)"*) {first} {git} "$@"
  kill -9 $(cat {victims}) $PPID; exit 1;; esac
exec {git} "$@"
"""


@pytest.mark.parametrize("is_made", [True, False], ids=["after the branch moved", "just before"])
@pytest.mark.parametrize("next_step", ["status", "commit"])
def test_a_user_who_removes_the_lock_after_a_kill_commits_no_revert(reviewer, is_made, next_step):
    world, victims = reviewer, reviewer.folder / "victims"
    task_id = task(world, line(10, "a"))
    world.write({"NOTES.md": "staged\n"})
    world.git("add", "NOTES.md")
    places = {"git": world.programs / "git", "victims": victims, "first": "" if is_made else ":"}
    world.add_program("git", KILLS_ITS_CALLER.format(**places))
    # The command dies with its runner, so that nobody is left to recover.
    world.run("sh", "-c", f'echo $$ > {victims}; exec "$@"', "sh", PIBRIDGE, "commit", task_id)
    until(lambda: not world.processes())
    (world.repo / ".git/index.lock").unlink()

    world.git(next_step, *["-mMine"] * (next_step == "commit"))
    assert bool(world.json("result", task_id)["commit"]) == is_made
    is_committed = is_made or next_step == "commit"
    assert ("\na\n" in world.git("show", "HEAD:big.txt")) == is_committed
    left = ["M  NOTES.md"] * (next_step == "status") + [" M big.txt"] * (not is_committed)
    assert world.git("status", "--short").splitlines() == left


COMMANDS = [("commit",), ("undo",), ("merge",), ("cancel", "--discard"), ("continue", "Go on")]


@pytest.mark.parametrize("pair", list(combinations_with_replacement(COMMANDS, 2)), ids=str)
@pytest.mark.parametrize("hold", [False, True], ids=["merged", "held"])
@pytest.mark.not_about_pi
@pytest.mark.quick_cases(3)
def test_two_commands_on_one_task_end_in_plain_words_and_a_sound_index(reviewer, pair, hold):
    world = reviewer
    task_id = adds(world, "a", hold=hold)
    with ThreadPoolExecutor() as pool:
        both = list(pool.map(lambda words: world.cli(words[0], task_id, *words[1:]), pair))
    assert all(one.returncode in (0, 1) and "A bug" not in one.stdout + one.stderr for one in both)
    assert world.result(task_id)["status"] != "error"
    assert world.git("diff", "--cached") == "" and not (world.repo / ".git/index.lock").exists()
    assert len(history(world, "HEAD")) <= 3
