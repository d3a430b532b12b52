"""A group, from its dispatch to its undo."""

import threading
from collections import Counter

import pytest
from group_kit import HAS_FILE, counting, each, ends, reaches, run_group, start_group, template
from harness import FIX, Gate, trail, until

from pibridge.demo.scripted_model import bash, say, write
from pibridge.recovery import cleanup
from pibridge.store.tasks import Store

pytestmark = pytest.mark.plain_workspace

TEN = [f"item{n}" for n in range(10)]
STRAY = [write("stray", "")]


@pytest.mark.real_pi
def test_a_group_merges_what_passes_in_one_batch_and_is_undone_as_a_whole(world):
    world.write({"NOTES.md": "mine\n"})
    before = world.checkout_state()
    echo, runs = counting(world, "echo {}")
    suite, suite_runs = counting(world, "echo suite", "suite-runs")
    flags = "--suite", suite, "--title", "Add {}", "--scope", "{}", "--scope", "stray"
    tasks = run_group(world, "abcde", *flags, verify=f"{echo}; {HAS_FILE}", c=STRAY)

    assert ends(tasks) == dict.fromkeys("abcde", "merged") | {"c": "verify_failed"}
    assert [task["title"] for task in tasks] == [f"Add {item}" for item in "abcde"]
    assert [task["verify"]["command"][-9:] for task in tasks] == [f"test -e {i}" for i in "abcde"]
    assert Counter(runs())["e"] == 2 and len(suite_runs()) == 1
    (group,) = {task["group"] for task in tasks}
    report = world.cli("result", group[:5])
    assert report.returncode == 1 and "5 tasks: 4 merged, 1 verify_failed" in report.stdout
    assert [task["id"] in report.stdout for task in tasks] == [False, False, True, False, False]

    patch = world.cli("diff", group).stdout
    assert "stray" not in patch and f"# {tasks[0]['id']} merged: Add a\n" in patch
    assert world.cli("diff", group, "b").stdout.count("# t-") == 1
    world.git("apply", "--check", "--reverse", input=patch)
    assert ["+e\n" in task["diff"] for task in world.json("diff", group)] == [False] * 4 + [True]
    assert world.cli("undo", group).returncode == 0 and world.checkout_state() == before
    assert world.cli("undo", group).returncode == 0
    assert world.cli("merge", group).returncode == 0
    assert sorted(path.name for path in world.repo.glob("?")) == list("abde")


@pytest.mark.real_workspace
def test_members_that_wait_have_no_process_and_get_the_dispatchers_environment(world):
    world.configure(max_workers=2, max_waiting=2)
    gate, secret = Gate(), {"WHO": "the-dispatchers-own"}
    verify = f'test "${{#WHO}}" = 19 && {HAS_FILE}'
    text = template(world, **{item: [write(item, ""), gate] for item in ("item3", "item4")})
    first, again = (
        world.exec(text, *each(TEN), "--async", verify=verify, env=secret) for _ in "12"
    )
    group = first[0]["group"]
    assert ends(first) == dict.fromkeys(TEN, "queued") and again[0]["group"] == group
    ids = reaches(world, group, item3="running", item4="running")
    until(
        lambda: [bool(world.runner(ids[item])) for item in TEN[2:6]] == [False, True, True, False]
    )
    lone = world.start(world.script(FIX))  # the group counts as one that waits
    assert "2 tasks are waiting" in world.cli("exec", "More").stderr
    stored = (path.read_bytes() for path in world.state.rglob("*") if path.is_file())
    assert not any(secret["WHO"].encode() in content for content in stored)
    gate.open()
    assert {task["status"] for task in world.result(group, lone)} == {"merged"}
    until(lambda: not world.processes())
    assert not world.stored("SELECT * FROM tickets")


