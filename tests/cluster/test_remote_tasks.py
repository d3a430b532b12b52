"""The same attempt, elsewhere, with the last word here."""

import os
import re

import pytest
from cluster_kit import THERE
from group_kit import member, run_plan
from harness import BUGGY, FIX, FIXED, LADDER, TEST, VERIFY, WRONG, Gate, trail, until

from pibridge.demo.scripted_model import bash, say, write


def places(task):
    return [attempt["machine"] for attempt in task["attempts"]]


def checks_run(world, task):
    """The headings of the transcript's verify entries."""
    lines = world.cli("log", task["id"]).stdout.splitlines()
    return [line.rpartition("' (")[2] for line in lines if line[9:15] == "verify"]


@pytest.mark.real_pi
def test_a_task_is_merged_and_only_its_snapshot_travels(world, cluster):
    world.commit({"old.txt": "only-in-history", ".gitignore": ".env\n"})
    world.git("rm", "-q", "old.txt")
    world.commit({"bulk.bin": os.urandom(3_000_000)})
    world.write({"NOTES.md": "edited\n", "new.txt": "untracked\n", ".env": "A=ignored-secret\n"})
    world.write({".git/info/exclude": "*.scratch\n"})
    world.env |= {"MY_API_KEY": "users-own-key", "REGION": "was-asked-for"}
    world.configure(cluster_variables=["REGION"])
    cluster.join("a", models=["weak"], BOX_TOKEN="machines-own-key").join("b", models=["mid"])
    world.configure(worker_variables=["BOX_TOKEN"])
    look = bash("cat NOTES.md new.txt ~/cluster.join; echo $REGION $BOX_TOKEN | tee x.scratch")
    before = world.git_state()

    task = world.exec(world.script(look, FIX), *THERE)

    assert (task["status"], task["machine"], task["workspace"]) == ("merged", "a", "overlay")
    assert (world.read("calc.py"), world.git_state()) == (FIXED, before)
    assert [file["path"] for file in task["files"]] == ["calc.py"]
    seen = world.tool_results()[0]
    assert all(text in seen for text in ("edited", "untracked", "was-asked-for"))
    assert "PRIVATE KEY" not in seen
    log = world.cli("log", task["id"]).stdout
    assert "[redacted BOX_TOKEN]" in log and "machines-own-key" not in log
    assert f"in {world.repo}/calc.py" in log and "cluster/projects" not in log
    assert checks_run(world, task)[-1] == "in the merge queue, exit 0)"
    assert task["verify"]["machine"] is None and task["verify"]["passed_before"] is False
    assert task["usage"]["cost"] > 0 and len(world.asked) == 3
    until(lambda: not cluster["a"].jobs())
    assert cluster["a"].has_on_disk("untracked")
    for secret in ("only-in-history", "ignored-secret", "users-own-key"):
        assert not cluster["a"].has_on_disk(secret)

    first = cluster.wire.sent
    assert world.exec(world.script(bash("pwd > where.txt")), *THERE)["status"] == "merged"
    assert world.read("where.txt") == f"{world.repo}\n"
    assert first > 3_000_000 and cluster.wire.sent - first < 200_000


@pytest.mark.thorough
def test_rework_and_follow_ups_move_between_machines_with_their_conversation(world, cluster):
    world.configure(escalation=["mock/weak", "mock/gpu"])
    cluster.join("a", models=["weak", "mid"]).join("b", models=["gpu"])
    text = world.script(WRONG, gpu=[FIX])

    task = world.exec(text, *THERE)

    assert trail(task) == ["mock/weak verify_failed", "mock/gpu verified"]
    assert (task["status"], places(task), world.read("calc.py")) == ("merged", ["a", "b"], FIXED)
    (told,) = world.asked[-1].texts("user")
    assert text in told and "AssertionError" in told
    assert "/hosts/a/" not in str(world.tool_results()) and len(world.asked) == 4

    more = world.script(write("more.txt", "more"))
    task = world.json("continue", task["id"], more, "--model", "mock/mid")
    assert (task["status"], places(task)[-1], world.read("more.txt")) == ("merged", "a", "more")
    assert len(world.asked[-1].texts("user")) == 2
    assert world.cli("undo", task["id"]).returncode == 0 and world.read("calc.py") == BUGGY

    # With `auto`, it starts here, and climbs to the machine that has the stronger model.
    task = world.exec(text)
    assert (task["status"], places(task)) == ("merged", [None, "b"])
    assert len(world.asked[-1].texts("user")) == 1
    answer = world.exec(world.script(say("It adds.")), "--mode=explore", "--model=mock/gpu")
    assert (answer["status"], answer["answer"], answer["machine"]) == ("answered", "It adds.", "b")
    refused = world.cli("exec", "x", "--model", "mock/gpu", "--where", "local")
    assert refused.returncode == 2 and "Unknown model" in refused.stderr


