"""Where a task runs, and whether its project can be set up there."""

import json
import re
import threading

import pytest
from cluster_kit import THERE
from harness import FIX, VERIFY, Gate, until

from pibridge.cluster.client import machine_selection
from pibridge.demo.scripted_model import bash, write
from pibridge.model.request import Check
from pibridge.model.results import CheckResult

HOLD = ("--merge", "hold")


def test_dask_is_not_imported_without_the_setting_or_with_a_free_slot(world):
    (world.folder / "traps").mkdir()
    for name in ("dask", "distributed", "cryptography"):
        (world.folder / "traps" / f"{name}.py").write_text(f"open('{world.folder}/imported', 'w')")
    env = {"PYTHONPATH": str(world.folder / "traps")}

    assert world.exec(world.script(FIX), *HOLD, env=env)["machine"] is None
    refused = world.cli("exec", "x", *THERE, env=env)
    assert refused.returncode == 2 and "Set `cluster`" in refused.stderr
    world.configure(cluster="~/cluster.join")
    assert world.exec(world.script(FIX), env=env)["status"] == "merged"
    assert not (world.folder / "imported").exists()


@pytest.mark.not_about_pi
@pytest.mark.thorough
def test_auto_fills_the_slots_here_first_and_does_without_a_cluster_that_is_away(world, cluster):
    world.configure(max_workers=1)
    cluster.join("a", "b")
    gates = [Gate(then=FIX) for _ in range(3)]
    ids = []
    for gate in gates:
        ids.append(world.start(world.script(gate), *HOLD))
        gate.wait()
    machines = [task["machine"] for task in world.json("result", *ids)]
    assert machines[0] is None and sorted(machines[1:]) == ["a", "b"]
    fourth = world.start(world.script(FIX), *HOLD)
    gates[2].open()
    assert world.result(fourth)["machine"] == machines[2]
    gates[1].open()
    world.result(ids[1])

    cluster.scheduler.kill()
    stays = world.start(world.script(FIX), *HOLD)
    waits = world.start(world.script(FIX), *HOLD, *THERE)
    until(lambda: "does not answer" in str(world.json("result", stays)["notes"]))
    until(lambda: "does not answer" in world.json("result", waits)["activity"])
    assert "waiting for a machine with mock/weak" in world.json("result", waits)["activity"]
    gates[0].open()
    assert (world.result(stays)["machine"], world.status(waits)) == (None, "queued")
    cluster.scheduler.start()
    task = world.result(waits)
    assert task["status"] == "verified" and task["machine"] in ("a", "b")

    refused = world.cli("exec", "x", *THERE, "--model", "local-mock/tiny")
    assert refused.returncode == 2 and "No machine of the cluster has" in refused.stderr


@pytest.mark.not_about_pi
@pytest.mark.thorough
def test_a_group_spreads_over_the_machines_and_is_verified_here_in_batches(world, cluster):
    world.configure(max_workers=1)
    cluster.join("a", "b")
    all_three = threading.Barrier(3)

    def step(asked):
        item = re.search(r"item (\w)", asked.texts("user")[0])[1]
        if item in "abc":
            all_three.wait(90)
        return write(f"{item}.txt", item)

    each = [word for item in "abcdef" for word in ("--each", item)]
    tasks = world.exec(world.script(step) + " item {}", *each, verify="ls *.txt")

    assert {task["status"] for task in tasks} == {"merged"} and len(world.asked) == 12
    assert {task["machine"] for task in tasks} == {None, "a", "b"}
    in_queue = [world.cli("log", t["id"]).stdout.count("in the merge queue") for t in tasks]
    assert 1 <= sum(in_queue) <= 2


