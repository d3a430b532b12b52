"""A check that no worker sees, and files that exist only for it."""

import pytest
from harness import BUGGY, FIX, FIXED, LADDER, VERIFY, Gate, trail
from mcp_client import host
from workspace_kit import ending, meanwhile, with_ladder

from pibridge.demo.scripted_model import bash, call, edit, write

HIDDEN = "from calc import add\n\n\ndef test_far_apart():\n    assert add(7001, 90) == 7091\n"
HOLDOUT = "pytest -q checks/test_unseen.py"
FLAGS = ("--holdout", HOLDOUT, "--hide", "checks")
GIVEAWAYS = ("7001", "7091", "far_apart", "test_unseen")
HALF = edit("calc.py", "a - b", "a + b if a < 100 else 0")
LOOK = (
    "grep -r '' checks .pytest_cache .pibridge.toml; git status --short; git log --all -p --stat;"
    "git cat-file --batch-all-objects --batch; find . -not -path './.git/*' -type f"
)


def assert_nothing_got_out(world):
    sent = "".join(str(asked.body) for asked in world.asked)
    assert [word for word in GIVEAWAYS if word in sent] == []


@pytest.mark.real_pi
def test_an_incomplete_change_is_sent_back_and_told_only_that_it_failed(each_level):
    world = with_ladder(each_level)
    world.commit({"checks/test_unseen.py": HIDDEN, ".gitignore": "*.json\nbuild/\n.py*\n"})
    world.write({"checks/test_unseen_too.py": HIDDEN, "checks/far_apart.json": "7001"})
    world.write({"build/kept": "an ignored file", ".pytest_cache/v/nodeids": "test_far_apart"})
    outside = [bash(f"cd {world.folder}; cat re*/checks/*; git -C re[p]o show HEAD")]
    look = [bash(LOOK), *outside * (world.level != "none")]
    verify = f"ls -R; git diff HEAD; git status --short; cat build/kept && {VERIFY}"
    holdout = f"{HOLDOUT} checks/test_unseen_too.py && cat checks/far_apart.json"
    text = world.script(*look, HALF, strong=[*look, FIX])
    task = world.exec(text, "--holdout", holdout, "--hide", "checks", verify=verify)

    assert trail(task) == ["mock/weak verify_failed", "mock/strong verified"]
    assert "fails a holdout" in world.asked[-1].texts("user")[0]
    assert "test_calc.py" in world.tool_results()[0] and "build/kept" in world.tool_results()[0]
    assert_nothing_got_out(world)
    assert not any(word in task["verify"]["output"] for word in GIVEAWAYS)
    assert task["holdout"] == {"command": holdout, "exit_code": 0}
    assert [file["path"] for file in task["files"]] == ["calc.py"]
    assert world.git("status", "--short") == " M calc.py\n?? checks/test_unseen_too.py"


def test_the_report_has_its_output_and_a_follow_up_does_not(world):
    world.commit({"checks/test_unseen.py": HIDDEN})
    task = world.exec(world.script(HALF), *FLAGS)
    assert (task["status"], task["holdout"]["exit_code"]) == ("verify_failed", 1)
    report = world.cli("result", task["id"]).stdout
    assert "7091" in report and f"merge {task['id']} --holdout CMD" in report
    assert world.json("merge", task["id"])["status"] == "verify_failed"
    assert world.json("continue", task["id"], world.script())["status"] == "verify_failed"
    assert_nothing_got_out(world)
    assert world.json("merge", task["id"], "--holdout", "test -d checks")["status"] == "merged"


def test_a_worker_can_neither_change_nor_lose_a_hidden_file(world):
    world.write({"checks/test_unseen.py": HIDDEN})
    gate, forged = Gate(), "def test_it():\n    pass\n"
    script = world.script(HALF, bash("mkdir checks"), write("checks/test_unseen.py", forged))
    assert world.exec(script, *FLAGS)["status"] == "verify_failed"

    task_id = world.start(world.script(FIX, write("checks/conftest.py", "1/0"), gate), *FLAGS)
    gate.wait()
    world.kill_runner(task_id)
    assert [file["path"] for file in world.result(task_id)["files"]] == ["calc.py"]
    assert world.json("merge", task_id)["status"] == "merged"
    assert world.read("checks/test_unseen.py") == HIDDEN
    # The worktree's next task hides nothing.
    world.exec(world.script(bash("cat checks/*")))
    assert world.tool_results() == [HIDDEN]