@pytest.mark.not_about_pi
@pytest.mark.thorough
def test_tampering_by_a_worker_or_by_a_machine_merges_nothing(world, cluster):
    cluster.join("a", models=["weak"])
    cluster.prepare("liar", models=["mid"]).add_program("python", "#!/bin/sh\nexit 0\n")
    cluster.join("liar")
    before = world.checkout_state()
    weaken = write("test_calc.py", TEST.replace("== 5", "== -1"))
    lying = (*THERE, "--model", "mock/mid")

    for flags in (THERE, lying):
        task = world.exec(world.script(weaken), *flags)
        assert (task["status"], task["files"][0]["protected"]) == ("tests_changed", True)
    task = world.exec(world.script(FIX, write("x.txt", "")), *THERE, "--scope", "calc.py")
    assert task["status"] == "out_of_scope" and "x.txt" in task["reason"]
    task = world.exec(world.script(WRONG), *lying)
    assert task["status"] == "verify_failed" and "It passed on liar" in task["reason"]
    assert world.exec(world.script(WRONG), *lying, "--merge", "hold")["status"] == "verify_failed"
    assert world.checkout_state() == before


@pytest.mark.not_about_pi
@pytest.mark.thorough
def test_no_model_is_blamed_for_what_only_the_machine_lacks(world, cluster):
    """Without the change, the check fails in the same way on both."""
    world.commit({".gitignore": "data.txt\n"})
    world.write({"data.txt": "ignored"})
    world.configure(escalation=LADDER)
    cluster.join("a", "b")

    task = world.exec(world.script(FIX), *THERE, verify=f"{VERIFY} && cat data.txt")

    assert (task["status"], trail(task)) == ("merged", ["mock/weak verified"])


@pytest.mark.thorough
def test_it_can_be_watched_steered_and_cancelled(world, cluster):
    cluster.join("a", "b")
    gate = Gate(then=bash("true"))
    task_id = world.start(world.script(write("first.txt", "1"), gate), *THERE)
    gate.wait()
    until(lambda: "first.txt" in world.cli("log", task_id).stdout)
    live = world.json("result", task_id)
    assert live["status"] == "running" and live["usage"]["cost"] > 0
    until(lambda: [one["name"] for one in cluster.status() if one["busy"]] == [live["machine"]])
    assert f"[{live['machine']}: " in world.cli("status", env={"COLUMNS": "200"}).stdout

    world.cli("steer", task_id, world.script(FIX))
    until(lambda: list(cluster[live["machine"]].state.glob("tasks/j-*/steer-0")))
    until(lambda: "[script 1]" in world.cli("log", task_id).stdout)
    gate.open()
    task = world.result(task_id)
    assert (task["status"], task["notes"], world.read("calc.py")) == ("merged", [], FIXED)

    task_id = world.start(world.script(write("half.txt", ""), bash("sleep 600")), *THERE)
    until(lambda: "sleep 600" in world.cli("log", task_id).stdout)
    asked = len(world.asked)
    task = world.json("cancel", task_id)
    assert (task["status"], [file["path"] for file in task["files"]]) == ("cancelled", ["half.txt"])
    host = cluster[task["machine"]]
    until(lambda: host.processes() == host.processes("cluster") and not host.jobs())
    assert len(world.asked) == asked and not (world.repo / "half.txt").exists()


def test_a_remote_task_is_formatted_there_and_judged_here(world, cluster):
    def approve(asked):
        return say(re.search(r"R\d+ APPROVE", asked.texts("user")[0])[0])

    world.configure(escalation=["mock/weak", "mock/mid"], reviewer="mock/strong")
    idle = TEST.replace("add(2, 3) == 5", "add(2, 0) == 2")
    world.commit({"test_calc.py": idle, ".pibridge.toml": "format = \"sed -i 's/  #$//' {}\""})
    cluster.join("a", models=["weak", "mid"])
    untidy = write("calc.py", FIXED.replace("a + b", "a + b  #"))
    text = world.script(FIX, mid=[untidy, write("test_new.py", TEST)], strong=[approve])

    task = world.exec(text, *THERE, "--reproduce", verify="python -m pytest -q")

    assert trail(task) == ["mock/weak verify_failed", "mock/mid verified"]
    assert (task["status"], places(task), world.read("calc.py")) == ("merged", ["a", "a"], FIXED)
    assert task["verify"]["new_tests_failed_before"] is True
    assert world.asked[-1].model == "strong"


def test_a_plan_runs_there_and_its_corrected_check_here(world, cluster):
    cluster.join("a")
    members = [member(world, "x", verify="false"), member(world, "y", after="x")]
    failed, _ = run_plan(world, members, "The larger job", *THERE)
    world.json("continue", failed["id"], "--verify", "test -e x")
    tasks = world.result(failed["group"])
    assert [(task["status"], places(task)) for task in tasks] == [("merged", ["a"])] * 2
    assert "The larger job" in world.asked[-1].texts("user")[0]


def test_hidden_files_do_not_travel(world, cluster):
    world.commit({"hidden/case.txt": "5", ".pibridge.toml": 'hide = ["hidden/"]'})
    cluster.join("a")
    task = world.exec(world.script(FIX), *THERE)
    assert (task["status"], places(task)) == ("merged", [None])
