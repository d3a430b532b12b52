"""`learn`, and what `stats` makes of the same tasks."""

import pytest
from group_kit import each
from harness import BUGGY, FIX, WRONG, Gate, trail, until

from pibridge.demo.scripted_model import say, write

pytestmark = pytest.mark.plain_workspace

TWO_RUNGS = ["mock/weak", "mock/strong"]
DEAR_START = {"escalation": ["mock/mid", "mock/strong"], "default_model": "mock/mid"}


def run_members(world, items, *flags):
    """Only the strong model does anything. They run one at a time."""

    def its_file(asked):
        return write(asked.texts("user")[0].split("<")[1].split(">")[0], "x")

    text = "<{}> " + world.script(say("No."), strong=[its_file])
    return world.exec(text, *each(items), "--merge=hold", *flags, verify="test -e {}")


def test_a_rung_that_does_not_pay_is_skipped_and_tried_again_later(world):
    world.configure(**DEAR_START, learn=True, max_workers=1)
    tasks = run_members(world, "abcdefghijklmn")
    firsts = [task["attempts"][0]["model"] for task in tasks]
    assert firsts == ["mock/mid"] * 3 + ["mock/strong"] * 10 + ["mock/mid"]
    assert all(task["status"] == "verified" for task in tasks)
    assert "now and then" in tasks[-1]["notes"][0]


def test_outcomes_outlive_their_tasks_and_change_nothing_unless_asked(world):
    world.configure(**DEAR_START)
    run_members(world, "abcdefghij")
    before = world.json("stats")
    assert before["suggested_ladder"] == ["mock/strong"]
    assert trail(world.exec(world.script(FIX), "--merge=hold"))[0] == "mock/mid verified"
    world.json("gc", "--older-than", "0s")
    assert world.json("status") == []
    assert world.json("stats")["wasted"] == before["wasted"] != {"cost": 0, "seconds": 0}
    assert world.json("stats", "--since", "1ms")["models"] == []

    until(lambda: not world.processes())
    world.stored("DROP TABLE inbox")
    assert world.json("repair")["set_aside"]
    assert world.json("stats")["wasted"] == before["wasted"]


@pytest.mark.real_pi
def test_the_report_says_what_was_skipped(world):
    world.configure(**DEAR_START, learn=True)
    with world.with_stand_ins():
        run_members(world, "abcd", "--model=mock/mid")
    world.json("gc", "--older-than", "0s")
    task = world.exec(world.script(WRONG))
    assert trail(task) == ["mock/strong verify_failed"] and task["skipped"] == ["mock/mid"]
    assert "Skipped mock/mid, which does not pay here: it passed 0 of 4" in (
        world.cli("result", task["id"]).stdout
    )


def test_the_user_has_the_last_word_and_another_repository_starts_anew(world):
    world.configure(**DEAR_START, learn=True)
    run_members(world, "abcd", "--model=mock/mid")
    assert trail(world.exec(world.script(FIX), "--merge=hold")) == ["mock/strong verified"]
    for flag in ("--model=mock/mid", "--no-escalate"):
        assert trail(world.exec(world.script(FIX), flag, "--merge=hold")) == ["mock/mid verified"]
    elsewhere = world.folder / "elsewhere"
    world.git("clone", "-q", world.repo, elsewhere)
    assert trail(world.exec(world.script(FIX), cwd=elsewhere)) == ["mock/mid verified"]


def test_failures_of_the_set_up_teach_nothing(world):
    world.configure(**DEAR_START, learn=True)
    world.exec(world.script(FIX), "--model=mock/strong", "--merge=hold")
    broken = world.exec("{} " + world.script(FIX), *each("abcd"), verify="true; no-such-program")
    assert [trail(task) for task in broken] == [["mock/mid setup_failed"]] * 4
    assert trail(world.exec(world.script(FIX))) == ["mock/mid verified"]
    assert world.json("stats")["wasted"]["cost"] == 0


@pytest.mark.thorough
def test_nor_does_a_server_that_falls_silent(world):
    task = world.exec(world.script(WRONG, Gate()), "--timeout=12s")
    assert task["status"] == "timeout" and task["usage"]["cost"] > 0
    assert world.json("stats")["rungs"] == []


def test_stats_say_whether_the_ladder_saves_money(world):
    world.configure(escalation=TWO_RUNGS)
    world.set_constant("pibridge.analytics.reports.ENOUGH_TASKS", 1)
    world.set_constant("pibridge.runner.learning.LEAST_TRIED", 1)
    world.exec(world.script(FIX))
    stats, reply = world.json("stats"), 140e-6
    assert stats["top_alone"]["cost"] == pytest.approx(2 * reply * 20)
    assert stats["top_alone"]["from_attempts"] == 0 and stats["suggested_ladder"] is None
    assert "same tokens at its price" in world.cli("stats").stdout

    world.write({"calc.py": BUGGY})
    world.exec(world.script(say("No."), strong=[FIX]))
    stats, shown = world.json("stats"), world.cli("stats").stdout
    assert [(row["passed"], row["tried"]) for row in stats["rungs"]] == [(1, 2), (1, 1)]
    assert stats["wasted"]["cost"] == pytest.approx(reply)
    assert stats["cost_per_merged_task"] == pytest.approx((3 + 2 * 20) * reply / 2)
    assert "Estimate for mock/strong alone" in shown and "delegating saves money" in shown

    world.write({"calc.py": BUGGY})
    world.exec(world.script(WRONG), "--model=mock/free")
    stats, shown = world.json("stats"), world.cli("stats").stdout
    assert stats["cost_per_merged_task"] is None is stats["wasted"]["cost"]
    assert stats["rungs"][-1]["cost"] is None and stats["rungs"][-1]["seconds"] > 0
    assert "By time" in shown and "saves money" not in shown
