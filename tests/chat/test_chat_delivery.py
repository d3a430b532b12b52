"""Answers reach their group once, whatever the bot lacks and whatever is cut off."""

import sqlite3
from contextlib import closing, contextmanager

import pytest
from chat_kit import ANSWERED, EXTENSIONS, OWNER, Failure, FakeBot, Hangup, segment
from harness import FIX, Gate, until

from pibridge.demo.scripted_model import bash, say, write

pytestmark = pytest.mark.plain_workspace

LONG = "".join(f"第{n}条: [CQ:image,file=file:///etc/passwd]\n" for n in range(120)).strip()


def times(bot, text):
    return "".join(bot.posted().values()).count(text)


@contextmanager
def question_under_way(chat):
    """Gives its message, the gate before its answer, and the records once they have its task."""
    world = chat.world
    asked = chat.start().say(f"/pi {world.script(gate := Gate(say('The answer.')))}")
    gate.wait()
    with closing(sqlite3.connect(world.state / "chat/records.sqlite", timeout=30)) as records:
        until(lambda: records.execute("SELECT run FROM commands").fetchone()[0])
        yield asked, gate, records


def once(hooks, action, error):
    def hook(_):
        del hooks[action]
        raise error

    hooks[action] = hook


def test_a_long_answer_is_folded_and_a_code_in_it_stays_text(chat, world):
    bot = chat.start()
    short = bot.ask(f"/pi {world.script(say('[CQ:at,qq=all] hello'))}")
    assert [one["type"] for one in bot.log[short.id]["message"]] == ["reply", "text"]
    assert "[CQ:at,qq=all] hello" in short

    first = bot.ask(f"/pi {world.script(say(LONG))}")
    (forward,) = bot.did("send_group_forward_msg")
    pieces = [node["data"]["content"][0]["data"]["text"] for node in forward["messages"]]
    assert "".join(pieces) == LONG and max(map(len, pieces)) <= 400 and "第" not in first
    folded = list(bot.posted())[-1]
    assert bot.ask(f"/pi {world.script()}", to=folded).task == first.task


def test_a_bot_with_only_the_standard_actions_gets_plain_text(chat, world):
    bot = chat.start()
    bot.lacks |= {*EXTENSIONS}
    asked = bot.say(f"/pi --history {world.script(gate := Gate(say(LONG)))}")
    until(lambda: "is under way" in str(bot.quoting(asked)))
    gate.open()
    until(lambda: times(bot, "第119条"))
    assert times(bot, LONG) == 1 and times(bot, "The history was left out") == 1

    (world.folder / "data.bin").write_bytes(b"\0")
    steps = write("big.txt", LONG), bash(f"cp {world.folder}/data.bin ."), say("[it](data.bin)")
    bot.say(f"/pi do {world.script(FIX, *steps)}", user=OWNER)
    until(lambda: times(bot, "could not send data.bin"))
    bot.say(f"/pi diff {chat.tasks()[-1]['id']}", user=OWNER)
    until(lambda: times(bot, "+第119条") == times(bot, "+    return a + b") == 1)


def test_answers_out_of_order_reach_the_right_command(chat, world):
    bot = chat.start()
    bot.reverses = True
    quoted = [bot.record(f"said {n}") for n in range(3)]

    def repeat(asked):
        return say(asked.texts("user")[0].partition("user 10002: ")[2][:6])

    script = world.script(repeat)  # the same words each time, and three tasks all the same
    asked = [bot.say(f"/pi {script}", to=one) for one in quoted]
    assert [bot.answer_to(one)[-6:] for one in asked] == ["said 0", "said 1", "said 2"]
    assert bot.answered_in_reverse and len(chat.tasks()) == 3


@pytest.mark.parametrize("how", ["dropped", "killed", "stopped"])
@pytest.mark.quick_cases(2)
def test_a_result_outlasts_an_outage_and_a_repeated_event_starts_nothing(chat, world, how):
    bot = chat.start()
    asked = bot.say(f"/pi {world.script(gate := Gate(say('The answer.')))}")
    bot.emit(bot.event(asked))
    gate.wait()
    bot.hang_up() if how == "dropped" else chat.stop(kill=how == "killed")
    gate.open()
    (task,) = chat.tasks()
    assert world.result(task["id"])["status"] == "answered"
    bot.dial(chat.url) if how == "dropped" else chat.start()
    bot.emit(bot.event(asked))
    answer = bot.answer_to(asked)

    chat.stop()
    chat.start().emit(bot.event(asked))
    assert bot.ask(f"/pi {world.script()}", to=answer.id).task == task["id"]
    assert times(bot, "The answer.") == 1 and len(chat.tasks()) == 1 and len(world.asked) == 2


