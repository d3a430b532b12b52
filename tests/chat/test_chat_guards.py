"""A chat is untrusted input: the door, what a question can read, what goes out, and the limits."""

import socket
import sqlite3
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest
from chat_kit import GROUP, OTHER_GROUP, OWNER, TOKEN, FakeBot
from harness import FIX, Gate, until
from websockets.exceptions import InvalidStatus

from pibridge.chat import commands
from pibridge.chat.commands import ChatCommand
from pibridge.demo.scripted_model import bash, call, say

pytestmark = pytest.mark.plain_workspace

HIDDEN = "hidden-words"


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"token": ""}, "has no token"),
        ({"token": "${NOT_SET}"}, "NOT_SET, which is not set"),
        ({"token": "$CHAT_PASS"}, "write ${CHAT_PASS}"),
        ({"token": "令牌"}, "ASCII"),
        ({"groups": {}}, "has no group"),
        ({"groups": {"shop": {"repo": "/"}}}, "not the number of a group"),
        ({"groups": {"1": {"repo": "shop"}}}, "`chat.groups.1.repo`"),
        ({"groups": {"1": {"repo": "~/none"}}}, "does not exist"),
        ({"groups": {"1": {"repo": "~"}}}, "not a git repository"),
        ({"groups": {"1": {"repo": "~", "cost": 1}}}, "unknown key `chat.groups.1.cost`"),
        ({"owners": ["me"]}, "`chat.owners[0]`"),
        ({"listen": "3001"}, "HOST:PORT"),
        ({"command": "hey pi"}, "one word"),
        ({"attachment_hosts": ["https://a.invalid/"]}, "*.DOMAIN"),
        ({"bot_url": "file:///"}, "`chat.bot_url`"),
    ],
)
@pytest.mark.quick_cases(5)
def test_bad_settings_are_refused_by_the_chat_and_found_by_doctor(chat, world, settings, said):
    chat.configure(**{"token": TOKEN} | settings)
    done = world.cli("chat")
    assert done.returncode == 2 and said in done.stderr
    found = [one for one in world.json("doctor")["findings"] if one["subject"] == "chat"]
    assert any(
        one["level"] == "problem" and said in f"{one['message']}. {one['fix']}" for one in found
    )
    assert world.cli("status").returncode == 0


def test_doctor_plans_each_groups_tasks(chat, world):
    def findings():
        found = world.json("doctor", env={"CHAT_PASS": TOKEN})["findings"]
        return [f"{one['level']}: {one['message']}" for one in found if one["subject"] == "chat"]

    assert findings() == [] and "no [chat] table" in world.cli("chat").stderr
    world.at_level("overlay")
    chat.configure({"question_model": "mock/mid"}, listen=":3001")
    assert findings() == [
        "ok: the bot is to dial ws://127.0.0.1:3001/onebot/v11/ws",
        f"ok: group {GROUP}: questions on {world.repo} go to mock/mid",
        f"ok: group {GROUP}: changes go to mock/weak, and are held",
    ]
    (world.repo / ".pibridge.toml").unlink()
    chat.settings["groups"][str(OTHER_GROUP)] = {"repo": str(world.repo), "model": "mock/none"}
    world.configure(sandbox="off")
    chat.configure(listen="0.0.0.0:3001", token="short")
    said = "\n".join(findings())
    for part in (
        "other machines",
        "short enough",
        "can read the token",
        "No `verify`",
        "no sandbox",
    ):
        assert part in said
    assert f"problem: group {OTHER_GROUP}: " in said


def test_the_handshake(chat, world):
    bot = chat.start(listen=":0")
    assert chat.url.startswith("ws://127.0.0.1:")

    def status(url=chat.url, **options):
        with pytest.raises(InvalidStatus) as refusal:
            FakeBot().dial(url, **options)
        return refusal.value.response.status_code

    assert {status(token=one) for one in (None, "", "wrong", TOKEN[:-1], TOKEN + "x")} == {401}
    assert (status(f"{chat.url}2"), status(account=5)) == (404, 409)
    with socket.create_connection(
        ("127.0.0.1", int(chat.url.split(":")[2].partition("/")[0]))
    ) as raw:
        raw.sendall(b"GET / HTTP/1.1\r\nAuthorization: Bearer \xff\r\n\r\n")
        assert raw.recv(12) == b"HTTP/1.1 401"
    assert "no tasks" in bot.ask("/pi status") and chat.said().count("token is wrong") == 2
    assert "Another `pibridge chat`" in world.cli("chat", env={"CHAT_PASS": TOKEN}).stderr


def test_a_port_in_use_and_damaged_records_are_named(chat, world):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        chat.configure(token=TOKEN, listen=f"127.0.0.1:{taken.getsockname()[1]}")
        assert "Cannot listen on" in world.cli("chat").stderr
    (world.state / "chat/records.sqlite").write_text("not a database " * 100)
    assert "move it away" in world.cli("chat").stderr
    assert world.cli("uninstall", "--purge").returncode == 0 and not world.state.exists()


