"""Tool calls written as text. The samples have the shapes that small real models gave."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pibridge.pi.model_failures import has_call_as_text, is_call_as_text

CALLS = [
    '{"name": "edit", "arguments": {"path": "calc.py", "edits": [{"oldText": "a - b"',
    '[{"name":"write","parameters":{"path":"a"}}]',
    "{'name': 'bash', 'arguments': {'command': 'ls'}}",
    '{\n  "name": "read",\n  "arguments": {\n    "path": "calc.py"\n  }\n}',
    '{"type": "function", "function": {"name": "str_replace", "arguments": "{',
    '{"arguments": {"path": "calc.py"}, "name": "read"}',
    '{tool_call}\n{"name": "edit"',
    "<tool_call>edit calc.py",
    "<|tool_call|>[{",
    "<|python_tag|>ls",
    '[TOOL_CALLS]edit{"path"',
    "<function=edit>\n<parameter=path>",
    '{"name":"edit","id":"1","arguments":{"path":',
    "<|channel|>commentary to=functions.read",
    'edit(path="calc.py", edits=[])',
]
PROSE = [
    "I changed nothing, since add() is right as it is.",
    "The server parses a `<tool_call>` tag in parser.py:12.",
    'The manifest has {"name": "shop", "version": "1.0"}.',
    "read(path) returns bytes, and edit() is unused.",
    "Function arguments:\n- name: the tool\n- arguments: a table",
    "[function_utils.py](src/function_utils.py) defines it.",
    "[tool_calls](docs/tools.md) are listed there.",
    '```json\n{"name": "build", "args": ["--release"]}\n```',
    "It prints:\n<function add at 0x7f00>\n[Function: add]",
    "[Functions](docs/api.md) are listed there.",
    "```js\n{ functionName: 1 }\n```",
]
words = st.text("abc .,\n", max_size=40)


@given(st.sampled_from(CALLS), words, words, st.sampled_from(["{}", "```json\n{}\n```"]))
def test_a_call_is_found_whatever_surrounds_it(call, before, after, fence):
    assert has_call_as_text(f"{before}\n{fence.format(call)}{after}")
    assert is_call_as_text(f"{fence.format(call)}\n{after}")


@pytest.mark.parametrize("text", PROSE)
def test_prose_is_no_call(text):
    assert not has_call_as_text(text) and not is_call_as_text(text)


def test_an_answer_may_quote_a_call():
    assert not is_call_as_text(
        f"The fixture in a.py:3 sends:\n```\n{CALLS[0]}\n```\nThat is the bug."
    )


@pytest.mark.parametrize("before", ["Now I will read the file.\n", "<think>Hm.</think>\n\n"])
@pytest.mark.parametrize(
    "call", [CALLS[1], f"```json\n{CALLS[3]}\n```", f"<tool_call>\n{CALLS[0]}"]
)
def test_a_message_that_ends_in_a_call_is_no_answer(before, call):
    assert is_call_as_text(before + call)


@pytest.mark.parametrize("piece", ["{", " ", "\n", '{"args":', "{\n", "[\n", "<", "ab "])
def test_a_long_answer_is_read_quickly(piece):
    began = time.process_time()
    assert not has_call_as_text(f"a{piece * 100_000}a")
    assert is_call_as_text(f"So:\n{CALLS[0]}{piece * 100_000}}}")
    assert time.process_time() - began < 2
