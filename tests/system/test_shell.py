"""Translating paths in a command, on generated input."""

import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from pibridge.system.shell import move_paths_in_script


@settings(max_examples=60)
@given(st.text("a '\"$`\\;*(", min_size=1, max_size=6), st.sampled_from(["", "'", '"']))
def test_a_translated_path_stays_one_word_for_the_shell(name, quote):
    script = move_paths_in_script(f"printf %s {quote}/old/x{quote}", ["/old"], f"/new/{name}")
    assert subprocess.check_output(["/bin/sh", "-c", script], text=True) == f"/new/{name}/x"