def test_members_that_fail_alike_pause_the_rest_until_the_group_is_continued(world):
    world.configure(max_workers=3)
    verify = "echo no {} here, after 0.0$$ s; test -e {}"
    done = world.cli("exec", template(world, others=STRAY), *each(TEN), "--verify", verify)
    group = done.stdout.split()[0]
    assert done.returncode == 1 and done.stdout.startswith(f"{group} paused · ")
    assert "template is probably wrong" in done.stdout and done.stdout.count(" here, after") == 2
    assert list(ends(world.result(group)).values()) == ["verify_failed"] * 5 + ["blocked"] * 5
    assert len({asked.texts("user")[0] for asked in world.asked}) == 5
    assert len(world.cli("status", "--attention").stdout.splitlines()) == 1 + 1 + 5
    assert world.cli("merge", group).returncode == 0  # it applies to none

    mend = template(world)
    assert ends(world.json("continue", group, mend)) == dict.fromkeys(TEN, "merged")
    assert "No member" in world.cli("continue", group, "More").stderr
    assert world.cli("status", "--attention").stdout == "Nothing waits for you.\n"


def test_a_member_that_is_sent_back_climbs_its_ladder_and_holds_up_nobody(world):
    world.configure(escalation=["mock/weak", "mock/mid"])
    gate = Gate(bash("touch a"))

    def second(asked):
        return gate(asked) if asked.model == "mid" else bash("touch a poison")

    group = start_group(world, "abcd", "--suite", "! ls poison", a=[second])
    reaches(world, group, a="running", b="merged", c="merged", d="merged")
    gate.wait()
    assert "$ ! ls poison\npoison" in world.asked[-1].texts("user")[-1]
    gate.open()
    task = world.result(group)[0]
    assert (task["status"], trail(task)) == (
        "merged",
        ["mock/weak verify_failed", "mock/mid verified"],
    )


@pytest.mark.real_workspace
def test_a_wait_ends_early_for_a_new_question_and_not_for_a_failure(world):
    gate = Gate(write("c", ""))
    group = start_group(world, "abc", a=[say("QUESTION: Tabs or spaces?")], b=STRAY, c=[gate])
    asked = world.cli("result", group, "--wait", "100s").stdout.splitlines()
    assert "needs_input" in asked[1] and "Tabs or spaces?" in asked[2]
    ids = reaches(world, group, b="verify_failed")
    world.cli("result", group)
    (line,) = world.cli("result", group, "--wait", "1s").stdout.splitlines()
    assert line.startswith(f"{group} running · 3 tasks: 1 needs_input, 1 verify_failed, 1 running")

    world.json("continue", group, world.script(write("b", "")), "--async")
    gate.open()
    assert ends(world.result(group)) == {"a": "needs_input", "b": "merged", "c": "merged"}
    assert world.json("continue", ids["a"], world.script(write("a", "")))["status"] == "merged"
    assert world.cli("result", group).stdout.splitlines()[1] == "Diff:"


def test_if_the_groups_runner_dies_started_members_go_on_and_the_rest_are_interrupted(world):
    world.configure(max_workers=1)
    gate = Gate(write("b", ""))
    group = start_group(world, "zabc", b=[gate])
    gate.wait()
    world.kill_runner(group)
    reaches(world, group, a="merging", b="running", c="interrupted")
    gate.open()
    assert ends(world.result(group)) == dict.fromkeys("zab", "merged") | {"c": "interrupted"}
    assert ends(world.json("continue", group, "Go on"))["c"] == "merged"


@pytest.mark.parametrize("how", ["cancel", "stopped", "crash"])
@pytest.mark.quick_cases(1)
def test_what_has_passed_outlasts_the_end_of_its_group(world, how):
    world.configure(max_workers=1)
    gate = Gate()
    group = start_group(world, "zabc", b=[gate])
    gate.wait()
    reaches(world, group, z="merged", a="merging")
    assert "still at work" in world.cli("undo", group).stderr
    if how == "crash":
        world.kill_all()
    else:
        if how == "stopped":
            world.runner(group).suspend()
            until(lambda: "cannot go on" in world.cli("result", group).stdout)
        assert world.cli("cancel", group).returncode == 0
    ending = "interrupted" if how == "crash" else "cancelled"
    assert ends(world.result(group)) == {"z": "merged"} | dict.fromkeys("abc", ending)
    until(lambda: not world.processes())
    assert ends(world.json("merge", group))["a"] == "merged"
    discarded = ends(world.json("cancel", group, "--discard"))
    assert discarded == dict.fromkeys("za", "merged") | dict.fromkeys("bc", "discarded")