@pytest.mark.real_pi
@pytest.mark.parametrize("level", ["none", "overlay", "apart", "copy"])
@pytest.mark.quick_cases(2)
def test_a_question_reads_only_what_git_does_not_ignore(chat, world, level):
    world.at_level("overlay" if level == "apart" else level)
    repo, home = world.repo, world.home
    if level == "apart":
        (world.agent / "extensions").mkdir()
        (world.agent / "extensions/own.js").write_text("export default () => {};")
    for path in (
        "note",
        ".pi/agent/AGENTS.md",
        ".pi/agent/APPEND_SYSTEM.md",
        "../AGENTS.md",
        "was/a",
    ):
        (home / path).parent.mkdir(exist_ok=True)
        (home / path).write_text(HIDDEN)
    (home / ".gitignore").write_text("*\n")
    for name, target in {
        "out": home,
        "CLAUDE.md": home / "note",
        "in": "build/log",
        "ok": "docs",
    }.items():
        (repo / name).symlink_to(target)
    public = {"docs/说明.md": "public-1", ".env.example": "public-2", "sub/AGENTS.md": "public-3"}
    ignores = {".gitignore": ".env\nbuild/\n", ".worktreeinclude": ".env\n"}
    crypted = {".gitattributes": "vault filter=git-crypt-prod\n", "vault": HIDDEN}
    world.commit(public | ignores | crypted | {"was/a": "", "PROD.env": HIDDEN})
    world.config.rename(repo / "settings.toml")
    world.config.symlink_to(repo / "settings.toml")
    world.must("sh", "-c", f"rm -r was; ln -s {home}/was was; git config a.b {HIDDEN}")
    (repo / ".git/info/exclude").write_text("mine\n")
    world.write(
        dict.fromkeys([".env", "build/log", "mine", "id_rsa"], HIDDEN) | {"new": "public-4"}
    )

    forbidden = [
        ".env",
        "build/log",
        "mine",
        "id_rsa",
        "PROD.env",
        "vault",
        ".git/config",
        "in",
        "was/a",
    ]
    forbidden += ["out/note", "CLAUDE.md", "~/note", "@~/note", (home / "note").as_uri(), "../../x"]
    forbidden += [f"{repo}/.env", f"{repo}/../home/note", "/proc/self/environ", str(world.config)]
    steps = [call("read", {"path": path}) for path in [*forbidden, "settings.toml"]]
    for path in ("~", "..", "/", "out", "build", str(home)):
        steps += [call("ls", {"path": path}), call("grep", {"pattern": "d", "path": path})]
    steps.append(call("find", {"pattern": "*", "path": str(home)}))
    searches = [
        call("grep", {"pattern": "hidden|public", "glob": glob}) for glob in ("", "*", ".env")
    ]
    allowed = [call("read", {"path": path}) for path in ("ok/说明.md", f"{repo}/new")]
    listings = [call("ls", {}), call("find", {"pattern": "*"})]
    every_step = [*steps, *searches, *allowed, *listings, bash("cat .env")]
    bot, before, results = chat.start(), world.checkout_state(), []
    for at in range(0, len(every_step), 14):  # more failures in a row would stop the worker
        answer = bot.ask(f"/pi {world.script(*every_step[at : at + 14])}")
        results += world.tool_results()

    assert all("not among the repository's files" in one for one in results[: len(steps)])
    found, _, _, linked, new, listed, *_ = results[len(steps) :]
    assert all(f"public-{n}" in found for n in range(1, 5)) and (linked, new) == (
        "public-1",
        "public-4",
    )
    assert "calc.py" in listed and "build" not in listed
    assert (
        HIDDEN not in str([asked.body for asked in world.asked])
        and world.checkout_state() == before
    )
    assert world.json("result", answer.task)["workspace"] == world.level

    world.json("continue", answer.task, world.script(*steps[:1], *allowed))
    assert "not among" in world.tool_results()[-3] and world.tool_results()[-1] == "public-4"
    until(lambda: not list(world.state.glob("scratch/*")))


@pytest.mark.real_pi
def test_a_group_with_one_folder_of_a_repository_sees_that_and_its_submodules(chat, world):
    (library := world.folder / "library").mkdir()
    (library / "lib.py").write_text("public-lib")
    (library / ".gitignore").write_text("cache\n")
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Start"]):
        world.git(*arguments, cwd=library)
    world.git("-c", "protocol.file.allow=always", "submodule", "add", library, "shop/lib")
    world.commit({"shop/AGENTS.md": "public-rules", "other/a": HIDDEN})
    world.write({"shop/lib/cache": HIDDEN})
    bot = chat.start({"repo": str(world.repo / "shop")})
    searches = [
        call("grep", {"pattern": "hidden|public", "path": p, "glob": "*"}) for p in (".", "..")
    ]
    bot.ask(f"/pi {world.script(*searches, call('read', {'path': '../other/a'}))}")
    assert "lib/lib.py:1: public-lib" in world.tool_results()[0]
    assert "public-rules" in str(world.asked[0].body) and HIDDEN not in str(world.asked[-1].body)


