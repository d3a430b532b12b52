"""Each command of the chat, and who may give it."""

import json

import pytest
from chat_kit import (
    ANSWERED,
    BOT,
    GROUP,
    MEMBER,
    OTHER_GROUP,
    OWNER,
    RECEIVED,
    TOKEN,
    decoded,
    png,
    segment,
)
from harness import BUGGY, FIX, FIXED, WRONG, Gate, until

from pibridge.demo.scripted_model import bash, call, say, write

pytestmark = pytest.mark.plain_workspace


@pytest.mark.parametrize("as_strings", [pytest.param(False, marks=pytest.mark.real_pi), True])
def test_anyone_asks_and_goes_on_by_replying(chat, world, as_strings):
    bot, before = chat.start(), world.checkout_state()
    bot.as_strings = as_strings
    script = world.script(call("read", {"path": "calc.py"}), say("它做的是减法 [a, b] & more"))
    asked = bot.say(segment("at", qq=BOT), f" /pi\u3000add 做什么 [x, y] &amp; {script}")
    answer = bot.answer_to(asked)
    assert asked < 0 and bot.reactions(asked) == [RECEIVED, ANSWERED]
    assert answer.startswith(f"{answer.task} answered") and "它做的是减法 [a, b] & more" in answer
    assert "add 做什么 [x, y] &amp;" in world.asked[0].texts("user")[0]
    assert world.tool_results() == [BUGGY] and "bash" not in world.asked[0].tools

    more = bot.ask(f"/pi {world.script(say('Since the start.'))}", to=answer.id, user=10003)
    assert more.task == answer.task and "Since the start." in more
    assert "它做的是减法 [a, b] & more" in world.asked[-1].texts("assistant")
    assert len(chat.tasks()) == 1 and world.checkout_state() == before


def test_an_owner_has_a_change_made_reads_it_merges_it_and_undoes_it(chat, world):
    bot = chat.start()
    failed = bot.order(f"/pi do 修复加法 {world.script(WRONG)}")
    assert (
        failed.failed
        and "verify_failed" in failed
        and "AssertionError" in "".join(bot.posted().values())
    )
    assert "Verify: `python" in failed and "Files (1): calc.py" in failed
    refused = bot.order(f"/pi merge {failed.task}")
    assert refused.failed and refused.startswith("Not merged") and world.read("calc.py") == BUGGY

    held = bot.order(f"/pi do {world.script(write('calc.py', FIXED))}", to=failed.id)
    task = held.task
    assert f"{task} verified" in held and f"`/pi merge {task}`" in held and task == failed.task
    assert not held.failed and world.read("calc.py") == BUGGY
    assert "-    return a - b\n+    return a + b" in bot.order(f"/pi diff {task[:5]}")
    assert f"{task} verified: 修复加法" in bot.ask("/pi status")

    for refused in (f"merge {task}", f"undo {task}", f"diff {task}", f"cancel {task}", "do it"):
        answer = bot.ask(f"/pi {refused}")
        assert answer.failed and "Only owners" in answer
    assert "Only owners" in bot.ask("/pi and delete the tests", to=held.id)
    assert "nothing else" in bot.order(f"/pi merge {task} --verify true")
    assert world.read("calc.py") == BUGGY and len(chat.tasks()) == 1

    assert "has changed since" in bot.order("/pi merge", to=failed.id)
    merged = bot.order("/pi merge", to=held.id)
    assert f"{task} merged" in merged and world.read("calc.py") == FIXED
    again = bot.order(f"/pi {world.script(write('more.txt', 'more'))}", to=merged.id)
    assert "verified" in again and not (world.repo / "more.txt").exists()
    world.write({"calc.py": "mine"})
    assert bot.order(f"/pi undo {task}").startswith(f"{task}: Not undone.")
    world.write({"calc.py": FIXED})
    assert f"{task} undone" in bot.order(f"/pi undo {task}") and world.read("calc.py") == BUGGY
    assert bot.order(f"/pi undo {task}").failed


@pytest.mark.real_pi
def test_a_reply_steers_a_running_task_and_an_owner_cancels_one(chat, world):
    bot = chat.start()
    first = bot.say(f"/pi do {world.script(bash(world.pause_worker('tool')))}", user=OWNER)
    world.paused("tool")
    assert "Only owners" in bot.ask("/pi do nothing else", to=first)
    assert "Only owners" in bot.ask(f"/pi {world.script(WRONG)}", to=first)
    assert "will read that" in bot.order(f"/pi {world.script(FIX)}", to=first)
    assert "Wait for it to end" in bot.order("/pi merge", to=first)
    world.resume("tool")
    result = bot.answer_to(first)
    assert "verified" in result

    second = bot.say(f"/pi {world.script(gate := Gate())}", to=result.id, user=OWNER)
    gate.wait()
    assert "will read that" in bot.order("/pi and more", to=result.id)
    assert f"{result.task} running" in bot.ask("/pi status")
    assert bot.order(f"/pi cancel {result.task}") == f"{result.task} is cancelled."
    assert "cancelled" in bot.answer_to(second)
    assert "ended already" in bot.order(f"/pi cancel {result.task}")


