"""Translating paths in a command, and quoting for each shell."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pibridge.errors import UsageError
from pibridge.system.shell import move_paths_in_script, shell_quoted


@settings(max_examples=60)
@given(st.text("a '\"$`\\;*(", min_size=1, max_size=6), st.sampled_from(["", "'", '"']))
def test_a_translated_path_stays_one_word_for_the_shell(name, quote):
    script = move_paths_in_script(f"printf %s {quote}/old/x{quote}", ["/old"], f"/new/{name}")
    assert subprocess.check_output(["/bin/sh", "-c", script], text=True) == f"/new/{name}/x"


@pytest.mark.parametrize(
    ("language", "text", "word"),
    [
        ("powershell", "it's $x", "'it''s $x'"),
        ("powershell", "it\u2019s", "'it\u2019\u2019s'"),
        ("cmd", r"src\a.py", r"src\a.py"),
        ("cmd", "a & b", '"a & b"'),
    ],
)
def test_an_item_is_one_word_for_the_shells_of_windows(language, text, word):
    assert shell_quoted(text, "check ", language) == word


@pytest.mark.parametrize("text", ["%PATH%", 'a"b', "a!", "a\nb", "folder\\"])
def test_what_cmd_cannot_quote_is_refused(text):
    with pytest.raises(UsageError, match="verify_shell"):
        shell_quoted(text, "check ", "cmd")