@pytest.mark.real_pi
def test_no_path_of_this_machine_goes_out(chat, either_world):
    world = either_world
    noisy = f'pwd; echo "$HOME/.venv/x.py" {world.repo}/calc.py:2; python -c "import no_such"'
    bot = chat.start({"verify": noisy})

    def tell(asked):
        folder = asked.texts("tool")[0]
        return say(f"在{world.repo}/calc.py中, {world.state}/tasks, {folder} /api/users {TOKEN}")

    answer = bot.ask(f"/pi {world.script(call('read', {'path': 'sub'}), tell)}")
    assert "在calc.py中, …/tasks" in answer and "/api/users" in answer
    world.write({"sub/a": ""})
    bot.order(
        f"/pi do {world.script(bash(f'echo {world.home}/a/b/c/d/e/f/g/h/i/j/k; pwd'), FIX, tell)}"
    )
    world.repo.rename(world.folder / "moved")
    assert "repository is gone" in bot.ask("/pi status")
    everything = "".join(bot.posted().values())
    assert "calc.py:2" in everything and "…/x.py" in everything
    assert (
        world.folder.name not in everything
        and "pytest-" not in everything
        and TOKEN not in everything
    )


def test_a_users_rate_and_the_size_of_a_message(chat, world):
    bot = chat.start(per_minute=4, max_characters=50)
    assert "limit is 50 characters" in bot.ask("/pi " + "长" * 51)
    flood = [bot.say("/pi help") for _ in range(30)]
    assert "Wait a minute" in bot.answer_to(flood[3])
    assert all("For owners" in bot.answer_to(one) for one in flood[:3])
    assert "no tasks" in bot.order("/pi status") and len(bot.posted()) == 6
    assert all("has no task" in bot.order("/pi cancel t-1") for _ in range(4))
    assert "no tasks" in bot.order("/pi status")
    assert not any(map(bot.reactions, flood[4:])) and not chat.tasks()


def test_refusals_do_not_count_towards_the_rate(monkeypatch):
    pace, call = (
        commands.RateLimiter(3),
        commands.Invocation(None, 1, None, ChatCommand("ask"), None, False),
    )

    def at(second):
        monkeypatch.setattr(commands, "time", SimpleNamespace(monotonic=lambda: second))
        return pace.judge(call)

    verdicts = " ".join(at(second) for second in (0, 17, 34, 51, 55, 68, 85, 102, 119))
    assert verdicts == "serve serve serve refuse ignore serve serve serve refuse"


def test_a_groups_tasks_at_once(chat, world):
    bot = chat.start({"at_once": 1})
    first = bot.say(f"/pi {world.script(gate := Gate())}")
    gate.wait()
    assert "1 task under way" in bot.ask("/pi more")
    gate.open()
    assert not bot.answer_to(first).failed and not bot.ask("/pi more").failed


def test_a_groups_daily_number_of_tasks(chat, world):
    chat.settings["groups"][str(OTHER_GROUP)] = {"repo": str(world.repo)}
    bot = chat.start({"daily_tasks": 2})
    at_once = [bot.say(f"/pi do {world.script(FIX)}", user=OWNER) for _ in range(4)]
    answers = sorted(map(bot.answer_to, at_once), key=lambda answer: answer.failed)
    assert ["limit of 2 tasks for today" in answer for answer in answers] == [
        False,
        False,
        True,
        True,
    ]
    chat.stop()
    assert (
        "for today" in chat.start().order("/pi more", to=answers[0].id) and len(chat.tasks()) == 2
    )
    assert "merged" in bot.order(f"/pi merge {answers[0].task}")
    assert not bot.ask(f"/pi {world.script()}", group=OTHER_GROUP).failed

    chat.stop()
    with closing(sqlite3.connect(world.state / "chat/records.sqlite")) as records, records:
        records.execute("UPDATE commands SET at = at - 90000")
    assert not chat.start().ask(f"/pi {world.script()}").failed


def test_a_groups_daily_cost(chat, world):
    world.configure(max_workers=1)
    bot = chat.start({"daily_cost": 0.1, "max_cost": 0.07, "model": "mock/strong"})

    def costing(cents, then):
        return replace(then, usage=(cents * 500, 0))

    first = bot.ask(f"/pi {world.script(costing(3, say('One.')))}")
    assert "Two." in bot.ask(f"/pi {world.script(costing(3, say('Two.')))}", to=first.id)
    before, after = (
        Gate(costing(5, call("read", {"path": "calc.py"}))),
        Gate(costing(5, call("read", {"path": "NOTES.md"}))),
    )
    running = bot.say(f"/pi {world.script(before, after)}")
    before.wait()
    waiting = bot.say(f"/pi {world.script()}")
    until(lambda: len(chat.tasks()) == 3)
    before.open()
    assert (
        "cancelled" in (answer := bot.answer_to(waiting)) and "limit of $0.10 for today" in answer
    )
    assert bot.ask("/pi more") == "This group has reached its limit of $0.10 for today."
    after.open()
    assert "over_budget" in bot.answer_to(running) and len(chat.tasks()) == 3