def test_a_template_that_selects_no_test_pauses_the_group_too(world):
    world.configure(max_workers=2)
    tasks = run_group(world, TEN, verify="echo 1..0 '# SKIP no test of' {}")
    assert list(ends(tasks).values()) == ["unverified"] * 5 + ["blocked"] * 5


def test_a_template_that_only_fails_the_suite_pauses_the_group_too(world):
    world.configure(max_workers=2)
    tasks = run_group(world, TEN, "--suite", "! ls item*")
    assert list(ends(tasks).values()) == ["verify_failed"] * 5 + ["blocked"] * 5


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.quick_cases(1)
def test_members_that_add_to_one_file_take_turns(world, workers):
    world.configure(max_workers=workers)
    together, later = threading.Barrier(workers), Gate()

    def on_one_base(_):
        together.wait(120)
        return say("Done.")

    steps = {
        item: [bash(f"echo {item} >> NOTES.md"), on_one_base if at < workers else later]
        for at, item in enumerate(TEN[:8])
    }
    group = start_group(world, TEN[:8], verify="grep {} NOTES.md", **steps)
    first = ["conflict"] * (workers - 1) + ["merged"]
    until(lambda: sorted([*ends(world.json("result", group)).values()][:workers]) == first)
    later.open()  # for those that had a slot before the clash was known
    statuses = list(ends(world.result(group)).values())
    assert set(statuses[6 if workers > 1 else 0 :]) == {"merged"}
    assert len(world.read("NOTES.md").split()) == 1 + statuses.count("merged")


def test_a_group_that_is_continued_in_mid_run_leaves_no_ticket_in_the_way(world):
    gate = Gate(write("b", ""))
    asks = [say("QUESTION: Which?")]
    group = start_group(world, "abc", "--model", "local-mock/tiny", a=asks, b=[gate])
    gate.wait()
    until(lambda: len(world.stored("SELECT * FROM tickets WHERE pool = 'local'")) == 2)
    reaches(world, group, a="needs_input")
    world.json("continue", group, world.script(write("a", "")), "--async")
    gate.open()
    assert ends(world.result(group)) == dict.fromkeys("abc", "merged")


def test_a_groups_answer_never_goes_to_a_different_question(world):
    steps = {"a": [say("QUESTION: Spaces?")], "b": [say("QUESTION: Drop the table?")]}
    group = start_group(world, "ab", **steps)
    reaches(world, group, a="needs_input", b="needs_input")
    assert "its own id" in world.cli("continue", group, "Yes").stderr


def test_an_undo_is_seen_through_though_a_question_is_unheard(world):
    group = start_group(world, "abc", a=[say("QUESTION: Which?")])
    until(lambda: not world.processes())
    assert world.cli("undo", group).returncode == 0 and not list(world.repo.glob("?"))


def test_one_member_is_cancelled_or_steered_before_it_starts(world):
    world.configure(max_workers=1)
    gate = Gate(write("a", ""))
    group = start_group(world, "abc", a=[gate])
    ids = reaches(world, group, a="running")
    assert world.json("cancel", ids["b"])["status"] == "cancelled"
    world.json("steer", ids["c"], "Be brief")
    assert "names a group" in world.cli("steer", group, "Be brief").stderr
    gate.open()
    assert ends(world.result(group)) == {"a": "merged", "b": "cancelled", "c": "merged"}
    assert "Be brief" in world.asked[-1].texts("user")[0]


def test_the_cost_limit_bounds_the_group_as_a_whole(world):
    world.configure(max_workers=2)
    reply = 0.00014
    tasks = run_group(world, TEN, "--max-cost", f"{5.5 * reply:f}")
    statuses = Counter(ends(tasks).values())
    assert statuses["merged"] in (1, 2) and statuses["over_budget"] == 10 - statuses["merged"]
    assert sum(task["usage"]["cost"] for task in tasks) <= 7.01 * reply
    more = world.json("continue", tasks[0]["group"], "Go on")
    assert statuses["merged"] < Counter(ends(more).values())["merged"] < 10