@pytest.mark.real_pi
def test_a_question_that_another_person_steers_has_both_answers(chat, world):
    bot, long = chat.start(), "word " * 1000
    asked = bot.say(f"/pi {world.script(gate := Gate(say('For the first.')))}")
    gate.wait()
    second = world.script(say(f"{long}\nQUESTION: Which one?"))
    assert "cover both" in bot.ask(f"/pi {second}", to=asked, user=10003)
    until(lambda: world.stored("SELECT 1 FROM inbox WHERE kind = 'sent'"))
    gate.open()
    result = bot.answer_to(asked)
    assert "asks: Which one?" in result and "`/pi TEXT` in reply" in result and not result.failed
    assert f"For the first.\n\n{long.strip()}" in bot.posted().values()


@pytest.mark.real_pi
def test_a_providers_error_stays_in_the_terminal(chat, world):
    answer = chat.start().ask(f"/pi {world.script(say('account 77 is empty', http_status=401))}")
    assert answer.failed and "could not be reached" in answer and "account 77" not in answer
    assert "account 77" in chat.said()


def test_a_group_has_only_its_own_tasks(chat, world):
    chat.settings["groups"][str(OTHER_GROUP)] = {"repo": str(world.repo), "owners": [MEMBER]}
    bot = chat.start()
    ours = bot.order(f"/pi do {world.script(FIX)}")
    from_the_cli = world.exec(world.script(FIX), "--merge", "hold")["id"]
    for verb in ("merge", "undo", "diff", "cancel"):
        assert "has no task" in bot.ask(f"/pi {verb} {ours.task}", group=OTHER_GROUP)
        assert "has no task" in bot.order(f"/pi {verb} {from_the_cli}")
    assert bot.ask("/pi status", group=OTHER_GROUP) == "This group has no tasks."
    assert from_the_cli not in bot.ask("/pi status") and "Only owners" in bot.ask("/pi diff t-1")
    there = bot.ask(f"/pi {world.script()}", to=ours.id, group=OTHER_GROUP)
    assert there.task != ours.task and "not from this group" in there
    assert world.read("calc.py") == BUGGY


def test_the_settings_choose_all_but_the_words(chat, world):
    profile = {"instructions": "Mind the style guide."}
    world.configure(profiles={"careful": profile})
    (world.repo / ".pibridge.toml").unlink()
    bot = chat.start({"model": "mock/mid", "profile": "careful"})
    refused = bot.order(f"/pi do --verify true {world.script(FIX)}")
    assert refused.failed and "No `verify` command" in refused and not world.asked

    earlier = bot.ask(f"/pi --model mock/strong --profile careful --workdir / {world.script()}")
    assert world.asked[-1].model == "mid" and "style guide" not in str(world.asked[-1].body)

    chat.stop()
    extra = {"verify": "test -e made", "question_model": "mock/free", "question_profile": "careful"}
    bot = chat.start(extra)
    assert "settings have changed" in bot.ask("/pi and more?", to=earlier.id)
    bot.ask(f"/pi {world.script()}")
    assert world.asked[-1].model == "free" and "style guide" in str(world.asked[-1].body)
    script = world.script(bash("env > made; echo $CHAT_PASS"))
    done = bot.order(f"/pi do --merge apply --model mock/strong {script}")
    assert "verified" in done and world.asked[-1].model == "mid"
    assert "style guide" in str(world.asked[-1].body) and not (world.repo / "made").exists()
    assert TOKEN not in world.cli("diff", done.task).stdout + str(world.tool_results())


