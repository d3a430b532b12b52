"""`pibridge trial`: choosing commits, measuring models on them, and paying only once."""

import signal
import tomllib

import pytest
from harness import Gate, until, unused_address
from terminal import Terminal
from trial_kit import add_history, attempts, flags, scores, with_abilities

from pibridge.demo.scripted_model import bash, provider, say, write, write_agent_dir

pytestmark = pytest.mark.plain_workspace

ALWAYS, NEVER = (lambda number: True), (lambda number: False)


@pytest.mark.real_workspace
def test_models_are_ranked_and_nothing_is_merged(world):
    commits = add_history(world, 3)
    with_abilities(world, weak=NEVER, mid=lambda number: number != 1, strong=ALWAYS)
    world.write({"part0.py": "the user's own edit\n"})
    before, command = world.checkout_state(), [*flags("weak", "mid", "strong"), "--max-cost=1"]
    trial = world.json(*command)
    assert trial["commits"] == commits and trial["too_few"]
    assert scores(trial) == [("mock/strong", 3, 3), ("mock/mid", 2, 3), ("mock/weak", 0, 3)]
    assert trial["models"][0]["cost"] == pytest.approx(3 * 2 * 140e-6 * 20)
    assert trial["ladder"] == ["mock/mid", "mock/strong"]
    assert "It has a value." in world.asked[0].texts("user")[0]
    assert len(attempts(world)) == 9

    done = world.cli(*command)
    assert done.returncode == 0 and len(attempts(world)) == 9
    for words in ("2 of 3", "21% to 94%", "Too few commits", "has no parent", "other clones"):
        assert words in done.stdout
    assert 'escalation = ["mock/mid", "mock/strong"]' in done.stdout
    assert not world.config.exists()

    passed = next(task for task in world.json("status") if task["status"] == "verified")
    for refused in (["merge"], ["commit", "--branch=b"], ["retry"]):
        for name in (passed["id"], passed["group"]):
            assert "part of a trial" in world.cli(*refused, name).stderr
    assert world.json("status", "--attention") == [] == world.json("stats")["models"]
    assert world.checkout_state() == before

    world.json("gc", "--older-than", "0s")
    assert world.json("status") == [] and world.json(*command)["models"] == trial["models"]
    assert len(attempts(world)) == 9


def test_it_says_why_commits_are_not_usable_and_spends_nothing_unasked(world):
    (usable,) = add_history(world, 1)
    changes = {
        "changes no test": {"other.py": "x = 1\n"},
        "changes no source": {"test_more.py": "pass\n", "NOTES.md": "more\n"},
        "passes its check without its change": {"other.py": "x = 2\n", "test_old.py": "pass\n"},
        "fails its own check": {"other.py": "x = 3\n", "test_bad.py": "raise OSError('no db')\n"},
        "changes over 20 files or 1,000 lines": {"big.py": "x\n" * 1001, "test_big.py": "1/0\n"},
    }
    reasons = {}
    for reason, files in changes.items():
        world.commit(files)
        reasons[world.git("rev-parse", "HEAD")] = reason
    trial = world.json(*flags("weak", "free"), "--dry-run")
    assert trial["commits"] == [usable] and trial["ladder"] == []
    assert reasons.items() <= {one["commit"]: one["reason"] for one in trial["unusable"]}.items()
    assert trial["estimate"] == {"mock/weak": pytest.approx(0.12), "mock/free": None}

    done = world.cli(*flags("weak", "free"), input="y\n")
    assert done.returncode == 2 and "Give --max-cost" in done.stderr
    assert "OSError: no db" in done.stderr and "mock/free: unknown" in done.stderr
    done = world.cli(*flags("weak", verify="true"), "--max-cost=1")
    assert done.returncode == 1 and "No commit is usable" in done.stdout
    assert world.asked == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["trial", "--model=mock/weak"], "needs a command"),
        (flags(), "Name 1 to 12 models"),
        (flags("weak", "nobody"), "Unknown model"),
        ([*flags("weak"), "--commits=0"], "Give 1 to 100"),
        ([*flags("weak"), "--max-cost=0"], "more than 0"),
        (flags("weak", verify="sh -c 'python {}'"), "Let it stand bare"),
    ],
)
def test_a_bad_request_is_refused(world, arguments, words):
    done = world.cli(*arguments)
    assert done.returncode == 2 and words in done.stderr