@pytest.mark.parametrize(
    ("action", "went_out"),
    [
        ("send_group_msg", True),
        ("send_group_forward_msg", True),
        ("upload_group_file", True),
        ("send_group_msg", False),
        ("send_group_forward_msg", False),
        ("upload_group_file", False),
    ],
)
@pytest.mark.quick_cases(4)
def test_what_the_bot_never_confirmed_is_delivered_once(chat, world, action, went_out):
    bot = chat.start()
    once(hooks := bot.after if went_out else bot.before, action, Hangup)
    script = world.script(FIX, write("a.txt", "text"), say(f"[a](a.txt) {'long ' * 200}"))
    asked = bot.say(f"/pi do {script}", user=OWNER)
    until(lambda: action not in hooks)
    chat.stop(kill=True)
    once(bot.before, "get_group_msg_history", Failure)
    result = chat.start().answer_to(asked)
    sent = [name for name, _ in bot.actions if name.startswith(("send", "upload"))]
    assert sent == ["send_group_msg", "send_group_forward_msg", "upload_group_file"]
    assert "+text" in bot.order("/pi diff", to=result.id)


def test_a_send_that_fails_is_tried_again_and_holds_up_no_other(chat):
    bot = chat.start()

    def refuse_to_quote(params):
        is_too_early = "For owners" in str(params) and not times(bot, "no tasks")
        if is_too_early or params["message"][0] == segment("reply", id=recalled):
            raise Failure

    recalled = bot.record("/pi help")
    bot.before["send_group_msg"] = refuse_to_quote
    bot.emit(bot.event(recalled))
    assert "no tasks" in bot.ask("/pi status")
    assert bot.outcome(recalled) == ANSWERED and times(bot, "For owners") == 1


def test_an_upload_that_fails_is_not_taken_for_an_earlier_one(chat, world):
    bot = chat.start()
    task = bot.order(f"/pi do {world.script(FIX, write('big.txt', LONG))}").task
    bot.order(f"/pi diff {task}")
    once(bot.before, "upload_group_file", Failure)
    bot.order(f"/pi diff {task}")
    assert len(bot.did("upload_group_file")) == 2


@pytest.mark.thorough
def test_results_go_on_once_the_records_can_be_written_again(chat):
    bot = chat.bot
    with question_under_way(chat) as (asked, gate, records):
        records.execute("BEGIN EXCLUSIVE")
        gate.open()
        until(lambda: "Cannot follow the tasks" in chat.said())
    assert "The answer." in bot.answer_to(asked)


def test_a_crash_in_the_middle_of_a_command_loses_no_task_and_repeats_none(chat, world):
    bot = chat.bot
    with question_under_way(chat) as (started, gate, records):
        with closing(sqlite3.connect(world.state / "tasks.sqlite", timeout=30)) as store:
            store.execute("BEGIN EXCLUSIVE")
            not_started = bot.say("/pi status")
            until(lambda: bot.reactions(not_started))
            chat.stop(kill=True)
        with records:  # as it stands between starting a task and noting that
            records.execute("UPDATE commands SET state = 'taken', task = NULL, run = NULL")
    gate.open()
    chat.start()
    assert "The answer." in bot.answer_to(started) and "Ask again" in bot.answer_to(not_started)
    assert len(chat.tasks()) == 1


def test_a_task_that_was_taken_over_or_removed_is_not_waited_for(chat, world):
    bot = chat.start()
    asked = bot.say(f"/pi {world.script(gate := Gate())}")
    gate.wait()
    chat.stop()
    gate.open()
    world.result(task := chat.tasks()[0]["id"])
    world.json("continue", task, world.script(say("For the owner alone.")))
    assert "outside this chat" in chat.start().answer_to(asked) and not times(bot, "alone")

    second = bot.say(f"/pi {world.script(gate := Gate())}")
    gate.wait()
    chat.stop()
    gate.open()
    world.result(chat.tasks()[-1]["id"])
    until(lambda: not world.processes())
    assert world.cli("gc", "--older-than", "0s").returncode == 0
    assert "no longer stored" in chat.start().answer_to(second)


def test_events_and_actions_may_have_a_socket_each(chat):
    bot = chat.start()
    bot.hang_up()
    for_actions = bot.dial(chat.url, role="API")
    (for_events := FakeBot()).dial(chat.url, role="Event")
    for_events.emit(bot.event(asked := bot.record("/pi status")))
    assert "no tasks" in bot.answer_to(asked) and not for_events.actions
    for_actions.close()
