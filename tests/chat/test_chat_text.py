"""Reading and cutting the chat's text, for inputs of every kind."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nonebot.adapters.onebot.v11 import Message, MessageSegment

from pibridge.chat import attachments, commands, onebot
from pibridge.chat.replies import ChatRedactor
from pibridge.config.chat import Chat, ChatGroup, endpoint

TRICKY = st.lists(
    st.sampled_from([*"[],=&;a中 \n", "&#91;", "&amp;", "&#44;", "[CQ:at,qq=1]"]), min_size=1
).map("".join)
KEYS = st.sampled_from(["type", "data", "message", "content", "sender", "user_id", "text", "qq"])
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.sampled_from(["text", "at", "node"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=5),
)


@given(TRICKY, TRICKY, TRICKY)
def test_a_string_message_reads_as_another_library_wrote_it(before, value, after):
    segments = [("text", {"text": before}), ("image", {"url": value}), ("text", {"text": after})]
    written = str(Message([MessageSegment(*one) for one in segments]))
    assert list(onebot.read_message({"message": written}).segments) == segments


@given(ANY_JSON)
def test_any_json_reads_as_a_message(value):
    message = onebot.read_message(value)
    assert message.name and "\0" not in message.text
    assert commands.addressed(message, Chat(), 1) is None


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("Status", ("status", "", 0)),
        ("status of the build?", ("ask", "status of the build?", 0)),
        ("help me", ("ask", "help me", 0)),
        ("merge 3f9a", ("merge", "3f9a", 0)),
        ("merge sort in here?", ("ask", "merge sort in here?", 0)),
        ("undo 是怎么实现的", ("ask", "undo 是怎么实现的", 0)),
        ("Do we retry?", ("ask", "Do we retry?", 0)),
        ("do修复加法", ("do", "修复加法", 0)),
        ("merge t-3f9a2c。", ("merge", "t-3f9a2c", 0)),
        ("--help", ("help", "", 0)),
        ("--history 5 sum it up.", ("ask", "sum it up.", 5)),
        ("does it work", ("ask", "does it work", 0)),
        ("do\n--history fix\nthat", ("do", "fix\nthat", 20)),
        ("--history=5000 why", ("ask", "why", 100)),
        ("--history-of x", ("ask", "--history-of x", 0)),
    ],
)
def test_what_a_text_asks(text, command):
    assert commands.parse(text) == command


@given(st.text("ab。 \n", min_size=1, max_size=700), st.integers(1, 140))
def test_folding_loses_nothing(text, copies):
    nodes = onebot.forward_nodes(text * copies)
    assert "".join(nodes) == text * copies and all(nodes) and len(nodes) <= onebot.MOST_NODES


@pytest.mark.parametrize(
    ("url", "is_allowed"),
    [
        ("https://multimedia.nt.qq.com.cn/download?a=1", True),
        ("http://GCHAT.qpic.cn/a", True),
        ("https://gzc-download.ftn.qq.com/a", True),
        ("http://[::1]:3000/a", True),
        ("http://[::1]:3001/a", False),
        ("https://www.qq.com/a", False),
        ("https://xftn.qq.com/a", False),
        ("https://a.ftn.qq.com.example.invalid/", False),
        ("https://example.invalid\\.ftn.qq.com/", False),
        ("https://gchat.qpic.cn@example.invalid/", False),
        ("ftp://gchat.qpic.cn:80/a", False),
        ("http://gchat.qpic.cn:99999/", False),
    ],
)
def test_which_addresses_are_allowed(url, is_allowed):
    place, chat = endpoint(url), Chat(bot_url="http://[::1]:3000")
    assert bool(place and attachments.is_allowed(place, chat)) == is_allowed


def test_the_censor_hides_this_machine_and_leaves_code_alone(in_process):
    repo, home = in_process.repo, in_process.home
    censor = ChatRedactor(Chat(groups={1: ChatGroup(str(repo))}), 1, "some-token")
    cases = {
        f'File "{repo}/a/b.py", line 2': 'File "a/b.py", line 2',
        f"In {repo}.": "In ..",
        f"{repo}-old/x.py {repo}2/y.py": "…/x.py …/y.py",
        f"-I{home}/inc/a.h file://{home}/b": "-I…/a.h file://…/b",
        f"在{home}里没有": "在…里没有",
        f"{home}/.config/x.toml里写着a/b两种": "…/x.toml里写着a/b两种",
        f'File "{home}/My Clients/A (1)/x.py", line 2': 'File "…/x.py", line 2',
        "/tmp/pytest-of-someone/a/b.txt": "…/b.txt",
    }
    assert {text: censor(text) for text in cases} == cases
    code = "#!/usr/bin/env python GET /home/dashboard /tmp/x.txt https://a.invalid/tmp/a/b ../a"
    assert censor(code) == code

    started = time.process_time()
    for hard in (
        f"{repo}" + "." * 99_999,
        f"{home}/" * 20_000,
        "/tmp/" + "a" * 99_999,
        f"'{home}" + "/a " * 30_000,
    ):
        assert str(home) not in censor(hard)
    assert not onebot.read_message({"message": "[CQ:a," * 50_000}).all("a")
    assert time.process_time() - started < 5