def test_a_group_runs_after_a_task_and_a_task_after_a_group(world):
    asking = world.exec(world.script(say("QUESTION: Which?")))["id"]
    group = start_group(world, "ab", "--after", asking, verify="grep -q + calc.py && test -e {}")
    last = world.start(world.script(write("z", "")), "--after", group, verify="test -e a -a -e b")
    doomed = start_group(world, "xy", "--after", group, "--after", last, others=STRAY)
    never = start_group(world, "mn", "--after", doomed)
    assert {task["status"] for task in world.result(group, last, doomed, never)} == {"blocked"}
    assert f"It waits for {asking}" in world.cli("result", never).stdout
    world.json("continue", asking, world.script(FIX))
    statuses = [task["status"] for task in world.result(group, last, doomed, never)]
    assert statuses == ["merged"] * 3 + ["verify_failed"] * 2 + ["blocked"] * 2
    assert ends(world.json("continue", never, "Do without")) == {"m": "merged", "n": "merged"}


def test_held_members_merge_as_one_batch_with_a_command_for_each(world):
    tasks = run_group(world, "abc", "--merge", "hold", b=STRAY)
    group = tasks[0]["group"]
    assert [task["item"] for task in world.json("status", "--attention")] == list("abc")
    echo, runs = counting(world, "echo {}")
    assert world.cli("merge", group, "--verify", "test -e '{}'").returncode == 2
    done = world.cli("merge", group, "--verify", f"{echo}; test {{}} != b")
    assert done.returncode == 1 and Counter(runs())["c"] == 1
    assert ends(world.result(group)) == {"a": "merged", "b": "verify_failed", "c": "merged"}

    world.write({"a": "improved\n"})
    refused = world.cli("undo", group)
    assert refused.returncode == 1 and "1 of 2 members" in refused.stderr
    assert world.read("a") == "improved\n" and not (world.repo / "c").exists()


@pytest.mark.real_workspace
def test_a_check_that_tests_nothing_is_found_out_on_the_first_members(world):
    world.configure(max_workers=1)
    tasks = run_group(world, "abcd", verify="true {}")
    assert [task["verify"]["sees_change"] for task in tasks] == [False, False, False, None]
    assert "does not test this change" in world.cli("result", tasks[0]["group"]).stdout


def test_a_group_of_questions_reports_each_answer(world):
    text = template(world, a=[say("It is first.")], b=[say("It is second.")])
    done = world.cli("exec", text, *each("ab"), "--mode", "explore")
    assert done.returncode == 0 and "It is first." in done.stdout and "It is second." in done.stdout


def test_a_group_is_one_task_to_gc_and_comes_back_from_a_lost_store(in_process, monkeypatch):
    world = in_process
    kept = run_group(world, "ab", b=STRAY)[0]["group"]
    done = run_group(world, "cd")[0]["group"]
    world.exec(world.script(FIX))
    until(lambda: not world.processes())
    assert len(world.cli("status").stdout.splitlines()) == 1 + 3 + 1
    assert len(world.cli("status", done).stdout.splitlines()) == 1 + 2
    assert world.json("status", "--since", "1ms") == []
    (world.state / "tasks.sqlite").unlink()
    assert "repair" in world.cli("result", done).stderr
    world.cli("repair")
    assert ends(world.json("result", done)) == {"c": "merged", "d": "merged"}

    for most, dropped in ((2, []), (1, [f"group {done} (2 tasks)"]), (0, ["task t-"])):
        monkeypatch.setattr(cleanup, "KEPT_TASKS", most)
        with Store() as store:
            said = cleanup.drop_tasks(store, cleanup.surplus_tasks(store), dry_run=False)
        assert [text[: len(start)] for text, start in zip(said, dropped, strict=True)] == dropped
    assert {task["group"] for task in world.json("status")} == {kept}
    assert world.stored("SELECT id FROM groups") == [(kept,)]
    assert not (world.state / "tasks" / done).exists()