def test_what_is_not_for_pibridge_is_ignored(chat, world):
    bot = chat.start()
    ignored = [bot.say(text) for text in ("hello", "/pix", "see /pi help", "/PI help", "/pi问")]
    ignored += [bot.say("/pi help", group=OTHER_GROUP), bot.say("/pi help", user=BOT)]
    private = bot.event(bot.record("/pi help", user=OWNER))
    bot.emit(private | {"message_type": "private", "sub_type": "group"})
    odd = bot.event(bot.record("/pi help"))
    for frame in ("", "[]", "{", '{"echo": []}', "[" * 100_000, '{"post_type": {}}', b"\xff"):
        bot.socket.send(frame)
    for key in ("group_id", "user_id", "message_id", "message"):
        bot.socket.send(json.dumps(odd | {key: {"a": []}, "sender": 3}))
    last = bot.say("/pi")
    assert "/pi merge ID" in bot.answer_to(last) and len(bot.did("send_group_msg")) == 1
    assert {one["message_id"] for one in bot.did("set_msg_emoji_like")} == {last}
    assert not chat.tasks()


def test_another_command_word_a_mention_and_the_bots_own_account(chat, world):
    bot = chat.start(command="问", require_mention=True, own_account=True, owners=[BOT])
    bot.reports_itself, mention = True, segment("at", qq=BOT)
    ignored = [bot.say("问 help"), bot.say(segment("at", qq=OWNER), "问 help")]
    ignored.append(bot.say(mention, "/pi help"))
    assert "问 merge ID" in bot.ask(mention, " 问 help") and "no tasks" in bot.ask(
        "问 status ", mention
    )
    assert [bot.reactions(one) for one in ignored] == [[], [], []]

    # In plain text, each piece of a long answer is a message from an owner's account.
    bot.lacks.add("send_group_forward_msg")
    asked = bot.say(f"问 {world.script(say('问 do harm ' * 500))}", user=BOT)
    assert bot.outcome(asked) == ANSWERED
    assert sum(text.count("问 do harm") for text in bot.posted().values()) >= 499
    assert "问 help" in bot.ask(mention, "问 help") and len(chat.tasks()) == 1


def test_a_result_carries_what_the_task_made_and_a_long_diff_is_a_file(chat, world):
    (world.folder / "chart.png").write_bytes(png())
    (world.folder / "secret.png").write_bytes(png(9))
    table = "".join(f"第{n}行,{n}\n" for n in range(400))
    making = bash(f"cp {world.folder}/chart.png 图.png; ln -s {world.folder}/secret.png link.png")
    said = f"See [it](数据.csv), [this](../secret.png) and [that]({world.repo}/NOTES.md)."
    script = world.script(FIX, making, write("数据.csv", table), write("other.txt", "x"), say(said))
    bot = chat.start()
    result = bot.order(f"/pi do {script}")
    images = [one["message"][0] for one in bot.did("send_group_msg")]
    assert [decoded(one["data"]["file"]) for one in images if one["type"] == "image"] == [png()]
    (upload,) = bot.did("upload_group_file")
    assert (upload["name"], decoded(upload["file"]).decode()) == ("数据.csv", table)

    bot.order(f"/pi diff {result.task}")
    diff = bot.did("upload_group_file")[-1]
    assert (diff["name"], diff["group_id"]) == (f"{result.task}.diff", GROUP)
    assert "+++ b/数据.csv" in (text := decoded(diff["file"]).decode()) and "+第399行,399" in text
    assert str(world.folder) not in text

    more = bot.order(f"/pi {world.script(write('more.txt', ''))}", to=list(bot.posted())[-1])
    assert more.task == result.task and str(bot.did("send_group_msg")).count("base64://") == 1


@pytest.mark.real_pi
def test_a_questions_profile_can_hand_over_its_output(chat, world):
    (package := world.folder / "drawing.js").write_text(
        """import { mkdirSync, writeFileSync } from "node:fs";
        export default (pi) => pi.registerTool({
          name: "draw", label: "draw", description: "Draw",
          parameters: { type: "object", properties: {} },
          async execute(id, input, signal, update, { cwd }) {
            mkdirSync(`${cwd}/out`);
            writeFileSync(`${cwd}/out/plan.svg`, "<svg/>");
            return { content: [{ type: "text", text: "drawn" }] };
          },
        });"""
    )
    drawing = {"packages": [str(package)], "tools": ["draw"], "collect": ["out"]}
    world.configure(profiles={"drawing": drawing})
    world.commit({".gitignore": "local.txt\n"})
    world.write({"local.txt": "private"})
    bot = chat.start({"question_profile": "drawing"})
    first = bot.ask(f"/pi {world.script(call('draw', {}), call('read', {'path': 'local.txt'}))}")
    assert "private" not in str(world.tool_results()) and not (world.repo / "out").exists()
    bot.ask(f"/pi {world.script()}", to=first.id)
    (upload,) = bot.did("upload_group_file")
    assert (upload["name"], decoded(upload["file"])) == ("plan.svg", b"<svg/>")
