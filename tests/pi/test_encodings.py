"""Bytes that an edit did not mean to touch stay as they are."""

import pytest
from harness import BUGGY, FIX, FIXED

from pibridge.demo.scripted_model import call, edit, write

COMMENT = "# coding: {}\r\n# {}\n"


def test_the_accents_of_a_latin_1_file_are_kept(each_account):
    world, comment = each_account, COMMENT.format("latin-1", "café, cafè").encode("latin-1")
    world.commit({"calc.py": comment + BUGGY.encode().replace(b"- b", b"- b  # na\xefve")})
    assert world.exec(world.script(FIX))["status"] == "merged"
    fixed = FIXED.encode().replace(b"+ b", b"+ b  # na\xefve")
    assert (world.repo / "calc.py").read_bytes() == comment + fixed


@pytest.mark.real_pi
@pytest.mark.parametrize(("encoding", "words"), [("gbk", "两个数相加"), ("shift_jis", "表を足す")])
def test_a_file_that_is_read_and_written_back_whole_keeps_them_too(either_world, encoding, words):
    world, comment = either_world, f"# coding: {encoding}\n# {words}\n".encode(encoding)
    world.commit({"calc.py": comment + BUGGY.encode()})

    def rewrite(asked):
        return write("calc.py", asked.texts("tool")[-1].replace("a - b", "a + b"))

    assert (
        world.exec(world.script(call("read", {"path": "calc.py"}), rewrite))["status"] == "merged"
    )
    assert (world.repo / "calc.py").read_bytes() == comment + FIXED.encode()


@pytest.mark.real_pi
def test_an_edit_that_would_mix_encodings_is_refused(world):
    world.commit({"NOTES.md": "café\nnotes\n".encode("latin-1")})
    task = world.exec(world.script(edit("NOTES.md", "notes", "thé")))
    assert task["status"] == "no_changes" and "not UTF-8" in world.tool_results()[0]
