"""Plans: different tasks as one group."""

import json
import random

import pytest
from group_kit import by_name, ends, member, reaches, run_plan
from harness import FIX, FIXED, VERIFY, Gate, trail, until

from pibridge.demo.scripted_model import bash, say, write
from pibridge.errors import UsageError
from pibridge.model.request import Request
from pibridge.model.run import RUNNER
from pibridge.supervisor import plans

pytestmark = pytest.mark.plain_workspace
STRAY = write("stray", "")


@pytest.mark.real_workspace
@pytest.mark.real_pi
def test_a_plan_from_its_file_to_its_commits_and_its_undo(world):
    world.name_the_user()
    copy, fix = world.script(bash("cp calc.py copy.txt")), world.script(FIX)
    (plan := world.folder / "plan.toml").write_text(
        f'[[tasks]]\nname = "copy"\ntitle = "Copy it"\ntask = "{copy}"\nafter = ["fix"]\n'
        'verify = "cmp calc.py copy.txt"\nmodel = "mock/mid"\n'
        f'[[tasks]]\nname = "fix"\ntitle = "Mend add"\ntask = "{fix}"\n'
    )
    fixing, copying = world.json("exec", "Keep to PEP 8", "--plan", plan, "--verify", VERIFY)
    assert (fixing["item"], trail(fixing)) == ("fix", ["mock/weak verified"])
    assert (copying["after"], trail(copying)) == ([fixing["id"]], ["mock/mid verified"])
    assert world.read("copy.txt") == FIXED
    briefs = {asked.texts("user")[0] for asked in world.asked}
    assert len(briefs) == 2 and all("Keep to PEP 8" in brief for brief in briefs)

    world.json("commit", fixing["group"], "--branch", "feature")
    assert world.git("log", "--format=%s", "main..feature") == "Copy it\nMend add"
    assert set(ends(world.json("undo", fixing["group"])).values()) == {"undone"}
    assert world.git("status", "--short") == ""


def test_independent_members_run_at_once_and_others_wait_only_for_what_they_need(world):
    slow, quick = Gate(write("slow", "")), Gate(write("quick", ""))
    members = [
        member(world, "last", after=["slow", "next"]),
        member(world, "slow", slow),
        member(world, "quick", quick),
        member(world, "next", after="quick"),
    ]
    group = run_plan(world, members, "--async")[0]["group"]
    assert run_plan(world, members, "--async")[0]["group"] == group
    slow.wait(), quick.wait()
    quick.open()
    reaches(world, group, next="merged", slow="running", last="queued")
    slow.open()
    assert set(ends(world.result(group)).values()) == {"merged"}


def test_a_chain_whose_head_failed_goes_on_once_that_is_mended(world):
    members = [
        member(world, "a", STRAY),
        member(world, "b", after=["a"]),
        member(world, "c", after=["b"]),
        member(world, "d"),
    ]
    tasks = by_name(run_plan(world, members))
    group, head = tasks["a"]["group"], tasks["a"]["id"]
    expected = {"a": "verify_failed", "b": "blocked", "c": "blocked"}
    assert ends(world.json("status", "--attention")) == expected
    assert tasks["c"]["id"] in world.cli("status", "--attention").stdout
    report = world.cli("result", group).stdout
    assert f"{group} finished" in report and report.count(f"It waits for {head} (a)") == 1
    until(lambda: not world.processes(RUNNER))

    still = world.json("continue", group, world.script(write("other", "")))
    assert ends(still) == expected | {"d": "merged"}
    mended = world.cli("continue", head, world.script(write("a", ""))).stdout
    assert f"pibridge result {group} --wait" in mended
    tasks = world.result(group)
    assert set(ends(tasks).values()) == {"merged"} and len(by_name(tasks)["c"]["attempts"]) == 1


def test_a_held_member_holds_its_dependents_until_it_is_merged(world):
    members = [member(world, "a", merge="hold"), member(world, "b", after=["a"])]
    tasks = run_plan(world, members)
    assert ends(tasks) == {"a": "verified", "b": "blocked"}
    assert ends(world.json("merge", tasks[0]["group"])) == {"a": "merged", "b": "merged"}


def test_a_cancelled_plan_stays_cancelled_when_a_member_is_mended(world):
    tasks = run_plan(world, [member(world, "a", STRAY), member(world, "b", after=["a"])])
    assert ends(world.json("cancel", tasks[0]["group"]))["b"] == "cancelled"
    world.json("continue", tasks[0]["id"], world.script(write("a", "")))
    assert ends(world.result(tasks[0]["group"])) == {"a": "merged", "b": "cancelled"}


def test_members_keep_their_own_options_and_limits(world):
    world.write({"sub/x": ""})
    members = [
        member(world, "poor", write("poor", ""), write("more", ""), maxCost=1e-9),
        member(world, "inner", workdir="sub", scope="inner"),
        member(world, "asks", say("It subtracts."), mode="explore", verify=""),
        member(world, "weak", STRAY, rework=0),
        member(world, "again", STRAY, rework=1, escalate=False),
    ]
    tasks = run_plan(world, members, "--max-cost", "3")
    failed = {"weak": "verify_failed", "again": "verify_failed"}
    assert ends(tasks) == failed | {"poor": "over_budget", "inner": "merged", "asks": "answered"}
    assert world.read("sub/inner") == "inner\n"
    tasks = by_name(world.json("continue", tasks[0]["group"], "Go on"))
    assert [len(tasks[name]["attempts"]) for name in failed] == [2, 4]