def test_the_cost_limit_stops_it_and_a_higher_one_goes_on(world):
    add_history(world, 3)
    world.configure(max_workers=1)
    with_abilities(world, strong=ALWAYS)
    first = world.json(*flags("strong"), "--max-cost=0.007")
    assert scores(first) == [("mock/strong", 1, 1)] and first["attempts_left"] == 2
    asked = len(world.asked)
    done = world.cli(*flags("strong"), "--max-cost=0.007")
    assert done.returncode == 1 and "Unfinished" in done.stdout and len(world.asked) == asked
    assert scores(world.json(*flags("strong"), "--max-cost=1")) == [("mock/strong", 3, 3)]
    assert attempts(world).count(("strong", 2)) == 1


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.quick_cases(1)
def test_an_interrupted_trial_goes_on_and_pays_nothing_twice(world, ending):
    commits = add_history(world, 3)
    world.configure(max_workers=1)
    gate = Gate(write("part1.py", "VALUE = 1\n"))
    with_abilities(world, weak=lambda number: gate if number == 1 else True)
    command = [*flags("weak"), "--commits=3", "--max-cost=1"]
    first = Terminal(world, *command, env={"TERM": "dumb"})
    gate.wait()
    first.process.send_signal(ending)
    first.finish()
    gate.open()
    if ending == signal.SIGINT:
        until(lambda: all(task["activity"] is None for task in world.json("status")))
        assert attempts(world) == [("weak", 1), ("weak", 2)]
    world.commit({"new.py": "", "test_new.py": "import new\n"})
    trial = world.json(*command)
    assert trial["commits"] == commits and scores(trial) == [("mock/weak", 3, 3)]
    assert attempts(world) == [("weak", 0), ("weak", 1), ("weak", 2)]


def test_failing_alike_pauses_nothing_and_bending_the_test_is_a_failure(world):
    add_history(world, 4)
    world.configure(max_workers=2, escalation=["mock/weak", "mock/mid"], rework=2)
    tricks = {0: bash("echo pass > test_part0.py"), 1: say("QUESTION: which value?")}
    with_abilities(world, weak=lambda number: say("No."), mid=lambda n: tricks.get(n, say("No.")))
    trial = world.json(*flags(), "--max-cost=1")
    assert scores(trial) == [("mock/weak", 0, 4), ("mock/mid", 0, 4)] and trial["ladder"] == []
    assert len(attempts(world)) == 8


@pytest.mark.thorough
def test_a_model_that_cannot_be_reached_is_not_blamed(world):
    add_history(world, 1)
    write_agent_dir(world.agent, world.providers | {"off": provider(unused_address(), {"m": 1})})
    with_abilities(world, weak=ALWAYS)
    done = world.cli(*flags("weak"), "off/m", "--max-cost=1")
    assert done.returncode == 1 and "Not counted against off/m: 1 attempt" in done.stdout
    assert "without off/m" in done.stdout and "escalation" not in done.stdout


@pytest.mark.real_workspace
def test_a_check_that_has_stopped_working_is_not_held_against_the_model(world):
    add_history(world, 1)
    (service := world.folder / "service").touch()

    def as_it_goes_down(asked):
        service.unlink()
        return write("part0.py", "VALUE = 0\n")

    with_abilities(world, weak=lambda number: as_it_goes_down)
    command = [*flags("weak", verify=f"test -e {service} && python {{}}"), "--max-cost=1"]
    assert "The commit itself no longer passes" in world.cli(*command).stdout
    service.touch()
    with_abilities(world, weak=ALWAYS)
    assert scores(world.json(*command)) == [("mock/weak", 1, 1)]


def test_in_a_terminal_it_asks_before_it_spends_and_before_it_writes(world):
    add_history(world, 1)
    world.configure()
    world.config.write_bytes(b'\xef\xbb\xbf# mine\r\nescalation = ["mock/mid"]\r\n[models]\r\n')
    with_abilities(world, weak=ALWAYS, strong=ALWAYS)
    terminal = Terminal(world, *flags("weak", "strong"))
    terminal.answer("and stop at")
    assert world.asked == []
    terminal.answer("and stop at", "y\n")
    terminal.answer("Write that to", "y\n")
    assert terminal.finish() == 0
    text = world.config.read_bytes().decode("utf-8-sig")
    ladder = {"default_model": "mock/weak", "escalation": ["mock/weak", "mock/strong"]}
    assert text.startswith("# mine\r\n") and tomllib.loads(text) == ladder | {"models": {}}