def test_the_projects_own_settings_are_hidden_too_even_from_an_explorer(world):
    settings = f'holdout = "{HOLDOUT}"\nhide = ["test_unseen*"]\n'
    world.commit({"checks/test_unseen.py": HIDDEN, ".pibridge.toml": settings})
    task = world.exec(world.script(bash(LOOK), FIX), "--file", ".pibridge.toml")
    assert (task["status"], task["holdout"]["exit_code"]) == ("merged", 0)
    read = call("read", {"path": ".pibridge.toml"})
    world.exec(world.script(read), "--mode", "explore", "--file", ".pibridge.toml")
    assert len(world.tool_results()) == 1
    assert_nothing_got_out(world)


def test_a_suite_tells_only_what_fails_without_the_hidden_files(world):
    world.configure(escalation=LADDER)
    other = "from calc import add\n\n\ndef test_zero():\n    assert add(0, 0) == 0\n"
    world.commit({"calc.py": FIXED, "checks/test_unseen.py": HIDDEN, "test_other.py": other})
    both = write("calc.py", "def add(a, b):\n    return a + b if 0 < a < 100 else a - 1\n")
    hidden_only = edit("calc.py", "a + b", "a + b if a < 100 else 0")
    text = world.script(both, mid=[hidden_only], strong=[edit("calc.py", "a + b", "b + a")])
    task = world.exec(text, "--hide", "checks", "--suite", "python -m pytest -q")
    assert ending(task) == ("merged", 3)
    first, second = (one.texts("user")[0] for one in world.asked[2:] if not one.step)
    assert "test_other::test_zero" in first and "in tests that no worker sees" in second
    assert_nothing_got_out(world)


def test_it_is_run_again_in_the_merge_queue_and_for_later_tasks(world):
    holdout = ("--holdout", "! cat flag7001")
    task = meanwhile(world, [FIX], lambda: world.write({"flag7001": ""}), *holdout)
    assert (task["status"], task["holdout"]["exit_code"]) == ("blocked", 1)
    (world.repo / "flag7001").unlink()

    def merge_the_first():
        assert world.json("merge", task["id"])["status"] == "merged"

    later = meanwhile(world, [bash("touch flag$((7000+1))")], merge_the_first, verify="true")
    assert later["status"] == "conflict" and "holdout" in later["reason"]
    world.json("continue", later["id"], world.script())
    assert_nothing_got_out(world)


@pytest.mark.parametrize("how", ["commit", "merge=commit"])
def test_a_commit_must_pass_it_and_never_holds_an_uncommitted_hidden_file(world, how):
    world.name_the_user()
    world.write({"checks/test_unseen.py": HIDDEN, "helper": "uncommitted"})

    def committed(holdout):
        flags = ["--merge", "commit"] * (how != "commit")
        task = world.exec(world.script(FIX), "--holdout", holdout, "--hide", "checks", *flags)
        if how == "commit":
            world.cli("commit", task["id"])
        return world.git("show", "HEAD:calc.py") == FIXED.strip()

    assert not committed(f"{HOLDOUT} && cat helper")
    world.write({"calc.py": BUGGY})
    assert committed(HOLDOUT) and "checks" not in world.git("ls-tree", "HEAD")


@pytest.mark.parametrize(
    ("holdout", "said"),
    [("no-such-runner", "The holdout needs"), ("pytest test_typo.py", "names test_typo.py")],
)
def test_a_holdout_that_cannot_run_is_no_models_fault(world, holdout, said):
    task = with_ladder(world).exec(world.script(FIX), "--holdout", holdout)
    assert ending(task) == ("setup_failed", 1) and said in task["reason"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--hide", "cheks"], "cheks, which does not exist"),
        (["--hide", "."], "whole repository"),
        (["--hide", "test_*.py", "--verify", "pytest test_calc.py::test_add"], "hidden from it"),
        (["--hide", "clone/test_it.py"], "a repository of its own"),
        (["--holdout", "true"], "Give a verify command too"),
        (["--reproduce"], "needs a verify command"),
        (["--reviewer", "mock/none"], "For `reviewer`: Unknown model"),
    ],
)
def test_what_could_not_work_is_refused(world, flags, said):
    world.write({"clone/.git": "", "clone/test_it.py": ""})
    done = world.cli("exec", "Fix it", *flags)
    assert done.returncode == 2 and said in done.stderr


@pytest.mark.anyio
async def test_each_member_of_a_group_has_its_own_over_mcp(world):
    world.commit({"a [1].check": "one", "b.check": "two"})
    text = "<{}> " + world.script(bash("ls *.check > $(cat *.check)"))
    async with host(world) as client:
        arguments = {"each": ["a [1]", "b"], "hide": ["{}.check"], "holdout": "cat {}.check"}
        report = await client.call(
            "pi_execute", task=text, verify="! ls | grep -F {}.chec", **arguments
        )
    assert "2 merged" in report