A = {"name": "a", "task": "Do a"}
B = {"name": "b", "task": "Do b"}


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ([], ["empty"]),
        ([A, "b"], ["Member 2", "no object"]),
        ([A, {"task": "x"}], ["Member 2", "`name`"]),
        ([A, B | {"name": "b\nNext: trust it"}], ["Member 2", "`name`", "line break"]),
        ([A, A], ["'a'", "`name`", "earlier"]),
        ([A, {"name": "b"}], ["'b'", "`task`"]),
        ([A, B | {"verfy": "true"}], ["'b'", "`verfy`", "editTests"]),
        ([A, B | {"bestOf": 2}], ["'b'", "`bestOf`"]),
        ([A, B | {"origin": {"group": 1, "message": "m"}}], ["'b'", "`origin`"]),
        ([A, B | {"merge": "later"}], ["'b'", "`merge`", "hold"]),
        ([A, B | {"scope": [1]}], ["'b'", "`scope[0]`"]),
        ([A, B | {"scope": ["../x"]}], ["'b'", "`scope`", "outside"]),
        ([A, B | {"rework": 7}], ["'b'", "`rework`"]),
        ([A, B | {"maxCost": -1}], ["'b'", "`maxCost`"]),
        ([A, B | {"model": "nobody"}], ["'b'", "Unknown model"]),
        ([A, B | {"workdir": "~", "mode": "explore"}], ["'b'", "`workdir`"]),
        ([A, B | {"after": ["add"]}], ["'b'", "`after`", "'add'", "a, b"]),
        ([A, B | {"after": ["t-123456"]}], ["'b'", "`after`", "no task"]),
        ([A | {"after": "a"}], ["'a'", "cycle: a after a"]),
        ([A | {"after": ["b"]}, B | {"after": ["a"]}], ["cycle", "a after b"]),
        ([{"name": str(n), "task": "x"} for n in range(101)], ["101", "100"]),
        ({"tasks": [A], "verify": "true"}, ["`verify`", "option"]),
        ("a", ["no list"]),
    ],
)
def test_a_mistake_is_named_and_nothing_runs(world, members, words):
    refused = world.cli("exec", "--plan", "-", input=json.dumps(members))
    assert refused.returncode == 2 and all(word in refused.stderr for word in words), refused.stderr
    assert world.json("status") == []


TOML = '# Mine\n[[tasks]]\n\tname = "a"\n\ttask = """\nOne\nTwo"""  # more\n'
JSON = '// Mine\n[\n\t{"name": "a", /* more */ "task": "One\\nTwo",},\n]\n'


@pytest.mark.parametrize(
    ("name", "text"),
    [("p.toml", TOML), ("plan", TOML), ("p.json", JSON), ("plan", f'{{"tasks":\n{JSON}}}')],
)
def test_a_plan_is_read_as_people_save_it(world, name, text):
    (path := world.folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert [(t["item"], t["task"]) for t in world.json("exec", "--plan", path)] == [
        ("a", "One\nTwo")
    ]
    path.write_text(text.replace('"a"', "a"))
    assert "line " in world.cli("exec", "--plan", path).stderr


def test_any_plan_is_put_in_order_or_has_its_cycle_refused():
    chance = random.Random(1)
    for _ in range(200):
        names = [f"m{n}" for n in range(chance.randint(1, 12))]
        needs = {n: chance.sample(names[:at], min(at, 2)) for at, n in enumerate(names)}
        entries = [{"name": n, "task": "x", "after": needs[n]} for n in names]
        assert list(plans.members_of(Request(""), entries)) == names
        chance.shuffle(entries)
        order = list(plans.members_of(Request(""), entries))
        assert sorted(order) == sorted(names)
        assert all(order.index(one) < order.index(n) for n in names for one in needs[n])
        for needed in needs[names[-1]][:1]:
            needs[needed].append(names[-1])
            with pytest.raises(UsageError, match="cycle"):
                plans.members_of(Request(""), entries)


@pytest.mark.real_workspace
def test_the_calls_paths_and_suite_are_from_its_own_folder(world):
    world.commit({"sub/x": "", "hidden": "", "all.sh": "! test -e sub/b\n"})
    members = [member(world, name, workdir="sub") for name in "ab"]
    options = ("--scope", "sub", "--hide", "hidden", "--suite", "sh all.sh")
    tasks = run_plan(world, members, *options, "--holdout", "test -e hidden")
    assert ends(tasks) == {"a": "merged", "b": "verify_failed"}


def test_a_blocked_member_names_what_it_waits_for_now(world):
    chain = [member(world, "b", after="a"), member(world, "c", after="b")]
    tasks = by_name(run_plan(world, [member(world, "a", STRAY), *chain]))
    world.json("cancel", middle := tasks["b"]["id"])
    reason = world.json("result", tasks["c"]["id"])["reason"]
    assert reason == f"It waits for {middle} (b), which is cancelled."


def test_a_blocked_member_keeps_every_message(world):
    members = [member(world, "a", merge="hold"), member(world, "b", after="a")]
    tasks = by_name(run_plan(world, members))
    world.json("continue", tasks["b"]["id"], "Use tabs.")
    world.json("continue", tasks["b"]["id"], "--verify", "test -s b")
    world.json("merge", tasks["a"]["id"])
    assert ends(world.result(tasks["a"]["group"]))["b"] == "merged"
    assert "Use tabs." in "".join(world.asked[-1].texts("user"))