@pytest.mark.not_about_pi
@pytest.mark.thorough
def test_setup_comes_from_the_lock_file_and_a_lack_costs_no_model_call(world, cluster):
    manifest = {"name": "shop", "dependencies": {"helper": "file:helper"}}
    world.commit({"package.json": json.dumps(manifest), ".gitignore": "node_modules\n*.db\n"})
    world.write({"helper/package.json": '{"name": "helper"}', "helper/index.js": "", "a.db": ""})
    offline = {"npm_config_offline": "true", "npm_config_update_notifier": "false"}
    world.must("npm", "install", "--no-audit", env=offline)
    cluster.prepare("bare", **offline).add_program("npm", "#!/bin/sh\necho broken; exit 1\n")
    cluster.join("bare")
    needs_helper = f"node -e 'require(\"helper\")' && {VERIFY}"

    task = world.exec(world.script(FIX), *THERE, verify=needs_helper)
    assert (task["status"], task["attempts"], world.asked) == ("setup_failed", [], [])
    assert "cannot be set up on bare" in task["reason"] and "npm ci" in task["reason"]

    cluster.join("a", **offline)
    task = world.exec(world.script(FIX), *THERE, *HOLD, verify=needs_helper)
    assert (task["status"], task["machine"]) == ("verified", "a")
    assert [file["path"] for file in task["files"]] == ["calc.py"]

    asked, needs_data = len(world.asked), f"test -f a.db && {VERIFY}"
    cluster["bare"].kill()
    task = world.exec(world.script(FIX), *THERE, verify=needs_data)
    assert (task["status"], len(world.asked)) == ("setup_failed", asked)
    assert "`cluster_setup`" in task["reason"]

    world.configure(max_workers=1)
    gate = Gate()
    world.start(world.script(gate), verify=None)
    gate.wait()
    task_id = world.start(world.script(FIX), *HOLD, verify=needs_data)
    until(lambda: "cannot be set up on a" in str(world.json("result", task_id)["notes"]))
    gate.open()
    assert (world.result(task_id)["status"], world.result(task_id)["machine"]) == ("verified", None)

    world.write({".pibridge.toml": 'cluster_setup = "touch a.db"'})
    task = world.exec(world.script(FIX), *THERE, verify=needs_data)
    assert (task["status"], task["machine"]) == ("merged", "a")


@pytest.mark.not_about_pi
@pytest.mark.thorough
def test_a_member_that_has_waited_does_not_start_over_the_cost_limit(world, cluster):
    cluster.join("a")
    text = world.script(*[bash("true")] * 3, FIX) + " {}"
    tasks = world.exec(text, "--each=a", "--each=b", "--max-cost=0.0001", *THERE)
    assert [task["status"] for task in tasks] == ["over_budget"] * 2
    assert sorted(len(task["attempts"]) for task in tasks) == [0, 1]
    until(lambda: not cluster["a"].jobs())


@pytest.mark.parametrize("kind", ["Submodules", "Git LFS", "Ignored files"])
def test_what_does_not_travel_keeps_the_task_here(world, cluster, kind):
    if kind == "Submodules":
        world.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", world.repo, "inner")
    elif kind == "Ignored files":
        world.write({".gitignore": "*.bin\n"})
    else:
        world.require("git-lfs")
        world.git("lfs", "install", "--local")
        world.git("lfs", "track", "*.bin")
    world.commit({"big.bin": "content"})

    task = world.exec(world.script(FIX), *THERE, "--file", "big.bin")

    assert (task["status"], task["machine"]) == ("merged", None)
    assert "kept local" in task["notes"][0] and kind in task["notes"][0]


@pytest.mark.parametrize(
    ("there", "here", "is_alike"),
    [
        ("File /srv/py3.12/x.py\nAssertionError", "File /opt/py3.11/x.py\nAssertionError", True),
        ("not ok 1\nNode.js v22.1.0", "not ok 1\nNode.js v24.3.1", True),
        ("E ModuleNotFoundError\n1 failed in 0.2s", "E AssertionError\n1 failed in 0.3s", False),
        ("", "expected 5", False),
        ("set up .env first", "expected 5", False),
    ],
)
def test_failures_are_compared_by_their_kind(there, here, is_alike):
    failures = (CheckResult(Check("test"), 1, output) for output in (there, here))
    assert (machine_selection.difference(*failures) is None) == is_alike


@pytest.mark.parametrize(
    ("there", "here", "gets_further"),
    [
        ("expected 5", "sh: nvcc: not found", True),
        ("AssertionError", "RuntimeError: no CUDA device", True),
        ("FileNotFoundError: data.txt", "sh: nvcc: not found", False),
        ("set up .env first", "expected 5", False),
    ],
)
def test_a_machine_may_have_what_the_user_lacks(there, here, gets_further):
    failures = (CheckResult(Check("test"), 1, output) for output in (there, here))
    assert machine_selection.gets_further(*failures) == gets_further
